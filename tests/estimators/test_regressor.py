"""Calibration, judged on fresh rows."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.signal import savgol_filter
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, PredefinedSplit, cross_val_predict
from sklearn.utils.estimator_checks import check_estimator

from odin_fast import ODIN, ODINRegressor, analysis, load
from odin_fast.data import simulate_nv
from odin_fast.estimators.samples import paired
from odin_fast.fitting import pls, regression
from odin_fast.preprocessing import EMSC, Crop
from odin_fast.rows.spectra import Spectra

pytestmark = pytest.mark.filterwarnings("ignore:the limits rest on")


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
    x, y, runs = random.normal(size=(60, 24)) + 5, random.normal(size=60), np.arange(60) % count
    features, targets, folds = torch.tensor(x), torch.tensor(y), PredefinedSplit(runs)
    ridge = Ridge(np.linalg.svd(x - x.mean(0))[1][0] ** 2 / 10)
    path = regression.ridge_path(features, targets[:, None], runs)
    np.testing.assert_allclose(path.misses[-2, :, 0], y - cross_val_predict(ridge, x, y, cv=folds))
    for order, path in enumerate(pls.pls_paths(features, targets[:, None], runs)):
        treated = savgol_filter(x, 11, 2, order)[:, 5:-5] if order else x
        theirs = PLSRegression(3, scale=False)
        wanted = cross_val_predict(theirs, treated, y, cv=folds)
        np.testing.assert_allclose(path.misses[2, :, 0], y - wanted)
        fitted = features @ path.weights[2] + path.offsets[2]
        np.testing.assert_allclose(fitted[:, 0], theirs.fit(treated, y).predict(treated))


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
    saved = load(tmp_path / "model")
    np.testing.assert_equal(*(tuple(m.predict_interval(x)) for m in (saved, model)))
    pd.testing.assert_frame_equal(analysis.predictions(saved), analysis.predictions(model))
    with pytest.raises(ValueError, match="'top' has 0 labels"):
        model.fit(x, holed.assign(top=np.nan))
    with pytest.raises(ValueError, match="level must be"):
        model.predict_interval(x, 90)


def test_masked_labels_are_unknown_and_units_do_not_matter(curved):
    x, y = curved[:60], np.where(np.arange(60) % 3, curved[:60].max(1).astype(float), np.nan)
    wanted = ODINRegressor(2).fit(x, y).cv_errors_
    masked = np.ma.masked_array(np.nan_to_num(1e200 * y), np.isnan(y))
    np.testing.assert_allclose(ODINRegressor(2).fit(x, masked).cv_errors_, 1e200 * wanted, 1e-4)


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


def mixtures(count, seed=0, noise=0.1):
    """Simulated: three bands in random amounts, and a noisy assay of the first."""
    random, axis = np.random.default_rng(seed), np.linspace(0, 1, 40)
    amounts = random.uniform(5, 10, (count, 3))
    bands = np.exp(-(((axis - np.c_[[0.3, 0.45, 0.7]]) / 0.12) ** 2))
    x = amounts @ bands + random.normal(0, 0.05, (count, 40))
    return x, amounts[:, 0] + noise * random.normal(size=count)


@pytest.fixture(scope="module")
def clean():
    return ODINRegressor().fit(*mixtures(80))


@pytest.mark.parametrize("fault", ["times 10", "placeholders", "spectrum times 100", "times 3"])
def test_a_faulty_sample_is_set_aside_and_named(fault, clean):
    (x, y), (fresh, true) = mixtures(80), mixtures(500, 1)
    bad = [*range(7, 15)] if fault == "placeholders" else [7]
    y[bad] = {"times 10": 10 * y[7], "placeholders": -999}.get(fault, y[bad])
    x[bad] *= {"spectrum times 100": 100, "times 3": 3}.get(fault, 1)
    with pytest.warns(UserWarning, match="set aside samples? S7[, ]"):
        model = ODINRegressor().fit(pd.DataFrame(x, [f"S{j}" for j in range(80)]), y)
    assert (model.set_aside_.tolist(), len(clean.set_aside_)) == (bad, 0)
    assert error(model.predict(fresh), true) < 1.1 * error(clean.predict(fresh), true)
    np.testing.assert_allclose(model.cv_errors_, clean.cv_errors_, 0.1)
    table = analysis.predictions(model)
    assert list(table.index[table["set_aside"] != ""]) == [f"S{j}" for j in bad]


def test_samples_are_excluded_by_id_or_by_row():
    x, y = mixtures(30)
    y[4] += 0.5
    named = pd.DataFrame(x, np.arange(100, 130))
    by_id, by_row = (
        ODINRegressor().fit(named, y, exclude=["104"]),
        ODINRegressor().fit(x, y, exclude=4),
    )
    without = ODINRegressor().fit(np.delete(x, 4, 0), np.delete(y, 4))
    for model in by_id, by_row, ODINRegressor().fit(x, y, exclude=y == y[4]):
        np.testing.assert_allclose(model.predict(x), without.predict(x), 1e-6)
    assert analysis.predictions(by_id).loc[104, "set_aside"] == "excluded"
    assert analysis.predictions(by_id, named)["was_fitted"].tolist() == [j != 4 for j in range(30)]
    with pytest.raises(ValueError, match="no sample '4' to exclude; the IDs are 100, 101"):
        ODINRegressor().fit(named, y, exclude=[4])


def test_labels_are_paired_by_their_index(clean):
    x, y = mixtures(80)
    ids = [f"S{j}" for j in range(80)]
    frame, shuffled = pd.DataFrame(x, ids), pd.Series(y, ids).sample(frac=1, random_state=0)
    for spectra, labels in (
        (frame, shuffled),
        (Spectra(x, labels={"id": np.array(ids)}), {"a": shuffled}),
    ):
        model = ODINRegressor().fit(spectra, labels)
        np.testing.assert_allclose(model.cv_errors_, clean.cv_errors_)
        assert model.score(spectra, labels) == pytest.approx(clean.score(x, y))
    assert len(analysis.predictions(ODINRegressor().fit(frame, shuffled[:20]))) == 20
    anchored = ODIN(2, anchors=[0]).fit(frame, shuffled)
    assert error(anchored.transform(frame)[:, 0], y) < 0.2
    with pytest.raises(ValueError, match="share no ID"):
        model.fit(frame, shuffled.rename(lambda name: f"T{name}"))
    with pytest.raises(ValueError, match="row numbers in another order"):
        model.fit(pd.DataFrame(x).sample(frac=1, random_state=0), pd.Series(y))


@pytest.mark.parametrize(
    ("ours", "theirs", "places"),
    [
        (["s01.csv", "s02.csv", "s03.csv"], ["S3", "S1", "S2"], [1, 2, 0]),
        (["A_1", "A_2", "B_1"], ["B", "A"], [1, 1, 0]),
        (["A", "A_2", "B"], ["B", "A"], [1, np.nan, 0]),
        ([1, 12, 13], [13, 1], [1, np.nan, 0]),
        (None, ["2", "0", "1"], [1, 2, 0]),
        (None, [0, 2], [0, np.nan, 1]),
        (None, [10, 5, 7], [0, 1, 2]),
        (["a", None, None], [None, "a"], [1, np.nan, np.nan]),
        ([2, 0, 1], [0, 1, 2, 3], [2, 0, 1]),
    ],
)
@pytest.mark.filterwarnings("ignore:y has no row")
def test_which_row_goes_with_which_spectrum(ours, theirs, places):
    found = paired(pd.Series(range(len(theirs)), theirs), pd.DataFrame(np.eye(3), ours))
    np.testing.assert_array_equal(found, places)


def test_blanks_far_below_the_other_labels_are_no_placeholders():
    x, y = mixtures(60)
    x[:8] -= np.outer(y[:8] + 15, np.exp(-(((np.linspace(0, 1, 40) - 0.3) / 0.12) ** 2)))
    y[:8] = -15
    assert not len(ODINRegressor().fit(x, y).set_aside_)


@pytest.mark.parametrize(
    ("name", "is_grouped"),
    [
        ("Y{sample}", True),
        ("Y{sample:03}_{scan}", True),
        ("Y{sample}-{letter}.csv", True),
        ("Y{row}", False),
    ],
)
def test_replicates_are_known_by_their_ids(name, is_grouped):
    random, samples = np.random.default_rng(0), np.arange(90) % 30
    x, y = (
        random.normal(size=(30, 60))[samples] + random.normal(size=(90, 60)),
        random.normal(size=30),
    )
    ids = [
        name.format(sample=s, scan=r // 30, letter="abc"[r // 30], row=r)
        for r, s in enumerate(samples)
    ]
    model = ODINRegressor(1).fit(pd.DataFrame(x, ids), y[samples])
    folds = analysis.predictions(model)["fold"].groupby(samples).nunique()
    assert (folds == 1).all() == is_grouped == (model.cv_errors_[0] > 0.8 * y.std())


def test_rows_that_alternate_between_two_kinds_are_both_used(monkeypatch):
    monkeypatch.setattr("odin_fast.estimators.labelled._MOST_ROWS", 64)
    model = ODINRegressor(2).fit(*mixtures(127))
    assert 20 < (analysis.predictions(model).index % 2).to_numpy().sum() < 44


def test_intervals_follow_errors_that_grow_with_the_target():
    def growing(count, seed):
        x, y = mixtures(count, seed, noise=0)
        return x, y + 0.1 * (y - 4.7) * np.random.default_rng(seed + 9).normal(size=count)

    model, (fresh, true) = ODINRegressor().fit(*growing(300, 0)), growing(3000, 1)
    values, low, high, _ = model.predict_interval(fresh)
    for fifth in np.array_split(values.argsort(), 5):
        assert 0.8 < np.mean(((low < true) & (true < high))[fifth]) < 0.99


def test_intervals_widen_with_distance_and_a_flag_says_why(clean):
    x, _ = mixtures(80, 1)
    usual = x[np.argmin(abs(clean.predict(x) - 7.5))]
    band = np.exp(-(((np.linspace(0, 1, 40) - 0.3) / 0.12) ** 2))
    result = clean.predict_interval([usual, usual + 3 * (np.arange(40) == 39), usual + 4 * band])
    widths = result.high - result.low
    assert widths[1] > 1.5 * widths[0]
    assert (result.is_unusual.tolist(), result.reason[0]) == ([False, True, True], "")
    q = analysis.outliers(clean, [usual + 3 * (np.arange(40) == 39)])["q"].iloc[0]
    assert result.times_limit[1] == pytest.approx(q / clean.q_limit_)
    assert result.reason[1].startswith("Q: ")
    assert f"({result.times_limit[1]:.2f} times the limit)" in result.reason[1]
    assert "y1 is above its labels' range" in result.reason[2]


def test_the_module_predicts_and_exports_to_onnx(curved):
    from onnx.reference import ReferenceEvaluator

    x, fresh = curved[:60], torch.tensor(curved[60:70])
    model = ODINRegressor(preprocessing=[Crop(2, 33), EMSC(0)]).fit(
        x, np.c_[x.argmax(1), x[:, 9] / x.sum(1)]
    )
    module, wanted = model.to_module(), model.predict(fresh)
    np.testing.assert_allclose(module(fresh), wanted, 1e-4)
    shapes = [{0: torch.export.Dim.DYNAMIC}]
    graph = torch.onnx.export(
        module, (fresh[:3],), dynamic_shapes=shapes, verbose=False
    ).model_proto
    np.testing.assert_allclose(
        ReferenceEvaluator(graph).run(None, {"x": fresh.numpy()})[0], wanted, 1e-4
    )


def test_the_mean_slopes_are_the_predictions_gradient(curved):
    x = curved[:50].astype(float)
    model = ODINRegressor().fit(x, x.max(1) ** 2)
    rows, blend = torch.tensor(x, requires_grad=True), model._calibrations[0].blend
    assert len(blend.metrics)
    model.to_module(torch.float64)(rows).mean().backward()
    np.testing.assert_allclose(blend.mean_slopes()[:, 0], rows.grad.sum(0), 1e-5, 1e-7)


def test_rare_positives_among_blanks_are_neither_set_aside_nor_out_of_range():
    (x, y), fresh = mixtures(150, noise=0), mixtures(400, 1)[0]
    model = ODINRegressor().fit(x, 1.0 * (y > 9.8))
    assert not len(model.set_aside_)
    assert np.mean(["range" in why for why in model.predict_interval(fresh).reason]) < 0.04
