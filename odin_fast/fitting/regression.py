"""The one regression engine: ridge regression, with each fold predicted from all the others."""

import itertools
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from odin_fast.fitting.compare import by_run, shares_of_best
from odin_fast.model.blend import matern_5_2
from odin_fast.ops.backend import native_cpu
from odin_fast.ops.gram import gram
from odin_fast.ops.ridges import positive_solve, solved

_RIDGES = torch.logspace(-11, 0, 12, dtype=torch.float64)  # as shares of the strongest direction
_WHOLE = 1 + 1e-12  # so that a fold which holds all of a direction leaves a system to solve
# With so many features to each of a fold's rows, undoing its pull is cheaper than fitting again.
_SHORT_FOLD = 4
FOLDS_OF_MANY, MANY_ROWS = 4, 1536  # each fold costs a solve, and many rows can spare a quarter
_IN_CACHE = 128  # rows
_JITTER = 1e-11  # above the rounding of a kernel, whose centres may be copies


class Path(NamedTuple):
    """The fit at each of R ridges, from the least."""

    weights: Tensor  # (R, m, d)
    offsets: Tensor  # (R, d)
    misses: Tensor  # (R, N, d): each target less its prediction without its fold


def ridge_path(
    features: Tensor, targets: Tensor, folds: NDArray[Any], is_steep: bool = False
) -> Path:
    """With an offset that is not penalised, and ridges that suit any features.

    Args:
        is_steep: the first direction has much of their variance, which then stands in for it.
    """
    centre, mean, members = features.mean(0), targets.mean(0), members_of(folds)
    features, targets = features - centre, targets - mean
    if _SHORT_FOLD * len(features) <= len(members) * len(centre):
        weights, misses = _by_undoing(features, targets, members)
    else:
        size = features.norm() ** 2 if is_steep else _strongest(features)
        charged = _with_column(torch.ones_like(centre), 0).diag()
        weights, _, misses = penalised_path(
            _with_column(features, 1), targets, folds, charged, (float(size) or 1.0) * _RIDGES
        )
        weights = weights[:, :-1]
    return Path(weights, mean - centre @ weights, misses)


def _strongest(features: Tensor) -> Tensor:
    size: Tensor = torch.linalg.eigvalsh(features.T @ features)[-1]
    return size


def penalised_path(
    features: Tensor,
    targets: Tensor,
    folds: NDArray[Any],
    penalty: Tensor,
    ridges: Tensor,
    noise: float = 0.0,
) -> Path:
    """With no offset. A fit is charged its ridge times `weights.T @ penalty @ weights`.

    Args:
        noise: each feature counts as this uncertain, which keeps large weights from cancelling.
    """
    (count, m), d, members = features.shape, targets.shape[1], members_of(folds)
    parts = [(features[rows], targets[rows]) for rows in members]
    # What each fold adds to the normal equations. After them comes the fit that leaves out none.
    grams, pulls = (features.new_zeros(len(parts) + 1, m, width) for width in (m, d))
    native = native_cpu()
    for fold, (own, own_targets) in enumerate(parts):
        grams[fold] = (native.gram if native else gram)(own)[:m, :m]
        torch.mm(own.T, own_targets, out=pulls[fold])
    products = grams.sum(0).mul_(_WHOLE)
    products.diagonal().add_(count * noise**2)
    *others, weights = (native.ridges if native else solved)(
        torch.sub(products, grams, out=grams), penalty, ridges, pulls.sum(0) - pulls
    )

    # Features that are less certain than float32 lose nothing by it in the largest product.
    dtype = torch.float32 if noise > torch.finfo(torch.float32).eps else torch.float64
    misses = torch.empty(count, len(ridges), d, dtype=dtype)
    for rows, (own, own_targets), slopes in zip(members, parts, others, strict=True):
        fits = (own.to(dtype) @ slopes.flatten(1).to(dtype)).view(-1, len(ridges), d)
        misses[rows] = torch.sub(own_targets.to(dtype)[:, None], fits, out=fits)
    return Path(weights.transpose(0, 1), targets.new_zeros(len(ridges), d), misses.transpose(0, 1))


def _by_undoing(
    features: Tensor, targets: Tensor, members: list[slice | Tensor]
) -> tuple[Tensor, Tensor]:
    """The weights and the misses, for centred rows. One eigendecomposition serves every ridge. A
    fold's misses are those of the whole fit, undone by how much its rows pull that their way."""
    strengths, axes = torch.linalg.eigh(features.T @ features)
    is_kept = strengths > max(1e-13 * float(strengths[-1]), 1e-300)
    strengths, axes = strengths[is_kept], axes[:, is_kept] / strengths[is_kept].sqrt()
    shrinkage = _with_column(strengths / (strengths + _RIDGES[:, None] * strengths[-1:].sum()), 1)
    white = _with_column(features @ axes, len(features) ** -0.5)
    pulls, misses = white.T @ targets, targets.new_empty(len(_RIDGES), *targets.shape)
    for rows in members:
        own = white[rows]
        shrunk = own * shrinkage[:, None]
        rest = _WHOLE * torch.eye(len(own), dtype=own.dtype) - shrunk @ own.T
        misses[:, rows] = positive_solve(rest, targets[rows] - shrunk @ pulls)
    return axes @ (shrinkage[..., None] * pulls)[:, :-1], misses


def averaged(
    path: Path, unfitted: Tensor, runs: NDArray[Any], folds: NDArray[Any]
) -> tuple[Tensor, Tensor, Tensor]:
    """One fit's weights, offsets and misses, from the ridges that the runs favour for each target.

    A target may also be left as it is, with the misses `unfitted`. A fold has no say in the choice
    behind its own misses, or the best of many fits to mere noise would seem to gain.
    """
    tried, firsts = path.misses.transpose(0, 1), np.unique(runs, return_index=True)[1]
    errors = [by_run(part.square(), runs).double() for part in (unfitted[:, None], tried)]
    is_heard = torch.from_numpy(np.r_[-1, np.unique(folds)][:, None] != folds[firsts])
    shares, *by_fold = shares_of_best(torch.cat(errors, 1), is_heard)
    misses = torch.empty_like(unfitted)
    for rows, own in zip(members_of(folds), by_fold, strict=True):
        fitted = (tried[rows] * own[1:].to(tried.dtype)).sum(1)
        misses[rows] = fitted + own[0] * unfitted[rows]
    return (path.weights * shares[1:, None]).sum(0), (path.offsets * shares[1:]).sum(0), misses


def members_of(folds: NDArray[Any]) -> list[slice | Tensor]:
    """Each fold's rows. Where they lie together they are a slice, and so need no copy."""
    order = folds.argsort(kind="stable")
    edges = [0, *(np.flatnonzero(np.diff(folds[order])) + 1), len(folds)]
    return [
        slice(int(rows[0]), int(rows[-1]) + 1)
        if rows[-1] - rows[0] < len(rows)
        else torch.from_numpy(rows)
        for rows in (order[start:stop] for start, stop in itertools.pairwise(edges))
    ]


def _with_column(columns: Tensor, value: float) -> Tensor:
    return torch.nn.functional.pad(columns, (0, 1), value=value)


def kernel_path(points: Tensor, centres: Tensor, targets: Tensor, folds: NDArray[Any]) -> Path:
    """For a smooth function of `points`. Its weights go with `matern_5_2(points, centres)`."""
    between = matern_5_2(centres, centres)
    between.diagonal().add_(_JITTER)
    root = torch.linalg.cholesky(between, upper=True)
    table = torch.cat([matern_5_2(some, centres) for some in points.split(_IN_CACHE)])
    whitened = torch.linalg.solve_triangular(root, table, upper=True, left=False)  # Nyström's
    path = ridge_path(whitened, targets, folds, is_steep=True)
    weights = torch.linalg.solve_triangular(
        root, path.weights.transpose(0, 1).flatten(1), upper=True
    )
    return path._replace(weights=weights.view(len(root), len(_RIDGES), -1).transpose(0, 1))


def principal_axes(centred: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """Up to so many (n, r) axes along which the rows vary, and their variances."""
    is_wide = centred.shape[1] > len(centred)
    values, vectors = torch.linalg.eigh(centred @ centred.T if is_wide else centred.T @ centred)
    rank = max(min(most, int((values > 1e-14 * values[-1]).sum())), 1)
    values, vectors = values.flip(0)[:rank].clamp(min=1e-300), vectors.flip(1)[:, :rank]
    return centred.T @ vectors / values.sqrt() if is_wide else vectors, values / len(centred)
