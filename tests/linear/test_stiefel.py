import copy
from functools import partial

import pytest
import torch

from odin_fast.linear import ScaledStep, StiefelLinear
from odin_fast.linear.stiefel import geoopt

OPTIMISERS = {
    "adam": partial(geoopt.optim.RiemannianAdam, lr=0.2),
    "sgd": partial(geoopt.optim.RiemannianSGD, lr=0.002, momentum=0.9),
}
each_retraction = pytest.mark.parametrize("retraction", ["qr", "canonical"])
SPREADS = torch.tensor([3.0, 2, 1.3, 0.5, 0.3, 0.2, 0.1, 0.1])


def distance_from_manifold(layer):
    weight = layer.weight.detach().double().cpu()
    return (weight.T @ weight - torch.eye(weight.shape[1])).abs().max()


@each_retraction
@pytest.mark.parametrize("optimiser", OPTIMISERS.values(), ids=OPTIMISERS)
def test_mini_batches_find_the_axes_in_order(retraction, optimiser, device):
    layer = StiefelLinear(8, 3, retraction=retraction, device=device)
    optimiser = optimiser(layer.parameters())
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 500)
    for _ in range(500):
        optimiser.zero_grad()
        (layer.loss((torch.randn(128, 8) * SPREADS).to(device)).loss / 128).backward()
        optimiser.step()
        schedule.step()
    assert layer.weight.diagonal().abs().min() > 0.99
    assert distance_from_manifold(layer) < 1e-5


@each_retraction
def test_float32_stays_orthonormal_for_10_000_steps(retraction):
    layer = StiefelLinear(20, 5, retraction=retraction)
    optimiser = geoopt.optim.RiemannianSGD(layer.parameters(), lr=0.01)
    for layer.weight.grad in torch.randn(10_000, 20, 5):
        optimiser.step()
    assert distance_from_manifold(layer) < 1e-5


@each_retraction
def test_the_manifold_survives_copying_moving_and_loading(retraction, device):
    layer = StiefelLinear(8, 3, retraction=retraction)
    loaded, assigned = (StiefelLinear(8, 3, retraction=retraction) for _ in range(2))
    loaded.load_state_dict(layer.state_dict())
    torch.nn.Sequential(assigned).load_state_dict(
        {"0.weight": layer.weight.detach().clone()}, assign=True
    )
    for other in (
        loaded,
        assigned,
        copy.deepcopy(layer),
        copy.deepcopy(layer).to(device, torch.float64),
    ):
        assert type(other.weight.manifold) is type(layer.weight.manifold)
        assert other.weight.requires_grad
        assert torch.equal(other.weight.cpu().float(), layer.weight)


def test_it_decodes_any_prefix():
    layer, x = StiefelLinear(8, 3), torch.randn(10, 8)
    errors = [(layer.decode(layer(x)[:, :j]) - x).square().sum() for j in (1, 2, 3)]
    torch.testing.assert_close(layer.loss(x).prefix_errors, torch.stack(errors))


def test_what_would_leave_the_manifold_is_refused():
    layer = StiefelLinear(8, 3)
    with pytest.raises(ValueError, match="not orthonormal"):
        layer.load_state_dict({"weight": torch.ones(8, 3)})
    with pytest.raises(TypeError, match="use autocast"):
        layer.half()
    assert distance_from_manifold(layer) < 1e-6
    with pytest.raises(ValueError, match="n_components must be from 1 to 2"):
        StiefelLinear(2, 3)


@pytest.fixture(scope="module")
def spectra(indian_pines):
    """Centred, and their first six axes. The first is made three times as strong."""
    x = torch.tensor(indian_pines[::20]).double()
    x -= x.mean(0)
    axes = torch.linalg.svd(x, full_matrices=False).Vh[:6].T
    return (x + 2 * x @ axes[:, :1] @ axes[:, :1].T).float(), axes.float()


@each_retraction
@pytest.mark.parametrize("unit", [1e-8, 1, 1e8])
def test_the_scaled_step_finds_every_axis_of_real_spectra(retraction, unit, spectra, device):
    (x, axes), layer = (t.to(device) for t in spectra), StiefelLinear(200, 6, retraction=retraction)
    optimiser = ScaledStep(layer.to(device))
    first = layer.loss(unit * x).loss
    losses = [optimiser.step(unit * x) for _ in range(300)]
    assert (layer.weight * axes).sum(0).abs().min() > 0.9999
    assert losses[-1] < losses[0] == first
    assert distance_from_manifold(layer) < 1e-5


def test_the_scaled_step_takes_batches_with_a_scheduler_and_outlives_a_bad_one(spectra):
    (x, axes), layer = spectra, StiefelLinear(200, 3)
    optimiser = ScaledStep(layer, lr=0.5)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 400)
    for _ in range(400):
        optimiser.step(x[torch.randint(len(x), (128,))])
        schedule.step()
    optimiser.step(0 * x)
    assert optimiser.step(x * torch.nan).isnan()
    assert (layer.weight * axes[:, :3]).sum(0).abs().min() > 0.995


def test_mistakes_with_the_scaled_step_are_named():
    layer = StiefelLinear(8, 3)
    with pytest.raises(TypeError, match="the StiefelLinear itself"):
        ScaledStep(layer.parameters())
    with pytest.raises(ValueError, match="ScaledStep: weight must have shape"):
        ScaledStep(layer).step(torch.ones(4, 7))
