"""The one regression engine: ridge regression, with each fold predicted from all the others."""

import functools
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from odin_fast.fitting.compare import by_run, shares_of_best
from odin_fast.model.calibration import matern_5_2

_RIDGES = torch.logspace(-11, 0, 12, dtype=torch.float64)  # as shares of the strongest direction
_WHOLE = 1 + 1e-12  # so that a fold which holds all of a direction leaves a system to solve


class Path(NamedTuple):
    """The fit at each of R ridges, from the least."""

    weights: Tensor  # (R, m, d)
    offsets: Tensor  # (R, d)
    misses: Tensor  # (R, N, d): each target less its prediction without its fold


def ridge_path(
    features: Tensor,
    targets: Tensor,
    folds: NDArray[Any],
    *,
    whitening: Tensor | None = None,
    noise: float = 0.0,
    has_offset: bool = True,
) -> Path:
    """One eigendecomposition serves every ridge and every fold. The offset is not penalised.

    Args:
        whitening: the weights are this times those whose squares the ridge charges for.
        noise: each feature counts as this uncertain, which keeps large weights from cancelling.
    """
    count, centre, mean = len(features), features.new_zeros(features.shape[1]), 0 * targets[0]
    if has_offset:
        centre, mean = features.mean(0), targets.mean(0)
        features, targets = _with_column(features - centre, count**-0.5), targets - mean
    members = members_of(folds)
    parts = [(features.index_select(0, rows), targets.index_select(0, rows)) for rows in members]
    grams, own_pulls = [own.T @ own for own, _ in parts], [own.T @ y for own, y in parts]

    products = functools.reduce(torch.add, grams)[: len(centre), : len(centre)]
    products = products + count * noise**2 * torch.eye(len(centre), dtype=products.dtype)
    strengths, axes = torch.linalg.eigh(
        products if whitening is None else whitening.T @ products @ whitening
    )
    is_kept = strengths > max(1e-13 * float(strengths[-1]), 1e-300)
    strengths, axes = strengths[is_kept], axes[:, is_kept] / strengths[is_kept].sqrt()
    axes = axes if whitening is None else whitening @ axes
    shrinkage = strengths / (strengths + _RIDGES[:, None] * strengths[-1:].sum())
    if has_offset:
        axes, shrinkage = torch.block_diag(axes, axes.new_ones(1, 1)), _with_column(shrinkage, 1)

    pulls = axes.T @ functools.reduce(torch.add, own_pulls)
    # Features that are less certain than float32 lose nothing by it in the largest product.
    dtype = torch.float32 if noise > torch.finfo(torch.float32).eps else torch.float64
    misses = torch.empty(count, len(_RIDGES), targets.shape[1], dtype=dtype)
    for rows, (own, own_targets), gram, pull in zip(members, parts, grams, own_pulls, strict=True):
        if len(rows) <= len(pulls):
            own_misses = _undone(own @ axes, own_targets, pulls, shrinkage).transpose(0, 1)
        else:
            rest = torch.diag_embed(_WHOLE / shrinkage) - axes.T @ gram @ axes
            others = _solved(rest, pulls - axes.T @ pull)
            fits = own.to(dtype) @ (axes @ others.transpose(0, 1).flatten(1)).to(dtype)
            own_misses = fits.view(len(rows), *misses.shape[1:])
            torch.sub(own_targets.to(dtype)[:, None], own_misses, out=own_misses)
        misses.index_copy_(0, rows, own_misses.to(dtype))
    weights = (axes @ (shrinkage[..., None] * pulls))[:, : len(centre)]
    return Path(weights, mean - centre @ weights, misses.transpose(0, 1))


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
        fitted = tried.index_select(0, rows).mul_(own[1:].to(tried.dtype)).sum(1)
        misses[rows] = fitted + own[0] * unfitted[rows]
    return (path.weights * shares[1:, None]).sum(0), (path.offsets * shares[1:]).sum(0), misses


def members_of(folds: NDArray[Any]) -> list[Tensor]:
    return [torch.from_numpy(np.flatnonzero(folds == fold)) for fold in np.unique(folds)]


def _undone(own: Tensor, targets: Tensor, pulls: Tensor, shrinkage: Tensor) -> Tensor:
    """For a few rows: their misses in the whole fit, undone by how much they pull it their way."""
    shrunk = own * shrinkage[:, None]
    rest = _WHOLE * torch.eye(len(own), dtype=own.dtype) - shrunk @ own.T
    return _solved(rest, targets - shrunk @ pulls)


def _solved(matrices: Tensor, sides: Tensor) -> Tensor:
    root = torch.linalg.cholesky_ex(matrices).L
    half = torch.linalg.solve_triangular(root, sides, upper=False)
    solved: Tensor = torch.linalg.solve_triangular(root.mT, half, upper=True)
    return solved


def _with_column(columns: Tensor, value: float) -> Tensor:
    return torch.nn.functional.pad(columns, (0, 1), value=value)


def kernel_path(points: Tensor, centres: Tensor, targets: Tensor, folds: NDArray[Any]) -> Path:
    """For a smooth function of `points`. Its weights go with `matern_5_2(points, centres)`."""
    strengths, axes = torch.linalg.eigh(matern_5_2(centres, centres))
    is_kept = strengths > 1e-14 * strengths[-1]
    whitening = axes[:, is_kept] / strengths[is_kept].sqrt()  # Nyström's
    path = ridge_path(matern_5_2(points, centres) @ whitening, targets, folds)
    return path._replace(weights=whitening @ path.weights)


def evenly(count: int, most: int) -> NDArray[np.intp]:
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.intp)


def principal_axes(centred: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """Up to so many (n, r) axes along which the rows vary, and their variances."""
    is_wide = centred.shape[1] > len(centred)
    values, vectors = torch.linalg.eigh(centred @ centred.T if is_wide else centred.T @ centred)
    rank = max(min(most, int((values > 1e-14 * values[-1]).sum())), 1)
    values, vectors = values.flip(0)[:rank].clamp(min=1e-300), vectors.flip(1)[:, :rank]
    return centred.T @ vectors / values.sqrt() if is_wide else vectors, values / len(centred)
