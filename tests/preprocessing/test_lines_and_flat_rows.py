"""The steps keep a narrow line that is real, and make nothing out of rounding."""

import numpy as np
import pytest

from odin_fast import LinearODIN, load
from odin_fast.preprocessing import (
    SNV,
    Baseline,
    Crop,
    Despike,
    Detrend,
    Exclude,
    Normalise,
    Resample,
    SavitzkyGolay,
)
from odin_fast.rows.spectra import Spectra
from tests.preprocessing.spectra import AXIS, UNEVEN, band, simulated, through

CHANNELS = np.arange(300)
FINE = np.arange(500, 600.1, 0.25)
PLACES = np.random.default_rng(0).random((200, 1))
MOVING = {
    "over half the axis": 200 * band(70 + 150 * PLACES, 1.3, CHANNELS),
    "over all of it": 200 * band(8 + 284 * PLACES, 1.1, CHANNELS),
    "faint": 20 * band(100 + 120 * PLACES, 0.9, CHANNELS),
    "narrower than a spike": 200 * band(100 + 100 * PLACES, 0.6, CHANNELS),
    "a pair": 100 * sum(band(at + 160 * PLACES, 0.8, CHANNELS) for at in (60, 75)),
    "seldom far": 200 * band(np.random.default_rng(1).normal(150, 9, (200, 1)), 1, CHANNELS),
}


@pytest.mark.parametrize("name", MOVING)
def test_a_moving_line_is_kept_and_spikes_in_its_path_are_not(name, tmp_path):
    clean, fresh = MOVING[name] + np.random.default_rng(2).normal(100, 1, (2, 200, 300))
    rows, spiked = np.arange(0, 200, 10), clean.copy()
    channels = clean[rows].argmax(1) + np.where(PLACES[rows, 0] < 0.5, 35, -35)
    spiked[rows, channels] += 2 * MOVING[name].max()
    LinearODIN(1, preprocessing=[Despike()]).fit(spiked).save(tmp_path / "model")
    model = load(tmp_path / "model")
    np.testing.assert_allclose(model.preprocess(spiked), clean, atol=6)
    np.testing.assert_array_equal(model.preprocess(fresh), fresh)


@pytest.mark.parametrize("shape", [[1], [1, 1], [0.4, 1, 0.4]], ids=str)
def test_spikes_in_every_spectrum_are_no_line(shape):
    random, clean = np.random.default_rng(3), simulated(600).values
    spiked = clean.copy()
    for row, channel in zip(spiked, random.integers(5, 235, 600), strict=True):
        row[channel : channel + len(shape)] += random.uniform(5, 20) * np.array(shape)
    np.testing.assert_allclose(through([Despike()], spiked), clean, atol=0.3)


@pytest.mark.parametrize(
    "coarse",
    [np.arange(505, 596, 5), np.arange(595, 505, -0.6), np.geomspace(505, 595, 30)],
    ids=["even", "descending", "uneven"],
)
def test_a_line_keeps_its_area_on_a_coarser_axis(coarse):
    lines = Spectra(band(530 + 30 * PLACES[:40], 0.15, FINE), FINE)
    model = LinearODIN(1, preprocessing=[Resample()]).fit(simulated(9, coarse))
    for found in (
        through([Resample(coarse)], lines),
        Resample(coarse)(lines).values,
        model.preprocess(lines),
    ):
        np.testing.assert_allclose(found @ abs(np.gradient(coarse)), lines.values.sum(1) / 4)


def test_a_mean_stops_at_an_end_and_a_break_and_a_gap_stays_in_its_channel():
    slopes, coarse = np.outer([1.0, 2, 3], FINE), np.r_[500:541:4, 560:601:4]
    for steps, reach in ([Exclude(541.1, 558.9), Resample(coarse)], 9), ([Resample(coarse)], 7):
        x = Spectra(np.where(abs(FINE - 550) < reach, 1e6, slopes), FINE)
        np.testing.assert_allclose(through(steps, x), np.outer([1, 2, 3], coarse))
    slopes[0, FINE == 521] = np.nan
    assert list(coarse[np.isnan(Resample(coarse)(Spectra(slopes, FINE)).values[0])]) == [520]


def test_a_model_that_was_fitted_to_interpolated_values_still_gets_them(tmp_path):
    spectra, coarse = simulated(20), AXIS[3:-3:6] + 1
    model = LinearODIN(1, preprocessing=[Resample(coarse)]).fit(spectra)
    model._chain = model._chain._replace(learned=(None,))
    model.save(tmp_path / "model")
    wanted = [np.interp(coarse, AXIS, row) for row in spectra.values]
    np.testing.assert_allclose(load(tmp_path / "model").preprocess(spectra), wanted, atol=1e-14)


@pytest.mark.parametrize(
    "steps",
    [
        [SavitzkyGolay(), SNV()],
        [SavitzkyGolay(15, 3, 2), Normalise()],
        [Baseline(), SNV()],
        [Baseline(1, 1e-4), SavitzkyGolay(), Normalise("peak")],
        [Resample(np.linspace(620, 1780, 500)), SNV()],
        [Resample(np.linspace(620, 1780, 37)), SNV()],
        [Detrend(4), SNV()],
    ],
    ids=str,
)
def test_a_flat_row_gives_zeros_after_any_step(steps):
    model = LinearODIN(1, preprocessing=steps).fit(simulated(9, UNEVEN))
    for dtype in np.float32, np.float64:
        assert not model.preprocess(dtype(np.outer([65535, 0.1, -3e-9], UNEVEN**0))).any()


def test_so_does_a_flat_stretch_and_a_row_that_is_all_background(each_backend):
    x = np.float32(simulated(9).values)
    x[4, :100] = 65535
    assert not through([SavitzkyGolay(), Crop(10, 80), SNV()], x)[4].any()
    for dtype in np.float32, np.float64:
        x = dtype([1000 + AXIS / 7, 1000 + AXIS / 7 + 0.01 * band(1000, 30)])
        for step in Baseline(), Detrend(1):
            assert list(through([step, SNV()], x).std(1).round(3)) == [0, 1]
