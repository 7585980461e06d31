"""POLCA, Autoencoder and BetaVAE."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.utils.estimator_checks import parametrize_with_checks
from torch import nn
from torch.nn import functional as F

from odin_fast import ODIN, POLCA, Autoencoder, BetaVAE, analysis, load
from odin_fast.io import archive
from odin_fast.nn import MLP, Conv, DendriticDecoder
from odin_fast.nn.gaussian import Gaussian
from odin_fast.nn.objectives import Batch, PolcaObjective, VariationalObjective
from odin_fast.nn.penalty import PolcaLosses
from odin_fast.rows.group import Group
from tests.training.test_loop import crash_after

QUICK = {"network": MLP((24, 24)), "batch_size": 128, "learning_rate": 0.01, "random_state": 0}
LINEAR = {"network": MLP(()), "batch_size": 250, "learning_rate": 0.05, "random_state": 0}


@pytest.fixture(scope="module")
def cloud():
    return np.random.default_rng(0).standard_normal((1000, 4)) * (0.3, 3, 0.05, 1.5)


@parametrize_with_checks([m(network=MLP((4,)), epochs=1) for m in (POLCA, Autoencoder, BetaVAE)])
def test_scikit_learn(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "model",
    [
        POLCA(),
        Autoencoder(),
        Autoencoder(subspace=8),
        BetaVAE(beta=0.01),
        BetaVAE(beta=0.01, dendritic=True),
    ],
    ids=str,
)
def test_each_learns_a_curve_and_comes_back_whole(model, curved, tmp_path, device):
    model.set_params(n_components=1, epochs=25, device=device, **QUICK).fit(curved[:1200])
    assert analysis.prefix_errors(model, curved[1200:])["ratio"][1] < 0.7
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert type(loaded) is type(model)
    assert loaded.history_ == model.history_
    assert analysis.outliers(loaded, curved).equals(analysis.outliers(model, curved))


@pytest.mark.parametrize("model", [POLCA(classification_weight=1), BetaVAE()], ids=str)
def test_resuming_gives_the_unbroken_model(model, curved, tmp_path):
    data, path = (curved, curved[:, 13] > curved[:, 22]), tmp_path / "state"
    unbroken = model.set_params(epochs=2, **QUICK).fit(*data).transform(curved)
    with pytest.raises(SystemExit):
        model.fit(*data, checkpoint=path, callback=crash_after(9))
    resumed = model.fit(*data, checkpoint=path, resume=True)
    np.testing.assert_array_equal(resumed.transform(curved), unbroken)


def polca_as_printed(z):
    k, unit = z.shape[1], z / z.norm(dim=0)
    pairs = [(unit[:, i] @ unit[:, j]) ** 2 for i, j in itertools.combinations(range(k), 2)]
    variances = z.var(0, correction=0)
    mass = sum(i**1.25 * variances[i] for i in range(k)) / (k * variances.sum())
    return torch.stack([2 / (k * (k - 1)) * sum(pairs), mass, variances.sum()])


def test_polcas_loss_and_gradient_cosines_are_the_papers():
    x, classes = torch.randn(40, 6).double(), torch.arange(40) % 3
    encoder, decoder, head = (nn.Linear(*sizes).double() for sizes in ((6, 4), (4, 6), (4, 3)))
    whole = DendriticDecoder(decoder, 4, weights=[0, 0, 0, 1 / 6])
    objective = PolcaObjective(encoder, whole, PolcaLosses(4), [0.5, 0.25, 2], head, 3)
    batch, z = Batch(x, classes[:, None].double(), None, None), encoder(x)
    losses = F.mse_loss(decoder(z), x), *polca_as_printed(z), F.cross_entropy(head(z), classes)
    wanted = sum(w * loss for w, loss in zip((1, 0.5, 0.25, 2, 3), losses, strict=True))
    torch.testing.assert_close(objective(batch, 40, Group()), wanted)

    def gradient(loss):
        weights = list(objective.parameters())
        parts = torch.autograd.grad(loss, weights, retain_graph=True, materialize_grads=True)
        return torch.cat([part.flatten() for part in parts])

    torch.testing.assert_close(gradient(objective(batch, 40, Group())), gradient(wanted))
    cosines = [
        F.cosine_similarity(*pair, 0) for pair in itertools.combinations(map(gradient, losses), 2)
    ]
    found = objective.gradient_similarities(batch, Group())
    np.testing.assert_allclose(list(found.values()), cosines, atol=1e-9)


def test_polca_moves_variance_to_the_front_and_counts_its_conflicts(cloud):
    model = POLCA(3, orth_weight=1, mass_weight=1, epochs=100, **LINEAR).fit(cloud)
    z = model.transform(cloud)
    assert (z.var(0)[:-1] > 2 * z.var(0)[1:]).all()
    unit = z / np.linalg.norm(z, axis=0)
    assert np.abs(unit.T @ unit - np.eye(3)).max() < 0.1
    pair = "centre of mass / variance"
    below = [entry["similarities"][pair] < -0.01 for entry in model.history_]
    assert model.gradient_conflicts_[pair] == np.mean(below) > 0.5


def test_the_class_loss_keeps_what_reconstruction_would_drop(cloud):
    classes = np.where(cloud[:, 0] > 0, "up", "down").astype(object)
    partly = np.where(np.arange(len(cloud)) % 4, None, classes)

    def accuracy(weight):
        model = POLCA(2, classification_weight=weight, epochs=40, **LINEAR)
        z = model.fit_transform(cloud, partly)
        return LogisticRegression().fit(z, classes).score(z, classes)

    assert accuracy(0) < 0.7
    assert accuracy(10) > 0.95


def test_the_loss_of_several_labels_is_their_mean_binary_cross_entropy():
    x, labels = torch.randn(40, 6), (torch.rand(40, 3) < 0.4).float()
    encoder, head, is_known = nn.Linear(6, 4), nn.Linear(4, 3), torch.rand(40, 3) < 0.7
    whole = DendriticDecoder(nn.Linear(4, 6), 4, weights=[0, 0, 0, 1])
    batch = Batch(x, labels.where(is_known, torch.nan), None, None)
    with_labels, without = (
        PolcaObjective(encoder, whole, PolcaLosses(4), [0, 0, 0], head, weight)(batch, 40, Group())
        for weight in (1, 0)
    )
    chances = head(encoder(x)).sigmoid()
    wanted = -chances.where(labels == 1, 1 - chances).log()[is_known].sum() / 120
    torch.testing.assert_close(with_labels - without, wanted)


def test_several_labels_at_once_are_kept_in_the_latents(cloud):
    labels = pd.DataFrame({"up": cloud[:, 0] > 0, "far": cloud[:, 1] > 0})
    partly = labels.astype("boolean").mask(np.random.default_rng(0).random(labels.shape) < 0.5)

    def accuracy(weight):
        model = POLCA(2, classification_weight=weight, epochs=40, **LINEAR)
        z = model.fit_transform(cloud, partly)
        return min(LogisticRegression().fit(z, y).score(z, y) for _, y in labels.items())

    assert accuracy(0) < 0.7
    assert accuracy(20) > 0.95


def test_the_linear_decoder_is_additive(curved):
    options = QUICK | {"network": Conv((6, 6), (4,))}
    model = POLCA(linear_decoder=True, epochs=1, **options).fit(curved)
    a, b, both, zero = model.inverse_transform([[1.0, 2], [-5, 3], [-4, 5], [0, 0]])
    np.testing.assert_allclose(a + b - zero, both)


def test_the_variational_loss_is_the_negative_elbo():
    x, encoder, decoder = torch.randn(9, 5), Gaussian(nn.Linear(5, 4)), nn.Linear(2, 5)
    objective = VariationalObjective(encoder, DendriticDecoder(decoder, 2, weights=[0, 1]), 0.7)
    mean, log_variance = encoder.distribution(x)
    posterior = torch.distributions.Normal(mean, (log_variance / 2).exp())
    divergence = torch.distributions.kl_divergence(posterior, torch.distributions.Normal(0, 1))
    batch = Batch(x, None, None, noise=torch.randn(9, 2))
    error = (decoder(mean + posterior.stddev * batch.noise) - x).square()
    torch.testing.assert_close(
        objective(batch, 9, Group()), (error.sum() + 0.7 * divergence.sum()) / 9
    )


def test_dendrites_order_a_vae_and_beta_switches_weak_latents_off(cloud):
    z = BetaVAE(3, beta=0.2, dendritic=True, epochs=100, **LINEAR).fit_transform(cloud)
    assert abs(np.corrcoef(z[:, 0], cloud[:, 1])[0, 1]) > 0.98
    assert abs(np.corrcoef(z[:, 1], cloud[:, 3])[0, 1]) > 0.98
    assert z[:, 2].var() < 0.05


@pytest.mark.parametrize(
    ("model", "y", "cause"),
    [
        (POLCA(mass_weight=-1), None, "mass_weight must be"),
        (POLCA(linear_decoder=True, network=MLP(sigmoid=True)), None, "linear_decoder must be off"),
        (POLCA(classification_weight=1), None, "fit needs y"),
        (POLCA(classification_weight=1), np.zeros(1500), "at least 2 classes"),
        (
            POLCA(classification_weight=1),
            np.full((1500, 2), 3),
            "must be 0, 1 or NaN, but it holds 3",
        ),
        (BetaVAE(beta="high"), None, "beta must be"),
        (BetaVAE(network=(nn.Linear(36, 2), nn.Linear(2, 36))), None, r"to \(N, 4\)"),
    ],
)
def test_mistakes_are_named(model, y, cause, curved):
    with pytest.raises(ValueError, match=cause):
        model.fit(curved, y)


class Transposed(torch.nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer, self.bias = layer, torch.nn.Parameter(torch.randn(layer.in_features))

    def forward(self, x):
        return x @ self.layer.weight + self.bias


def tied():
    outer, inner = torch.nn.Linear(36, 12), torch.nn.Linear(12, 2)
    return (
        torch.nn.Sequential(outer, torch.nn.Tanh(), inner),
        torch.nn.Sequential(Transposed(inner), torch.nn.Tanh(), Transposed(outer)),
    )


@pytest.mark.parametrize("kind", [Autoencoder, ODIN])
def test_weights_that_the_networks_share_stay_tied(kind, curved, tmp_path):
    network = tied()
    model = kind(2, network=network, epochs=30, batch_size=128, learning_rate=0.02, random_state=0)
    assert model.fit(curved).best_step_ > 0
    model.save(tmp_path / "model")
    saved = archive.read(tmp_path / "model", "model")[1]
    first, last = (
        next(t for key, t in saved.items() if side in key and key.endswith(name))
        for side, name in (("encoder", "0.weight"), ("decoder", "2.layer.weight"))
    )
    assert torch.equal(first, last)
    assert not torch.allclose(first.float(), network[0][0].weight)
    loaded = load(tmp_path / "model", network=tied())
    np.testing.assert_array_equal(loaded.transform(curved), model.transform(curved))
