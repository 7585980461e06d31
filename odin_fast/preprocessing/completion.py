"""What a model expects of a spectrum, which lets it take one with gaps or uneven noise.

Spectra are taken to vary along a few dozen axes, with noise on top. A row is *completed* to its
likeliest place along the axes, plus what is left of its observed values, each scaled to the usual
noise. All that follows can then treat it as whole. docs/theory.md has the mathematics.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from odin_fast.io.weights import Says
from odin_fast.ops import backend, completing
from odin_fast.ops.completing import Expectation, Solved

# On twelve real sets, 16 axes left half as much error again in the gaps, and 32 no less than 24.
_USUAL_RANK, _HIGHEST_RANK = 24, 64
_MOST_PAIRS = 2**25  # in the kernel's table
_PLATEAU = 1.5  # an axis with less variance than this times the last one's is only noise
_SETTLED = 0.5  # of what a whole row settles of the latents; with less, they are mostly a guess


class Completion(NamedTuple):
    expected: Expectation  # in float64, of rows less `effects` and over `scale`
    typical: float = 0.0  # the training rows' weight; 0 if they had none
    was_needed: bool = False  # by the training rows
    scale: Tensor | None = None  # (n,) each channel's noise, where `scaling` says it
    usual: Tensor | None = None  # (n,) each channel's relative weight, where the weights said it
    effects: Tensor | None = None  # (c, n) of the given variables' columns

    def in_precision(self, dtype: torch.dtype) -> Expectation:
        """A prior that is far below rounding would leave some rows' systems singular."""
        mean, axes, priors, is_used = (part.to(dtype) for part in self.expected)
        return Expectation(mean, axes, priors.clamp(min=least_prior(dtype)), is_used)

    def posed(
        self, x: Tensor, weights: Tensor | None, columns: Tensor | None, says: Says
    ) -> tuple[Tensor, Tensor | None, float]:
        """The rows, the weights and the typical weight, as `solve` is to take them."""
        if self.effects is not None and columns is not None:
            x = x - (columns @ self.effects).to(x)
        typical, factors = self.typical * (says != "gaps"), self.usual
        if says == "values":
            factors = None if self.scale is None else (self.scale / self.scale.max()) ** 2
            typical *= factors is None
        if weights is not None and weights.dtype != x.dtype:  # float32 may lack their range
            weights = weights.double()
            unit = typical or weights.nan_to_num().amax(1, keepdim=True).clamp(min=1e-300)
            weights, typical = (weights / unit).to(x), float(typical > 0)
        if factors is not None:
            weights = factors.to(x) * (1 if weights is None else weights)
        weights = None if weights is None else weights.expand_as(x)
        return x if self.scale is None else x / self.scale.to(x), weights, typical

    def restored(self, completed: Tensor, columns: Tensor | None) -> Tensor:
        """From what `solve` gave, in place."""
        if self.scale is not None:
            completed *= self.scale.to(completed)
        if self.effects is not None and columns is not None:
            completed += (columns @ self.effects).to(completed)
        return completed


OPTIONAL = "scale", "usual", "effects"  # the tensors that a `Completion` may lack


def solve(
    x: Tensor,
    weights: Tensor | None,
    expected: Expectation,
    typical: float,
    out: Tensor | None = None,
    scores: Tensor | None = None,
) -> Solved:
    """The rows' scores, and in `out` the completed rows. Known `scores` only save time."""
    if native := backend.native_cpu():
        return native.complete(x, weights, expected, typical, out, scores)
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
    priors = priors_of(variances, most_axes(k, len(mean)))
    chosen = axes[:, : len(priors)].T.contiguous()
    return Completion(Expectation(mean, chosen, priors, torch.ones_like(mean)))


def priors_of(variances: Tensor, most: int) -> Tensor:
    """For up to so many leading axes.

    The noise is taken to be as strong as the first axis that is left out. In real spectra what is
    left is far from white, and its mean variance would let the weak axes run wild in a gap.
    """
    rank = int((variances[: min(most, len(variances) - 1)] > _PLATEAU * variances[-1]).sum()) or 1
    shares = (variances[rank:][:1].sum() / variances[:rank]).nan_to_num(1).clamp(max=0.99)
    return shares / (1 - shares)


def least_prior(dtype: torch.dtype) -> float:
    return 64 * torch.finfo(dtype).eps
