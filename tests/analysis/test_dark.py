"""Dark variables, on simulations whose answers are known."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d

from bench.experiments.dark import simulate, trial
from odin_fast import LinearODIN, analysis
from odin_fast.data import simulate_nv
from odin_fast.preprocessing import SavitzkyGolay


@pytest.mark.parametrize("case", ["nothing", "exactly", "to 10%", "on a ramp"])
def test_a_weak_cause_under_a_strong_bend_is_found_only_where_it_is(case):
    count, correlation = trial(case, 0, is_planted=True, rows=600)
    assert (count, correlation > 0.9) == (1, True)
    assert trial(case, 1, is_planted=False, rows=600)[0] == 0


def test_its_mode_is_the_band_whatever_the_gaps_and_doubles_among_the_known():
    x, known, hidden = simulate("exactly", 2, is_planted=True, rows=600)
    known |= {"again": known["width"] + 0.3 * known["unrelated"]}
    known["gain"][::3] = np.nan
    scores, modes = analysis.dark_variables(LinearODIN(2).fit(x), x, known)
    band = 0.002 * np.exp(-0.5 * ((np.linspace(0, 1, 120) - 0.6) / 0.04) ** 2)
    np.testing.assert_allclose(modes.iloc[0], band, atol=4e-4)
    assert np.corrcoef(scores[:, 0], hidden)[0, 1] > 0.9


def test_the_fibre_background_drifts_with_the_ramp_and_is_the_only_one():
    data = simulate_nv(1000)
    model, known = LinearODIN(3).fit(data.values), {"i": data.intensity, "t": data.temperature}
    (scores,) = analysis.dark_variables(model, data.values, known).scores.T
    assert np.corrcoef(scores, data.drift)[0, 1] > 0.9
    none = analysis.dark_variables(model, data.values, known | {"fibre": data.drift})
    assert (none.scores.shape, none.modes.shape) == ((1000, 0), (0, 1340))


@pytest.mark.parametrize("steps", [[SavitzkyGolay()], [SavitzkyGolay(11, 2, 1)], None])
def test_smoothed_noise_is_no_cause(steps):
    random = np.random.default_rng(0)
    amount, noise = random.uniform(size=300), 0.01 * random.normal(size=(300, 200))
    noise = noise if steps else gaussian_filter1d(noise, 2, axis=1, mode="wrap")
    x = np.outer(amount, np.exp(-(np.linspace(-10, 10, 200) ** 2))) + noise
    model = LinearODIN(3, preprocessing=steps, tol=1e-2).fit(x)
    assert not len(analysis.dark_variables(model, x, {"amount": amount}).modes)
    assert not steps or list(analysis.verdicts(model, x)["verdict"][1:]) == ["noise"] * 2


def test_many_classes_leave_room_for_the_other_known_variables():
    random = np.random.default_rng(0)
    amounts, kind = random.normal(size=(400, 3)), random.integers(8, size=400)
    x = amounts @ random.normal(size=(3, 80)) + random.normal(size=(8, 80))[kind]
    x += 0.05 * random.normal(size=x.shape)
    known = dict(enumerate(amounts.T)) | {"class": kind}
    assert not len(analysis.dark_variables(LinearODIN(4).fit(x), x, known).modes)


def test_a_variable_with_few_labels_is_not_dark_and_a_rare_flag_explains_nothing():
    random = np.random.default_rng(0)
    cause = random.normal(size=2500)
    x = np.outer(cause, np.hanning(30)) + random.normal(0, 0.01, (2500, 30))
    model, rows = LinearODIN(2).fit(x), np.arange(2500)
    sparse = {"kelvin": np.where(rows % 170, np.nan, cause)}
    assert analysis.dark_variables(model, x, sparse).scores.shape == (2500, 0)
    scores = analysis.dark_variables(model, x, {"fault": 1.0 * (rows == 2)}).scores
    assert abs(np.corrcoef(scores[:, 0], cause)[0, 1]) > 0.99


def test_a_bend_along_the_ramp_takes_no_part_of_the_background():
    data = simulate_nv(2000, seed=6)
    known = {"laser": data.intensity, "kelvin": data.temperature}
    scores = analysis.dark_variables(LinearODIN(3).fit(data.values), data.values, known).scores
    assert abs(np.corrcoef(scores[:, 0], data.drift)[0, 1]) > 0.92  # from what a bend leaves, 0.84
