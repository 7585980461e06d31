"""Every experiment runs at its quick size."""

import gzip
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA

from bench.experiments import (
    cloud,
    conditions,
    dark,
    digits,
    images,
    polca,
    recipe,
    spectra,
    verdicts,
)


def rehearse(experiment, folder):
    """The tables that it writes."""
    experiment.main(["--quick", "--out", str(folder)])
    assert next(folder.glob("*.png")).read_bytes().startswith(b"\x89PNG")
    text, tables = next(folder.glob("*.md")).read_text(), []
    assert "nan" not in text
    for section in text.split("## ")[1:]:
        _, _, head, _, *lines = section.strip().splitlines()
        cells = [[cell.strip() for cell in line.split("|")[1:-1]] for line in (head, *lines)]
        tables.append(pd.DataFrame(cells[1:], columns=cells[0]))
    return tables


def numbers(cell):
    return [float(number) for number in re.findall(r"\d[\d.]*(?:e[-+]\d+)?", cell)]


def test_dark_variables_are_counted(tmp_path):
    (table,) = rehearse(dark, tmp_path)
    assert list(table["false finds"]) == ["0%"]


def test_given_conditions_leave_the_laser_as_the_first_latent_of_each(tmp_path):
    summary, details = (table.set_index("model") for table in rehearse(conditions, tmp_path))
    assert numbers(summary.loc["given", "condition told"]) < numbers(summary.iloc[0, 0])
    assert min(numbers(cell)[0] for cell in details.loc["given"].iloc[:, -1]) > 0.9


def test_the_cloud_reports_what_its_runs_found(tmp_path):
    gaussian, curved = (table.set_index("model") for table in rehearse(cloud, tmp_path))
    runs = [cloud.run("ODIN", cloud.CANDIDATES["ODIN"][0], False, seed, True) for seed in (0, 1)]
    errors = sorted(run["error"] for run in runs)
    assert numbers(gaussian.loc["ODIN", "equation 10"]) == pytest.approx(errors, rel=0.05)
    assert list(curved.index) == list(cloud.MODELS)


def test_the_digits_errors_are_pcas_on_the_test_images(tmp_path):
    errors = rehearse(digits, tmp_path)[0].set_index("model")["mean error, by prefix"]
    data = images.small_digits().of_classes(1, 2).first(200)
    wanted = [
        np.square(pca.inverse_transform(pca.transform(data.test)) - data.test).mean()
        for pca in (PCA(k).fit(data.train) for k in range(1, digits.K + 1))
    ]
    assert numbers(errors["PCA"]) == pytest.approx(wanted, abs=1e-4)
    assert np.all(numbers(errors["ODIN"]) <= 1.05 * np.array(wanted))


def test_the_penalty_lowers_the_overlap_and_the_tether_makes_seeds_agree(tmp_path):
    (table,) = rehearse(recipe, tmp_path)
    alone, penalised, _ = map(float, table["overlap"])
    assert penalised < alone
    *loose, tethered = (float(span.split()[0]) for span in table["between seeds"])
    assert max(loose) < 0.5 < 0.95 < tethered


def test_settings_are_tried_without_the_test_images():
    data = images.small_digits()
    train, test, train_classes, test_classes = data.for_validation()[1:]
    assert len(test) == len(test_classes) == 120
    np.testing.assert_array_equal(np.vstack([train, test]), data.train)
    np.testing.assert_array_equal(np.hstack([train_classes, test_classes]), data.train_classes)


def test_the_average_image_of_each_sign():
    x, z = np.array([[1.0], [2], [6]]), np.array([[1, -1], [2, 3], [-1, 1]])
    assert digits.averages_by_sign(x, z)[..., 0].tolist() == [[1.5, 4], [6, 1]]


def test_the_spectras_latents_follow_their_causes(tmp_path):
    causes, crossed = rehearse(spectra, tmp_path)
    odin = causes.set_index("model").loc["ODIN"]
    for latent, cause in enumerate(("intensity", "temperature"), 1):
        found, least, _ = numbers(odin[f"{cause}: latent by run (correlation)"])
        assert (found, least > 0.9) == (latent, True)
    over = crossed.set_index(["trained on", "given"])["over the Q limit"].map(numbers)
    assert over["fixed temperature", "temperature ramp"][0] > 50
    assert over["fixed temperature", "fixed temperature"][0] < 3


def test_the_verdicts_on_the_planted_case_are_right(tmp_path):
    counts = rehearse(verdicts, tmp_path)[0].set_index("data")
    assert list(counts.loc["planted", [*verdicts.VERDICTS, "wrong"]]) == [*"1112", "0.0%"]
    assert counts.loc["pure noise", "noise"] == "5"


def test_the_images_psnr_is_pcas_mean_over_the_test_images(tmp_path):
    table = rehearse(polca, tmp_path)[0].set_index(["data", "model"])
    data = images.synthetic("sinusoidal").first(50)
    pca = PCA(3, svd_solver="full").fit(data.train)
    errors = np.square(pca.inverse_transform(pca.transform(data.test)) - data.test).mean(1)
    wanted = -10 * np.log10(errors).mean()
    assert float(table.loc[("sinusoidal", "PCA"), "PSNR"]) == pytest.approx(wanted, abs=0.01)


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
    classifiers = (tmp_path / "polca.md").read_text().split("## ")[2]
    assert "linear SVM: accuracy, F1" in classifiers
    assert polca.SUPERVISED in classifiers


def test_idx_files(tmp_path):
    pixels = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    for name in images._IDX:
        array = pixels if "images" in name else np.uint8([7, 9])
        header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
        (tmp_path / f"{name}-ubyte.gz").write_bytes(gzip.compress(header + array.tobytes()))
    data = images.load(tmp_path)
    assert (data.shape, list(data.test_classes)) == ((3, 4), [7, 9])
    np.testing.assert_allclose(255 * data.train, pixels.reshape(2, -1), rtol=1e-6)
