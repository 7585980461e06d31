"""Every experiment runs at its quick size."""

import gzip

import numpy as np
import pytest

from bench.experiments import cloud, digits, images, polca, spectra, verdicts


@pytest.mark.parametrize("experiment", [cloud, digits, spectra, verdicts, polca])
def test_it_writes_a_table_and_a_figure(experiment, tmp_path):
    experiment.main(["--quick", "--out", str(tmp_path)])
    text = next(tmp_path.glob("*.md")).read_text()
    assert "| --- |" in text
    assert "nan" not in text
    assert next(tmp_path.glob("*.png")).read_bytes().startswith(b"\x89PNG")


def test_gradient_training_from_a_random_start_finds_the_clouds_axes(monkeypatch):
    small = cloud.cloud(500, 0)
    monkeypatch.setattr(cloud, "cloud", lambda *_, **__: small)
    assert cloud.run("ODIN", cloud.CANDIDATES["ODIN"][0], False, 0, False)["error"] < 1e-3


def test_equation_10_ignores_signs_and_lengths_but_not_order():
    x, _ = cloud.cloud(500, 0)
    axes = np.linalg.svd(x - x.mean(0)).Vh
    assert cloud.alignment_error(axes * [[2], [-3], [1]], x) < 1e-12
    assert cloud.alignment_error(axes[[1, 0, 2]], x) == pytest.approx(2)


@pytest.mark.parametrize(("shape", "labels"), [((8, 8), 1), ((8, 8, 3), 4)])
def test_a_medmnist_file(shape, labels, tmp_path):
    random, arrays = np.random.default_rng(0), {}
    for part in ("train", "val", "test"):
        arrays[f"{part}_images"] = random.integers(256, size=(40, *shape), dtype=np.uint8)
        arrays[f"{part}_labels"] = random.integers(2, size=(40, labels), dtype=np.uint8)
    np.savez(tmp_path / "simulated.npz", **arrays)
    polca.main(
        [str(tmp_path / "simulated.npz"), "--quick", "--no-synthetic", "--out", str(tmp_path)]
    )
    assert "linear SVM: accuracy, F1" in (tmp_path / "polca.md").read_text()


def test_idx_files(tmp_path):
    pixels = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    for name in images._IDX:
        array = pixels if "images" in name else np.uint8([7, 9])
        header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
        (tmp_path / f"{name}-ubyte.gz").write_bytes(gzip.compress(header + array.tobytes()))
    data = images.load(tmp_path)
    assert (data.shape, list(data.test_classes)) == ((3, 4), [7, 9])
    np.testing.assert_allclose(255 * data.train, pixels.reshape(2, -1), rtol=1e-6)
