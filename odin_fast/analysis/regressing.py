"""Smooth regressions between spectra and their causes, chosen on held-out runs."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from odin_fast.analysis.survey import Array, standardised
from odin_fast.fitting.regression import evenly, kernel_path
from odin_fast.model.calibration import matern_5_2

_KNOTS, _LENGTHS = 300, (2, 8)
_READ, _MATTERS = 0.2, 0.1  # held-out R²
_FEWEST_LABELS, _MOST_CAUSES = 20, 24


class Surface(NamedTuple):
    at: Callable[[Tensor], Tensor]
    misses: Tensor  # out of fold
    across: Tensor  # the same, less what a small error in the causes would explain
    in_sample: Tensor  # the misses of the fit to all the rows


class _Reading(NamedTuple):
    column: Array  # as given
    values: Tensor  # as the spectra give it
    error: float  # held out, as a share of its variance


def smooth_surface(causes: Tensor, scores: Tensor, runs: Any) -> Surface:
    """The spectra's leading components as a function of their causes."""
    if not causes.shape[1]:
        misses = scores - scores.mean(0)
        return Surface(
            lambda causes: scores.mean(0).expand(len(causes), -1), misses, misses, misses
        )
    at, misses = _best_fit(causes, scores, runs, [_even(causes)])
    identity = torch.eye(causes.shape[1], dtype=causes.dtype)
    slopes = torch.stack([at(causes + h) - at(causes - h) for h in 1e-3 * identity], 2) / 2e-3
    products = slopes.mT @ slopes
    damping = 1e-4 * products.diagonal(0, 1, 2).mean().clamp(min=1e-290) * identity
    along = torch.linalg.solve(products + damping, slopes.mT @ misses[..., None])
    return Surface(at, misses, misses - (slopes @ along)[..., 0], scores - at(causes))


def read_from_spectra(signals: Tensor, known: Array, used: Any, runs: Any) -> Tensor:
    """The known variables as the spectra give them, so without their own noise or gaps.

    One that adds nothing to the others is left out, since its reading would let in whatever else
    the spectra hold. One that they do not give stays as it is if they depend on it, as on its
    square.
    """
    causes = signals[:, :0]
    for reading in sorted(_readings(signals, known, used, runs), key=lambda found: found.error):
        column, has = reading.column, np.isfinite(reading.column[used])
        values, error = torch.from_numpy(standardised(column[used[has], None])), 1.0
        if causes.shape[1] and reading.error < 1 - _READ:
            misses = _best_fit(causes[used[has]], values, runs[has], [_even(causes)], knots=64)[1]
            error = min(
                float(_typical(misses[None], runs[has]) / _typical(values[None], runs[has])), 1
            )
        if reading.error < (1 - _READ) * error:
            causes = torch.cat(
                [causes, torch.from_numpy(standardised(reading.values[:, None].numpy()))], 1
            )
        elif reading.error >= 1 - _READ and np.isfinite(column).all():
            own = torch.from_numpy(standardised(column[:, None]))
            causes = (
                torch.cat([causes, own], 1) if _matters(own[used], signals[used], runs) else causes
            )
        if causes.shape[1] == _MOST_CAUSES:
            message = (
                f"only {_MOST_CAUSES} known variables can be regressed out, so a dark one may be"
            )
            warnings.warn(f"{message} among the rest", stacklevel=2)
            break
    return causes


def _readings(signals: Tensor, known: Array, used: Any, runs: Any) -> Iterator[_Reading]:
    if not signals.shape[1]:
        return
    variances = signals[used].var(0)
    gains = [(variances + level).rsqrt() for level in variances[[0, -1]]]
    gains = [gain / (gain.square() @ variances).sqrt() for gain in gains]
    patterns, kinds = np.unique(np.isfinite(known[used]), axis=1, return_inverse=True)
    for kind, has in enumerate(patterns.T):  # those with labels on the same rows go together
        columns, rows = known[:, kinds.ravel() == kind], used[has]
        if has.sum() < _FEWEST_LABELS or len(np.unique(runs[has])) < 2:
            continue
        if (columns := columns[:, columns[rows].std(0) > 0]).size:
            values = torch.from_numpy(standardised(columns[rows]))
            at, misses = _best_fit(signals[rows], values, runs[has], gains)
            errors = (_typical(misses[None], runs[has]) / _typical(values[None], runs[has]))[0]
            yield from map(_Reading, columns.T, at(signals).T, errors.tolist())


def _even(causes: Tensor) -> Tensor:
    return causes.new_tensor(causes.shape[1] ** -0.5)


def _matters(variable: Tensor, signals: Tensor, runs: Any) -> bool:
    if not signals.shape[1] or not variable.any():
        return False
    misses = kernel_path(
        variable / 2, variable[evenly(len(variable), 24)] / 2, signals, runs
    ).misses
    return bool((misses.square().mean(1) / signals.var(0)).min() < 1 - _MATTERS)


def _best_fit(
    points: Tensor, targets: Tensor, runs: Any, gains: list[Tensor], knots: int = _KNOTS
) -> tuple[Callable[[Tensor], Tensor], Tensor]:
    """Each target takes the length and the ridge that suit it."""
    centres, metrics = points[evenly(len(points), knots)], [g / n for g in gains for n in _LENGTHS]
    paths = [kernel_path(points * metric, centres * metric, targets, runs) for metric in metrics]
    misses = torch.cat([path.misses for path in paths])
    best = torch.nn.functional.one_hot(_typical(misses, runs).argmin(0), len(misses)).T.double()
    shares = best.split(len(misses) // len(paths))
    fits = [
        (metric, (path.weights * share[:, None]).sum(0), (path.offsets * share).sum(0))
        for metric, path, share in zip(metrics, paths, shares, strict=True)
        if share.any()
    ]

    def at(new: Tensor) -> Tensor:
        parts = [
            sum(matern_5_2(p * m, centres * m) @ w + o for m, w, o in fits) for p in new.split(4096)
        ]
        return torch.cat(parts)  # type: ignore[arg-type]

    return at, (misses * best[:, None]).sum(0)


def _typical(misses: Tensor, runs: Any) -> Tensor:
    """(fits, targets): the mean square, without the worst tenth of the runs, which extrapolate."""
    members = torch.from_numpy(np.equal.outer(np.unique(runs), runs)).double()
    by_run = (members @ misses.square()) / members.sum(1, keepdim=True)
    return by_run.sort(1).values[:, : len(members) - len(members) // 10].mean(1)
