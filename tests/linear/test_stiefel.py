import copy
from functools import partial

import pytest
import torch

from odin_fast.linear import StiefelLinear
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
