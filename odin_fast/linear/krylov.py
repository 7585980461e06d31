"""Block Krylov iteration with Rayleigh-Ritz, which by Theorem 3 is the exact minimiser of the ODIN
loss within the space built so far."""

import torch
from torch import Tensor

from odin_fast.linear.scatter import Operator, Solution, orthonormal, resolvable


def block_size(k: int, n: int) -> int:
    """A few guard vectors, so that a near-tie between components k and k + 1 costs nothing."""
    return min(n, k + max(3, k // 4))


def solve(
    scatter: Operator,
    start: Tensor,
    k: int,
    *,
    epsilon: float,
    tol: float,
    max_passes: int,
    wide_passes: int = 1,
) -> Solution:
    """Stops when |C v - value v| <= tol * value for each of the k leading pairs.

    The first `wide_passes` improve all of the start's vectors, for a caller that uses more than k.
    """
    n, size = start.shape
    largest_space = max(4 * size, min(256, 2**20 // n))
    basis, images, is_refreshed = start, scatter(start), False
    for passes in range(1, max_passes + 1):
        projected = basis.T @ images
        values, rotation = torch.linalg.eigh((projected + projected.T) / 2)
        values, rotation = values.flip(0), rotation.flip(1)
        basis, images = basis @ rotation, images @ rotation
        # What lies inside the space is rounding from the strong components, and not an error.
        residuals = _outside(basis, images[:, :size])
        sizes = (residuals[:, :k] / resolvable(values[:k], epsilon, tol)).norm(dim=0)
        # Every decision of a pass is taken from this one read, which is a wait on a GPU.
        misses, leading = torch.cat([sizes, values[:size]]).cpu().split([k, size])
        is_done = misses.max() <= tol or basis.shape[1] == n
        is_buried = leading[k - 1] < 100 * epsilon * leading[0]
        if is_done and is_buried and not is_refreshed and passes < max_passes:
            # Rounding from the strongest component, which the start still mixed in, buries values
            # this small. The Ritz vectors are free of it, so their products are not.
            basis, is_refreshed = basis[:, :size], True
            images = scatter(basis)
            continue
        if is_done or passes == max_passes:
            break
        if basis.shape[1] + size > largest_space:  # restart from the best half
            basis, images = basis[:, : largest_space // 2], images[:, : largest_space // 2]
        if passes >= wide_passes:
            # A pass costs in proportion to its width, so it takes only the pairs that have not
            # converged, and the guards that are close enough to matter.
            guards = leading[k : block_size(k, n)] > 0.2 * leading[k - 1]
            residuals = residuals[:, torch.cat([misses > tol, guards]).nonzero()[:, 0]]
        block = _extension(basis, residuals)
        basis, images = torch.cat([basis, block], 1), torch.cat([images, scatter(block)], 1)
    return Solution(basis, values.clamp(min=0), misses)


def _outside(basis: Tensor, block: Tensor) -> Tensor:
    return block - basis @ (basis.T @ block)


def _extension(basis: Tensor, residuals: Tensor) -> Tensor:
    """Orthonormal directions outside the basis that span the residuals, whatever their rank."""
    block: Tensor = residuals[:, : len(basis) - basis.shape[1]]
    for _ in range(2):
        block = orthonormal(_outside(basis, block))
    if (basis.T @ block).abs().max() < 1e-12:
        return block
    # For a residual of exactly zero QR invents a direction, which may lie inside the basis.
    return orthonormal(torch.cat([basis, block], 1))[:, basis.shape[1] :]
