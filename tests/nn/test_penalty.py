from functools import partial

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

from odin_fast.nn import OrthogonalityPenalty
from tests import paper
from tests.ops.cases import largest_tensor

DEFINITIONS = {
    "gram": lambda z: z.T @ z,
    "cosine": lambda z: (z / z.norm(dim=0)).T @ (z / z.norm(dim=0)),
    "correlation": lambda z: torch.corrcoef(z.T),
}
summed = partial(OrthogonalityPenalty, reduction="sum")
each_kind = pytest.mark.parametrize("kind", DEFINITIONS)


def latents(rows=50):
    mixed = torch.randn(rows, 3, dtype=torch.float64) @ torch.ones(3, 3, dtype=torch.float64).triu()
    return (mixed + 1).requires_grad_()


def defined(kind, z):
    return DEFINITIONS[kind](z).triu(1).square().sum()


@each_kind
@pytest.mark.parametrize("momentum", [0, 0.9, 0.999])
def test_value_and_gradient_have_no_start_up_bias(kind, momentum, device):
    z, penalty = latents().to(device), summed(3, kind, momentum=momentum).to(device)
    for _ in range(3):
        ours, theirs = penalty(z), defined(kind, z)
        paper.assert_near(ours, theirs, 1e-12)
        paper.assert_near(*(torch.autograd.grad(loss, z)[0] for loss in (ours, theirs)), 1e-11)


def test_the_average_weighs_rows_by_age():
    old, short, penalty = latents(200), latents(2), summed(3, momentum=0.5)
    penalty(old)
    covariance = np.cov(torch.cat([old, short]).detach().T, aweights=[0.5] * 200 + [1] * 2)
    correlation = covariance / np.sqrt(np.outer(*[covariance.diagonal()] * 2))
    assert penalty(short).item() == pytest.approx((np.triu(correlation, 1) ** 2).sum())


def test_evaluation_neither_uses_nor_changes_the_average():
    penalty, z = summed(3, momentum=0.9), latents()
    penalty(latents())
    before = penalty.moments.clone()
    paper.assert_near(penalty.eval()(z), defined("correlation", z), 1e-12)
    assert torch.equal(penalty.moments, before)


def test_correlation_ignores_offset_and_scale():
    z = latents().detach()
    moved = (z * z.new_tensor([1e-12, 1, 1e12]) + z.new_tensor([0, 3e4, 0])).float()
    paper.assert_near(summed(3)(moved), defined("correlation", z), 1e-3)


@each_kind
@pytest.mark.parametrize(
    "z", [torch.zeros(9, 3), torch.ones(9, 3), torch.ones(1, 3), torch.ones(0, 3)]
)
@pytest.mark.parametrize("momentum", [0, 0.9])
def test_degenerate_latents_stay_finite(kind, z, momentum):
    loss = OrthogonalityPenalty(3, kind, momentum=momentum)(z.requires_grad_())
    assert loss.isfinite()
    assert torch.autograd.grad(loss, z)[0].isfinite().all()


@pytest.mark.parametrize("momentum", [0, 0.9])
def test_nan_shows_but_does_not_stay(momentum):
    penalty = OrthogonalityPenalty(3, momentum=momentum)
    assert penalty(torch.full((4, 3), torch.nan)).isnan()
    assert penalty(latents()).isfinite()


def test_bad_arguments():
    with pytest.raises(ValueError, match="kind must be"):
        OrthogonalityPenalty(3, "angle")
    with pytest.raises(ValueError, match="momentum"):
        OrthogonalityPenalty(3, momentum=1)
    with pytest.raises(ValueError, match=r"z must have shape \(N, 3\)"):
        OrthogonalityPenalty(3)(torch.ones(5, 4))


@each_kind
@pytest.mark.parametrize("shape", [(5, 9), (9, 9), (12, 4)], ids=str)
def test_either_side_has_the_definitions_first_and_second_derivatives(kind, shape):
    z = (torch.randn(shape, dtype=torch.float64) + 1).requires_grad_()
    penalty, results = summed(shape[1], kind), []
    for loss in (penalty(z), defined(kind, z)):
        (first,) = torch.autograd.grad(3 * loss, z, create_graph=True)
        results.append([loss, first, *torch.autograd.grad(first.sin().sum(), z)])
    for ours, wanted in zip(*results, strict=True):
        paper.assert_near(ours, wanted, 1e-9)
    slope = results[1][1] / 3
    paper.assert_near(torch.func.grad(penalty)(z), slope, 1e-11)
    torch.compiler.reset()
    compiled = torch.compile(penalty, fullgraph=True, backend="aot_eager")
    paper.assert_near(torch.autograd.grad(compiled(z), z)[0], slope, 1e-11)
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(penalty(forward_ad.make_dual(z, z.cos()))).tangent
    paper.assert_near(tangent, (slope * z.cos()).sum(), 1e-9)


@each_kind
def test_many_sparse_latents_need_nothing_of_k_by_k(kind):
    z = (torch.randn(40, 600) - 2).relu().mul(torch.logspace(-3, 3, 600)).requires_grad_()
    with largest_tensor() as seen:
        loss = summed(600, kind)(z)
        loss.backward()
    assert seen.values <= z.numel()
    is_alive = z.any(0)
    assert not is_alive.all()
    assert not z.grad[:, ~is_alive].any()
    exact = z.detach()[:, is_alive].double().requires_grad_()
    paper.assert_near(loss, wanted := defined(kind, exact), 1e-5)
    paper.assert_near(z.grad[:, is_alive], torch.autograd.grad(wanted, exact)[0], 1e-4)


def test_a_constant_latent_correlates_with_nothing():
    z = torch.cat([torch.full((7, 2), 0.1), torch.randn(7, 1)], 1)
    assert OrthogonalityPenalty(3)(z) == 0


def test_a_state_that_was_saved_with_unused_moments_loads():
    saved = {"0.moments": torch.ones(4, 4, dtype=torch.float64)}
    plain, averaging = (OrthogonalityPenalty(3, momentum=m) for m in (0, 0.9))
    for penalty in (plain, averaging):
        torch.nn.Sequential(penalty).load_state_dict(saved)
    assert (plain.state_dict(), averaging.moments.sum()) == ({}, 16)
