"""Dark variables, on simulations whose answers are known."""

import numpy as np
import pytest

from bench.experiments.dark import simulate, trial
from odin_fast import LinearODIN, analysis
from odin_fast.data import simulate_nv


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
