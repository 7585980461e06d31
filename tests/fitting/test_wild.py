"""Rows that are not spectra like the others are set aside, and rare or extreme ones are not."""

import warnings

import numpy as np
import pytest

from odin_fast import ODIN, Autoencoder, LinearODIN, analysis, load
from odin_fast.data import simulate_nv
from odin_fast.estimators import principal
from odin_fast.fitting import wild
from odin_fast.preprocessing import SNV, SavitzkyGolay
from tests.training.test_loop import crash_after

SPOILERS = {
    "gain": lambda row: 20 * row,
    "huge": lambda row: 1e12 * row,
    "blank": lambda row: 0 * row,
    "stuck": lambda row: 0 * row + 3000,
    "spike": lambda row: row + 3e5 * (np.arange(len(row)) == 30),
    "noise": lambda row: row + np.random.default_rng(0).normal(0, 2e4, len(row)),
}


@pytest.fixture(scope="module")
def x(indian_pines):
    return indian_pines[::40, ::2].astype(float)


def spoiled(x, spoil, *rows):
    x = x.copy()
    for row in rows:
        x[row] = spoil(x[row])
    return x


@pytest.mark.parametrize("spoil", SPOILERS.values(), ids=SPOILERS)
def test_the_fit_is_as_without_it_and_it_is_named_once_and_flagged(spoil, x, tmp_path):
    given = spoiled(x, spoil, 130)
    with pytest.warns(UserWarning, match=r"^row 130 \(counting from 0\) is blank") as caught:
        model = ODIN(3).fit(given)
    assert len(caught) == 1
    clean = ODIN(3).fit(np.delete(x, 130, 0))
    assert not len(clean.set_aside_)
    np.testing.assert_allclose(model.transform(given), clean.transform(given), 1e-3, 1e-3)
    np.testing.assert_allclose(model.prefix_errors_, clean.prefix_errors_, rtol=1e-3)
    assert model.q_limit_ == pytest.approx(clean.q_limit_, 1e-3)
    assert analysis.outliers(model, given)["q_high"][130]
    model.save(tmp_path / "model")
    assert load(tmp_path / "model").set_aside_.tolist() == [130]


@pytest.mark.filterwarnings("ignore:rows? .* blank")
@pytest.mark.parametrize(
    "model",
    [
        ODIN("auto"),
        ODIN(3, epochs=2),
        ODIN(3, solver="adam", epochs=2, scaling="channel"),
        Autoencoder(2, epochs=1),
    ],
    ids=["auto", "trained", "adam", "autoencoder"],
)
def test_a_very_wild_row_does_not_hide_the_others(model, x):
    given = spoiled(spoiled(x, SPOILERS["gain"], 12, 200, 300), SPOILERS["huge"], 500)
    given[[7, 8]] = 0
    assert model.fit(given).set_aside_.tolist() == [7, 8, 12, 200, 300, 500]
    assert model.prefix_errors_[-1] < 2 * x.var(0).mean()


@pytest.mark.parametrize("steps", [[SNV(), SavitzkyGolay(7, 2)], [SavitzkyGolay(7, 2, 1)]], ids=str)
def test_a_stuck_row_is_found_after_preprocessing(steps, x):
    with pytest.warns(UserWarning, match="row 9 "):
        ODIN(2, preprocessing=steps).fit(spoiled(x, SPOILERS["stuck"], 9))


@pytest.mark.filterwarnings("ignore:rows? .* blank")
def test_however_few_the_usual_rows_are(x):
    assert ODIN(2).fit(spoiled(x[::28], SPOILERS["gain"], 5)).set_aside_.tolist() == [5]
    assert len(ODIN(2).fit(np.r_[x[::20], 0 * x]).set_aside_) == len(x)


def test_a_cubes_rows_are_its_pixels_holes_and_all(x):
    cube = spoiled(x[:400], SPOILERS["gain"], 130).reshape(20, 20, -1)
    cube[0, :5] = np.nan
    with pytest.warns(UserWarning, match="row 130 "):
        assert ODIN(2).fit(cube).set_aside_.tolist() == [130]


@pytest.mark.parametrize("name", ["gain", "blank"])
def test_pca_stays_exact_and_names_it(name, x):
    given = spoiled(x, SPOILERS[name], 130)
    with pytest.warns(UserWarning, match="row 130 .* PCA counts every row"):
        model = LinearODIN(3).fit(given)
    wanted = np.linalg.svd(given - given.mean(0), compute_uv=False)[:3]
    np.testing.assert_allclose(model.singular_values_, wanted, rtol=1e-6)
    assert not len(model.set_aside_)


@pytest.mark.parametrize("name", ["gain", "spike", "noise", None])
def test_large_data_is_searched_only_if_the_solver_met_a_far_row(name, monkeypatch):
    x, searches, odd_rows = simulate_nv(3000).values[:, ::10], [], wild.odd_rows
    monkeypatch.setattr(principal, "_ALWAYS_SEARCHED", 0)
    monkeypatch.setattr(wild, "odd_rows", lambda *a: searches.append(odd_rows(*a)) or [])
    LinearODIN(3).fit(spoiled(x, SPOILERS[name], 1301) if name else x)
    assert np.ravel(searches).tolist() == ([1301] if name else [])
    assert len(searches) == bool(name)


def test_a_rare_kind_is_not_wild(x):
    band = 5e4 * np.exp(-((np.arange(100) - 45) ** 2) / 20)
    given = spoiled(x, lambda row: row + band, *range(3, 500, 90))
    with warnings.catch_warnings(action="error"):
        assert not analysis.outliers(ODIN(3).fit(given), given)["q"].max() > band @ band / 10


def test_a_heavy_tail_is_not_wild():
    draws = np.random.default_rng(0).standard_t(2, (12, 400, 20)) / np.arange(1, 21) ** 2
    with warnings.catch_warnings(action="ignore"):
        assert sum(len(ODIN(2).fit(x).set_aside_) for x in draws) <= 1


@pytest.mark.filterwarnings("ignore:row 130")
def test_a_resumed_fit_leaves_out_the_same_rows(x, tmp_path):
    given, where = spoiled(x, SPOILERS["gain"], 130), {"checkpoint": tmp_path / "state"}
    model = ODIN(2, epochs=20, random_state=0)
    unbroken = model.fit_transform(given)
    with pytest.raises(SystemExit):
        model.fit(given, callback=crash_after(5), **where)
    np.testing.assert_array_equal(model.fit_transform(given, resume=True, **where), unbroken)
    assert model.set_aside_.tolist() == [130]


@pytest.mark.parametrize("model", [LinearODIN(2), ODIN(2)], ids=["linear", "default"])
def test_a_start_up_does_not_blind_the_limit(model):
    random, axis = np.random.default_rng(0), np.linspace(0, 1, 80)
    steady = random.normal(size=(1000, 2)) @ random.normal(size=(2, 80))
    steady += 0.05 * random.normal(size=steady.shape)
    series, fresh = np.split(steady, 2)
    series[:20] += np.exp(-np.arange(20) / 15)[:, None] * 0.3 * np.sin(30 * axis)
    model.fit(series)
    band = 0.25 * np.exp(-((axis - 0.5) ** 2) / 0.005)
    assert analysis.outliers(model, fresh)["q_high"].mean() < 0.04
    assert analysis.outliers(model, fresh + band)["q_high"].mean() > 0.95
