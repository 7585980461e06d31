"""Association, stability and verdicts, on simulations whose answers are known."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

from bench.experiments.verdicts import CASES, judged, right, simulate
from odin_fast import ODIN, Autoencoder, LinearODIN, analysis
from odin_fast.analysis import blocked, explaining, noise
from odin_fast.analysis.known import as_numbers
from odin_fast.estimators.base import model_of
from odin_fast.nn import MLP
from odin_fast.rows.spectra import Spectra

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
WALKS = "five random walks, each with its own spectrum"


@pytest.mark.parametrize("linear", [True, False])
def test_planted_answers(linear):
    assert judged("planted", 0, linear) == right("planted", linear)


@pytest.mark.parametrize("case", list(CASES)[1:])
def test_false_alarms_are_rare(case):
    found = np.array([judged(case, seed) for seed in range(6)])
    assert np.mean(found != np.array(CASES[case])) <= 0.1


def test_a_step_between_two_batches_follows_their_label():
    x, _ = simulate("pure noise", 0, rows=400)
    x[200:] += 1
    table = analysis.verdicts(LinearODIN(1).fit(x), x, {"batch": ["old"] * 200 + ["new"] * 200})
    assert table.loc["z1", ["verdict", "variable"]].tolist() == ["follows", "batch = old"]


def test_constant_data_is_noise():
    x = np.full((50, 6), 3.0)
    table = analysis.verdicts(LinearODIN(2).fit(x), x, {"heat": np.sin(np.arange(50))})
    assert list(table["verdict"]) == ["noise", "noise"]


def test_the_noise_floor_is_the_marchenko_pastur_edge():
    assert noise._largest_eigenvalue(np.full(50, 4.0), 0.25) == pytest.approx(4 * 1.5**2)


def test_blocked_errors_are_those_of_a_regression_with_a_gap():
    random = np.random.default_rng(0)
    features, values, misses = random.normal(size=(100, 3)), random.normal(size=100), []
    for start in range(0, 100, 20):
        rest = (np.arange(100) < start - 2) | (np.arange(100) >= start + 22)
        fit = LinearRegression().fit(features[rest, :2], values[rest])
        misses.append(fit.predict(features[start : start + 20, :2]) - values[start : start + 20])
    np.testing.assert_allclose(
        blocked.held_out_errors(features, values, [2]), np.mean(np.square(misses))
    )


def test_random_walks_do_not_predict_a_ramp_though_they_fit_it():
    fitted, held_out = [], []
    for seed in range(5):
        x, known = simulate(WALKS, seed)
        model = LinearODIN(5).fit(x)
        z = model.transform(x)
        fitted.append(LinearRegression().fit(z, known["ramp"]).score(z, known["ramp"]))
        held_out.append(analysis.association(model, x, known).loc[("ramp", "z5"), "r2"])
    assert np.median(fitted) > 0.8
    assert np.median(held_out) < 0.65


def test_errors_are_in_the_variables_units_and_confounding_is_flagged():
    x, known = simulate("planted", 0)
    model, jitter = LinearODIN(3).fit(x), np.random.default_rng(5).normal(0, 2, len(x))
    kelvin = np.where(np.arange(len(x)) % 3, np.nan, 293 + 50 * known["ramp"] + jitter)
    when = pd.Timestamp("2026-01-01") + pd.to_timedelta(1000 * known["ramp"], "s")
    variables = {"kelvin": kelvin, "white": known["white"], "when": when.astype(str), "one": 1}
    with pytest.warns(UserWarning, match="'one' was left out: it is constant"):
        table = analysis.association(model, x, variables)
    assert table.loc[("kelvin", "z3"), "error"] == pytest.approx(2, rel=0.2)
    assert table.loc[("when", "z3"), "error"] < 30
    assert table.xs("z1", level=1)["confounded"].tolist() == [True, False, False]  # time is not
    assert set(table.loc["white", "changes"]) == {"none"}
    with pytest.raises(ValueError, match="2,000 spectra, but 5 rows"):
        analysis.association(model, x, np.arange(5))


def test_stability_tells_signal_from_noise_and_treats_a_tie_as_a_subspace():
    random = np.random.default_rng(0)
    x = random.normal(size=(3000, 200)) * np.r_[20, 8, 8, np.ones(197)]
    model = LinearODIN(4, tol=1e-3).fit(x)
    table = analysis.stability(model, x, seeds=1, resamples=3)
    assert list(table["group"]) == [1, 2, 2, 3]
    assert table["seeds"].min() > 0.99
    assert table["resamples"][:3].min() > 0.99
    assert table["resamples"]["z4"] < 0.7


def test_a_plain_autoencoder_is_not_stable_and_its_verdicts_then_say_so():
    random = np.random.default_rng(0)
    x = random.normal(size=(600, 3)) * (4, 3, 2) @ random.normal(size=(3, 30))
    model = Autoencoder(3, network=MLP(()), epochs=20, learning_rate=0.03, random_state=0).fit(x)
    table = analysis.stability(model, x, resamples=0)
    assert table["seeds"].min() < 0.8
    reasons = analysis.verdicts(model, x, stability=table)["reason"]
    assert reasons.str.contains("Fitting again gives another pattern").any()


def hard_cases():
    random, count = np.random.default_rng(0), 600
    a, b, c, hidden = random.standard_normal((4, count))
    cycles = np.sin(np.linspace(0, 40 * np.pi, count))
    return {
        "behind-a-switch": ([5 * np.sign(a), hidden], {"on": a > 0}, ["follows", "unexplained"]),
        "a-mixture": ([a + b + c], {"a": a, "b": b, "c": c}, ["follows"]),
        "a-square": ([a * a], {"a": a}, ["follows"]),
        "cycles": ([cycles + 0.1 * a], {"heat": cycles}, ["follows"]),
        "few-samples": ([(a + 0.5 * b)[:20]], {"a": a[:20]}, ["follows"]),
        "a-new-batch": ([np.arange(count) >= 300], {}, ["unexplained"]),
    }


@pytest.mark.parametrize(("causes", "known", "wanted"), hard_cases().values(), ids=hard_cases())
def test_causes_that_a_plain_correlation_would_misjudge(causes, known, wanted):
    random = np.random.default_rng(1)
    x = np.transpose(causes) @ random.normal(size=(len(causes), 100))
    x += 0.1 * random.normal(size=x.shape)
    table = analysis.verdicts(LinearODIN(len(causes)).fit(x), x, known)
    assert list(table["verdict"]) == wanted
    assert known or "near row 300" in table["reason"]["z1"]


def test_a_middling_correlation_between_samples_that_come_in_batches_is_no_chance():
    random = np.random.default_rng(0)
    own, shared = random.normal(size=(2, 2, 120)), random.normal(size=120)
    first, second = shared + own[0] / 2 + np.repeat(own[1, :, :30], 4, axis=1)
    assert blocked.correlation(first, second) < 0.55
    assert blocked.shared_changes(first, second, np.arange(120)) == "quick"


def test_groups_that_take_turns_give_two_drifts_no_shared_changes():
    x, known = simulate("a random walk in each channel", 4, rows=600)
    model, groups = LinearODIN(1).fit(x), np.arange(600) // 4 * 2 + np.arange(600) % 2
    link = analysis.association(model, x, {"ramp": known["ramp"]}, groups=groups).iloc[0]
    assert abs(link["correlation"]) > 0.9
    assert link["changes"] != "quick"


def test_samples_that_were_measured_again_show_the_instrument():
    random, samples, is_new = np.random.default_rng(0), np.arange(120) % 60, np.arange(120) >= 60
    x = np.outer(2.5 * is_new + random.normal(size=60)[samples], np.sin(np.arange(20)))
    x += 0.01 * random.normal(size=x.shape)
    table = analysis.verdicts(LinearODIN(1).fit(x), x, {"new": is_new}, groups=samples)
    assert table.loc["z1", ["verdict", "variable"]].tolist() == ["follows", "new"]


def test_a_steep_rise_that_levels_off_is_no_jump():
    assert blocked.step_row(1 - np.exp(-np.arange(271) / 20)) is None


def test_a_latent_is_mostly_one_spectrum_only_if_that_holds_most_of_it():
    random = np.random.default_rng(0)
    amounts = random.normal(size=400)
    amounts[7] = 14  # a third of the variance
    x = np.outer(amounts, np.hanning(40)) + 0.05 * random.normal(size=(400, 40))
    model = LinearODIN(1).fit(np.delete(x, 7, 0))
    assert analysis.verdicts(model, x)["verdict"]["z1"] == "unexplained"


def test_the_noise_of_a_few_poor_channels_is_no_cause_and_a_grainy_map_is_said_to_be():
    random, rows = np.random.default_rng(0), np.arange(900)
    levels = np.r_[[1.0] * 6, [0.01] * 54]
    x = 30 * np.outer(np.sin(rows // 30 / 5), np.hanning(60)) + levels * random.normal(
        size=(900, 60)
    )
    x[:, 1:6] += 0.4 * x[:, :5]
    second = analysis.verdicts(LinearODIN(2).fit(x), x).loc["z2"]
    assert (second["verdict"], second["over_noise"] > 1) == ("noise", True)
    x += np.outer(random.normal(size=900), np.sin(np.arange(60)))
    reasons = analysis.verdicts(LinearODIN(2).fit(x), x, arrangement=(30, 30))["reason"]
    assert reasons.str.contains("map is grainy").tolist() == [False, True]


def test_a_weak_cause_that_a_strong_one_nearly_predicts_is_not_its_bend():
    random = np.random.default_rng(0)
    strong, weak = random.uniform(-1, 1, (2, 400))
    x = np.c_[5 * strong, strong**2 + 0.1 * weak] @ np.eye(2, 30) + random.normal(
        0, 1e-3, (400, 30)
    )
    x = x @ np.linalg.qr(random.normal(size=(30, 30)))[0]
    model = ODIN(2).fit(x)
    assert model_of(model).codec.innovations.new_shares()[1] < 0.05
    assert analysis.verdicts(model, x)["verdict"]["z2"] == "unexplained"


def test_refits_keep_groups_whole_and_are_told_of_them(monkeypatch):
    random, groups = np.random.default_rng(0), np.arange(120) % 30
    x = np.c_[groups, random.normal(size=(120, 9))]
    model, fit, calls = LinearODIN(1).fit(x), LinearODIN.fit, []

    def spy(self, X, y, **how):
        calls.append(pd.crosstab(X.values[:][:, 0], how["groups"]).to_numpy())
        return fit(self, X, y, **how)

    monkeypatch.setattr(LinearODIN, "fit", spy)
    analysis.stability(model, x, seeds=1, resamples=1, groups=groups)
    assert len(calls[0]) == 30 > len(calls[1])
    assert all(set(table.flat) == {0, 4} for table in calls)


def test_a_line_in_one_channel_is_not_noise():
    x = np.random.default_rng(0).normal(size=(600, 100)) * np.where(np.arange(100) == 40, 50, 1)
    table = analysis.verdicts(LinearODIN(2).fit(x), x)
    assert list(table["verdict"]) == ["unexplained", "noise"]
    assert "one or two channels" in table["reason"]["z1"]


def test_variables_are_matched_by_index_and_sorted_classes_are_not_scored():
    x, known = simulate("planted", 0, rows=300)
    frame, model = pd.DataFrame(x, [f"s{i}" for i in range(300)]), LinearODIN(1).fit(x)
    variables = pd.DataFrame({"ramp": known["ramp"], "first": np.arange(300) < 40}, frame.index)
    table = analysis.association(model, frame, variables.sample(frac=1, random_state=0))
    assert abs(table["correlation"]["ramp", "z1"]) > 0.95
    assert np.isnan(table["r2"]["first", "z1"])
    with pytest.raises(ValueError, match="indexed differently"):
        analysis.association(model, frame, variables.rename(str.upper))


def test_a_spike_is_named_and_a_short_excursion_is_no_step():
    x, _ = simulate("pure noise", 0, rows=200)
    x[38] += 5
    assert "row 38" in analysis.verdicts(LinearODIN(1).fit(x), x)["reason"]["z1"]
    assert blocked.step_row(x[:, 0] + 30 * (abs(np.arange(200) - 100) < 10)) is None


def test_the_labels_that_came_with_the_spectra_are_the_default_variables():
    x, known = simulate("planted", 0, rows=300)
    spectra = Spectra(x, labels={"heat": known["ramp"].astype(str)})
    assert analysis.verdicts(LinearODIN(1).fit(x), spectra)["variable"]["z1"] == "heat"


@pytest.mark.parametrize(("name", "start"), [("kelvin", 20), ("temp", 0)])
def test_a_variable_that_rises_by_one_is_no_row_count(name, start):
    x, rising = simulate("planted", 0, rows=300)[0], np.arange(300)
    with pytest.warns(UserWarning, match="'frame' was left out: it only counts"):
        table = analysis.association(
            LinearODIN(1).fit(x), x, {name: start + rising, "frame": 20 + rising}
        )
    assert list(table.index) == [(name, "z1")]


def test_a_known_cause_beneath_a_bend_is_named():
    random, axis = np.random.default_rng(0), np.linspace(600, 798, 100)
    kelvin, salt = random.uniform(290, 350, (300, 1)), random.uniform(0.5, 1.5, (300, 1))
    x = 1000 * np.exp(-(((axis - 680 - 0.3 * (kelvin - 320)) / 12) ** 2))
    x += 400 * salt * np.exp(-(((axis - 750) / 10) ** 2)) + random.normal(0, 3, x.shape)
    model, known = LinearODIN(2).fit(x), {"kelvin": kelvin[:, 0], "salt": salt[:, 0]}
    second = analysis.verdicts(model, x, known).loc["z2"]
    assert (second["verdict"], second["variable"]) == ("follows", "salt")
    assert second["r2_from_earlier"] > 0.8
    del known["salt"]
    assert analysis.verdicts(model, x, known).loc["z2", "verdict"] == "dependent"


def test_a_trace_of_a_cause_does_not_name_a_bend():
    strong, weak = np.random.default_rng(0).uniform(-1, 1, (2, 300))
    latents = np.c_[strong, strong**2 + 0.01 * weak]
    assert explaining.beneath_the_bend(latents, [0], 1, {"weak": weak}, np.arange(300)) == {}


@pytest.mark.filterwarnings("error")
def test_sample_names_and_numbers_are_passed_over_in_silence(curved):
    known = {"Sample ID": [f"S{row}" for row in range(200)], "lean": curved[:200, 22]}
    known["id"] = 3 * np.arange(200)
    table = analysis.association(LinearODIN(2).fit(curved), curved[:200], known)
    assert list(table.index.unique(0)) == ["lean"]


def test_names_that_start_like_a_unit_of_time_are_classes():
    known = as_numbers(
        {"day": ["D1", "D2", "D7"] * 10, "wait": ["1 min", "2h", "30s"] * 10}, None, 30
    )
    assert known.classes == {"day": ["day = D1", "day = D2", "day = D7"]}
    assert known.columns["wait"][:3].tolist() == [30, 7170, 0]
