import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

from odin_fast import LinearODIN
from odin_fast.linear import pca

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture
def iterating(monkeypatch):
    """As if the rows were too wide to form their scatter matrix."""
    monkeypatch.setattr(pca, "_MOST_FORMED", 0)


@pytest.fixture(params=["default", "krylov", "stiefel"])
def solver(request):
    if request.param == "krylov":
        request.getfixturevalue("iterating")
    return "krylov" if request.param == "default" else request.param


def exact(x, k, **options):
    return PCA(k, svd_solver="full", **options).fit(np.asarray(x, np.float64))


def misalignment(model, reference):
    ours = model.components_.astype(np.float64)
    return (1 - np.abs((ours * reference.components_).sum(1)) / np.linalg.norm(ours, axis=1)).max()


def with_spectrum(values, rows=300, n=40):
    random = np.random.default_rng(0)
    left = random.standard_normal((rows, len(values)))
    left, right = (
        np.linalg.qr(m)[0] for m in (left - left.mean(0), random.standard_normal((n, len(values))))
    )
    return left * values @ right.T + 3


@parametrize_with_checks([LinearODIN(), LinearODIN(2, solver="stiefel", whiten=True)])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_scikit_learn(estimator, check):
    check(estimator)


VARIANTS = {
    "float32": lambda x: x,
    "offset": lambda x: x / 100 + 30_000,
    "uint16": lambda x: x.astype(np.uint16),
    "tiny": lambda x: x * np.float32(1e-12),
    "huge": lambda x: x * np.float32(1e12),
    "column-major": np.asfortranarray,
    "reversed-big-endian": lambda x: x.astype(">f4")[::-1],
}


@pytest.mark.parametrize("variant", VARIANTS.values(), ids=VARIANTS)
def test_every_component_of_real_spectra(solver, variant, indian_pines, device):
    x = variant(indian_pines[::5].copy())
    model, reference = LinearODIN(8, solver=solver, device=device).fit(x), exact(x, 8)
    assert misalignment(model, reference) < 1e-5
    np.testing.assert_allclose(model.explained_variance_, reference.explained_variance_, rtol=1e-5)
    assert model.n_iter_ <= (8 if solver == "krylov" else 300)


@pytest.mark.parametrize("whiten", [False, True])
def test_it_is_scikit_learns_pca_signs_included(solver, whiten, indian_pines, device):
    x = indian_pines[::20].astype(np.float64)
    model = LinearODIN(4, solver=solver, whiten=whiten, tol=1e-10, device=device).fit(x)
    reference = exact(x, 4, whiten=whiten)
    for name in [
        "components",
        "explained_variance",
        "explained_variance_ratio",
        "singular_values",
        "mean",
        "noise_variance",
    ]:
        np.testing.assert_allclose(
            getattr(model, f"{name}_"), getattr(reference, f"{name}_"), atol=1e-8
        )
    z = model.transform(x)
    np.testing.assert_allclose(z, reference.transform(x), atol=1e-7 * np.abs(z).max())
    np.testing.assert_allclose(
        model.inverse_transform(z[:, :2]), reference.inverse_transform(z * [1, 1, 0, 0])
    )


def test_scores_on_a_large_offset_are_centred(indian_pines):
    x = indian_pines[::20] / 1000 + 30_000
    np.testing.assert_allclose(
        LinearODIN(3).fit_transform(x), exact(x, 3).transform(x.astype(float)), atol=1e-4
    )


DEGENERATE = {
    "rank-below-k": with_spectrum([9, 3]),
    "constant-channels": np.c_[with_spectrum([9, 5, 3], n=3), np.ones((300, 9))],
    "all-constant": np.full((30, 12), 7.0),
    "all-zero": np.zeros((30, 12)),
    "fewer-rows-than-channels": with_spectrum([9, 7, 5, 3], rows=5),
    "ties": with_spectrum([9, 9, 9, 4, 4, 4, 4, 1]),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("x", DEGENERATE.values(), ids=DEGENERATE)
def test_degenerate_data(solver, dtype, x):
    model = LinearODIN(5, solver=solver, whiten=True).fit(x.astype(dtype))
    np.testing.assert_allclose(model.components_ @ model.components_.T, np.eye(5), atol=1e-6)
    wanted = np.linalg.svd(x - x.mean(0), compute_uv=False)[:5]
    np.testing.assert_allclose(model.singular_values_, wanted, atol=1e-4)
    z = model.transform(x.astype(dtype))
    np.testing.assert_allclose(z.var(0, ddof=1), wanted > 1e-6, atol=1e-4)
    assert np.abs(model.transform(x + 1)).max() < 1e3
    assert model.n_iter_ < 60


def test_squares_that_overflow_are_refused(solver):
    x = 1e153 * np.random.default_rng(0).standard_normal((1500, 40))
    with pytest.raises(ValueError, match="too wide a range"):
        LinearODIN(2, solver=solver).fit(x)


def test_a_spike_that_the_warm_start_misses(solver):
    x = np.c_[with_spectrum([9, 5, 3, 2, 1.5, 1, 0.5], rows=5000), np.zeros(5000)]
    x[0] = x[1:].mean(0)  # so that the spike correlates with nothing
    x[0, -1] = 7
    assert misalignment(LinearODIN(2, solver=solver).fit(x), exact(x, 2)) < 1e-8


def test_pure_noise_converges_through_restarts():
    x = np.random.default_rng(0).standard_normal((1500, 600)).astype(np.float32)
    model = LinearODIN(12).fit(x)
    assert model.n_iter_ > 18  # more than the 256 vectors that it keeps
    assert misalignment(model, exact(x, 12)) < 1e-5


def test_few_channels_take_one_pass_that_is_exact_for_weak_components_too(each_backend):
    x = with_spectrum(np.logspace(0, -6, 7))
    model = LinearODIN(7, device="cpu").fit(x)
    assert model.n_iter_ == 1
    assert misalignment(model, exact(x, 7)) < 1e-7
    np.testing.assert_allclose(model.singular_values_, np.logspace(0, -6, 7), rtol=1e-3)


@pytest.mark.parametrize("solver", ["krylov", "stiefel", "adam"])
def test_stopping_short_warns(solver, iterating):
    x = np.random.default_rng(0).standard_normal((200, 100))
    with pytest.warns(
        ConvergenceWarning, match=r"components \[1, 2, 3\] had not converged after 2"
    ):
        model = LinearODIN(3, solver=solver, max_iter=2).fit(x)
    assert model.n_iter_ == 2
    np.testing.assert_allclose(model.components_ @ model.components_.T, np.eye(3), atol=1e-12)


def test_adam_solves_a_well_conditioned_problem():
    x = with_spectrum([9, 7, 5, 3, 1], n=10)
    assert misalignment(LinearODIN(3, solver="adam", tol=1e-4).fit(x), exact(x, 3)) < 1e-7


@pytest.mark.parametrize("fraction", [0.5, 0.95, 0.995])
def test_a_fraction_of_the_variance(fraction, indian_pines):
    x = indian_pines[::20]
    assert LinearODIN(fraction).fit(x).n_components_ == exact(x, fraction).n_components_


def test_partial_fit_on_ordered_batches_matches_fit(indian_pines):
    x, model = indian_pines[::4], LinearODIN(8)
    for batch in np.split(x, [9, 10, 2000, 4000]):
        model.partial_fit(batch)
    reference = exact(x, 8)
    assert misalignment(model, reference) < 1e-7
    assert model.n_samples_ == len(x)
    np.testing.assert_allclose(model.mean_, reference.mean_, rtol=1e-6)
    np.testing.assert_allclose(
        model.explained_variance_ratio_, reference.explained_variance_ratio_, rtol=1e-5
    )


def test_partial_fit_carries_on_from_fit(indian_pines):
    x = indian_pines[::4]
    model = LinearODIN(4).fit(x[::2]).partial_fit(x[1::2])
    assert misalignment(model, exact(x, 4)) < 1e-5


def test_frames_and_tensors(device):
    x = with_spectrum([9, 5, 3], n=4)
    frame = pd.DataFrame(x, columns=list("abcd"), index=range(100, 400))
    scores = LinearODIN(2).set_output(transform="pandas").fit_transform(frame)
    assert scores.columns.tolist() == ["linearodin0", "linearodin1"]
    assert scores.index.equals(frame.index)
    np.testing.assert_allclose(
        LinearODIN(2).fit_transform(torch.tensor(x, device=device)), scores, atol=1e-9
    )


def test_a_bad_value_is_located_and_the_old_fit_is_kept():
    x = with_spectrum([9, 5, 3], rows=3000)
    model = LinearODIN(2).fit(x)
    before = model.transform(x)
    spoiled = x.copy()
    spoiled[2999, 7] = np.inf
    for call, data in (
        (model.fit, spoiled[:, :20]),
        (model.partial_fit, spoiled),
        (model.transform, spoiled),
    ):
        with pytest.raises(ValueError, match="infinity at row 2999, channel 7"):
            call(data)
    np.testing.assert_array_equal(model.transform(x), before)


@pytest.mark.parametrize(
    "bad",
    [{"n_components": v} for v in (0, 1.0, 41, "all", True)]
    + [{"solver": "svd"}, {"tol": 0}, {"max_iter": 0}, {"device": "tpu"}],
    ids=str,
)
def test_bad_parameters_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        LinearODIN(**bad).fit(with_spectrum([9, 5, 3]))
