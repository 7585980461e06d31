"""Moving a calibration to a simulated second instrument."""

import numpy as np
import pandas as pd
import pytest
import torch

from odin_fast import ODINRegressor, analysis, load
from odin_fast.preprocessing import SavitzkyGolay
from tests.estimators.test_regressor import error, mixtures

pytestmark = pytest.mark.filterwarnings("ignore:the limits rest on")
AXIS = np.linspace(1000, 1390, 40)


def first(count, seed):
    x, y = mixtures(count, seed)
    return pd.DataFrame(x, [f"S{seed}{j:03}" for j in range(count)], AXIS), y


def second(spectra, axis=AXIS):
    """With a shifted axis, another gain, a background, and noise of its own."""
    x = np.array([np.interp(axis - 4, AXIS, row) for row in spectra.to_numpy()])
    noise = np.random.default_rng(len(x)).normal(0, 0.05, x.shape)
    return pd.DataFrame(1.15 * x - 2 * np.sin(axis / 90) + noise, spectra.index, axis)


@pytest.fixture(scope="module")
def model():
    return ODINRegressor(preprocessing=[SavitzkyGolay(5, 2)]).fit(*first(150, 0))


@pytest.mark.parametrize(
    ("given", "axis"),
    [
        ("original", AXIS),
        ("y", AXIS),
        ("original y", AXIS),
        ("original", np.linspace(1385, 1003, 57)),
    ],
    ids=["pairs", "labels", "both", "another axis"],
)
def test_ten_standards_restore_the_error_the_intervals_and_the_limits(given, axis, model, tmp_path):
    (few, y), (fresh, true) = first(10, 1), first(600, 2)
    before, later = model.predict(fresh), second(fresh, axis)
    ways = {"original": few[::-1], "y": y}  # which are paired by ID
    model.transfer(second(few, axis), **{n: ways[n] for n in given.split()}).save(
        tmp_path / "moved"
    )
    moved = load(tmp_path / "moved")
    values, low, high, is_unusual = moved.predict_interval(later)
    assert error(model.predict(second(fresh)), true) > 5 * error(before, true)
    assert error(values, true) < (2 if given == "y" else 1.3) * error(before, true)
    assert 0.7 < moved.cv_errors_[0] / error(values, true) < 2
    assert 0.85 < np.mean((low < true) & (true < high)) < 0.999
    assert is_unusual.mean() < 0.06
    assert moved.predict_interval(later[:5] + 9 * (np.arange(len(axis)) == 9)).is_unusual.all()
    np.testing.assert_array_equal(moved.predict(later.to_numpy()), values)
    np.testing.assert_array_equal(model.predict(fresh), before)
    exported = moved.to_module(torch.float64)(torch.tensor(later.to_numpy()))
    np.testing.assert_allclose(exported, values, 1e-7)


@pytest.mark.parametrize("given", ["original", "y"])
def test_other_units_are_no_loss(given, model):
    (few, y), (fresh, true) = first(10, 1), first(200, 2)
    moved = model.transfer(1000 * few, **{given: few if given == "original" else y})
    assert error(moved.predict(1000 * fresh), true) < 1.4 * error(model.predict(fresh), true)
    assert moved.predict_interval(1000 * fresh).is_unusual.mean() < 0.06


def test_a_mistyped_standard_is_set_aside(model):
    (few, y), (fresh, true) = first(10, 1), first(200, 2)
    y[3] *= 10
    with pytest.warns(UserWarning, match="set aside sample S1003"):
        moved = model.transfer(second(few), original=few, y=y)
    assert error(moved.predict(second(fresh)), true) < 1.3 * error(model.predict(fresh), true)
    assert analysis.validation(moved)["n"].tolist() == [9]


def test_what_a_transfer_refuses(model):
    few, y = first(10, 1)
    scans = pd.DataFrame(few.to_numpy()[0] + 0.01 * np.eye(5, 40), [f"A_{j}" for j in range(5)])
    for new, given, message in [
        (scans, {"original": scans}, "too much alike"),
        (few, {}, "needs the standards' `original` spectra, or their `y`"),
        (few[:2], {"y": y[:2]}, "at least 3 standards"),
        (few, {"original": few[1:]}, "no original spectrum of S1000"),
        (few.to_numpy(), {"original": few.to_numpy()[1:]}, "10 new spectra, but 9 original"),
        (few.to_numpy()[:, 1:], {"y": y}, "both need their axis"),
        (few.iloc[:, :20], {"y": y}, "lacks 19 of the 40 channels"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.transfer(new, **given)
    with pytest.raises(ValueError, match="transferred without labels"):
        analysis.validation(model.transfer(second(few), original=few))


def test_ordinary_standards_span_a_target_with_a_long_tail():
    (x, y), (few, _) = first(100, 0), first(10, 1)
    more = np.r_[np.geomspace(2, 200, 20), np.zeros(80)]
    x += np.outer(more, np.exp(-(((np.linspace(0, 1, 40) - 0.3) / 0.12) ** 2)))
    model = ODINRegressor(2).fit(x, y + more)
    assert model.predict(few).std() < 0.02 * np.ptp(y + more)
    moved = model.transfer(few + 1, original=few)
    np.testing.assert_allclose(moved.predict(few + 1), model.predict(few), 1e-3)
