"""What the analysis says holds for the data in hand."""

import numpy as np
import pandas as pd
import pytest

from bench.experiments.verdicts import simulate
from odin_fast import ODIN, LinearODIN, analysis
from odin_fast.analysis import report_text
from odin_fast.analysis.inputs import subject
from odin_fast.analysis.one_pass import survey
from odin_fast.analysis.order import Declared
from odin_fast.fitting import limits
from odin_fast.rows.spectra import Spectra, only_rows
from tests.analysis.test_reporting import Page

pytestmark = pytest.mark.usefixtures("undrawn")
RANDOM = np.random.default_rng(0)
NOISE = RANDOM.normal(size=(1000, 40))
LINE = LinearODIN(1).fit(NOISE + 3 * NOISE[:, :1])


def test_pca_is_compared_out_of_sample_and_many_outliers_come_first(curved, tmp_path):
    model, shifted = ODIN(2).fit(curved[:300]), curved[:300] + 30 * NOISE[:300, :36]
    shifted[77] *= 3
    text = page_of(model, shifted, tmp_path)
    assert all(f"{error:,.5g}" in text for error in model.prefix_errors_)
    assert f"{1 - min(model.prefix_errors_ / model.pca_prefix_errors_):.0%} lower" in text
    assert text.index("Most spectra are unlike") < text.index("Latent ")
    flagged = analysis.outliers(model, shifted)[["q_high", "t2_high"]].any(axis=1).sum()
    assert f"Over a limit: {flagged} of the 300" in text
    assert "The worst: row 77" in text
    assert "with PCA's scores beside them" in text
    assert "A control chart" in text


def test_a_network_that_had_no_rows_held_out_is_not_compared(curved, tmp_path):
    model = ODIN(1, solver="adam", validation_fraction=0, epochs=10, random_state=0)
    assert "not compared with PCA" in page_of(model.fit(curved), curved[:40], tmp_path)


def test_verdicts_that_repeat_are_one_line():
    table = pd.DataFrame({"verdict": ["noise", "unexplained", "noise", "noise", "noise"]})
    table = table.assign(
        variable="", over_noise=0.5, reason=["It is a. It is b."] + ["It is a."] * 4
    )
    first, second = report_text.on_latents(table)
    assert first[1:] == (
        "Latents 1 and 3 to 5 are noise.",
        "Each of z1 and z3 to z5 is a. z1 is b.",
    )
    assert second.headline == "Latent 2 is stable, and unexplained."


@pytest.mark.parametrize("groups", [None, np.arange(500) // 5])
def test_no_verdict_on_unordered_rows_depends_on_their_order(groups):
    x, known = simulate("planted", 0, rows=500)
    model, known, tables = LinearODIN(4, tol=1e-2).fit(x), pd.DataFrame(known), []
    for rows in np.arange(500), RANDOM.permutation(500):
        how = {"arrangement": "unordered", "groups": None if groups is None else groups[rows]}
        tables.append(analysis.verdicts(model, x[rows], known.to_numpy()[rows], **how))
    pd.testing.assert_frame_equal(*tables, rtol=1e-3, atol=1e-3)
    assert not analysis.association(model, x, known, arrangement="unordered")["confounded"].any()


def test_replicates_do_not_make_a_chance_correlation_real():
    random, samples = np.random.default_rng(1), np.arange(600) % 12
    x = np.outer(cause := random.normal(size=12)[samples], np.arange(40)) + NOISE[:600]
    known = {"v": (0.9 * cause + random.normal(size=12)[samples])}
    changes = [
        analysis.association(LinearODIN(1).fit(x), x, known, groups=g)["changes"].iloc[0]
        for g in (None, samples)
    ]
    assert changes == ["quick", "none"]
    named = Spectra(x, labels={"sample": samples})
    assert analysis.association(LinearODIN(1).fit(x), named, known)["changes"].iloc[0] == "none"


def test_replicates_are_found_without_being_declared():
    random, samples = np.random.default_rng(1), np.arange(240) % 12
    x = (random.normal(size=(12, 40)) * 10 ** (np.arange(40) == 0))[samples] + 0.01 * NOISE[:240]
    known = {"v": (x[:12, 0] / 10 + random.normal(size=12))[samples]}
    found, declared = (
        analysis.association(LinearODIN(1).fit(x), x, known, groups=g) for g in (None, samples)
    )
    pd.testing.assert_frame_equal(found, declared)
    assert found["changes"].iloc[0] == "none"


def test_an_episode_is_no_noise():
    x = NOISE.copy()
    x[700:800] += np.outer(RANDOM.normal(size=100), 100 * np.sin(np.arange(40)))
    verdict = analysis.verdicts(LinearODIN(1).fit(x), x).iloc[0]
    assert verdict["verdict"] == "unexplained"
    assert "almost wholly between row 70" in verdict["reason"]


def test_a_gain_is_called_the_mean():
    x = np.outer(RANDOM.uniform(1, 2, 1000), 50 + 20 * np.sin(np.arange(40))) + NOISE
    assert analysis.verdicts(LinearODIN(1).fit(x), x)["variable"]["z1"] == "each spectrum's mean"


def test_class_numbers_are_classes_even_in_sorted_rows(tmp_path):
    kind = np.repeat([0, 1, 2, 3], [600, 300, 80, 20])
    x = 5 * np.eye(4, 40)[kind] + NOISE
    spectra = Spectra(x, labels={"y": kind.astype(float)})
    analysis.report(LinearODIN(3).fit(x), spectra, tmp_path / "page.html")
    assert "pick out 4 of the 4 classes of y" in Page(tmp_path / "page.html").text


def test_a_heavy_tail_is_not_trimmed():
    draws = np.random.default_rng(0).standard_t(2, (200, 2, 300)) ** 2
    rate = np.mean([(fresh > limits.limit(seen, 0.99)).mean() for seen, fresh in draws])
    assert 0.005 < rate < 0.015


@pytest.mark.parametrize("model", [LinearODIN(1), ODIN(1, solver="ridge")], ids=["linear", "odin"])
def test_drift_widens_the_limit_on_t2_and_few_rows_draw_a_warning(model):
    x = np.outer(np.linspace(0, 50, 1000), np.ones(40)) + NOISE
    still, drifting = (model.fit(x, arrangement=a).t2_limit_ for a in ("unordered", "series"))
    assert drifting > 2 * still
    with pytest.warns(UserWarning, match="only 100 spectra"):
        analysis.outliers(model.fit(x[:100]), x)


CAUSE = RANDOM.normal(size=200)
ONE_CAUSE = np.outer(CAUSE, np.hanning(40)) + 0.01 * NOISE[:200]


def page_of(model, x, tmp_path, *known, **options):
    analysis.report(model, x, tmp_path / "page.html", *known, **options)
    return Page(tmp_path / "page.html").text


def test_time_is_the_order_of_the_rows_even_where_groups_take_turns():
    sample, time = np.arange(400) % 20, 2.5 * np.arange(400) + 7
    x = np.c_[sample, time / 300] @ NOISE[:2] + 0.01 * NOISE[:400]
    known = {"strength": 3.0 * sample, "room": time}
    table = analysis.association(LinearODIN(2).fit(x), x, known, groups=sample)
    assert table.xs("z1", level=1)["confounded"].to_dict() == {"strength": False, "room": True}


def test_only_real_time_confounds_and_never_itself(tmp_path):
    hours = np.random.default_rng(0).permutation(200) / 10
    x, known = np.outer(hours, np.hanning(40)) + NOISE[:200], {"time_h": hours, "heat": hours**2}
    text = page_of(LinearODIN(1).fit(x), x, tmp_path, known | {"t (s)": 3600 * hours})
    assert "heat is confounded with time" in text
    assert "Each of" not in text
    assert "Q and T² against time" in text


@pytest.mark.parametrize(
    ("X", "known", "name"),
    [
        (Spectra(NOISE[:6], labels={"sample": np.array(list("abcdef"))}), None, "e"),
        (Spectra(NOISE[:6], labels={"sample": np.array(list("aabbcc"))}), None, "c (row 4)"),
        (NOISE[:6], {"id": 10 + np.arange(6)}, "id 14"),
        (NOISE[:6], pd.DataFrame({"fat": NOISE[:6, 0]}, list("abcdef")), "e"),
        (pd.DataFrame(NOISE[:6], pd.Index(np.arange(6) / 8, name="time")), None, "time = 0.5"),
        (NOISE[:6].reshape(2, 3, 40), None, "pixel (row 1, column 1)"),
        (Spectra(NOISE[:6], positions=np.arange(12.0).reshape(6, 2)), None, "(x = 8, y = 9)"),
        (NOISE[:6], {"t (s)": np.arange(6) / 4}, "t (s) = 1"),
        (NOISE[:6], {"at": pd.date_range("2026-01-01", periods=6)}, "at = 2026-01-05 00:00:00"),
        (NOISE[:6], {"exposure time": np.arange(6) / 4, "T": np.arange(6) / 4}, "row 4"),
    ],
)
def test_a_spectrum_goes_by_its_id_place_or_time(X, known, name):
    assert survey(*subject(LINE, X), None, None, Declared(known)).name_of(4) == name


def test_a_spectrum_has_one_name_on_the_page(tmp_path):
    x = ONE_CAUSE.copy()
    x[150] += 3 * np.hamming(40) ** 8
    spectra = only_rows(Spectra(x), np.arange(200) >= 10)
    text = page_of(LinearODIN(2).fit(spectra), spectra, tmp_path)
    assert "mostly one spectrum, row 150" in text
    assert "row 140" not in text
    named = pd.DataFrame(x, [f"run$_{row}_$A" for row in range(200)])
    assert "one spectrum, run$_150_$A" in page_of(LinearODIN(2).fit(named), named, tmp_path)


def test_rounding_errors_are_not_compared(tmp_path):
    x = NOISE[:200, :2] @ NOISE[:2]
    assert "PCA does as well" in page_of(ODIN(3, solver="ridge").fit(x), x, tmp_path)


def test_a_few_standards_named_target_stay_a_quantity():
    standards = RANDOM.choice([0, 10, 20, 50, 100], 200)
    x = np.outer(standards, np.hanning(40)) + NOISE[:200]
    table = analysis.association(LinearODIN(1).fit(x), x, {"target": standards})
    assert table.loc[("target", "z1"), "correlation"] > 0.99


def test_constant_spectra_get_a_page(tmp_path):
    x = np.ones((60, 20))
    assert "no sign of a dark variable" in page_of(LinearODIN(1).fit(x), x, tmp_path)
