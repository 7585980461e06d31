"""Scores, fractions, noise levels and later batches: what users of PCA go on to do."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import multivariate_normal
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from torch import nn

from odin_fast import ODIN, Autoencoder, LinearODIN, analysis, load
from odin_fast.data import simulate_nv
from odin_fast.nn import MLP, Conv
from odin_fast.preprocessing import SNV
from tests.estimators.test_odin import errors, quick


def factors(rows, n=12, noise=0.3, seed=0):
    """Simulated: three causes, and white noise."""
    patterns, random = np.random.default_rng(0).normal(size=(3, n)), np.random.default_rng(seed + 1)
    return (
        5
        + random.normal(size=(rows, 3)) * (4, 2, 1) @ patterns
        + random.normal(0, noise, (rows, n))
    )


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize(("rows", "n", "k"), [(300, 12, 2), (300, 12, 12), (20, 50, 4)])
def test_the_likelihood_is_scikit_learns(rows, n, k, whiten):
    x, fresh = factors(rows, n), factors(30, n, seed=1)
    ours, theirs = LinearODIN(k, whiten=whiten, tol=1e-10).fit(x), PCA(k, svd_solver="full").fit(x)
    np.testing.assert_allclose(ours.get_covariance(), theirs.get_covariance(), atol=1e-7)
    np.testing.assert_allclose(ours.get_precision(), theirs.get_precision(), atol=1e-7)
    np.testing.assert_allclose(ours.score_samples(fresh), theirs.score_samples(fresh), rtol=1e-7)
    assert ours.score(fresh) == pytest.approx(theirs.score(fresh))


def test_a_scaled_models_likelihood_is_in_the_datas_units():
    x = factors(300) * np.arange(1, 13)
    model = LinearODIN(3, scaling="channel").fit(x)
    wanted = multivariate_normal(model.mean_, model.get_covariance()).logpdf(x)
    np.testing.assert_allclose(model.score_samples(x), wanted)
    np.testing.assert_allclose(
        model.get_precision() @ model.get_covariance(), np.eye(12), atol=1e-9
    )
    np.testing.assert_allclose(model.get_covariance().diagonal(), x.var(0), rtol=0.1)


def test_rows_that_do_not_span_their_space_still_have_a_score():
    x = factors(8, 30)
    model = LinearODIN().fit(x)
    assert -np.inf < model.score(factors(8, 30, seed=1)) < model.score(x) < np.inf


def test_a_grid_search_needs_no_scorer(curved):
    search = GridSearchCV(LinearODIN(), {"n_components": [1, 2, 3, 8, 20]}, cv=3)
    assert search.fit(factors(150, 30)).best_params_ == {"n_components": 3}
    search = GridSearchCV(quick(solver="adam"), {"epochs": [1, 12]}, cv=2).fit(curved)
    assert search.best_params_ == {"epochs": 12}


@pytest.mark.parametrize("model", [quick(3), quick(3, subspace=None)], ids=["subspace", "whole"])
def test_a_networks_score_and_shares_are_true_of_fresh_rows(model, curved, tmp_path):
    (train, fresh), path = np.split(curved.astype(float), [1000]), tmp_path / "model"
    model.set_params(validation_fraction=0.3).fit(train).save(path)
    left = errors(model, fresh)
    assert model.score(fresh) == pytest.approx(-left[-1])
    explained = 1 - left / np.square(fresh - train.mean(0)).mean()
    np.testing.assert_allclose(load(path).explained_variance_ratio_.cumsum(), explained, atol=0.015)


@pytest.mark.parametrize("kind", [ODIN, Autoencoder])
@pytest.mark.parametrize("fraction", [0.5, 0.95])
def test_a_fraction_takes_as_many_latents_as_pca_needs(kind, fraction, indian_pines, tmp_path):
    x = indian_pines[::40].astype(float)
    kind(fraction, epochs=1, scaling="channel").fit(x).save(tmp_path / "model")
    wanted = PCA(fraction).fit(x / x.std(0)).n_components_
    assert load(tmp_path / "model").transform(x).shape == (len(x), wanted)


@pytest.mark.parametrize("options", [{"anchors": [0]}, {"prefix_weights": [1]}, {"subspace": 2}])
def test_what_a_fraction_cannot_go_with(options, curved):
    with pytest.raises(ValueError, match=r"an integer with|latents needed"):
        quick(0.9999, **options).fit(curved, curved[:, 0])


@pytest.mark.parametrize("solver", ["krylov", "stiefel"])
@pytest.mark.parametrize("given", [list, np.array, torch.tensor, pd.Series])
def test_noise_levels_give_the_pca_of_the_divided_channels(given, solver, tmp_path):
    levels = np.geomspace(0.1, 30, 12)
    x = factors(300) * levels
    LinearODIN(3, solver=solver, scaling=given(levels)).fit(x).save(tmp_path / "model")
    model, plain = load(tmp_path / "model"), LinearODIN(3, solver=solver).fit(x / levels)
    z = model.transform(x)
    np.testing.assert_allclose(z, plain.transform(x / levels), atol=1e-8)
    np.testing.assert_allclose(model.inverse_transform(z), plain.inverse_transform(z) * levels)
    np.testing.assert_allclose(model.mean_, x.mean(0))
    pd.testing.assert_frame_equal(analysis.outliers(model, x), analysis.outliers(plain, x / levels))


def test_a_network_takes_noise_levels_and_resumes_only_with_the_same(curved, tmp_path):
    levels, where = np.geomspace(1, 9, 36), {"checkpoint": tmp_path / "state", "resume": True}
    x = curved.astype(float)
    model, plain = (
        quick(scaling=levels, subspace=8, validation_fraction=0).fit(x * levels, **where),
        quick(subspace=8, validation_fraction=0).fit(x),
    )
    np.testing.assert_allclose(model.prefix_errors_, plain.prefix_errors_, rtol=0.02)
    with pytest.raises(ValueError, match="different scaling"):
        model.set_params(scaling=levels[::-1]).fit(x * levels, **where)


def test_noise_levels_on_a_gpu(gpu):
    x = factors(300)
    there, here = (LinearODIN(3, scaling=np.arange(1, 13), device=d) for d in ("cuda", "cpu"))
    np.testing.assert_allclose(there.fit_transform(x), here.fit_transform(x), atol=1e-4)


@pytest.mark.parametrize("model", [LinearODIN(2), quick()], ids=["linear", "odin"])
@pytest.mark.parametrize(
    ("scaling", "cause"),
    [
        ("chanel", "'poisson' or 12 noise levels"),
        (np.ones(11), r"shape \(11,\)"),
        (2.0, r"shape \(\)"),
        (["1"] * 12, "noise levels"),
        (np.arange(12), "channel 0 .* is 0"),
        ([1] * 11 + [np.nan], "channel 11 .* is nan"),
    ],
)
def test_wrong_noise_levels_are_named(model, scaling, cause):
    with pytest.raises(ValueError, match=cause):
        model.set_params(scaling=scaling).fit(factors(50))


@pytest.mark.parametrize("model", [LinearODIN(2), quick(epochs=1)], ids=["linear", "odin"])
@pytest.mark.parametrize("is_subtracted", [False, True])
def test_shot_noise_scaling_keeps_a_weak_band_beside_a_bright_line(model, is_subtracted):
    random, places = np.random.default_rng(0), np.arange(200)
    bright, weak = random.normal(size=(2, 1500, 1))
    line, band = (np.exp(-(((places - at) / width) ** 2)) for at, width in ((50, 15), (150, 10)))
    counts = random.poisson(1e6 * (1 + 0.01 * bright) * line + 20 * (1 + 0.2 * weak) * band + 2)
    z = model.set_params(scaling="poisson").fit_transform(counts - 2.0 * is_subtracted)
    assert abs(np.corrcoef(z[:, 1], weak[:, 0])[0, 1]) > 0.9


def test_later_batches_keep_each_latents_sign(indian_pines):
    model, before = LinearODIN(6), None
    for batch in np.array_split(indian_pines[::3], 10):
        now = model.partial_fit(batch).components_
        assert before is None or ((now * before).sum(1) >= 0).all()
        before = now
    model.components_[0] *= -1  # as a user may
    turned = model.components_[0].copy()
    assert model.partial_fit(indian_pines[:9]).components_[0] @ turned > 0.99


@pytest.mark.parametrize(("batches", "starts_with_fit"), [(10, False), (10, True), (40, False)])
def test_after_drifting_batches_the_errors_and_limits_are_of_all_rows(batches, starts_with_fit):
    x, model = simulate_nv(4000).values[:, ::4], LinearODIN(3)
    first, *later = np.split(x, batches)
    (model.fit if starts_with_fit else model.partial_fit)(first)
    for batch in later:
        model.partial_fit(batch)
    np.testing.assert_allclose(model.prefix_errors_, errors(model, x), rtol=0.12)
    flagged = analysis.outliers(model, x)[["q_high", "t2_high"]].mean()
    assert 0.002 < flagged["q_high"] < 0.025
    assert model.t2_limit_ == pytest.approx(LinearODIN(3).fit(x).t2_limit_, rel=0.25)


def test_batches_of_a_few_wide_rows_still_state_the_error_of_fresh_ones():
    model = LinearODIN(8)
    for batch in np.split(factors(60, 1000, noise=3), 4):
        model.partial_fit(batch)
    fresh = factors(300, 1000, noise=3, seed=1)
    np.testing.assert_allclose(model.prefix_errors_[2:], errors(model, fresh)[2:], rtol=0.08)


def test_the_first_batch_settles_the_scale():
    x = factors(400)
    model = LinearODIN(2, scaling="channel").partial_fit(x[:100]).partial_fit(x[100:])
    np.testing.assert_allclose(model.scale_, x[:100].std(0))
    whole = LinearODIN(2, scaling=model.scale_).fit(x)
    np.testing.assert_allclose(abs(model.transform(x)), abs(whole.transform(x)), atol=1e-4)


@pytest.mark.parametrize("weakest", [1e-8, 1e-10])
def test_a_component_too_weak_to_resolve_is_warned_of(weakest):
    random = np.random.default_rng(0)
    x = random.normal(size=(200, 3)) * (1, 1e-4, weakest) @ random.normal(size=(3, 20))
    with pytest.warns(ConvergenceWarning, match="components 3 to 3 have under"):
        LinearODIN(3).fit(x)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("rows", "n", "noise"), [(200, 20, 0), (200, 500, 0), (15, 40, 1)])
def test_components_past_the_rank_are_not(rows, n, noise, dtype):
    x = (1000 + factors(rows, n, noise)).astype(dtype)
    with warnings.catch_warnings(action="error"):
        LinearODIN(15).fit(x).partial_fit(x)


@pytest.mark.parametrize("seed", range(6))
def test_shot_noise_is_refused_after_snv_whatever_the_rounding(seed):
    x = simulate_nv(50, seed=seed).values[:, ::10].astype(float)
    with pytest.raises(ValueError, match="needs counts"):
        LinearODIN(2, preprocessing=[SNV()], scaling="poisson").fit(x)


def test_a_cubes_likelihoods_line_up_with_its_pixels(curved):
    cube = curved[:400].reshape(20, 20, -1).copy()
    cube[0, :3] = np.nan
    model = LinearODIN(2).fit(cube)
    wanted = model.score_samples(curved[3:400])
    np.testing.assert_allclose(model.score_samples(cube), np.r_[[np.nan] * 3, wanted])
    assert model.score(cube) == pytest.approx(wanted.mean())


@pytest.mark.parametrize("network", [None, MLP((8, 8), "tanh")])
def test_a_search_can_vary_the_network(network, curved):
    model = ODIN(2, network=network, solver="adam", epochs=20, random_state=0)
    grid = {"odin__network__hidden": [(4,), [6, 5]]}
    search = GridSearchCV(make_pipeline(model), grid, cv=2).fit(curved[:200])
    assert len(set(search.cv_results_["mean_test_score"])) == 2
    best = search.best_estimator_[0]
    assert best.network == replace(network or MLP(), hidden=search.best_params_[min(grid)])
    assert best.get_params()["network__hidden"] == best.network.hidden
    assert model.network is network


def test_a_networks_fields_are_set_on_a_copy_or_refused():
    model = Autoencoder().set_params(network__filters=[4], network=Conv((6, 6)), epochs=3)
    assert (model.network, model.epochs) == (Conv((6, 6), (4,)), 3)
    for changes, message in [
        ({"network__hidden": (3,)}, "Conv has no 'hidden'"),
        ({"network__activation": "swish"}, "activation must be"),
        ({"network": (nn.Identity(), nn.Identity()), "network__hidden": ()}, "of your own"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.set_params(**changes)
    assert model.network == Conv((6, 6), (4,))
