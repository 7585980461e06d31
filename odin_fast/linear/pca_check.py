"""PCA's errors and latents, from a sample of its own rows, each taken as if it had been held out.

The sample is kept, in few numbers a row, so that it can still speak for its rows after later
batches have turned the axes.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from odin_fast.linear.pca import Array, Summary
from odin_fast.linear.scatter import Standardised, orthonormal
from odin_fast.rows.splitter import Splitter

_MOST_ROWS = 1024
_FOLDS, _SAMPLED_RUNS = 5, 64

_Sums = tuple[int, Tensor]  # how many rows, and their `_sums`


def of_all_rows(
    scatter: Standardised, splitter: Splitter, summary: Summary, k: int
) -> tuple[Array, Array]:
    """The sample's held-out latents followed by their Q; and the sample, to keep."""
    rows, device = scatter.rows, scatter.device
    vectors, values, mean = (torch.tensor(part, device=device) for part in summary[:3])
    is_chosen = splitter.sample(min(_MOST_ROWS, rows.largest_sample), _SAMPLED_RUNS)
    own = rows.where(is_chosen).gathered(device, torch.float64)
    centred = scatter.standardise_(rows.group.concatenate(own)).sub_(mean)
    axes, sampled = vectors[:, :k], splitter.among(is_chosen)

    # A group leaves the fit whole, so its rows outside the sample may have to be read again.
    folds = np.full(splitter.n_places, -1)
    folds[splitter.places[is_chosen]] = sampled.folds(_FOLDS)
    folds = np.where(is_chosen, -1, folds[splitter.places])
    outside = [_sums_of_rows(scatter, folds == fold, mean, axes) for fold in range(_FOLDS)]
    checked = _cross_validated(centred, sampled, axes, values[:k], summary.rows, outside)
    return checked, _compressed(centred, vectors).cpu().numpy()


def with_batch(
    scatter: Standardised, summary: Summary, k: int, before: Summary, kept: Array
) -> tuple[Array, Array]:
    """The same after one more batch. Every row so far has the same chance to be in the sample."""
    random = np.random.default_rng(summary.rows)
    size = min(_MOST_ROWS, summary.rows, scatter.rows.largest_sample)
    old = int((random.choice(summary.rows, size, replace=False) < before.rows).sum())
    staying = np.sort(random.permutation(len(kept))[:old])
    vectors, values, mean = (torch.tensor(part) for part in summary[:3])
    new = _compressed(_sample(scatter, size - len(staying)).cpu().sub_(mean), vectors)
    table = torch.cat([_moved(torch.tensor(kept[staying]), before, summary), new])

    # The remainders are mostly noise, so each is given a direction of its own.
    centred = torch.cat([table[:, :-1], table[:, -1].sqrt().diag()], 1)
    axes = torch.eye(centred.shape[1], k, dtype=torch.float64)
    points = table[:, :-1] / table[:, :-1].abs().max().clamp(min=1e-300)
    splitter = Splitter.in_order(len(table)).with_replicates(points.float())
    return _cross_validated(centred, splitter, axes, values[:k], summary.rows), table.numpy()


def summed_errors(checked: Array) -> Array:
    """The mean of each prefix's squared error over a whole row."""
    means = np.append(np.square(checked[:, 1:-1]).mean(0), checked[:, -1].mean())
    return means[::-1].cumsum()[::-1].copy()


def is_more_than_rounding(kept: Array, summary: Summary, first: int, epsilon: float) -> bool:
    """Whether the rows vary past their `first` components by far more than their own rounding."""
    left = np.square(kept[:, first:-1]).sum(1) + kept[:, -1]
    size = summary.trace / summary.rows + summary.mean @ summary.mean
    return bool(left.mean() > (1e4 * epsilon) ** 2 * size)


def _sample(scatter: Standardised, most: int) -> Tensor:
    return scatter.standardise_(scatter.rows.sample(most, scatter.device))


def _compressed(centred: Tensor, vectors: Tensor) -> Tensor:
    """Each row's coordinates along `vectors`, and then the square of its remainder."""
    along = centred @ vectors
    remainder = centred.addmm_(along, vectors.T, alpha=-1).norm(dim=1, keepdim=True)
    return torch.cat([along, remainder.square()], 1)


def _moved(kept: Tensor, before: Summary, after: Summary) -> Tensor:
    """From one summary's mean and axes to another's."""
    axes = np.c_[before.vectors[:, : kept.shape[1] - 1], before.mean - after.mean]
    along = torch.tensor(axes.T @ after.vectors)
    lost = torch.linalg.qr(torch.tensor(axes) - torch.tensor(after.vectors) @ along.T, "r").R
    coordinates = torch.nn.functional.pad(kept[:, :-1], (0, 1), value=1)
    remainder = kept[:, -1] + (coordinates @ lost.T).square().sum(1)
    return torch.cat([coordinates @ along, remainder[:, None]], 1)


def _sums_of_rows(
    scatter: Standardised, is_chosen: NDArray[np.bool_], mean: Tensor, axes: Tensor
) -> _Sums:
    count, sums = int(is_chosen.sum()), mean.new_zeros(axes.shape[1] + 1, len(mean))
    if count:
        for block in scatter.rows.where(is_chosen).small_blocks(mean.device):
            centred = scatter.standardise_(block.to(torch.float64, copy=True)).sub_(mean)
            sums += _sums(centred, axes)
        sums = scatter.rows.group.sum(sums)
    return count, sums


def _sums(centred: Tensor, axes: Tensor) -> Tensor:
    """(k + 1, n): the rows' scatter times the axes, and then their plain sum."""
    return torch.nn.functional.pad(centred @ axes, (0, 1), value=1).T @ centred


def _cross_validated(
    centred: Tensor,
    splitter: Splitter,
    axes: Tensor,
    values: Tensor,
    count: int,
    outside: Sequence[_Sums] = (),
) -> Array:
    """Taking a fold's rows out of the scatter matrix is a cheap downdate of its product with the
    axes. That product lies in the span of the other rows, and is their PCA to first order."""
    folds = splitter.folds(_FOLDS)
    by_fold = torch.tensor(folds.argsort(kind="stable"), device=centred.device)
    checked = []
    for fold, chosen in enumerate(by_fold.split(np.bincount(folds).tolist())):
        held, (more, sums) = centred[chosen], outside[fold] if outside else (0, 0)
        sums, rest = sums + _sums(held, axes), max(count - len(held) - more, 1)
        shift = sums[-1] / rest  # from the other rows' mean to that of all
        taken = sums[:-1].T + rest * shift[:, None] * (shift @ axes)
        own = orthonormal(axes * values - taken)
        own *= torch.where((own * axes).sum(0) < 0, -1, 1)
        checked.append(_compressed(held.add_(shift), own))
    in_line = splitter.places[folds.argsort(kind="stable")].argsort(kind="stable")
    return torch.cat(checked).cpu().numpy()[in_line]
