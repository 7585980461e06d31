"""What the commands write comes back, with its axis, its labels and its place."""

import errno
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile

from odin_fast import LinearODIN, load, read
from odin_fast.io import writing
from odin_fast.io.reading import entry
from odin_fast.rows.image import Image, image_of
from odin_fast.rows.spectra import Spectra
from tests.io.test_instruments import CUBE, VALUES, envi
from tests.test_cli import AXIS, run  # noqa: F401

# ruff: noqa: F811
CUBES = ["a.hdr", "a.tif", "a.h5", "a.npy"]
SHIFTS = np.linspace(100, -100 / 3, 9)
PLACE = "map info = {UTM, 1, 1, 500000, 4000000, 30, 30, 11, North}\n"


def write(path, values, columns, image):
    table = writing.Table("denoised", len(values), columns, {}, "cm-1", image)
    writing.write(path, table, iter(np.array_split(values, 3)))


@pytest.mark.parametrize("name", CUBES)
@pytest.mark.parametrize("count", [20, 17], ids=["whole", "with holes"])
@pytest.mark.parametrize("shape", [(4, 5), (5, 4)])
def test_a_cube_comes_back_from_pixels_in_any_order(name, count, shape, tmp_path, monkeypatch):
    monkeypatch.setattr(entry, "SMALL", 0)
    image, values = Image(shape, np.random.default_rng(0).permutation(20)[:count]), VALUES[:count]
    write(tmp_path / name, values / (4.0 if shape[0] == 4 else np.float32(4)), SHIFTS, image)
    back = read(tmp_path / name)
    assert (back.image_shape, back.axis.tolist()) == (shape, SHIFTS.tolist())
    np.testing.assert_array_equal(back.values, image.filled(values / 4).reshape(20, 9))
    if name != "a.npy":  # which cannot say its unit, nor that it has holes
        assert back.axis_unit == "cm-1"
        assert LinearODIN(2).fit(back).n_samples_ == count


@pytest.mark.parametrize("name", CUBES[:3])
@pytest.mark.parametrize("k", [1, 3, 5])
def test_named_columns_come_back_without_an_axis(name, k, tmp_path):
    image = Image((4, 5), np.arange(20), corners=(0, 8, 0, 6))
    write(
        tmp_path / name, VALUES[:, :k] / 4, [f"z{j}" if k < 5 else str(j) for j in range(k)], image
    )
    back = read(tmp_path / name)
    assert (back.image_shape, back.axis) == ((4, 5), None)
    np.testing.assert_array_equal(back.values, VALUES[:, :k] / 4)


def test_results_keep_their_place_on_the_ground(run, tmp_path):
    envi(tmp_path, CUBE, more=PLACE)
    tags = [(33550, "d", 3, (30.0, 30.0, 0.0), True), (34737, "s", 0, "WGS 84|", True)]
    tifffile.imwrite(
        "geo.tif", CUBE, photometric="minisblack", planarconfig="contig", extratags=tags
    )
    run("fit cube.hdr -k 2 --linear -o model")
    model = load("model")
    scores = model.transform(VALUES)
    for _ in range(2):  # an output may replace an earlier one
        run("transform model cube.hdr -o z.hdr")
    assert PLACE in Path("z.hdr").read_text()
    np.testing.assert_allclose(read("z.hdr").values, scores, atol=0.1)
    run("denoise model geo.tif -o clean.tif")
    with tifffile.TiffFile("clean.tif") as file:
        (page,) = file.pages
        assert [page.tags[tag[0]].value for tag in tags] == [tag[3] for tag in tags]
    back = read("clean.tif")
    np.testing.assert_allclose(back.values, model.inverse_transform(scores), atol=0.1)
    assert (back.axis.tolist(), back.axis_unit) == (model.axis_.tolist(), "nm")
    for name in ("z.csv", "z.h5"):
        run(f"transform model cube.hdr -o {name}")
        np.testing.assert_array_equal(
            read(name, layout="rows").positions, [(i % 5, i // 5) for i in range(20)]
        )
    assert "but the modes are none" in run("modes model cube.hdr -o modes.tif", 1)


@pytest.mark.parametrize("command", ["transform", "denoise"])
@pytest.mark.parametrize("is_map", [False, True])
def test_ids_times_and_positions_are_in_csv_and_hdf5_alike(command, is_map, run, curved):
    random = np.random.default_rng(0)
    y, x = np.divmod(random.permutation(30)[:28], 6 if is_map else 30)
    labels = {"id": [f"µ{i}" for i in range(28)], "time": np.arange(28) / 2, "x": 2.5 * x, "y": y}
    pd.DataFrame(curved[:28], columns=AXIS).assign(**labels).to_csv("t.csv", index=False)
    run("fit t.csv -k 3 --linear -o model")
    for name in ("out.csv", "out.h5"):
        run(f"{command} model t.csv -o {name}")
    flat, back = pd.read_csv("out.csv"), read("out.h5")
    rows = image_of(read("t.csv")).pixels if is_map else np.arange(28)
    np.testing.assert_allclose(back.values[rows], flat.iloc[:, 4:], 1e-6)
    assert list(back.labels["id"][rows]) == list(flat["id"]) == labels["id"]
    for name in ("time", "x", "y"):
        np.testing.assert_allclose(back.labels[name][rows].astype(float), labels[name])
        np.testing.assert_allclose(flat[name], labels[name])


def test_a_few_scattered_positions_are_no_image_but_a_few_on_a_grid_are():
    random = np.random.default_rng(0)
    for count in random.integers(8, 60, 100):
        scattered = random.random((count, 2))
        assert image_of(Spectra(scattered, positions=scattered)) is None
    steps = np.r_[np.c_[np.arange(9), np.arange(9)], [[0, 8], [8, 0]]]
    assert image_of(Spectra(steps, positions=2.5 * steps)).shape == (9, 9)


@pytest.mark.parametrize("name", [*CUBES, "a.csv"])
@pytest.mark.parametrize("room", [100, 30_000])
def test_a_full_disk_is_one_error_and_leaves_nothing(name, room, tmp_path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(OSError, match="cannot write") as caught:
            write(tmp_path / name, np.ones((2000, 9)), SHIFTS, Image((40, 50), np.arange(2000)))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert (caught.value.errno, list(tmp_path.iterdir())) == (errno.EFBIG, [])
