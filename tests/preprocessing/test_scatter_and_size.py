"""EMSC, Detrend, Normalise and Absorbance, against NumPy in float64."""

import numpy as np
import pytest
import torch

from odin_fast import ODIN, LinearODIN, ODINRegressor, load
from odin_fast.commands.steps import step_from
from odin_fast.preprocessing import EMSC, Absorbance, Crop, Detrend, Exclude, FillGaps, Normalise
from odin_fast.rows.spectra import Spectra
from tests.preprocessing.spectra import AXIS, UNEVEN, band, simulated, through


def scattered(count=60, axis=AXIS):
    """Between 0 and 1, as reflectances are."""
    random, t = np.random.default_rng(1), axis / 1800
    backgrounds = random.uniform(0.02, 0.1, (count, 3)) @ [t**0, t, t**2]
    gains = random.uniform(0.05, 0.15, (count, 1))
    return Spectra(backgrounds + gains * simulated(count, axis).values, axis)


def emsc(x, axis, order, reference):
    powers = np.vander(axis / 1000, order + 1)
    fit = np.linalg.lstsq(np.c_[reference, powers], x.T, rcond=None)[0]
    return ((x.T - powers @ fit[1:]) / fit[0]).T


def detrend(x, axis, order):
    return np.array([row - np.polynomial.Polynomial.fit(axis, row, order)(axis) for row in x])


def area(x, axis):
    return (abs(np.diff(axis)) * (abs(x[:, 1:]) + abs(x[:, :-1])) / 2).sum(1, keepdims=True)


ANSWERS = {
    EMSC(): lambda x, axis: emsc(x, axis, 2, x.mean(0)),
    EMSC(0): lambda x, axis: emsc(x, axis, 0, x.mean(0)),
    EMSC(1, band(1000, 30)): lambda x, axis: emsc(x, axis, 1, band(1000, 30)),
    Detrend(): lambda x, axis: detrend(x, axis, 2),
    Detrend(10): lambda x, axis: detrend(x, axis, 10),
    Normalise(): lambda x, axis: x / area(x, axis),
    Normalise("length"): lambda x, axis: x / np.linalg.norm(x, axis=1, keepdims=True),
    Normalise("peak"): lambda x, axis: x / abs(x).max(1, keepdims=True),
    Absorbance(): lambda x, axis: np.log10(1 / x),
    Absorbance("percent"): lambda x, axis: np.log10(100 / x),
}
TOGETHER = [Crop(650, 1750), Absorbance(), EMSC(), Detrend(1), Normalise()]
DATA = scattered()


@pytest.mark.parametrize("step", ANSWERS, ids=repr)
def test_each_is_numpys_on_any_axis(step):
    for axis in UNEVEN, np.sort(np.random.default_rng(0).uniform(600, 1800, 241)):
        x = scattered(12, axis).values - 0.2 * (not isinstance(step, Absorbance))
        wanted = ANSWERS[step](x, axis)
        found = through([step], Spectra(x, axis))
        np.testing.assert_allclose(found, wanted, atol=1e-10 * abs(wanted).max())


@pytest.mark.parametrize("step", ANSWERS, ids=repr)
def test_flat_rows_are_finite_and_a_module_gives_the_same(step):
    model = LinearODIN(2, preprocessing=[step]).fit(DATA)
    x = np.float32([0 * AXIS, 0 * AXIS + 0.3, *DATA.values[:3]])
    flat = model.preprocess(x)[:2]
    assert not np.ptp(flat, 1).any()
    assert list(flat[:, 0] > 0) == [type(step) is Absorbance, type(step) in (Absorbance, Normalise)]
    rows, wanted = torch.tensor(x, requires_grad=True), model.transform(x)
    (z := model.to_module()(rows)).sum().backward()
    np.testing.assert_allclose(z.detach(), wanted, atol=1e-5 * abs(wanted).max())
    assert rows.grad.isfinite().all()


@pytest.mark.parametrize("step", [EMSC(), Detrend(), Normalise("peak"), Absorbance()], ids=repr)
def test_a_gap_is_completed_first_or_else_named(step):
    gappy = Spectra(DATA.values.copy(), AXIS)
    gappy.values[7, 80:83] = np.nan
    wanted = through([step], DATA)
    for training in DATA, gappy:
        found = LinearODIN(3, preprocessing=[step]).fit(training).preprocess(gappy)
        np.testing.assert_allclose(found, wanted, atol=0.01)
    with pytest.raises(ValueError, match="NaN at row 7, channel 80"):
        ODINRegressor(preprocessing=[step]).fit(gappy, DATA.values[:, 80])
    gappy.values[7, 80:83] = -np.inf
    with pytest.raises(ValueError, match="infinity at row 7, channel 80"):
        through([step], gappy)


def test_the_reference_is_the_mean_of_all_the_rows_after_the_earlier_steps():
    many = scattered(2500)
    absorbances = -np.log10(many.values)
    wanted = emsc(absorbances, AXIS, 2, absorbances.mean(0))
    np.testing.assert_allclose(through([Absorbance(), EMSC()], many), wanted, atol=1e-11)


def test_an_area_leaves_out_what_was_excluded():
    parts = AXIS < 1100, AXIS > 1300
    total = sum(area(DATA.values[:, part], AXIS[part]) for part in parts)
    wanted = DATA.values[:, parts[0] | parts[1]] / total
    np.testing.assert_allclose(through([Exclude(1100, 1300), Normalise()], DATA), wanted)


def test_no_light_is_as_dark_as_the_darkest_and_is_counted():
    x = DATA.values.copy()
    x[3, 5], x[4, 6], x[5, 7] = 0, -0.01, 1e-3
    model = LinearODIN(2, preprocessing=[Absorbance()]).fit(x)
    np.testing.assert_allclose(model.preprocess(x)[[3, 4, 5], [5, 6, 7]], 3)
    assert model.repairs_ == {"Absorbance": 2}


@pytest.mark.parametrize("kind", [ODIN, LinearODIN, ODINRegressor])
def test_each_model_takes_them_and_saves_them(kind, tmp_path):
    steps, y = [FillGaps(), EMSC(1, band(1000, 30) + 1), *TOGETHER], DATA.values[:, 80]
    model = kind(2, preprocessing=steps).fit(DATA, y if kind is ODINRegressor else None)
    model.save(tmp_path / "model")
    copy, fresh = load(tmp_path / "model"), scattered(70)
    assert copy.preprocessing == steps
    np.testing.assert_array_equal(copy.transform(fresh), model.transform(fresh))
    np.testing.assert_array_equal(copy.preprocess(fresh.values[9:10]), copy.preprocess(fresh)[9:10])


def test_onnx():
    from onnx.reference import ReferenceEvaluator

    steps = [*TOGETHER, Normalise("length"), Normalise("peak")]
    model, x = LinearODIN(2, preprocessing=steps).fit(DATA), np.float32(DATA.values)
    x[8] = 0
    batch = ({0: torch.export.Dim("batch")},)
    program = torch.onnx.export(model.to_module(), (torch.tensor(x[:5]),), dynamic_shapes=batch)
    graph = ReferenceEvaluator(program.model_proto)
    (z,) = graph.run(None, {graph.input_names[0]: x})
    np.testing.assert_allclose(z, model.transform(x), atol=1e-4)


def test_on_the_command_line():
    texts = "msc", "emsc=4", "detrend", "normalize=Peak", "normalise", "absorbance=percent"
    steps = EMSC(0), EMSC(4), Detrend(), Normalise("peak"), Normalise(), Absorbance("percent")
    assert tuple(map(step_from, texts)) == steps


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        (lambda: [Crop(900, 1000), EMSC(reference=AXIS)], "241 values, but 21 channels"),
        (lambda: [EMSC(reference=AXIS)], "flat or only a polynomial"),
        (lambda: [EMSC(reference=[1, np.nan])], "list of numbers"),
        (lambda: [Crop(900, 910), Detrend()], "at least 4 channels"),
        (lambda: [Normalise("sum")], "'area' or 'length' or 'peak'"),
        (lambda: [Absorbance()], "no value is above 0"),
    ],
)
def test_mistakes_are_named(steps, cause):
    with pytest.raises(ValueError, match=cause):
        through(steps(), Spectra(-DATA.values, AXIS))
