"""What the models say of fresh rows is true of them: errors, limits and the number of latents."""

import numpy as np
import pandas as pd
import pytest

from odin_fast import ODIN, POLCA, Autoencoder, LinearODIN, analysis, load
from odin_fast.data import simulate_nv
from odin_fast.linear import pca_check
from tests.estimators.test_odin import errors
from tests.estimators.test_ridge import moving_peak, ridge


def samples(count, seed, copies=1, noise=0.02, size=1):
    """Simulated wide spectra, each measured several times in no order; and their samples."""
    random, bands = np.random.default_rng(seed), np.random.default_rng(0).normal(size=(3, 600))
    x = random.normal(size=(count, 3)) * (5, 3, 2) @ bands * size + random.normal(size=(count, 600))
    labels = random.permutation(np.arange(count).repeat(copies))
    return x[labels] + noise * random.normal(size=(len(labels), 600)), labels


def alarms(model, x):
    return analysis.outliers(model, x)[["q_high", "t2_high"]].mean()


@pytest.mark.parametrize("model", [LinearODIN(10), ridge(6)], ids=["linear", "ridge"])
@pytest.mark.parametrize("noise", [0, 0.1])
def test_replicates_do_not_leak(model, noise):
    (x, _), (fresh, _) = samples(100, 1, 3, noise), samples(1000, 2, 1, noise)
    model.fit(x)
    assert alarms(model, fresh)["q_high"] < 0.04
    assert model.prefix_errors_[-1] == pytest.approx(errors_at_k(model, fresh), rel=0.04)


@pytest.mark.parametrize("sweeps", [4, 5, 10])
@pytest.mark.parametrize(
    ("model", "rows"), [(LinearODIN(3), 1000), (ridge(3), 2000)], ids=["linear", "ridge"]
)
def test_the_folds_do_not_fall_in_step_with_repeated_sweeps(model, rows, sweeps):
    x = np.concatenate([simulate_nv(rows // sweeps, seed=s).values[:, ::8] for s in range(sweeps)])
    fresh = simulate_nv(1000, seed=99).values[:, ::8]
    assert model.fit(x).prefix_errors_ == pytest.approx(errors(model, fresh), rel=0.4)


def test_copies_of_a_few_samples_are_not_learned_by_heart(indian_pines):
    x = np.random.default_rng(0).permutation(indian_pines)
    model = ridge(3).fit(x[:9].repeat(3, 0))
    assert model.prefix_errors_[-1] > 0.1 * errors_at_k(model, x[9:500])


def errors_at_k(model, x):
    return np.square(model.inverse_transform(model.transform(x)) - x).mean()


def test_nor_do_they_in_batches():
    model = LinearODIN(10)
    for batch in np.split(samples(100, 1, 3)[0], 3):
        model.partial_fit(batch)
    assert alarms(model, samples(1000, 2)[0])["q_high"] < 0.05


@pytest.mark.parametrize("most_rows", [1024, 100])
def test_groups_stop_a_leak_that_is_too_noisy_to_see(most_rows, monkeypatch):
    monkeypatch.setattr(pca_check, "_MOST_ROWS", most_rows)
    (x, labels), (fresh, _) = (
        samples(30, 1, 10, noise=1, size=0.1),
        samples(1000, 2, noise=1, size=0.1),
    )
    assert alarms(LinearODIN(10).fit(x), fresh)["q_high"] > 0.3
    names = pd.Series([f"soil {label}" for label in labels])
    assert alarms(LinearODIN(10).fit(x, groups=names), fresh)["q_high"] < 0.06


@pytest.mark.parametrize("model", [ridge(6), Autoencoder(epochs=1), POLCA(epochs=1)], ids=str)
def test_every_model_takes_groups(model):
    (x, labels), (fresh, _) = (
        samples(30, 1, 10, noise=1, size=0.1),
        samples(500, 2, noise=1, size=0.1),
    )
    model.fit(x, groups=np.where(labels == 0, np.nan, labels))
    assert alarms(model, fresh)["q_high"] < 0.1


@pytest.mark.parametrize(
    ("groups", "message"),
    [([1, 2], "a label for each of the 50"), ("ab", "a label"), ([7] * 50, "one label")],
)
@pytest.mark.parametrize("model", [LinearODIN(2), ridge()], ids=["linear", "ridge"])
def test_wrong_groups_are_named(model, groups, message):
    with pytest.raises(ValueError, match=message):
        model.fit(moving_peak(50), groups=groups)


@pytest.mark.parametrize("model", [LinearODIN(3), ridge(3)], ids=["linear", "ridge"])
def test_nothing_depends_on_the_order_of_unordered_rows(model):
    x, found = moving_peak(300) + np.random.default_rng(1).normal(0, 0.03, (300, 100)), []
    for rows in (x, x[x[:, 35].argsort()]):
        model.fit(rows, arrangement="unordered")
        found.append(
            [*model.prefix_errors_, model.q_limit_, model.t2_limit_, errors_at_k(model, x)]
        )
    np.testing.assert_allclose(*found, rtol=0.02)


@pytest.mark.parametrize("level", [0.9, 0.99])
@pytest.mark.parametrize("model", [LinearODIN(3), ridge(3)], ids=["linear", "ridge"])
def test_the_limits_take_a_level(model, level, tmp_path):
    model.set_params(limit_level=level).fit(moving_peak(2000)).save(tmp_path / "model")
    table = analysis.outliers(load(tmp_path / "model"), moving_peak(4000, 1))
    assert table.attrs["level"] == level
    ratios = table[["q_high", "t2_high"]].mean() / (1 - level)
    assert ratios.between(0.3, 2).all()


def test_a_bend_does_not_hide_the_tail_of_q(indian_pines):
    shuffled = np.random.default_rng(0).permutation(indian_pines)
    rates = [
        alarms(ridge(4).fit(x), shuffled[-2000:])["q_high"] for x in np.split(shuffled[:600], 4)
    ]
    assert np.mean(rates) < 0.025


def planted(sizes, count, n, noise):
    random = np.random.default_rng(0)
    axes = np.linalg.qr(random.normal(size=(n, max(len(sizes), 1)))).Q[:, : len(sizes)]
    signal = random.normal(size=(count, len(sizes))) * sizes @ axes.T
    return signal + noise * random.normal(size=(count, n))


@pytest.mark.parametrize(
    ("x", "k", "why"),
    [
        (planted((9, 5, 3), 300, 50, 0.3), 3, "Latent 3 takes"),
        (planted((1000, 100, 10, 1, 0.1), 100, 200, 1e-3), 5, "Latent 5 takes"),
        (planted((40, 8, 6, 5), 400, 1000, 1), 4, "Latent 4 takes"),
        (planted((5, 3), 200, 6, 0.1), 2, "Latent 2 takes"),
        (planted((5, 3), 50, 20, 0), 2, "only rounding"),
        (planted((5,) * 40, 600, 100, 0.05), 40, "Latent 40 takes"),
        (1e80 * planted((9, 5, 3), 300, 50, 0.3), 3, "Latent 3 takes"),
        (planted((), 200, 40, 1), 1, "noise"),
        (planted((), 30, 300, 1), 1, "noise"),
        (np.ones((9, 4)), 1, "noise"),
    ],
    ids=[
        "plain",
        "decades",
        "weak",
        "narrow",
        "exact",
        "flat",
        "huge",
        "noise",
        "wide noise",
        "constant",
    ],
)
@pytest.mark.parametrize("model", [LinearODIN("auto"), ridge("auto")], ids=["linear", "ridge"])
def test_auto_finds_the_rank_and_says_why(model, x, k, why):
    assert model.fit(x).transform(x).shape[1] == k
    assert why in model.n_components_reason_


def test_a_few_large_groups_do_not_limit_k():
    x = planted((9, 7, 5, 4, 3), 300, 50, 0.3)
    assert LinearODIN("auto").fit(x, groups=np.arange(300) % 3).n_components_ == 5


def test_auto_needs_fewer_latents_where_the_decoders_can_bend(tmp_path):
    x = moving_peak(1000)
    linear, model = LinearODIN("auto").fit(x), ODIN("auto", epochs=2).fit(x)
    assert model.n_components_ == 3 < linear.n_components_
    model.save(tmp_path / "model")
    assert f"would need {linear.n_components_}" in load(tmp_path / "model").n_components_reason_
    assert Autoencoder("auto", epochs=1).fit(x).n_components_ == linear.n_components_
    assert model.set_params(n_components=2).fit(x).n_components_reason_ is None
    assert errors(model, x).shape == (2,)


@pytest.mark.parametrize("kind", [ODIN, LinearODIN])
def test_noisy_replicates_that_have_one_id_do_not_leak(kind):
    random, samples = np.random.default_rng(0), np.arange(90) % 30
    x = random.normal(size=(30, 200))[samples] + 0.5 * random.normal(size=(90, 200))
    named = pd.DataFrame(x, [f"S{sample}" for sample in samples])
    assert kind(10).fit(x).prefix_errors_[-1] < 1 < kind(10).fit(named).prefix_errors_[-1]
