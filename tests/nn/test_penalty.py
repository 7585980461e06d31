import numpy as np
import pytest
import torch

from odin_fast.nn import OrthogonalityPenalty
from tests import paper

DEFINITIONS = {
    "gram": lambda z: z.T @ z,
    "cosine": lambda z: (z / z.norm(dim=0)).T @ (z / z.norm(dim=0)),
    "correlation": lambda z: torch.corrcoef(z.T),
}
each_kind = pytest.mark.parametrize("kind", DEFINITIONS)


def latents(rows=50):
    mixed = torch.randn(rows, 3, dtype=torch.float64) @ torch.ones(3, 3, dtype=torch.float64).triu()
    return (mixed + 1).requires_grad_()


def defined(kind, z):
    return DEFINITIONS[kind](z).triu(1).square().sum()


@each_kind
@pytest.mark.parametrize("momentum", [0, 0.9, 0.999])
def test_value_and_gradient_have_no_start_up_bias(kind, momentum, device):
    z, penalty = latents().to(device), OrthogonalityPenalty(3, kind, momentum=momentum).to(device)
    for _ in range(3):
        ours, theirs = penalty(z), defined(kind, z)
        paper.assert_near(ours, theirs, 1e-12)
        paper.assert_near(*(torch.autograd.grad(loss, z)[0] for loss in (ours, theirs)), 1e-11)


def test_the_average_weighs_rows_by_age():
    old, short, penalty = latents(200), latents(2), OrthogonalityPenalty(3, momentum=0.5)
    penalty(old)
    covariance = np.cov(torch.cat([old, short]).detach().T, aweights=[0.5] * 200 + [1] * 2)
    correlation = covariance / np.sqrt(np.outer(*[covariance.diagonal()] * 2))
    assert penalty(short).item() == pytest.approx((np.triu(correlation, 1) ** 2).sum())


def test_evaluation_neither_uses_nor_changes_the_average():
    penalty, z = OrthogonalityPenalty(3), latents()
    penalty(latents())
    before = penalty.moments.clone()
    paper.assert_near(penalty.eval()(z), defined("correlation", z), 1e-12)
    assert torch.equal(penalty.moments, before)


def test_correlation_ignores_offset_and_scale():
    z = latents().detach()
    moved = (z * z.new_tensor([1e-12, 1, 1e12]) + z.new_tensor([0, 3e4, 0])).float()
    paper.assert_near(OrthogonalityPenalty(3)(moved), defined("correlation", z), 1e-3)


@each_kind
@pytest.mark.parametrize(
    "z", [torch.zeros(9, 3), torch.ones(9, 3), torch.ones(1, 3), torch.ones(0, 3)]
)
def test_degenerate_latents_stay_finite(kind, z):
    loss = OrthogonalityPenalty(3, kind)(z.requires_grad_())
    assert loss.isfinite()
    assert torch.autograd.grad(loss, z)[0].isfinite().all()


def test_nan_shows_but_does_not_stay():
    penalty = OrthogonalityPenalty(3)
    assert penalty(torch.full((4, 3), torch.nan)).isnan()
    assert penalty(latents()).isfinite()


def test_bad_arguments():
    with pytest.raises(ValueError, match="kind must be"):
        OrthogonalityPenalty(3, "angle")
    with pytest.raises(ValueError, match="momentum"):
        OrthogonalityPenalty(3, momentum=1)
    with pytest.raises(ValueError, match=r"z must have shape \(N, 3\)"):
        OrthogonalityPenalty(3)(torch.ones(5, 4))
