"""Sets the limits on Q and Hotelling's T² from rows that the fit did not see."""

import math

import numpy as np
import torch
from scipy.special import chdtri
from torch import Tensor

from odin_fast.fitting.problem import Problem
from odin_fast.linear.pca import Array, Summary
from odin_fast.model.limits import Cloud, Limits
from odin_fast.rows.splitter import RUNS, Numbers

_APART = 4  # times the value below
_FEWEST_TO_TRIM, _FEWEST_TO_DRIFT = 8, 50
_FEW_RUNS, _ODD = 3, 1.5  # how many may hold odd stretches, and how far those stand above the next
_DRIFT = 8  # the F ratio between the fifths, which chance all but never gives


def out_of_fold(problem: Problem, seen: Tensor, z: Tensor, q: Tensor, folds: Numbers) -> Limits:
    """From rows in the order of the line: the latents that the model gives them, and their latents
    and Q out of fold. Each fold's T² is by the other folds' cloud."""
    level, cloud, t2 = float(problem.options.limit_level), Cloud.of(seen), torch.empty_like(q)
    for fold in np.unique(folds):
        is_own = torch.from_numpy(folds == fold)
        t2[is_own] = (cloud if is_own.all() else Cloud.of(seen[~is_own])).t_squared(z[is_own])
    t2_limit = max(limit(t2.numpy(), level), limit_under_drift(seen.numpy(), level))
    return _of_problem(problem, limit(_without_odd_stretches(q.numpy()), level), t2_limit, cloud)


def beside_training(
    problem: Problem, z: Tensor, q: Tensor, seen_z: Tensor, seen_q: Tensor
) -> Limits:
    """From a network's held-out rows, and some of its training rows in the order of the line."""
    level, cloud = float(problem.options.limit_level), Cloud.of(seen_z)
    seen_t2 = cloud.t_squared(seen_z).numpy()
    t2_limit = max(
        limit_from_few(cloud.t_squared(z).numpy(), seen_t2, level),
        limit(seen_t2, level),  # short runs that are held out miss the extremes
        limit_under_drift(seen_z.numpy(), level),
    )
    return _of_problem(problem, limit_from_few(q.numpy(), seen_q.numpy(), level), t2_limit, cloud)


def of_pca(
    checked: Array, summary: Summary, spread: Array, dtype: torch.dtype, level: float
) -> Limits:
    """From the latents and the Q that `pca_check` gives."""
    z, q = checked[:, :-1][:, spread > 0], checked[:, -1]
    floor = _rounding_floor(summary.mean, summary.trace / summary.rows, dtype)
    t2 = np.square(z / spread[spread > 0]).sum(1)
    q_limit = max(limit(_without_odd_stretches(q), level), floor)
    t2_limit = max(limit(t2, level), limit_under_drift(z, level))
    return Limits(q_limit, t2_limit, Cloud.of_components(spread), level, summary.rows)


def _of_problem(problem: Problem, q: float, t2: float, cloud: Cloud) -> Limits:
    """`q` is in the network's units."""
    subspace, rows = problem.subspace, problem.split.kept
    square, centre = subspace.affine.unit**2, subspace.mean / subspace.affine.scale
    floor = _rounding_floor(centre.numpy(), float(subspace.errors[0]) * square, rows.dtype)
    return Limits(max(square * q, floor), t2, cloud, float(problem.options.limit_level), rows.total)


def _without_odd_stretches(q: Array) -> Array:
    """Neighbours that are all far above the rest, as at the start-up of a series, are one event and
    not a tail. `q` is in the order of the line."""
    if len(q) < 2 * RUNS:
        return q
    usual = np.sort([run.max() for run in np.array_split(q, RUNS)])[-_FEW_RUNS - 1]
    is_high = np.r_[True, q > _ODD * usual, True]  # an end may cut one
    is_odd = is_high[1:-1] & (is_high[:-2] | is_high[2:])
    runs = np.arange(len(q)) * RUNS // len(q)
    return q[~(np.isin(runs, runs[is_odd]) & (q > usual))]


def limit(values: Array, level: float) -> float:
    """What a new value, like these, stays under with a chance of `level`.

    That is an order statistic, whatever the distribution. Where the values are too few to have
    one, a chi-squared of their mean and variance (Box 1954) reaches past the largest.
    """
    values = _without_strays(values)
    rank = math.ceil(level * (len(values) + 1))
    if rank <= len(values):
        return float(np.partition(values, rank - 1)[rank - 1])
    mean, variance = float(values.mean()), float(values.var(ddof=1)) if len(values) > 1 else 0.0
    if not (variance > 0 and mean**2 > 0):
        return float(values.max())
    fitted = variance / (2 * mean) * chdtri(2 * mean**2 / variance, 1 - level)
    return max(float(fitted), float(values.max()))


def _without_strays(values: Array) -> Array:
    """One spike in a small set would hide all others. A tail, however heavy, has no such gap.

    Copies, such as stuck pixels, are held out together, and count as one.
    """
    ranked = np.sort(values)
    distinct = ranked[np.r_[ranked[1:] > (1 + 1e-6) * ranked[:-1], True]]
    if len(distinct) < _FEWEST_TO_TRIM or not ranked[(len(ranked) - 1) // 2] > 0:
        return values
    top = distinct[-int(max(1, 0.03 * len(distinct))) - 1 :]
    below_gaps = top[:-1][top[1:] > _APART * top[:-1]]
    return ranked[ranked <= below_gaps[0]] if len(below_gaps) else values


def limit_from_few(held_out: Array, training: Array, level: float) -> float:
    """A few held-out values show the level but not the tail, so the training rows lend theirs."""
    if len(held_out) * (1 - level) >= 1:
        return limit(held_out, level)
    growth = max(_median(held_out) / usual, 1) if (usual := _median(training)) > 0 else 1
    return max(limit(held_out, level), limit(training, level) * growth)


def _median(values: Array) -> float:
    return float(np.quantile(values, 0.5, method="lower"))


def limit_under_drift(z: Array, level: float) -> float:
    """On T², for latents in the order of a series that drifts, and otherwise 0.

    The next stretch of it will differ from these rows as each fifth of them does from the rest.
    """
    z = z[:, np.ptp(z, 0) > 0] if len(z) >= _FEWEST_TO_DRIFT else z[:, :0]
    if not z.shape[1]:
        return 0
    parts = np.array_split((z - z.mean(0)) / z.std(0, ddof=1), 5)
    between = np.sum([len(part) * part.mean(0) ** 2 for part in parts], 0) / 4
    if between.max() < _DRIFT:
        return 0
    distances = []
    for place, part in enumerate(parts):
        rest = np.concatenate(parts[:place] + parts[place + 1 :])
        distances.append(((part - rest.mean(0)) ** 2 / rest.var(0, ddof=1).clip(0.25)).sum(1))
    return limit(np.concatenate(distances), level)


def _rounding_floor(centre: Array, variance: float, dtype: torch.dtype) -> float:
    """The Q that rounding alone could give, where a model fits its data exactly."""
    return float((4 * torch.finfo(dtype).eps) ** 2 * np.square(centre).sum() + 1e-10 * variance)
