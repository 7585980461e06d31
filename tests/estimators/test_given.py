"""Given variables, on simulations whose causes are known."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

from bench import causes
from odin_fast import ODIN, LinearODIN, analysis, load
from odin_fast.data import simulate_nv
from tests.analysis.test_truth import page_of
from tests.estimators.test_odin import quick

pytestmark = pytest.mark.filterwarnings("ignore:the limits rest")
each_kind = pytest.mark.parametrize("kind", [ODIN, LinearODIN])
NAMES = np.array(["old", "new", "spare"])


def measured(samples, instrument, seed=0):
    """Each instrument has a baseline of its own, and a ghost of the line that follows it."""
    place, band = samples.T[:, :, None]
    ghost = np.array([0, 0.1, -0.05])[instrument, None] * causes.moving_line(place + 5, 0, 0)
    x = causes.moving_line(place, 0, 3 * band) + ghost
    x = x + 0.2 * np.sin((1 + instrument[:, None]) * 3 * causes.AXIS)
    return (x + np.random.default_rng(seed).normal(0, 1e-3, x.shape))[:, ::3]


@pytest.fixture(scope="module")
def bench():
    samples = np.tile(np.random.default_rng(0).uniform(-1, 1, (200, 2)), (3, 1))
    instrument = np.arange(600) // 200
    return measured(samples, instrument), {"instrument": NAMES[instrument]}, samples


@pytest.fixture(scope="module")
def model(bench):
    return ODIN(2).fit(bench[0], given=bench[1])


@pytest.mark.parametrize("name", causes.SIMULATIONS)
def test_the_hidden_causes_come_first_after_two_that_bend(name):
    (x, known), (fresh, wanted) = (causes.simulated(name, 400, seed) for seed in (1, 0))
    fitted = ODIN(known.shape[1] - 2).fit(x, given=known[:, :2])
    z = fitted.transform(fresh, given=wanted[:, :2])
    assert causes.recovery(np.c_[z, z], wanted[:, 2:]).min() > 0.97
    error = np.square(fitted.inverse_transform(z, given=wanted[:, :2]) - fresh).mean()
    assert error < 2 * causes.NOISE**2
    assert fitted.prefix_errors_[-1] == pytest.approx(error, rel=0.3)


@pytest.mark.parametrize("seed", range(3))
def test_a_slow_cause_is_not_taken_for_the_bend_of_a_ramp(seed):
    run = simulate_nv(1000, seed=seed)
    given = {"laser": run.intensity, "kelvin": run.temperature}
    z = ODIN(2).fit_transform(run.values[:, ::4], given=given)
    assert abs(np.corrcoef(z[:, 0], run.drift)[0, 1]) > 0.9


@each_kind
def test_the_latents_do_not_tell_the_instrument(kind, bench):
    x, given, _ = bench
    plain, ours = (
        cross_val_score(LogisticRegression(), z / z.std(0), given["instrument"]).mean()
        for z in (kind(2).fit_transform(x), kind(2).fit_transform(x, given=given))
    )
    assert ours < 0.43 < 0.8 < plain


@each_kind
@pytest.mark.parametrize("codes", [[7, 3, 12], ["7", "3", "12"], [0.5, 0.1, 0.2]], ids=str)
def test_classes_that_look_like_numbers_are_taken_out_as_well(kind, codes, bench):
    z = kind(2).fit_transform(bench[0], given=np.repeat(codes, 200))
    assert np.abs(z.reshape(3, 200, 2).mean(1) / z.std(0)).max() < 0.05


@pytest.mark.parametrize("levels", [8, 21])
def test_a_number_may_lie_between_the_levels_of_the_fit(levels):
    known = np.random.default_rng(0).uniform(-1, 1, (3, 900, 1))
    known[0, :600] = np.linspace(-1, 1, levels)[np.arange(600) * 5 % levels, None]
    x = causes.moving_line(*known) + np.random.default_rng(0).normal(0, 1e-3, (900, 240))
    z = ODIN(2).fit(x[:600], given=known[0, :600]).transform(x[600:], given=known[0, 600:])
    assert causes.recovery(z, known[1:, 600:, 0].T).min() > 0.95


def test_decoding_under_another_condition_moves_spectra_to_it(model):
    samples, old = np.random.default_rng(1).uniform(-0.7, 0.7, (100, 2)), np.zeros(100, int)
    here, there = measured(samples, old), measured(samples, old + 1)
    z = model.transform(here, given={"instrument": "old"})
    moved = model.inverse_transform(z, given={"instrument": "new"})
    shifted = here + (there - here).mean(0)
    assert np.square(moved - there).mean() < 0.1 * np.square(shifted - there).mean()


def test_every_form_gives_the_same(model, bench):
    x, given, _ = bench
    names, wanted = given["instrument"], model.transform(x, given=given)
    shuffled = pd.DataFrame({"other": 1.0, "instrument": names}).sample(frac=1, random_state=0)
    for form in names, list(names), pd.Series(names, name="instrument", dtype="category"):
        np.testing.assert_array_equal(model.transform(x, given=form), wanted)
    np.testing.assert_array_equal(model.transform(pd.DataFrame(x), given=shuffled), wanted)
    numbered = {"batch": torch.tensor(np.unique(names, return_inverse=True)[1] + 7.0)}
    np.testing.assert_allclose(ODIN(2).fit_transform(x, given=numbered), wanted, atol=1e-6)


def test_times_keep_their_origin(bench):
    x, _, samples = bench
    times = pd.Timestamp("2026-01-01") + pd.to_timedelta(samples[:, 0], "D")
    z = (fitted := ODIN(1)).fit_transform(x, given={"when": times})
    late = {"when": times[300:].astype(str)}
    np.testing.assert_allclose(fitted.transform(x[300:], given=late), z[300:], atol=1e-6)
    with pytest.warns(UserWarning, match="nothing like 'when' at .* extrapolated"):
        fitted.transform(x[:1], given={"when": "2026-02-01"})


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (None, "fitted with 'instrument' given"),
        ({"site": "old"}, "fitted with 'instrument' given"),
        ({"instrument": "borrowed"}, "never saw the class 'borrowed' of 'instrument'"),
        (["old", None, "new"], "'instrument' is missing at row 1"),
        ({"instrument": ["old", "new"]}, "3 spectra, but 2 rows"),
    ],
)
def test_what_the_fit_did_not_see_is_named(given, cause, model, bench):
    for call, data in (model.transform, bench[0][:3]), (model.inverse_transform, np.ones((3, 2))):
        with pytest.raises(ValueError, match=cause):
            call(data, given=given)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"heat": np.r_[np.arange(599.0), np.nan]}, "'heat' is missing at row 599"),
        ({"heat": np.r_[np.inf, np.arange(599.0)]}, "'heat' is infinite at row 0"),
        ({"heat": [*map(str, range(599)), "warm"]}, "such as 'warm', so it is taken as classes"),
        ({"heat": 20}, "the same in every row"),
        ("file", "'file' is not among those"),
        ({}, "no variable"),
    ],
)
def test_what_cannot_be_given_is_named(given, cause, bench):
    with pytest.raises(ValueError, match=cause):
        ODIN(2).fit(bench[0], given=given)


def test_values_that_the_fit_never_saw_together_get_a_warning(bench):
    x, _, samples = bench
    heat = samples[:, 0]
    fitted = LinearODIN(1).fit(x, given={"heat": heat, "power": heat + 0.01 * samples[:, 1]})
    with pytest.warns(UserWarning, match="nothing like 'heat' at 0.5 with 'power' at 0, so"):
        fitted.inverse_transform([[0.0]], given={"heat": 0.5, "power": 0})
    with pytest.raises(ValueError, match="must be a number, got '0,5'"):
        fitted.inverse_transform([[0.0]], given={"heat": "0,5", "power": 0})


def test_a_ramp_of_a_few_rows_a_step_is_a_number_and_takes_nothing_else(bench):
    x, _, samples = bench
    z = LinearODIN(1).fit_transform(x[:200], given=np.arange(200) // 5)
    assert abs(np.corrcoef(z[:, 0], samples[:200, 0])[0, 1]) > 0.98


def test_an_images_holes_need_no_value(bench):
    cube, heat = bench[0].reshape(20, 30, -1).copy(), bench[2][:, 0].reshape(20, 30).copy()
    cube[0, 0], heat[0, 0] = np.nan, np.nan
    z = (fitted := LinearODIN(2)).fit_transform(cube, given=heat)
    assert np.isnan(fitted.inverse_transform(z, given=heat)).any(1).nonzero()[0].tolist() == [0]


def test_a_model_without_them_takes_none(bench):
    with pytest.raises(ValueError, match="no given variables"):
        LinearODIN(2).fit(bench[0]).transform(bench[0], given=bench[1])


def test_a_wild_row_does_not_shift_its_class(model, bench):
    x, given, _ = bench
    spoiled = x.copy()
    spoiled[250] *= 1000
    with pytest.warns(UserWarning, match="row 250 "):
        robust = ODIN(2).fit(spoiled, given=given)
    np.testing.assert_allclose(*(m.transform(x, given=given) for m in (robust, model)), atol=0.15)


@each_kind
def test_many_small_classes_do_not_flatter_the_stated_error(kind):
    x, fresh = np.random.default_rng(0).normal(size=(2, 300, 40))
    given = {"batch": np.arange(300) % 75}
    fitted = kind(2).fit(x, given=given)
    measured = analysis.prefix_errors(fitted, fresh, given=given)["model"]
    np.testing.assert_allclose(fitted.prefix_errors_, measured, rtol=0.08)


@pytest.mark.parametrize(
    "other",
    [quick(2, epochs=3), quick(2, epochs=3, solver="adam"), ODIN("auto"), ODIN(2, subspace=None)],
    ids=["trained", "adam", "auto", "all channels"],
)
def test_other_ways_of_fitting_take_them_too(other, model, bench):
    x, given, samples = bench
    z = other.fit(x, given=given, start_from=model).transform(x, given=given)
    assert causes.recovery(z, samples)[0] > 0.95
    assert np.corrcoef(z[:, 0], model.transform(x, given=given)[:, 0])[0, 1] > 0.95


@pytest.mark.parametrize(
    "fitted", [ODIN(2, remove_mean=True), LinearODIN(2, scaling="channel")], ids=["odin", "linear"]
)
def test_they_are_saved_and_exported(fitted, bench, tmp_path):
    x, given, samples = bench
    given = given | {"band": samples[:, 1]}
    fitted.fit(x, given=given).save(tmp_path / "model")
    z, loaded = fitted.transform(x, given=given), load(tmp_path / "model")
    decoded = fitted.inverse_transform(z[:, :1], given=given)
    np.testing.assert_array_equal(loaded.transform(x, given=given), z)
    np.testing.assert_array_equal(loaded.inverse_transform(z[:, :1], given=given), decoded)
    module = loaded.to_module(torch.float64).requires_grad_(False)
    codes = np.c_[np.unique(given["instrument"], return_inverse=True)[1], samples[:, 1]]
    for form in given, torch.tensor(codes):
        np.testing.assert_allclose(module(torch.tensor(x), form), z, atol=1e-7)
        np.testing.assert_allclose(module.decode(torch.tensor(z[:, :1]), form), decoded, atol=1e-8)


@pytest.mark.filterwarnings("ignore:.* missing")
def test_onnx_takes_them_with_gaps_and_weights(bench):
    from onnx.reference import ReferenceEvaluator

    x, given, _ = bench
    x, weights = x[::3, ::8].copy(), 1 + np.random.default_rng(0).random((200, 10))
    x[::5, 4], given = np.nan, {"instrument": given["instrument"][::3]}
    fitted = ODIN(1).fit(x, given=given, weights=weights)
    inputs = x, np.unique(given["instrument"], return_inverse=True)[1][:, None] * 1.0, weights
    program = torch.onnx.export(
        fitted.to_module(torch.float64),
        tuple(torch.tensor(part[:5]) for part in inputs),
        dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}] * 3,
    )
    graph = ReferenceEvaluator(program.model_proto)
    (z,) = graph.run(None, dict(zip(graph.input_names, inputs, strict=True)))
    np.testing.assert_allclose(z, fitted.transform(x, given=given, weights=weights), atol=1e-4)


def test_the_analysis_works_on_what_they_leave(model, bench, tmp_path):
    x, given, samples = bench
    known, how = {"place": samples[:, 0], "band": samples[:, 1]}, {"given": given}
    assert list(analysis.verdicts(model, x, known, **how)["variable"]) == ["place", "band"]
    assert analysis.outliers(model, x, **how)["q_high"].mean() < 0.03
    wrong = analysis.outliers(model, x[:200], given={"instrument": "new"})
    assert (wrong["q_high"] | wrong["t2_high"]).all()
    assert (analysis.stability(model, x, seeds=0, resamples=1, **how)["resamples"] > 0.9).all()
    (dark,) = analysis.dark_variables(model, x, {"place": samples[:, 0]}, **how).scores.T
    assert abs(np.corrcoef(dark, samples[:, 1])[0, 1]) > 0.95
    weights = np.arange(x.size).reshape(x.shape) % 50 / 10
    text = page_of(model, x, tmp_path, weights=weights, **how)
    for sentence in "given instrument (3 classes)", "960 values were missing", "are weighted":
        assert sentence in text
