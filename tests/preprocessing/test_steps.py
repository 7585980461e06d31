"""Each step, against SciPy or a known answer."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import savgol_filter

from odin_fast import LinearODIN
from odin_fast.preprocessing import (
    SNV,
    Baseline,
    Crop,
    Despike,
    Exclude,
    FillGaps,
    Resample,
    SavitzkyGolay,
)
from odin_fast.rows.spectra import Spectra
from tests.preprocessing.spectra import AXIS, band, simulated, through

DATA = simulated()
X = DATA.values
EVERY_STEP = [
    *(FillGaps(), Despike(), Resample(AXIS[5:-5] + 1), Crop(700, 1700), Exclude(1100, 1150)),
    *(Baseline(), SNV(), SavitzkyGolay(9, 2, 1)),
]


def test_ranges_are_in_the_axis_units_or_else_count_channels():
    inside = (AXIS >= 950) & (AXIS <= 1550)
    for step in Crop(950, 1550), Crop(1550, 950):
        np.testing.assert_array_equal(through([step], DATA), X[:, inside])
    frame = pd.DataFrame(X, columns=AXIS.astype(str))
    np.testing.assert_array_equal(through([Crop(950, 1550)], frame), X[:, inside])
    np.testing.assert_array_equal(through([Exclude(950, 1550)], DATA), X[:, ~inside])
    np.testing.assert_array_equal(through([Crop(10, None), Crop(high=20)], X), X[:, 10:21])


def test_snv_and_its_extremes():
    wanted = (X - X.mean(1, keepdims=True)) / X.std(1, keepdims=True)
    np.testing.assert_allclose(through([SNV()], X), wanted, atol=1e-12)
    rows = np.float32([X[0] * 1e25, X[1] * 1e-25, X[2], 0 * X[3] + 0.1])
    np.testing.assert_allclose(through([SNV()], rows), [*wanted[:3], 0 * X[3]], atol=1e-5)


@pytest.mark.parametrize("settings", [(11, 2, 0), (7, 3, 1), (15, 4, 2)])
def test_savitzky_golay_is_scipys(settings):
    for spectra, spacing in (X, 1), (DATA, 5):
        wanted = savgol_filter(X, *settings, delta=spacing)
        np.testing.assert_allclose(through([SavitzkyGolay(*settings)], spectra), wanted, atol=1e-10)


def test_a_window_never_spans_a_break_in_the_axis():
    axis = np.r_[np.arange(400.0, 500, 2), np.arange(490, 600, 5), 700, 702]
    lines = np.outer([1, 2, 3], axis) + 50 * (np.arange(len(axis)) >= 50)
    slopes = through([Exclude(440, 460), SavitzkyGolay(7, 2, 1)], Spectra(lines, axis))
    np.testing.assert_allclose(slopes, np.broadcast_to([[1], [2], [3]], slopes.shape))


def test_gaps_are_bridged_along_the_axis_and_counted():
    axis = np.geomspace(900, 100, 40)
    lines = np.outer([1, 2, 3], axis)
    broken = lines.copy()
    broken[0, 5:9], broken[1, 20], broken[2, 0] = np.nan, np.inf, np.nan
    lines[2, 0] = lines[2, 1]
    model = LinearODIN(1, preprocessing=[FillGaps()]).fit(Spectra(broken, axis))
    np.testing.assert_allclose(model.preprocess(np.ma.masked_invalid(broken)), lines)
    assert model.repairs_ == {"FillGaps": 6}
    broken[1, 10:30] = np.nan
    with pytest.raises(ValueError, match=r"row 1, channel 10 .*too much is missing"):
        model.transform(broken)


def test_a_baseline_goes_and_the_bands_stay():
    random, t = np.random.default_rng(1), np.linspace(0, 1, len(AXIS))
    peaks = np.outer(random.uniform(1, 2, 20), band(1000, 8) + band(1400, 12))
    backgrounds = random.uniform(2, 9, (20, 3)) @ [t**0, t, np.exp(-2 * t)]
    np.testing.assert_allclose(
        through([Baseline()], Spectra(peaks + backgrounds, AXIS)), peaks, atol=0.2
    )


def test_despike_keeps_a_shared_line_and_a_rare_band_and_counts():
    random, clean = np.random.default_rng(2), X.copy()
    clean[::4, 30] += random.uniform(1, 3, 75)
    clean[7] += 5 * band(1650, 12)
    spiked, rows = clean.copy(), np.arange(1, 61, 6)
    channels = [0, 30, 50, 75, 80, 81, 130, 170, 200, 240]
    spiked[rows, channels] += 40
    spiked[2, 100:103] += [8, 30, 5]
    model = LinearODIN(3, preprocessing=[Despike()]).fit(spiked)
    result = model.preprocess(spiked)
    np.testing.assert_allclose(result, clean, atol=0.1)
    assert model.repairs_["Despike"] == np.sum(result != spiked) == pytest.approx(13, abs=2)


@pytest.mark.parametrize("seed", range(3))
def test_spikes_and_gaps_leave_the_components_as_they_were(seed):
    random, clean = np.random.default_rng(seed), simulated(1000, seed=seed)
    dirty = clean.values.copy()
    dirty[random.choice(1000, 20, False), random.integers(0, len(AXIS), 20)] += random.uniform(
        20, 200, 20
    )
    for fit in (LinearODIN(3).fit, LinearODIN(3).partial_fit):
        with pytest.warns(UserWarning, match="single-channel spikes.*Despike") as caught:
            fit(dirty)
        assert {warning.filename for warning in caught} == {__file__}
    dirty[random.random(dirty.shape) < 0.002] = np.nan
    wanted = LinearODIN(3).fit(clean).components_
    for steps in [FillGaps(), Despike()], [Despike(), FillGaps()], [Despike()]:
        found = LinearODIN(3, preprocessing=steps).fit(dirty).components_
        assert np.abs((found * wanted).sum(1)).min() > 0.99


@pytest.mark.filterwarnings("error")
def test_a_real_narrow_line_draws_no_warning():
    line = np.outer(np.random.default_rng(0).normal(size=len(X)), 30 * (AXIS == 800))
    assert np.abs(LinearODIN(2).fit(X + line).components_[0]).max() > 0.99


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_row_does_not_depend_on_its_batch_and_the_input_is_untouched(dtype):
    values = simulated(1200).values.astype(dtype)
    values[3, 7], values[5, 90] = np.nan, 50
    values.setflags(write=False)
    model = LinearODIN(2, preprocessing=EVERY_STEP).fit(Spectra(values, AXIS))
    whole = model.preprocess(values)
    assert whole.dtype == dtype
    for rows in np.s_[3:4], np.s_[5:8], np.s_[1199:]:
        np.testing.assert_array_equal(model.preprocess(values[rows]), whole[rows])


def test_an_infinite_value_is_located_in_the_input_unless_it_is_cropped_away():
    values = X.copy()
    values[2, 0], values[9, 100] = np.inf, np.inf
    with pytest.raises(ValueError, match="row 9, channel 100"):
        through([Crop(50, 200), Baseline(), SNV()], values)
    assert np.isfinite(through([Crop(50, 99)], values)).all()


@pytest.mark.parametrize(
    ("steps", "data", "cause"),
    [
        (lambda: [Crop(10, 20)], DATA, "outside the axis"),
        (lambda: [Crop(950, 1550)], X, "no axis"),
        (lambda: [Exclude(0, 5000)], DATA, "leaves no channel"),
        (lambda: [Crop("a", 1)], DATA, "must be a number"),
        (lambda: [Crop(600, 620), SavitzkyGolay()], DATA, "at least 11 channels"),
        (lambda: [SavitzkyGolay(10)], DATA, "must be odd"),
        (lambda: [SavitzkyGolay(5, 1, 2)], DATA, "derivative must be"),
        (lambda: [Resample()], X, "with their axis"),
        (lambda: [Resample(AXIS - 50)], DATA, "does not extrapolate"),
        (lambda: [SNV], DATA, "list of steps"),
        (lambda: "snv", DATA, "list of steps"),
    ],
)
def test_mistakes_are_named(steps, data, cause):
    with pytest.raises(ValueError, match=cause):
        through(steps(), data)


def test_a_baseline_is_found_across_gaps():
    x = 100 + np.linspace(0, 20, 200) + np.hanning(200) ** 90 * np.arange(1, 7)[:, None]
    gappy = x.copy()
    gappy[:3, [0, 50, 51]] = np.nan
    clean, filled = (
        LinearODIN(1, preprocessing=[Baseline(), FillGaps()]).fit(rows).preprocess(rows)
        for rows in (x, gappy)
    )
    np.testing.assert_allclose(filled, clean, atol=0.01)
