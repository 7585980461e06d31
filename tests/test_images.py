"""Cubes and maps: their holes, their tiles, their pictures, and what the commands write."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure

from odin_fast import ODIN, LinearODIN, analysis, load, read
from odin_fast.analysis import plots
from odin_fast.commands.steps import step_from
from odin_fast.preprocessing import SNV, Crop, Exclude, FillGaps, Resample, SavitzkyGolay
from odin_fast.rows.image import image_of
from odin_fast.rows.spectra import Spectra
from tests.io import test_instruments
from tests.preprocessing.spectra import AXIS, simulated
from tests.test_cli import run  # noqa: F401

# ruff: noqa: F811
CUBE = simulated(12 * 20).values.reshape(12, 20, -1)
IS_HOLE = np.add.outer(np.arange(12), np.arange(20)) < 4
HOLED = np.where(IS_HOLE[..., None], np.nan, CUBE)


def test_a_cube_is_held_out_in_tiles():
    flat = CUBE.reshape(240, -1)
    tiled, series = (LinearODIN(2).fit(flat, arrangement=a).q_limit_ for a in ((12, 20), "series"))
    assert LinearODIN(2).fit(CUBE).q_limit_ == tiled != series
    assert LinearODIN(2).fit(torch.tensor(CUBE)).q_limit_ == tiled


@pytest.mark.parametrize("cube", [HOLED, np.ma.masked_invalid(HOLED)], ids=["NaN", "masked"])
def test_masked_pixels_stay_as_holes(cube):
    height = CUBE[..., 80]
    model = ODIN(2, anchors=[0], solver="ridge").fit(cube, height, groups=np.arange(240) // 4)
    z = model.transform(cube).reshape(12, 20, 2)
    np.testing.assert_array_equal(np.isnan(z[..., 0]), IS_HOLE)
    assert np.isnan(model.inverse_transform(z[0])).any(1).tolist() == IS_HOLE[0].tolist()
    np.testing.assert_allclose(z[~IS_HOLE, 0], height[~IS_HOLE], atol=0.1)
    assert list(analysis.outliers(model, cube).index) == np.flatnonzero(~IS_HOLE).tolist()
    assert analysis.association(model, cube, {"height": height})["correlation"].iloc[0] > 0.99
    ax = plots.spatial(z[..., 0], cube, ax=Figure().subplots())
    np.testing.assert_array_equal(ax.images[0].get_array().mask, IS_HOLE)
    assert ax.images[0].colorbar is not None


def test_a_files_no_data_pixels_are_holes(run, tmp_path):
    cube = test_instruments.CUBE.copy()
    cube[0, 1] = 7
    test_instruments.envi(tmp_path, cube, more="data ignore value = 7\nbbl = {0,1,1,1,1,1,1,1,1}")
    assert "1 pixels have no data" in run("fit cube.hdr -k 2 --linear -o model")
    with pytest.warns(UserWarning, match="marks as bad"):
        z = load("model").transform(read("cube.hdr"))
    assert np.flatnonzero(np.isnan(z[:, 0])).tolist() == [1]


def test_positions_on_a_rough_grid_are_an_image_and_others_are_scattered():
    random, (y, x) = np.random.default_rng(0), np.nonzero(~IS_HOLE & (np.arange(20) != 7))
    order, values = random.permutation(len(x)), np.zeros((len(x), 1))
    positions = np.c_[2.5 * x - 9, 0.1 * y][order] + random.normal(0, 0.002, (len(x), 2))
    image = image_of(Spectra(values, positions=positions))
    assert (image.shape, image.pixels.tolist()) == ((12, 20), (20 * y + x)[order].tolist())
    scattered = Spectra(values, positions=random.random((len(x), 2)))
    assert len(plots.spatial(x, scattered, ax=Figure().subplots()).collections) == 1


@pytest.fixture
def fitted(run):
    values = HOLED.reshape(240, -1).copy()
    values[50, 100] = np.nan
    pd.DataFrame(values, columns=[f"{a:g} nm" for a in AXIS]).to_csv(
        "flat.csv", index=False, na_rep="NaN"
    )
    data = "flat.csv --image-shape 12x20 --drop-bad-rows"
    printed = run(
        f"fit {data} -k 3 --linear --preprocess fillgaps --preprocess crop=900:1600 -o model"
    )
    assert "FillGaps changed 1 value." in printed
    return data, load("model")


@pytest.mark.parametrize("name", ["out.npy", "out.h5", "out.csv"])
def test_denoised_spectra_come_back_as_a_cube_with_their_axis(name, run, fitted):
    data, model = fitted
    run(f"denoise model {data} -k 2 -o {name}")
    wanted = model.inverse_transform(model.transform(CUBE[~IS_HOLE])[:, :2])
    back = read(name)
    cube, axis = image_of(back).filled(np.asarray(back.values)), back.axis
    assert back.axis_unit == ("nm" if name == "out.h5" else None)
    np.testing.assert_array_equal(np.isnan(cube).any(2), IS_HOLE)
    np.testing.assert_allclose(cube[~IS_HOLE], wanted, atol=0.01)
    np.testing.assert_array_equal(axis, model.preprocessed_axis_)


def test_modes_scores_and_the_reports_maps(run, fitted):
    data, model = fitted
    wanted = analysis.modes(model, CUBE[~IS_HOLE])
    for name in ("modes.csv", "modes.h5"):
        run(f"modes model {data} -o {name}")
        back = read(name)
        np.testing.assert_allclose(back.values, wanted, atol=1e-3)
        assert (list(back.labels["latent"]), list(back.axis)) == (["z1", "z2", "z3"], list(wanted))
    run(f"transform model {data} --outliers -o scores.h5")
    with h5py.File("scores.h5") as file:
        np.testing.assert_array_equal(np.isnan(file["scores"][..., 6]), IS_HOLE)
    run(f"report model {data} -o page.html")
    page = Path("page.html").read_text()
    assert all(f"Map of {what}" in page for what in ("latent 3", "Q", "T²"))
    assert "from 1 to the model's 3" in run("denoise model flat.csv -k 4 -o x.npy", 1)


def test_a_spectrums_own_mean_comes_back_when_it_is_denoised(run, curved):
    run("fit data.npz -k 3 --solver ridge --remove-mean -o model")
    run("denoise model data.npz -o clean.npy")
    np.testing.assert_allclose(np.load("clean.npy").mean(1), curved.mean(1), rtol=1e-4)


@pytest.mark.parametrize(
    ("text", "step"),
    [
        ("crop=950:1550", Crop(950, 1550)),
        ("Exclude=-50.5:", Exclude(-50.5, None)),
        ("fill-gaps", FillGaps()),
        ("snv", SNV()),
        ("savgol=7,3,derivative=1", SavitzkyGolay(7, 3, 1)),
        ("resample=10:4:2", Resample([10, 8, 6, 4])),
    ],
)
def test_steps_on_the_command_line(text, step):
    assert step_from(text) == step


@pytest.mark.parametrize("text", ["smooth", "crop=950", "snv=1", "savgol=a", "resample=0:1e9:1"])
def test_a_mistaken_step_is_quoted(text):
    with pytest.raises(ValueError, match=f"--preprocess {text}: "):
        step_from(text)
