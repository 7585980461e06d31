"""What a model expects of a spectrum, which lets it take one with gaps or uneven noise.

Spectra are taken to vary along a few dozen axes, with noise on top. A row is *completed* to its
likeliest place along the axes, plus what is left of its observed values, each scaled to the usual
noise. All that follows can then treat it as whole. docs/theory.md has the mathematics.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from odin_fast.ops import backend, completing
from odin_fast.ops.completing import Expectation, Solved
from odin_fast.ops.threads import lapack_on_one_thread

# On twelve real sets, 16 axes left half as much error again in the gaps, and 32 no less than 24.
_USUAL_RANK, _HIGHEST_RANK = 24, 64
_MOST_PAIRS = 2**25  # in the kernel's table
_PLATEAU = 1.5  # an axis with less variance than this times the last one's is only noise
# In rows, for an axis as weak as the noise: what holds a rarely observed channel to its last
# estimate. To hold the strong axes as firmly left half as much error again under surveys' masks.
_INERTIA = 32.0
_SETTLED = 0.5  # of what a whole row settles of the latents; with less, they are mostly a guess
_BEST_ROWS = 0.9  # rows with more weight than this quantile cannot outvote the others


class Completion(NamedTuple):
    expected: Expectation  # in float64
    typical: float = 0.0  # the training rows' weight; 0 if they had none
    was_needed: bool = False  # by the training rows

    def in_precision(self, dtype: torch.dtype) -> Expectation:
        """A prior that is far below rounding would leave some rows' systems singular."""
        mean, axes, priors, is_used = (part.to(dtype) for part in self.expected)
        return Expectation(mean, axes, priors.clamp(min=_least_prior(dtype)), is_used)


def solve(
    x: Tensor,
    weights: Tensor | None,
    expected: Expectation,
    typical: float,
    out: Tensor | None = None,
) -> Solved:
    """The rows' scores, and in `out` the completed rows."""
    if native := backend.native_cpu():
        return native.complete(x, weights, expected, typical, out)
    rows, solved = completing.completed(x, weights, expected, typical)
    if out is not None:
        out.copy_(rows)
    return solved


def is_faint(solved: Solved, expected: Expectation, k: int) -> Tensor:
    """Which rows say too little to settle k latents, for their gaps or for their noise."""
    return solved.resolved[:, :k].sum(1) < _SETTLED * (1 / (1 + expected.priors[:k])).sum()


def is_lacking(faint: Tensor, observed: Tensor, expected: Expectation) -> Tensor:
    """Which are mostly gaps too. Noise alone is no reason to withhold a row's latents."""
    return faint & (2 * observed < expected.is_used.sum())


def most_axes(k: int, n: int) -> int:
    return max(min(max(_USUAL_RANK, 2 * k), _HIGHEST_RANK, math.isqrt(2 * _MOST_PAIRS // n)), 1)


def of_components(
    mean: Tensor, axes: Tensor, variances: Tensor, total: float, k: int
) -> Completion:
    """From a PCA of whole rows. `total` is their variance along all directions together."""
    if len(variances) < len(mean):
        left = max(total - float(variances.sum()), 0) / (len(mean) - len(variances))
        variances = torch.nn.functional.pad(variances, (0, 1), value=left)
    priors = _priors(variances, most_axes(k, len(mean)))
    chosen = axes[:, : len(priors)].T.contiguous()
    return Completion(Expectation(mean, chosen, priors, torch.ones_like(mean)))


def learned(x: Tensor, weights: Tensor | None, k: int) -> Completion:
    """From a sample of rows, in whose precision it works."""
    is_observed = x - x == 0
    if weights is not None:
        is_observed &= (weights > 0) & (weights < torch.inf)
    u, typical = is_observed.to(x.dtype), 0.0
    if not is_observed.any():
        raise ValueError("the data has no observed value: all are NaN, or have a weight of 0")
    if weights is not None:
        u, typical = _relative(weights.where(is_observed, 0), u)
    x, is_used, has_values = x.where(is_observed, 0), u.amax(0) > 0, u.amax(1) > 0
    if not (is_used.all() and has_values.all()):
        x, u = x[has_values][:, is_used], u[has_values][:, is_used]
    centre = (u / u.sum(0)).mul_(x).sum(0)
    unit = float(x.sub_(centre).mul_(u.sign()).abs().max()) or 1.0

    most = max(min(most_axes(k, x.shape[1]), len(x) // 3), 1)
    shift, loadings, noise = _alternated(x.div_(unit), u, most)
    table = _bridged(torch.cat([(centre + unit * shift)[None], loadings.T]), is_used)
    axes, sizes = _left_singular(table[1:].T)
    priors = (noise / sizes.square()).nan_to_num(1, 1)
    return Completion(Expectation(table[0], axes.T.contiguous(), priors, is_used.double()), typical)


def _alternated(x: Tensor, u: Tensor, most: int) -> tuple[Tensor, Tensor, float]:
    """A mean, (n, r) loadings for scores of unit variance, and the noise's variance where u is 1.

    Each round takes a step of subspace iteration, on the rows as far as they are known. Then it
    solves for each row's scores, and each channel's loadings, by weighted least squares. The rank
    doubles from one: with all the axes from the start, some would settle on the gaps themselves.
    """
    (count, n), is_observed = x.shape, u.sign()
    of_row = u.sum(1) / is_observed.sum(1)
    of_row /= of_row.mean()
    of_channel = (u.sum(0) / (of_row @ is_observed)).sqrt()
    # Scaled by these, all the noise is alike, and the fit counts as much as the values around it.
    of_value, of_fit = u.sqrt(), of_row.sqrt()[:, None] * of_channel
    is_plain, fit, work = bool(u.min() == 1), torch.zeros_like(x), torch.empty_like(x)
    x_by_channel, u_by_channel = (x, u) if is_plain else (x.T.contiguous(), u.T.contiguous())
    block = torch.randn(n, min(most + 1, n), generator=torch.Generator().manual_seed(0)).to(x)
    allowed, rank, at_full_rank = most if is_plain else 1, 0, 0
    while True:
        mean = of_row @ fit / count
        evened = torch.sub(x, fit, out=work).mul_(of_value).addcmul_(fit.sub_(mean), of_fit)
        block, sizes = _left_singular(evened.T @ _left_singular(evened @ block)[0])
        variances = sizes.double().square() / count
        priors = _priors(variances, allowed)
        at_full_rank += allowed == most or len(priors) <= rank
        rank, allowed = len(priors), min(2 * allowed, most)
        axes = block[:, :rank] / of_channel[:, None]
        spreads = (variances[:rank] / (1 + priors)).sqrt().to(x)
        if at_full_rank == 2 + is_plain:
            return mean.double(), (axes * spreads).double(), float(variances[rank:][:1].sum())
        if not is_plain:
            floored = priors.clamp(min=_least_prior(x.dtype)).to(x)
            scores = solve(x, u, Expectation(mean, axes.T, floored, torch.ones_like(mean)), 1.0)[0]
            scores = torch.nn.functional.pad(scores / spreads.clamp(min=1e-30), (0, 1), value=1)
            loadings = torch.cat([axes * spreads, mean[:, None]], 1)
            misses = torch.addmm(x_by_channel, loadings, scores.T, alpha=-1, out=work.view(n, -1))
            loadings += _corrections(misses, u_by_channel, scores, floored)
            torch.mm(scores, loadings.T, out=fit)


def _left_singular(columns: Tensor) -> tuple[Tensor, Tensor]:
    with lapack_on_one_thread():
        vectors, sizes, _ = torch.linalg.svd(columns, full_matrices=False)
    return vectors, sizes


def _corrections(misses: Tensor, weights: Tensor, scores: Tensor, priors: Tensor) -> Tensor:
    """Each channel's regression on the scores and a constant: the rows' own problem, transposed."""
    nothing, inertia = misses.new_zeros(len(scores)), _INERTIA * torch.cat([priors, priors[:1]])
    return solve(misses, weights, Expectation(nothing, scores.T, inertia, nothing + 1), 0.0).scores


def _priors(variances: Tensor, most: int) -> Tensor:
    """For up to so many leading axes.

    The noise is taken to be as strong as the first axis that is left out. In real spectra what is
    left is far from white, and its mean variance would let the weak axes run wild in a gap.
    """
    rank = int((variances[: min(most, len(variances) - 1)] > _PLATEAU * variances[-1]).sum()) or 1
    shares = (variances[rank:][:1].sum() / variances[:rank]).nan_to_num(1).clamp(max=0.99)
    return shares / (1 - shares)


def _least_prior(dtype: torch.dtype) -> float:
    return 64 * torch.finfo(dtype).eps


def _relative(weights: Tensor, is_observed: Tensor) -> tuple[Tensor, float]:
    """As the kernel takes them, and the typical one."""
    levels = weights.sum(1, dtype=torch.float64) / is_observed.sum(1).clamp(min=1)
    some = levels[levels > 0]
    typical = float(some.clamp(max=some.quantile(_BEST_ROWS)).mean())
    return (weights / levels.clamp(min=typical)[:, None]).to(is_observed), typical


def _bridged(table: Tensor, is_used: Tensor) -> Tensor:
    """With a column for each channel. One that was never observed follows its neighbours."""
    places = np.arange(len(is_used))
    rows = [np.interp(places, places[is_used.numpy()], row) for row in table.numpy()]
    return torch.from_numpy(np.array(rows))
