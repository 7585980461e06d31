"""Calibrates one variable: PLS, ridge and smooth regressions, blended by their errors out of fold.

None of them is best on every data set, and on a few dozen rows the apparent best is largely luck.
So the blend is an average over resamplings of the runs.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import nnls
from torch import Tensor

from odin_fast.fitting.regression import Path, evenly, kernel_path, principal_axes, ridge_path
from odin_fast.model.calibration import Calibration

_LINEAR_RANK, _SMOOTH_RANK, _KNOTS = 512, 48, 512
_PLS_COMPONENTS = 30
_EVENED = 1, 3, 8, 20  # leading components that are brought to a like size
_LENGTHS = 1.5, 6, 24  # in the rows' root mean square distance from their centre
_RESAMPLES = 50


class Calibrated(NamedTuple):
    calibration: Calibration
    pls_error: float


def calibrated(x: Tensor, scale: Tensor, y: Tensor, runs: NDArray[Any]) -> Calibrated:
    """`x` are the labelled rows in float64, and `scale` their channels' noise levels."""
    centre, runs = x.mean(0), np.unique(runs, return_inverse=True)[1]
    centred = (x - centre) / scale
    size = centred.abs().max().clamp(min=1e-300)
    axes, variances = principal_axes(centred / size, _LINEAR_RANK)
    axes = axes / (size * scale[:, None])
    unit = y.abs().max().clamp(min=1e-300)  # so that no square overflows
    scores, targets = (x - centre) @ axes, y[:, None] / unit

    leading, metrics = scores[:, :_SMOOTH_RANK], _metrics(variances[:_SMOOTH_RANK])
    knots = leading[evenly(len(x), _KNOTS)].contiguous()
    linear = [_pls_path(scores, targets[:, 0], runs), ridge_path(scores, targets, runs)]
    paths = linear + [kernel_path(leading * m, knots * m, targets, runs) for m in metrics]
    misses = [path.misses[..., 0].nan_to_num(1e100, 1e100, 1e100).numpy() for path in paths]
    shares, honest_misses = _blend(misses, runs)
    shares = [share * unit for share in shares]

    weights = [share @ path.weights[..., 0] for share, path in zip(shares, paths, strict=True)]
    offset = torch.stack([s @ p.offsets[:, 0] for s, p in zip(shares, paths, strict=True)]).sum()
    heights = torch.stack(weights[2:])
    is_used = heights.any(1)
    calibration = Calibration(
        centre,
        axes @ (weights[0] + weights[1]),
        offset,
        axes[:, :_SMOOTH_RANK].contiguous(),
        knots,
        metrics[is_used],
        heights[is_used],
        y,
        y - unit * honest_misses,
    )
    return Calibrated(calibration, float(unit * np.sqrt(np.square(misses[0]).mean(1).min())))


def _metrics(variances: Tensor) -> Tensor:
    """What a variable depends on may be far weaker than the first component."""
    metrics = []
    for count, length in itertools.product(
        sorted({min(c, len(variances)) for c in _EVENED}), _LENGTHS
    ):
        gains = (variances + variances[count - 1]).rsqrt()
        metrics.append(gains / (length * (gains.square() @ variances).sqrt()))
    return torch.stack(metrics)


def _pls_path(scores: Tensor, y: Tensor, runs: NDArray[Any]) -> Path:
    """With 1, 2, ... components in place of the ridges."""
    count = max(min(_PLS_COMPONENTS, scores.shape[1], len(y) - np.bincount(runs).max() - 1), 1)

    def fitted(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        slopes = _pls_slopes(x - x.mean(0), y - y.mean(), count)
        return slopes, y.mean() - slopes @ x.mean(0)

    misses = scores.new_empty(count, len(y))
    for run in range(runs.max() + 1):
        is_held = torch.from_numpy(runs == run)
        slopes, offsets = fitted(scores[~is_held], y[~is_held])
        misses[:, is_held] = y[is_held] - slopes @ scores[is_held].T - offsets[:, None]
    slopes, offsets = fitted(scores, y)
    return Path(slopes[..., None], offsets[:, None], misses[..., None])


def _pls_slopes(x: Tensor, left: Tensor, count: int) -> Tensor:
    """Each component is the residual's covariance with the channels, made orthogonal in its
    scores to those before it."""
    directions, scores = x.new_zeros(count, x.shape[1]), x.new_zeros(count, len(x))
    steps, least = x.new_zeros(count), 1e-12 * x.norm()
    for j in range(count):
        direction = torch.nn.functional.normalize(left @ x, dim=0, eps=1e-300)
        score = x @ direction
        for _ in range(2):
            overlaps = scores @ score
            direction, score = direction - overlaps @ directions, score - overlaps @ scores
        if not (length := score.norm()) > least:
            break
        directions[j], scores[j] = direction / length, score / length
        steps[j] = scores[j] @ left
        left = left - steps[j] * scores[j]
    return (steps[:, None] * directions).cumsum(0)


def _blend(misses: list[NDArray[Any]], runs: NDArray[Any]) -> tuple[list[Tensor], Tensor]:
    """Each fit's share, and the rows' misses when their own run has no say in the shares."""
    count, edges = runs.max() + 1, np.cumsum([0, *map(len, misses)])
    table = np.concatenate(misses)
    by_run = np.square(table) @ np.eye(count)[runs]

    def shares(weights: NDArray[Any]) -> NDArray[Any]:
        errors = by_run @ weights
        best = [start + errors[start:stop].argmin() for start, stop in itertools.pairwise(edges)]
        best = [fit for fit in best if errors[fit] <= 4 * errors.min()]
        system = (table[best] * np.sqrt(weights[runs] / (errors.min() or 1))).T
        # With one more equation, that they add up to 1, the solution is right but for its scale.
        found = nnls(
            np.r_[system, np.ones((1, len(best)))], np.r_[np.zeros(len(runs)), 1], maxiter=1000
        )[0]
        blend = np.bincount(best, found / found.sum(), len(table))
        # The less it seems to gain on PLS, and on the fewer rows, the more that may be luck.
        pls, own = errors[: edges[1]].argmin(), np.square(blend @ table) @ weights[runs]
        hedge = min(0.4 + 25 / len(runs), 0.8) * min(own / (errors[pls] or 1), 1) ** 0.75
        return (1 - hedge) * blend + hedge * (np.arange(len(table)) == pls)

    draws = np.random.default_rng(0).exponential(size=(_RESAMPLES, count))
    each = np.array([shares(weights) for weights in draws])
    honest = np.empty(len(runs))
    for run in range(count):
        others = np.mean([shares(w * (np.arange(count) != run)) for w in draws[:5]], 0)
        honest[runs == run] = others @ table[:, runs == run]
    return [
        torch.from_numpy(part) for part in np.split(each.mean(0), edges[1:-1])
    ], torch.from_numpy(honest)
