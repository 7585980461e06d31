"""What the default fit promises: one latent for each cause, and true statements about itself."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.decomposition import PCA

from bench import causes
from bench.quality import redundancy
from odin_fast import ODIN, LinearODIN, analysis
from odin_fast.fitting import sequence
from odin_fast.nn import MLP
from tests.estimators.test_odin import errors, over_pca

seeds = st.integers(0, 2**16)


def gaussian(seed, count, n=40):
    random = np.random.default_rng(seed)
    axes = np.linalg.qr(random.normal(size=(n, n))).Q
    return random.normal(size=(count, n)) * 0.7 ** np.arange(n) @ axes + 5


def bent(seed, count):
    random = np.random.default_rng(seed)
    hidden = random.normal(size=(count, 3)) * (1, 0.4, 0.1)
    return np.sin(hidden @ random.normal(size=(3, 30))) + 0.02 * random.normal(size=(count, 30))


@pytest.mark.parametrize("name", causes.SIMULATIONS)
def test_each_cause_gets_a_latent(name):
    (x, hidden), (fresh, truth) = causes.simulated(name, 400, 0), causes.simulated(name, 1000, 1)
    d = hidden.shape[1]
    assert causes.recovery(ODIN(d).fit(x).transform(fresh), truth).min() > 0.85
    assert ODIN("auto").fit(x).n_components_ == d
    assert causes.recovery(LinearODIN(d).fit(x).transform(fresh), truth).min() < 0.6


def test_a_weak_cause_beneath_a_strong_bend_is_no_noise_and_a_misfit_is_no_cause():
    x = causes.simulated("moving_line", 1000, 0)[0]
    verdicts = analysis.verdicts(ODIN(5).fit(x), x)["verdict"].tolist()
    assert verdicts[:3] == ["unexplained"] * 3
    assert set(verdicts[3:]) <= {"dependent", "noise"}


def test_a_bend_is_found_beneath_several_straight_causes():
    random = np.random.default_rng(0)
    hidden = random.uniform(-1, 1, (1000, 5))
    sizes = np.c_[hidden * (9, 7, 5, 3, 1), 0.8 * hidden[:, 4] ** 2]
    x = sizes @ np.linalg.qr(random.normal(size=(20, 6))).Q.T + random.normal(0, 0.01, (1000, 20))
    model = ODIN(5).fit(x)
    assert model.prefix_errors_[-1] < 0.3 * model.pca_prefix_errors_[-1]


def test_training_keeps_the_causes_and_lowers_the_error():
    name = "fringes"
    (x, hidden), (fresh, truth) = causes.simulated(name, 3000, 0), causes.simulated(name, 1000, 1)
    d = hidden.shape[1]
    model, solved = ODIN(d, random_state=0).fit(x), ODIN(d, solver="ridge").fit(x)
    assert model.best_step_ > 0
    assert causes.recovery(model.transform(fresh), truth).min() > 0.85
    assert np.prod(errors(model, fresh) / errors(solved, fresh)) < 1


def test_a_latent_of_real_spectra_is_no_function_of_the_earlier_ones(indian_pines):
    x, fresh = np.split(np.random.default_rng(0).permutation(indian_pines)[:3000], 2)
    ours, theirs = (redundancy(m.fit(x).transform(fresh)) for m in (ODIN(5), LinearODIN(5)))
    assert ours < 0.1
    assert theirs > 0.4


@settings(max_examples=12)
@given(seeds, st.integers(100, 600), st.integers(1, 5))
def test_where_nothing_bends_it_is_pca(seed, count, k):
    x = gaussian(seed, count)
    model, pca = ODIN(k).fit(x), PCA(k, svd_solver="full").fit(x)
    if model.decoders_ != ["linear"] * k:  # chance gives a slight bend now and then
        assert over_pca(model, x, gaussian(seed, 3000)[count:]).max() < 1.05
        return
    scores = pca.transform(x)
    np.testing.assert_allclose(model.transform(x), scores / scores.std(0), atol=1e-3)
    np.testing.assert_allclose(model.prefix_errors_, model.pca_prefix_errors_, rtol=1e-9)


def test_and_chance_seldom_bends_it():
    assert sum("ridge" in ODIN(4).fit(gaussian(seed, 150)).decoders_ for seed in range(20)) <= 2


@settings(max_examples=10)
@given(seeds, st.integers(30, 300), st.integers(2, 6))
def test_a_prefix_inverts(seed, count, k):
    x = bent(seed, count)
    model = ODIN(k).fit(x)
    z = model.transform(3 * x[:20] * np.linspace(0, 1, 20)[:, None])  # near the rows, and far
    for length in range(1, k + 1):
        again = model.transform(model.inverse_transform(z[:, :length]))
        np.testing.assert_allclose(again[:, :length], z[:, :length], atol=1e-6)


@settings(max_examples=15)
@given(seeds, st.integers(12, 150), st.integers(2, 8))
def test_errors_never_rise(indian_pines, seed, count, k):
    x = indian_pines[np.random.default_rng(seed).choice(len(indian_pines), count, replace=False)]
    model = ODIN(k).fit(x)
    assert (np.diff(model.prefix_errors_) <= 0).all()
    assert (model.explained_variance_ratio_ >= 0).all()


@settings(max_examples=6)
@given(seeds, st.integers(60, 300))
def test_the_training_rows_latents_are_white(indian_pines, seed, count):
    x = indian_pines[np.random.default_rng(seed).choice(len(indian_pines), count, replace=False)]
    z = ODIN(5).fit_transform(x.astype(float))
    np.testing.assert_allclose(np.cov(z.T, ddof=0), np.eye(5), atol=1e-4)


def test_a_chosen_k_fits_in_a_given_subspace():
    assert (
        ODIN("auto", subspace=10).fit(causes.simulated("moving_line", 300, 0)[0]).n_components_ == 3
    )


def test_few_rows_still_give_an_anchor_that_is_no_linear_reading():
    (x, hidden), (fresh, truth) = (causes.simulated("absorption", 600, seed) for seed in (0, 1))
    misses = [
        np.std(m.fit(x, np.exp(2 * hidden[:, 1])).transform(fresh)[:, 1] - np.exp(2 * truth[:, 1]))
        for m in (ODIN(3, anchors=[1], solver=s, random_state=0) for s in ("auto", "ridge"))
    ]
    assert misses[0] < 0.4 * misses[1]


def test_fewer_latents_are_the_first_of_more():
    x = bent(0, 300)
    np.testing.assert_allclose(ODIN(2).fit_transform(x), ODIN(5).fit_transform(x)[:, :2], atol=1e-6)


def test_decoding_is_continuous_where_a_latent_is_zero():
    model = ODIN(3).fit(bent(0, 300))
    at_zero, beside = (model.inverse_transform([[0.5, -1, last]]) for last in (0, 1e-12))
    np.testing.assert_allclose(at_zero, beside, atol=1e-10)


def test_the_default_network_is_the_default():
    x = bent(0, 300)
    model, named = ODIN(3).fit(x), ODIN(3, network=MLP()).fit(x)
    assert named.decoders_[1:] == ["ridge"] * 2
    np.testing.assert_array_equal(named.transform(x), model.transform(x))


def test_a_subclass_may_take_fewer_parameters():
    class Mine(ODIN):
        def __init__(self, n_components=2):
            super().__init__(n_components, solver="ridge")

    x = bent(0, 100)
    np.testing.assert_array_equal(Mine().fit_transform(x), ODIN(2).fit_transform(x))


def test_the_stated_error_of_100_rows_is_near_the_fresh_one(indian_pines):
    shuffled = np.random.default_rng(0).permutation(indian_pines)
    models = [ODIN(5).fit(x) for x in np.split(shuffled[:1000], 10)]
    ratios = np.array([m.prefix_errors_[-1] / errors(m, shuffled[-2000:])[-1] for m in models])
    assert ((ratios > 1 / 1.5) & (ratios < 1.5)).sum() >= 9


def test_many_copies_of_a_few_samples_count_as_few(indian_pines):
    random = np.random.default_rng(0)
    shuffled, groups = random.permutation(indian_pines), np.arange(3000) // 100
    x = shuffled[groups] + random.normal(0, 20, (3000, 200))
    model, fresh = ODIN(5).fit(x, groups=groups), shuffled[-2000:]
    assert model.stepper_.startswith("none, as so few")
    assert over_pca(model, x, fresh).max() < 1.2
    assert (
        0.5
        < model.prefix_errors_[-1] / errors(model, fresh + random.normal(0, 20, fresh.shape))[-1]
        < 2
    )


def test_many_latents_cost_few_regressions_and_show_progress(monkeypatch, capsys):
    calls, fitted_bend, trange = [], sequence.fitted_bend, sequence.trange
    monkeypatch.setattr(sequence, "fitted_bend", lambda *a: calls.append(1) or fitted_bend(*a))
    monkeypatch.setattr(sequence, "trange", lambda k, **how: trange(k, **how | {"delay": 0}))
    assert ODIN(30, verbose=True).fit(bent(0, 300)).transform(bent(0, 5)).shape == (5, 30)
    assert len(calls) < 20
    assert "30/30" in capsys.readouterr().err
