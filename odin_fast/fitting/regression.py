"""Ridge regression of several targets, each at the ridges that cross-validation favours for it."""

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from odin_fast.data.group import Group

_RIDGES = torch.logspace(-6, 2, 11, dtype=torch.float64)
_RESAMPLES = 64
_LEAST_SHARE = 0.2
_DOUBT = 1.5  # standard errors


class Block(NamedTuple):
    """Some of this rank's rows, all of one fold."""

    features: Tensor  # (N, m) float64, of a length up to 1
    targets: Tensor  # (N, d)
    runs: Tensor  # (N, runs) float32: 1 for the splitter's run that the row is in
    trust: Tensor  # (N,) the share of its prediction that would be used


class Fit(NamedTuple):
    weights: Tensor  # (m, d); a column is exactly 0 where there was nothing to gain
    gains: Tensor  # what it takes off each row's squared error out of fold, in the blocks' order


def cross_validated(folds: Sequence[Sequence[Block]], penalty: Tensor, group: Group) -> Fit | None:
    """None unless the gain is beyond doubt. The ranks exchange only sums of products,
    and one eigendecomposition for each fold serves every ridge. `penalty` (m, m) adds to each."""
    grams = group.sum(torch.stack([_sum(b.features.T @ b.features for b in f) for f in folds]))
    pulls = group.sum(torch.stack([_sum(b.features.T @ b.targets for b in f) for f in folds]))
    ridges = _RIDGES.to(grams.device)[:, None]

    # Even the least ridge shrinks the weakest directions to nothing, so they are left out.
    strengths, axes = torch.linalg.eigh(grams.sum(0) + penalty)
    is_kept = strengths > 0.1 * _RIDGES[0]
    strengths, axes = strengths[is_kept], axes[:, is_kept]

    others, turns = torch.linalg.eigh(strengths.diag() - axes.T @ grams @ axes)
    fold_axes = axes @ turns
    along = fold_axes.mT @ (pulls.sum(0) - pulls)
    inverses = 1 / (others.clamp(min=0)[:, :, None] + ridges.T)  # (folds, m, ridges)
    tried = (fold_axes @ (inverses[..., None] * along[:, :, None]).flatten(2)).float()
    by_run = group.sum(_sum(_changes(b, w) for f, w in zip(folds, tried, strict=True) for b in f))

    shares = _shares_of_ridges(by_run)
    change = (by_run * shares).sum((1, 2))
    if not change.sum() + _DOUBT * _standard_error(change) < 0:
        return None
    shrinkage = (1 / (strengths + ridges)).T @ shares
    weights = axes @ (axes.T @ pulls.sum(0) * shrinkage)
    pairs = zip(folds, fold_axes @ (along * (inverses @ shares)), strict=True)
    fits = [(b.trust[:, None] * (b.features @ w), b.targets) for fold, w in pairs for b in fold]
    return Fit(weights, torch.cat([(own * (2 * targets - own)).sum(1) for own, targets in fits]))


def _changes(block: Block, weights: Tensor) -> Tensor:
    """(runs, ridges, targets): by how much the predictions change each run's squared error."""
    shape = len(_RIDGES), block.targets.shape[1]
    fits = (block.features.float().mul_(block.trust[:, None].float()) @ weights).unflatten(1, shape)
    fits *= fits.sub(block.targets.float()[:, None], alpha=2)
    return (block.runs.T @ fits.flatten(1)).unflatten(1, shape).double()


def _shares_of_ridges(by_run: Tensor) -> Tensor:
    """(ridges, targets): how often each is best, one standard error on the safe side, as the runs
    are weighted afresh. What a column lacks of 1 is the share of no fit at all.

    On few rows the one best ridge is largely luck, and their average does better.
    """
    draws = np.random.default_rng(0).exponential(size=(_RESAMPLES, len(by_run)))
    resampled = torch.tensordot(by_run.new_tensor(draws), by_run, 1) + _standard_error(by_run)
    least, best = resampled.min(1, keepdim=True)
    shares = torch.zeros_like(resampled).scatter_(1, best, (least < 0).double()).mean(0)
    return shares * (shares.sum(0) > _LEAST_SHARE)


def _standard_error(by_run: Tensor) -> Tensor:
    """Of their sum."""
    error: Tensor = (by_run - by_run.mean(0)).square().mean(0).sqrt()
    return error * len(by_run) / (len(by_run) - 1) ** 0.5


def _sum(parts: Iterable[Tensor]) -> Tensor:
    return functools.reduce(Tensor.add_, parts)
