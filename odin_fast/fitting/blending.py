"""PLS, ridge and smooth regressions, blended by their errors out of fold.

None of them is best on every data set, and on a few dozen rows the apparent best is largely luck.
So the blend is an average over resamplings of the runs. Each mixes the best fit of each path, which
on nine sets had 2% less error than taking the one best fit, as `regression.averaged` does.
"""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor

from odin_fast.fitting.pls import pls_paths
from odin_fast.fitting.regression import (
    FOLDS_OF_MANY,
    MANY_ROWS,
    Path,
    kernel_path,
    members_of,
    principal_axes,
    ridge_path,
)
from odin_fast.model.blend import Blend
from odin_fast.preprocessing.step import Array
from odin_fast.rows.source import evenly
from odin_fast.rows.splitter import RUNS, Numbers, dealt

_LINEAR_RANK, _SMOOTH_RANK, _KNOTS = 512, 48, 512
# A smooth function's metric brings so many leading components to a like size, as a variable may
# depend on one far weaker than the first. Its length is in the rows' distance from their mean.
_EVENED, _FIRST_EVENED, _LENGTH, _OTHER_LENGTHS = (1, 3, 8, 20), (3, 20), 6, (1.5, 24)
# So many of the best evenings get the other lengths too; on nine sets, more gained nothing. Among
# many rows the best is no luck, and a function costs most.
_TUNED, _TUNED_OF_MANY = 2, 1
_RESAMPLES, _RESAMPLES_A_RUN = 50, 5
_HOPELESS = 4  # times the best fit's squared error


class Components(NamedTuple):
    """Some rows' principal components. The `centred` rows are `(x - centre) * gains`."""

    centre: Tensor
    gains: Tensor
    centred: Tensor
    axes: Tensor
    scores: Tensor
    variances: Tensor

    @staticmethod
    def of(x: Tensor, scale: Tensor) -> "Components":
        centred = (x - (centre := x.mean(0))).div_(scale)
        size = torch.linalg.vector_norm(centred, torch.inf).clamp(min=1e-300)
        axes, variances = principal_axes(centred.div_(size), _LINEAR_RANK)  # with no overflow
        return Components(centre, 1 / (size * scale), centred, axes, centred @ axes, variances)


class Candidates:
    """The regressions of some targets, which are of a size near 1, on the chosen rows.

    It begins with those that are enough to tell a gross label, and `complete` adds the rest.
    """

    def __init__(
        self, components: Components, targets: Tensor, runs: Numbers, is_chosen: Tensor
    ) -> None:
        self.components, self.is_chosen, self.targets = components, is_chosen, targets[is_chosen]
        self.runs = np.unique(runs[is_chosen.numpy()], return_inverse=True)[1]
        self.folds = dealt(self.runs, FOLDS_OF_MANY if len(runs) > MANY_ROWS else RUNS)
        scores = components.scores[is_chosen]
        self._leading = scores[:, :_SMOOTH_RANK].contiguous()
        self._knots = components.scores[evenly(len(runs), _KNOTS), :_SMOOTH_RANK]
        ridge = ridge_path(scores, self.targets, self.folds, is_steep=True)
        self._linear = [ridge._replace(weights=components.axes @ ridge.weights)]
        self._smooth: dict[tuple[int, float], tuple[Tensor, Path]] = {}
        self._add(_FIRST_EVENED, [_LENGTH])

    def complete(self) -> None:
        x = self.components.centred
        x = x if self.is_chosen.all() else x[self.is_chosen]
        self._linear[:0] = pls_paths(x, self.targets, self.folds)
        self._add(_EVENED, [_LENGTH])
        errors = {e: p.misses.square().sum((1, 2)).min() for (e, _), (_, p) in self._smooth.items()}
        count = _TUNED_OF_MANY if len(x) > MANY_ROWS else _TUNED
        self._add(sorted(errors, key=lambda e: float(errors[e]))[:count], _OTHER_LENGTHS)

    def blended(self) -> tuple[Blend, Tensor]:
        """And the rows' predictions out of fold, in whose blend their own run has no say."""
        metrics, smooth = zip(*self._smooth.values(), strict=True)
        paths = [*self._linear, *smooth]
        shares, misses = _shares(paths, self.runs)
        weights = [torch.tensordot(s, p.weights, 1) for s, p in zip(shares, paths, strict=True)]
        offset = torch.cat(shares) @ torch.cat([path.offsets for path in paths])
        count, (centre, gains, _, axes, *_) = len(self._linear), self.components
        heights = torch.stack(weights[count:])
        is_used = heights.flatten(1).any(1)
        blend = Blend(
            centre,
            gains[:, None] * torch.stack(weights[:count]).sum(0),
            offset,
            gains[:, None] * axes[:, :_SMOOTH_RANK],
            self._knots,
            torch.stack(metrics)[is_used],
            heights[is_used],
        )
        return blend, self.targets - misses

    def pls(self) -> tuple[Blend, Tensor]:
        """Plain PLS at its best number of components, and its predictions out of fold."""
        (weights, offsets, misses), (centre, gains, *_) = self._linear[0], self.components
        best = misses.square().sum((1, 2)).argmin()
        blend = Blend.linear(centre, gains[:, None] * weights[best], offsets[best])
        return blend, self.targets - misses[best]

    def _add(self, evenings: Iterable[int], lengths: Iterable[float]) -> None:
        variances = self.components.variances[:_SMOOTH_RANK]
        for evened, length in itertools.product(evenings, lengths):
            if (key := (min(evened, len(variances)), length)) not in self._smooth:
                metric = (variances + variances[key[0] - 1]).rsqrt()
                metric /= length * (metric.square() @ variances).sqrt()
                path = kernel_path(
                    self._leading * metric, self._knots * metric, self.targets, self.folds
                )
                self._smooth[key] = metric, path


def _shares(paths: list[Path], runs: Numbers) -> tuple[tuple[Tensor, ...], Tensor]:
    """Each fit's, path by path; and the misses."""
    sizes = [len(path.misses) for path in paths]
    table = torch.cat([path.misses for path in paths]).nan_to_num_(1e100, 1e100, 1e100)
    members, edges = members_of(runs), np.cumsum([0, *sizes])
    products = np.stack([(own := table[:, rows].flatten(1)) @ own.T for rows in members])

    def averaged(draws: Array) -> Tensor:
        return torch.from_numpy(np.mean([_best_mix(products, edges, w) for w in draws], 0))

    draws = np.random.default_rng(0).exponential(size=(_RESAMPLES, len(members)))
    misses = torch.empty_like(table[0])
    for run, rows in enumerate(members):
        by_others = averaged(draws[:_RESAMPLES_A_RUN] * (np.arange(len(members)) != run))
        misses[rows] = torch.tensordot(by_others, table[:, rows], 1)
    return averaged(draws).split(sizes), misses


def _best_mix(products: Array, edges: Array, weights: Array) -> Array:
    """Of each path's best fit, with the runs weighted so. `products` are of each run's misses."""
    errors = weights @ products.diagonal(0, 1, 2)
    best = [start + errors[start:stop].argmin() for start, stop in itertools.pairwise(edges)]
    best = [fit for fit in best if errors[fit] <= _HOPELESS * errors.min()]
    own = np.tensordot(weights, products[:, np.array(best)[:, None], best], 1)
    strengths, axes = np.linalg.eigh(own / (errors.min() or 1))
    # With one more equation, that they add up to 1, the solution is right but for its scale.
    system = np.r_[(axes * np.sqrt(strengths.clip(0))).T, np.ones((1, len(best)))]
    found = nnls(system, np.r_[np.zeros(len(best)), 1], maxiter=1000)[0]
    return np.bincount(best, found / found.sum(), len(errors))
