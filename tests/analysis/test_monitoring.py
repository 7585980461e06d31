import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2

from odin_fast import ODIN, LinearODIN, analysis, load
from odin_fast.data import simulate_nv
from odin_fast.fitting import limits
from tests.estimators.released import FOLDER as RELEASED


def factors(count, n, seed):
    patterns, random = np.random.default_rng(0).normal(size=(3, n)), np.random.default_rng(seed)
    return random.normal(size=(count, 3)) * (3, 2, 1) @ patterns + random.normal(size=(count, n))


def test_a_spike_is_found_and_located(model, curved):
    x = pd.DataFrame(curved[1000:].astype(float), index=range(5000, 5500))
    x.iloc[9, 30] += 300
    table = analysis.outliers(model, x)
    assert table["q"].idxmax() == 5009
    assert table["q_high"][5009]
    assert table[["q_high", "t2_high"]].mean().max() < 0.06
    parts = analysis.contributions(model, x.loc[[5009]])
    assert parts.loc[5009].idxmax() == 30
    assert parts.sum(axis=1).item() == pytest.approx(table["q"][5009])


def test_t2_is_the_mahalanobis_distance_and_its_parts_add_up(model, curved):
    x = curved[:1000].astype(float)
    z = model.transform(x)
    z -= z.mean(0)
    wanted = (z @ np.linalg.inv(np.cov(z.T)) * z).sum(1)
    t2 = analysis.outliers(model, x)["t2"]
    assert np.median(np.abs(t2 / wanted - 1)) < 0.1
    if isinstance(model, LinearODIN):
        np.testing.assert_allclose(analysis.contributions(model, x, "t2").sum(axis=1), t2, 1e-4)


@pytest.mark.parametrize(
    ("model", "count", "n"),
    [
        (LinearODIN(3), 3000, 30),
        (LinearODIN(8, tol=1e-2), 100, 600),  # in-sample residuals are far too small here
        (ODIN(3, epochs=1, random_state=0), 8000, 30),
    ],
)
def test_about_one_new_row_in_a_hundred_is_flagged(model, count, n):
    table = analysis.outliers(model.fit(factors(count, n, 1)), factors(4000, n, 2))
    assert table["q_high"].mean() < 0.025
    assert table["t2_high"].mean() < 0.025
    if count > n:
        assert model.q_limit_ == pytest.approx(chi2.isf(0.01, n - 3), rel=0.1)
        assert model.t2_limit_ == pytest.approx(chi2.isf(0.01, 3), rel=0.15)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_is_no_outlier(dtype):
    x = (factors(500, 3, 1) @ np.random.default_rng(0).normal(size=(3, 20)) + 1000).astype(dtype)
    assert not analysis.outliers(LinearODIN(4).fit(x), x)["q_high"].any()


def test_the_cross_encoder_test():
    ramp, fixed = (simulate_nv(1000, kelvin=k).values[:, ::8] for k in ((243, 343), (293, 293)))
    quiet = analysis.cross_encode(LinearODIN(5).fit(ramp), fixed)
    assert quiet.latents["spread"]["z1"] > 0.8
    assert quiet.latents["spread"]["z2"] < 0.3
    assert quiet.latents["share"]["z1"] > 0.98
    assert analysis.cross_encode(LinearODIN(5).fit(fixed), ramp).outliers["q_high"].mean() > 0.8


@pytest.mark.parametrize("name", ["linear", "conv"])
def test_a_model_saved_without_limits_says_so_and_still_gets_a_report(name, tmp_path, undrawn):
    model, x = load(RELEASED / f"v1-{name}.model"), np.load(RELEASED / "v1-results.npz")["x"]
    with pytest.raises(ValueError, match="fit it again"):
        analysis.outliers(model, x)
    assert analysis.modes(model, x).shape == (model.n_components_, x.shape[1])
    analysis.report(model, np.tile(x, (5, 1)), tmp_path / "page.html")
    assert "Outliers were not checked" in (tmp_path / "page.html").read_text()


def test_a_spike_in_a_small_training_set_does_not_set_its_own_limit():
    assert limits.limit(np.array([*np.linspace(1, 2, 39), 500]), 0.99) < 3
    assert limits.limit(np.array([*np.linspace(1, 2, 9), 20]), 0.99) < 3
    assert limits.limit(np.array([*np.linspace(1, 2, 39), *[500] * 3]), 0.99) < 3


@pytest.mark.parametrize("count", [12, 30])
def test_a_handful_of_held_out_rows_gives_few_false_alarms(count):
    models = [ODIN(3, epochs=1, random_state=0).fit(factors(count, 30, s)) for s in range(3, 9)]
    flags = [analysis.outliers(m, factors(500, 30, 2))[["q_high", "t2_high"]] for m in models]
    assert np.mean(flags, (0, 1)).max() < 0.15


def test_small_batches_keep_the_limits_up_to_date():
    x, model = factors(600, 30, 1), LinearODIN(3)
    for batch in np.split(x, 60):
        model.partial_fit(batch)
    assert model.q_limit_ == pytest.approx(LinearODIN(3).fit(x).q_limit_, rel=0.1)
