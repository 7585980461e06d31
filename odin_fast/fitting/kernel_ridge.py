"""Ridge regression on a few thousand rows, with each run of them predicted from all the others."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from odin_fast.model.calibration import matern

_RIDGES = torch.logspace(-11, 0, 12, dtype=torch.float64)  # as shares of the strongest direction


class Path(NamedTuple):
    """The fit at each of R ridges, from the least."""

    weights: Tensor  # (R, m, d)
    offsets: Tensor  # (R, d)
    misses: Tensor  # (R, N, d): each target less its prediction without its run


def ridge_path(features: Tensor, targets: Tensor, runs: NDArray[Any]) -> Path:
    """One eigendecomposition serves every ridge and every run. The constant is not penalised."""
    count, centre, mean = len(features), features.mean(0), targets.mean(0)
    centred = features - centre
    strengths, axes = torch.linalg.eigh(centred.T @ centred)
    is_kept = strengths > max(1e-13 * float(strengths[-1]), 1e-300)
    strengths, axes = strengths[is_kept], axes[:, is_kept] / strengths[is_kept].sqrt()
    basis = torch.cat([centred @ axes, centred.new_full((count, 1), count**-0.5)], 1)
    shrinkage = strengths / (strengths + _RIDGES[:, None] * strengths[-1:].sum())
    shrinkage = torch.nn.functional.pad(shrinkage, (0, 1), value=1)

    along = shrinkage[..., None] * (basis.T @ (targets - mean))
    misses = targets - mean - basis @ along
    for run in np.unique(runs):
        rows = torch.from_numpy(np.flatnonzero(runs == run))
        misses[:, rows] = _without(basis[rows] * shrinkage.sqrt()[:, None], misses[:, rows])
    weights = axes @ along[:, :-1]
    return Path(weights, mean - centre @ weights, misses)


def _without(own: Tensor, misses: Tensor) -> Tensor:
    """(I - H)⁻¹ misses, where H = own own' is how much these rows pull the fit to themselves."""
    is_short = own.shape[1] <= own.shape[2]
    pull = own @ own.mT if is_short else own.mT @ own
    rest = (1 + 1e-12) * torch.eye(pull.shape[1], dtype=pull.dtype) - pull
    solved: Tensor = torch.linalg.solve(rest, misses if is_short else own.mT @ misses)
    return solved if is_short else misses + own @ solved


def kernel_path(points: Tensor, centres: Tensor, targets: Tensor, runs: NDArray[Any]) -> Path:
    """The same for a smooth function of `points`. Its weights go with `matern(points, centres)`."""
    strengths, axes = torch.linalg.eigh(matern(centres, centres))
    is_kept = strengths > 1e-14 * strengths[-1]
    whitening = axes[:, is_kept] / strengths[is_kept].sqrt()  # Nyström's
    path = ridge_path(matern(points, centres) @ whitening, targets, runs)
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
