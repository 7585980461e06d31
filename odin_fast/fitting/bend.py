"""Regresses what a linear decoder leaves on smooth bumps about some of the rows.

That is Nyström's form of kernel ridge regression. Each principal direction of what is left has
ridges of its own, or stays exactly linear.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from odin_fast.data.splitter import Numbers
from odin_fast.fitting.regression import averaged, evenly, members_of, ridge_path
from odin_fast.nn.closed_form import Bumps
from odin_fast.ops.bumps import bump, distances, fading

_MOST_DIRECTIONS = 32
_FEWEST_CENTRES, _MOST_CENTRES, _ROWS_A_CENTRE, _CENTRES_ON_A_LINE = 144, 256, 12, 32
# In the rows' root mean square distance from their mean. The ridge decides how smooth the fit is,
# so the bumps need only be wider than the cloud. A bend ends two such widths from every centre.
_WIDTH, _REACH = 2.0, 2.0
# A coordinate's weight in a distance is its spread to this power, and at least this share of the
# most. With equal weights, weak coordinates blur the strong ones' bends.
_STRONG_ONES_COUNT, _LEAST_WEIGHT = 0.6, 0.35
_JITTER = 1e-9
_FLOAT32_NOISE = 2e-6  # or tall bumps would cancel, and fail in `to_module`


class Bend(NamedTuple):
    bumps: Bumps
    directions: Tensor  # (d, p)
    misses: Tensor  # (N, p) what it leaves, out of fold
    support: Tensor  # (N,) from 1 in the thick of the other rows down to 0 in the outskirts


def fitted_bend(
    coordinates: Tensor, spreads: Tensor, left: Tensor, runs: Numbers, folds: Numbers
) -> Bend | None:
    """None if no direction gains. `spreads` is what each white coordinate adds to a row."""
    weights = spreads**_STRONG_ONES_COUNT
    weights = weights.clamp(min=_LEAST_WEIGHT * float(weights.max())) * (spreads > 0)
    scales = weights / (_WIDTH * weights.norm())
    points = coordinates * scales
    chosen = _centres(points)
    centres = points[chosen]
    features, nearest = _bumps_at(points, centres, folds, folds[chosen])

    directions = torch.linalg.eigh(left.T @ left).eigenvectors[:, -_MOST_DIRECTIONS:]
    targets, identity = left @ directions, torch.eye(len(centres), dtype=torch.float64)
    root = torch.linalg.cholesky(bump(distances(centres, centres)) + _JITTER * identity)
    whitening = torch.linalg.solve_triangular(root.T, identity, upper=True)  # of the roughness
    path = ridge_path(
        features, targets, folds, whitening=whitening, noise=_FLOAT32_NOISE, has_offset=False
    )
    faded = 1 - fading(nearest, _REACH)[:, None, None]
    path.misses.transpose(0, 1).lerp_(targets.float()[:, None], faded.float())
    heights, _, misses = averaged(path, targets, runs, folds)
    if not (is_bent := heights.any(0)).any():
        return None
    return Bend(
        Bumps(scales, centres, scales.new_tensor(_REACH), heights[:, is_bent]),
        directions.T[is_bent],
        left.addmm(misses - targets, directions.T),
        1 / (1 + (nearest / nearest.median()).square()),
    )


def _bumps_at(
    points: Tensor, centres: Tensor, folds: Numbers, centres_folds: Numbers
) -> tuple[Tensor, Tensor]:
    """And each row's distance from the other folds' centres. In pieces that stay in the cache."""
    features, nearest = points.new_empty(len(points), len(centres)), points.new_empty(len(points))
    for members in members_of(folds):
        hidden = _REACH * torch.from_numpy(centres_folds == folds[members[0]])
        for rows in members.split(2**16 // len(centres)):
            apart = distances(points[rows], centres)
            features.index_copy_(0, rows, bump(apart))
            nearest[rows] = apart.add_(hidden).amin(1)
    return features, nearest


def _centres(points: Tensor) -> Numbers:
    """The numbers of some rows: half spaced evenly, and the rest each as far as can be from those
    before it, for the outskirts. Those hold few rows, and much of PCA's error."""
    wanted = int(np.clip(len(points) // _ROWS_A_CENTRE, _FEWEST_CENTRES, _MOST_CENTRES))
    wanted = min(wanted, _CENTRES_ON_A_LINE * points.shape[1] ** 2)
    if wanted >= len(points):
        return np.arange(len(points))
    chosen = evenly(len(points), wanted // 2).tolist()
    rows = points.numpy()
    columns, lengths = np.ascontiguousarray(-2 * rows.T), np.square(rows).sum(1)
    sizes, even = torch.from_numpy(lengths[chosen]), points[chosen].T
    squares = np.concatenate(
        [torch.addmm(sizes, p, even, alpha=-2).amin(1) for p in points.split(512)]
    )
    squares += lengths
    while len(chosen) < wanted:
        chosen.append(row := int(squares.argmax()))
        # Not by a matrix product, which would wake a second library's threads.
        np.minimum(
            squares, np.einsum("i,ij", rows[row], columns) + lengths + lengths[row], out=squares
        )
    return np.unique(chosen)
