"""Principal components, of all the rows at once or of one more batch."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from odin_fast.linear import descent, krylov
from odin_fast.linear.scatter import Solution, Standardised, orthonormal, random_basis, warm_start

MOST_PASSES = {"krylov": 100, "stiefel": 1000, "adam": 3000}
_SUMMARY_RANK = 128
# Forming the scatter matrix costs a row n² operations in float64, and iterating about 20 n for each
# vector, in float32. Past the second limit, decomposing the matrix would take longer than either.
_CHANNELS_A_VECTOR, _MOST_FORMED = 20, 512

Array = NDArray[np.float64]


class Solving(NamedTuple):
    solver: str
    tol: float
    max_passes: int | None
    seed: int
    near: Tensor | None = None  # (n, any) axes to start from


class Summary(NamedTuple):
    """What is remembered of the rows so far: their scatter's leading eigenpairs, and more."""

    vectors: Array  # (n, >= k)
    values: Array
    mean: Array
    trace: float
    rows: int

    @staticmethod
    def of_nothing(n: int) -> "Summary":
        return Summary(np.zeros((n, 0)), np.zeros(0), np.zeros(n), 0.0, 0)


class Components(NamedTuple):
    summary: Summary
    residuals: Array  # one for each of the k components that are wanted


def solve(scatter: Standardised, k: int, how: Solving) -> Components:
    solution = _solution(scatter, k, how)
    return _components(solution, k, scatter.mean, scatter.trace, scatter.rows.total)


def solve_for_share(scatter: Standardised, share: float, how: Solving) -> Components:
    """The fewest components that explain more than this share of the variance."""
    most = min(scatter.rows.total, scatter.rows.width)
    k = min(8, most)
    while True:
        solution = _solution(scatter, k, how)
        short = int((solution.values[:k].cumsum(0) <= share * scatter.trace).sum())
        if short < k or k == most or scatter.trace == 0:
            wanted = min(short + 1, k)
            return _components(solution, wanted, scatter.mean, scatter.trace, scatter.rows.total)
        k = min(2 * k, most)


def update(before: Summary, scatter: Standardised, k: int, how: Solving) -> Components:
    """The components of the summarised rows and the new ones together, always by Krylov."""
    n, added, device = scatter.rows.width, scatter.rows.total, scatter.device
    vectors, values, old_mean = (torch.tensor(part, device=device) for part in before[:3])
    count = before.rows + added
    between = before.rows * added / count

    def merged(block: Tensor) -> Tensor:
        product = scatter(block) + vectors @ (values[:, None] * (vectors.T @ block))
        shift = scatter.mean - old_mean
        return product + between * shift[:, None] * (shift @ block)

    size, most = min(n, _kept(k)), how.max_passes or MOST_PASSES["krylov"]
    start = torch.cat([vectors, random_basis(n, size, how.seed, device)], 1)[:, :size]
    solution = krylov.solve(
        merged,
        orthonormal(start),
        k,
        epsilon=scatter.epsilon,
        tol=how.tol,
        max_passes=most,
        wide_passes=most,
    )
    shift = scatter.mean - old_mean
    trace = before.trace + scatter.trace + between * float(shift @ shift)
    return _components(solution, k, old_mean + shift * (added / count), trace, count)


def _solution(scatter: Standardised, k: int, how: Solving) -> Solution:
    n, most = scatter.rows.width, how.max_passes or MOST_PASSES[how.solver]
    stopping = {"epsilon": scatter.epsilon, "tol": how.tol, "max_passes": most}
    size = k if how.solver == "adam" else krylov.block_size(k, n)
    is_narrow = n <= min(_CHANNELS_A_VECTOR * size, _MOST_FORMED)
    # Taking the rows' own means out of their matrix would square the cancellation.
    may_form = is_narrow and scatter.device.type == "cpu" and not scatter.remove_mean
    if how.solver == "krylov" and may_form:
        scale = scatter.scale
        values, vectors = torch.linalg.eigh(scatter.raw.matrix / scale / scale[:, None])
        return Solution(vectors.flip(1), values.flip(0).clamp(min=0), values.new_zeros(k))
    noise = random_basis(n, size, how.seed, scatter.device)
    start = noise if how.solver == "adam" else warm_start(scatter.of_sample, noise)
    if how.near is not None:
        start = _starting_near(how.near[:, :k].to(scatter.device), start, noise)
    if how.solver == "adam":
        return descent.unconstrained(scatter, start, **stopping)  # type: ignore[arg-type]
    if how.solver == "stiefel":
        return descent.on_manifold(scatter, start[:, :k], **stopping)  # type: ignore[arg-type]
    return krylov.solve(scatter, start, k, **stopping)  # type: ignore[arg-type]


def _starting_near(axes: Tensor, start: Tensor, noise: Tensor) -> Tensor:
    """The axes, and then what they lack of `start`. They may be exact and yet not the leading
    ones any more, so some noise keeps the solver from stopping at once."""
    lacking = torch.linalg.svd(start - axes @ (axes.T @ start), full_matrices=False).U
    return orthonormal(torch.cat([axes, lacking], 1)[:, : start.shape[1]] + 1e-2 * noise)


def _kept(k: int) -> int:
    return max(_SUMMARY_RANK, 2 * k)


def _components(solution: Solution, k: int, mean: Tensor, trace: float, count: int) -> Components:
    parts = (
        solution.vectors[:, : _kept(k)],
        solution.values[: _kept(k)],
        mean,
        solution.residuals[:k],
    )
    vectors, values, centre, residuals = (part.cpu().numpy().copy() for part in parts)
    return Components(Summary(vectors, values, centre, trace, count), residuals)
