"""Regresses what a linear decoder leaves on smooth bumps about some of the rows.

That is Nyström's form of kernel ridge regression. Each principal direction of what is left has
ridges of its own, or stays exactly linear.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from odin_fast.fitting.coordinates import Coordinates
from odin_fast.fitting.regression import averaged, penalised_path
from odin_fast.nn.closed_form import Bumps
from odin_fast.ops import bumps
from odin_fast.ops.backend import native_cpu
from odin_fast.rows.splitter import Numbers

_MOST_DIRECTIONS = 32
_FEWEST_CENTRES, _MOST_CENTRES, _ROWS_A_CENTRE, _CENTRES_ON_A_LINE = 144, 256, 12, 32
# In the rows' root mean square distance from their mean. The ridge decides how smooth the fit is,
# so the bumps need only be wider than the cloud. A bend ends two such widths from every centre.
_WIDTH, _REACH = 2.0, 2.0
# A coordinate's weight in a distance is its spread to this power, and at least this share of the
# most. With equal weights, weak coordinates blur the strong ones' bends.
_STRONG_ONES_COUNT, _LEAST_WEIGHT = 0.6, 0.35
# For each row. Under these the noise below is the only ridge, and over them nothing is fitted.
_RIDGES = torch.logspace(-9, -1, 9, dtype=torch.float64)
_SAME_PLACE = 1e-3  # classes and copies lie right on a centre, so that the usual distance may be 0
_JITTER = 1e-9
_FLOAT32_NOISE = 2e-6  # or tall bumps would cancel, and fail in `to_module`


class Bend(NamedTuple):
    bumps: Bumps
    directions: Tensor  # (d, p)
    misses: Tensor  # (N, p) what it leaves, out of fold
    support: Tensor  # (N,) from 1 in the thick of the other rows down to 0 in the outskirts


def fitted_bend(along: Coordinates, left: Tensor, runs: Numbers, folds: Numbers) -> Bend | None:
    """None if no direction gains."""
    weights = along.spreads**_STRONG_ONES_COUNT
    weights = weights.clamp(min=_LEAST_WEIGHT * float(weights.max())) * along.shares
    scales = weights / (_WIDTH * weights.norm())
    points = along.values * scales
    chosen = _centres(points)
    centres = points[chosen]

    # From here on each fold's rows lie together, so that no large table has to be gathered.
    order = folds.argsort(kind="stable")
    places, runs, folds = torch.from_numpy(order.argsort()), runs[order], folds[order]
    labels, kernels = torch.from_numpy(folds), native_cpu()
    features, nearest = (kernels.bump_table if kernels else bumps.table)(
        points[order], labels, centres, labels[places[chosen]], _REACH
    )
    roughness = features[places[chosen]]
    roughness.diagonal().add_(_JITTER)
    directions = torch.linalg.eigh(left.T @ left).eigenvectors[:, -_MOST_DIRECTIONS:]
    targets = left[order] @ directions
    path = penalised_path(
        features, targets, folds, roughness, len(points) * _RIDGES, _FLOAT32_NOISE
    )
    faded = 1 - bumps.fading(nearest, _REACH)[:, None, None]
    path.misses.transpose(0, 1).lerp_(targets.float()[:, None], faded.float())
    heights, _, misses = averaged(path, targets, runs, folds)
    if not (is_bent := heights.any(0)).any():
        return None
    return Bend(
        Bumps(scales, centres, scales.new_tensor(_REACH), heights[:, is_bent]),
        directions.T[is_bent],
        left.addmm(misses.sub_(targets)[places], directions.T),
        1 / (1 + (nearest[places] / nearest.median().clamp(min=_SAME_PLACE)).square()),
    )


def _centres(points: Tensor) -> Tensor:
    """The numbers of some rows: half spaced evenly, and the rest each as far as can be from those
    before it, for the outskirts. Those hold few rows, and much of PCA's error."""
    wanted = int(np.clip(len(points) // _ROWS_A_CENTRE, _FEWEST_CENTRES, _MOST_CENTRES))
    wanted = min(wanted, _CENTRES_ON_A_LINE * points.shape[1] ** 2)
    if wanted >= len(points):
        return torch.arange(len(points))
    # Should this stride fall in step with the data, the other half covers what it misses.
    spaced = np.linspace(0, len(points) - 1, wanted // 2).round().astype(np.intp)
    even, kernels = torch.from_numpy(spaced), native_cpu()
    chosen: Tensor = (kernels.farthest if kernels else bumps.farthest)(
        points, even, wanted
    ).unique()
    return chosen
