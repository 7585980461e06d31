"""Calibration, judged on fresh rows."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, PredefinedSplit, cross_val_predict
from sklearn.utils.estimator_checks import check_estimator

from odin_fast import ODINRegressor, load
from odin_fast.data import simulate_nv
from odin_fast.fitting import calibration, regression
from odin_fast.preprocessing import Crop
from tests.analysis.test_reporting import Page
from tests.test_cli import run  # noqa: F401

# ruff: noqa: F811


def error(predicted, true):
    return np.sqrt(np.mean((np.ravel(predicted) - true) ** 2))


def pls_error(x, y, fresh, true):
    grid = {"n_components": [1, 2, 3, 4, 6, 10]}
    search = GridSearchCV(PLSRegression(scale=False), grid, scoring="neg_mean_squared_error")
    return error(search.fit(x, y).predict(fresh), true)


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks():
    check_estimator(ODINRegressor())


@pytest.mark.parametrize("count", [3, 15])
def test_the_held_out_misses_are_those_of_refitting(count):
    random = np.random.default_rng(0)
    x, y, runs = random.normal(size=(60, 6)) + 5, random.normal(size=60), np.arange(60) % count
    features, targets, folds = torch.tensor(x), torch.tensor(y), PredefinedSplit(runs)
    ridge = Ridge(np.linalg.svd(x - x.mean(0))[1][0] ** 2 / 10)
    path = regression.ridge_path(features, targets[:, None], runs)
    np.testing.assert_allclose(path.misses[-2, :, 0], y - cross_val_predict(ridge, x, y, cv=folds))
    pls = cross_val_predict(PLSRegression(3, scale=False), x, y, cv=folds)
    np.testing.assert_allclose(
        calibration._pls_path(features, targets, runs).misses[2, :, 0], y - pls
    )


def test_far_ahead_of_pls_where_spectra_bend_with_honest_errors_and_intervals():
    (x, y), (fresh, true) = (
        (d.values[:, ::4], d.temperature) for d in (simulate_nv(400), simulate_nv(1000, seed=1))
    )
    model = ODINRegressor().fit(x, y)
    result = model.predict_interval(fresh)
    assert error(result.values, true) < 0.3 * pls_error(x, y, fresh, true)
    assert 1 / 1.5 < model.cv_errors_[0] / error(result.values, true) < 1.5
    assert 0.85 < np.mean((result.low < true) & (true < result.high)) < 0.95
    assert result.is_unusual.mean() < 0.04
    assert model.predict_interval(fresh[:5] + 2000 * (np.arange(335) == 9)).is_unusual.all()


@pytest.mark.parametrize("channel", [20, 110])
def test_level_with_pls_on_70_real_spectra(channel, indian_pines):
    """One band is predicted from those far from it."""
    rows = indian_pines[np.random.default_rng(channel).permutation(len(indian_pines))[:2000]]
    x, y = rows[:, abs(np.arange(200) - channel) > 15].astype(float), rows[:, channel].astype(float)
    ours = error(ODINRegressor().fit(x[:70], y[:70]).predict(x[70:]), y[70:])
    assert ours < 1.1 * pls_error(x[:70], y[:70], x[70:], y[70:])


def test_replicates_do_not_flatter_the_error():
    random, samples = np.random.default_rng(0), np.arange(120) % 40
    x, y = (
        random.normal(size=(40, 60))[samples] + random.normal(size=(120, 60)),
        random.normal(size=40),
    )
    assert ODINRegressor().fit(x, y[samples], groups=samples).cv_errors_[0] > 0.8 * y.std()


def test_several_partly_known_targets_with_preprocessing_are_saved(curved, tmp_path):
    x = curved[:200]
    y = pd.DataFrame({"lean": x[:, 22] - x[:, 13], "top": x.max(1)})
    holed = y.mask(np.random.default_rng(0).random(y.shape) < 0.5)
    model = ODINRegressor(preprocessing=[Crop(2, 33)]).fit(x, holed)
    assert (model.target_names_, model.cv_errors_.shape) == (["lean", "top"], (2,))
    assert min(model.score(x, y[["top", "lean"]]), model.score(x, holed)) > 0.9
    model.save(tmp_path / "model")
    np.testing.assert_equal(
        *(tuple(m.predict_interval(x)) for m in (load(tmp_path / "model"), model))
    )
    with pytest.raises(ValueError, match="'top' has 0 labels"):
        model.fit(x, holed.assign(top=np.nan))
    with pytest.raises(ValueError, match="level must be"):
        model.predict_interval(x, 90)


def test_masked_labels_are_unknown_and_units_do_not_matter(curved):
    x, y = curved[:60], np.where(np.arange(60) % 3, curved[:60].max(1).astype(float), np.nan)
    wanted = ODINRegressor(2).fit(x, y).cv_errors_
    masked = np.ma.masked_array(np.nan_to_num(1e200 * y), np.isnan(y))
    np.testing.assert_allclose(ODINRegressor(2).fit(x, masked).cv_errors_, 1e200 * wanted, 1e-4)


def test_from_a_shell(run, curved, tmp_path):
    lean = curved[:, 22] - curved[:, 13]
    pd.DataFrame({"=lean": np.where(np.arange(1500) % 10, np.nan, lean)}).to_csv("meta.csv")
    assert "PLS" in run("fit data.npz --meta meta.csv --predict =lean -o model")
    assert "80% intervals" in run("predict model data.npz --level 0.8 -o out.csv")
    table, wanted = pd.read_csv("out.csv"), load("model").predict_interval(curved, 0.8)
    assert list(table) == ["'=lean", "'=lean_low", "'=lean_high", "unusual"]
    np.testing.assert_allclose(table, np.c_[wanted])
    run("report model data.npz --meta meta.csv -o page.html")
    assert (
        "measured =lean: the fit's own spectra, each out of fold"
        in Page(tmp_path / "page.html").text
    )
    run("fit data.npz -k 2 --linear -o linear")
    assert "predicts nothing" in run("predict linear data.npz -o out.csv", 1)
    assert "--epochs does not apply" in run("fit data.npz --predict a --epochs 1 -o m", 1)


def test_a_spectrum_unlike_the_labelled_ones_is_unusual():
    random = np.random.default_rng(0)
    place = random.uniform(size=600)
    x = np.exp(-200 * (np.linspace(0, 1, 60) - 0.3 - 0.4 * place[:, None]) ** 2)
    x += random.normal(0, 0.01, x.shape)
    model = ODINRegressor().fit(x[:400], np.where(place < 0.4, place, np.nan)[:400])
    with pytest.warns(UserWarning, match="limits rest on only 1.. spectra"):
        is_unusual = model.predict_interval(x[400:]).is_unusual
    assert is_unusual[place[400:] > 0.6].all()
    assert is_unusual[place[400:] < 0.4].mean() < 0.1


def test_a_spectrum_outside_one_targets_labels_is_unusual():
    seen, fresh = simulate_nv(200), simulate_nv(400, seed=1)
    cold, hot = np.quantile(seen.temperature, [0.4, 0.7])
    kelvin = np.where(seen.temperature < cold, seen.temperature, np.nan)
    model = ODINRegressor().fit(seen.values[:, ::20], {"kelvin": kelvin, "laser": seen.intensity})
    with pytest.warns(UserWarning, match="limits rest on"):
        is_unusual = model.predict_interval(fresh.values[:, ::20]).is_unusual
    assert is_unusual[fresh.temperature > hot].mean() > 0.9
    assert is_unusual[fresh.temperature < cold].mean() < 0.06
