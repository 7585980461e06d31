"""The two gradient solvers: the scaled step on the Stiefel manifold, and the paper's plain Adam."""

import torch
from torch import Tensor

from odin_fast.linear.scatter import Solution, Standardised, resolvable
from odin_fast.ops import reference


def scaled_step(weight: Tensor, product: Tensor, sizes: Tensor) -> Tensor:
    """The Riemannian descent direction at `weight`, with each component scaled by its own variance.

    `product` is X'X W and `sizes` the diagonal of W'X'X W. The first term turns the subspace as
    fast as a power iteration; the second turns the columns within it, into order.
    """
    gram = weight.T @ product
    within = (gram / torch.maximum(sizes[:, None], sizes)).tril(-1)
    return (product - weight @ gram) / sizes + weight @ (within - within.T)


def on_manifold(
    scatter: Standardised, start: Tensor, *, epsilon: float, tol: float, max_passes: int
) -> Solution:
    """Stops when no column's scaled step is longer than `tol`."""
    from odin_fast.linear.stiefel import geoopt

    weight = geoopt.ManifoldParameter(
        start.clone(memory_format=torch.contiguous_format), manifold=geoopt.EuclideanStiefel()
    )
    optimiser = geoopt.optim.RiemannianSGD([weight], lr=1.0)
    for passes in range(1, max_passes + 1):
        point = weight.detach()
        solution, step = _assess(point, scatter(point), epsilon, tol)
        if solution.residuals.max() <= tol or passes == max_passes:
            break
        weight.grad = -step
        optimiser.step()
    return solution


def unconstrained(
    scatter: Standardised, start: Tensor, *, epsilon: float, tol: float, max_passes: int
) -> Solution:
    """Full-batch Adam on Theorem 4's loss, with the data scaled to unit norm and lambda = 1."""
    weight, one = start.clone(memory_format=torch.contiguous_format), start.new_ones(())
    optimiser = torch.optim.Adam([weight], lr=0.5 / len(weight) ** 0.5)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, max_passes)
    for _ in range(max_passes):
        product = scatter(weight)
        # The answer is the orthonormal basis with the same prefixes; its product needs no pass.
        basis, factor = torch.linalg.qr(weight)
        of_basis = torch.linalg.solve_triangular(factor, product, upper=True, left=False)
        solution, _ = _assess(basis, of_basis, epsilon, tol)
        if solution.residuals.max() <= tol:
            break
        product = product / scatter.trace
        gram = weight.T @ product
        zr = torch.nn.functional.pad((product - weight @ gram).T, (0, 0, 0, 1))
        zz = torch.nn.functional.pad(gram, (0, 1, 0, 1))
        weight.grad = reference.tied_gradient(weight, zr, zz, weight.T @ weight, one, None, 1.0)
        optimiser.step()
        schedule.step()
    return solution


def _assess(basis: Tensor, product: Tensor, epsilon: float, tol: float) -> tuple[Solution, Tensor]:
    values = (basis * product).sum(0).clamp(min=0)
    step = scaled_step(basis, product, resolvable(values, epsilon, 1.0))
    residuals = scaled_step(basis, product, resolvable(values, epsilon, tol)).norm(dim=0)
    order = values.argsort(descending=True, stable=True)
    return Solution(basis[:, order], values[order], residuals[order]), step
