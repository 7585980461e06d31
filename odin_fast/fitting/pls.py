"""Partial least squares, for all folds at once, on the spectra and on their derivatives."""

import numpy as np
import torch
from scipy.signal import savgol_coeffs
from torch import Tensor
from torch.nn.functional import conv1d, conv_transpose1d, normalize

from odin_fast.fitting.regression import Path
from odin_fast.rows.splitter import Numbers

_MOST_COMPONENTS = 30
_WINDOW = 11  # channels, over which a derivative is smoothed
_EXHAUSTED = 1e-12  # of the rows' length, under which a score is rounding


def pls_paths(x: Tensor, targets: Tensor, folds: Numbers) -> list[Path]:
    """With 1, 2, ... components in place of the ridges, and each target on its own. The first is
    plain PLS. All have their weights on the channels of `x`, as a derivative is linear."""
    orders = (1, 2) if x.shape[1] >= 2 * _WINDOW else ()
    filters = [x.new_tensor(savgol_coeffs(_WINDOW, 2, order))[None, None] for order in orders]
    folds = np.unique(folds, return_inverse=True)[1]
    count = max(min(_MOST_COMPONENTS, x.shape[1], len(x) - np.bincount(folds).max() - 1), 1)
    each = [_of_one(x, y, torch.from_numpy(folds), filters, int(count)) for y in targets.T]
    stacked = (torch.stack(parts, -1) for parts in zip(*each, strict=True))
    return [Path(*parts) for parts in zip(*stacked, strict=True)]


def _of_one(x: Tensor, y: Tensor, folds: Tensor, filters: list[Tensor], count: int) -> Path:
    """Each component is the residual's covariance with the channels, made orthogonal in its scores
    to those before it. A fold's own rows carry no weight, and so get their scores as fresh rows do.
    The last of the fits leaves out no fold."""
    is_seen = (folds != torch.arange(int(folds.max()) + 2)[:, None]).to(x)  # (fits, N)
    shares, least = is_seen / is_seen.sum(1, keepdim=True), _EXHAUSTED * x.norm()
    left = (y - shares @ y[:, None]).repeat(len(filters) + 1, 1, 1)  # (treatments, fits, N)
    scores = x.new_zeros(*left.shape[:2], count, len(x))
    directions, weights = x.new_zeros(2, len(left), count, x.shape[1])
    misses = x.new_empty(len(left), count, len(x))
    for j in range(count):
        pulls = (left * is_seen) @ x
        for pull, taps in zip(pulls[1:, :, None], filters, strict=True):
            pull.copy_(conv_transpose1d(conv1d(pull, taps), taps))
        pulls = normalize(pulls, dim=2, eps=1e-300)
        # Only the last fit needs its directions; the others are known by their scores.
        score, direction, earlier = pulls @ x.T, pulls[:, -1:], scores[:, :, :j]
        score = (score - (score * shares).sum(2, keepdim=True))[:, :, None]
        for _ in range(2):
            overlaps = (score * is_seen[:, None]) @ earlier.mT
            score = score - overlaps @ earlier
            direction = direction - overlaps[:, -1] @ directions[:, :j]
        length = (score[:, :, 0] * is_seen).norm(dim=2, keepdim=True)
        inverse = length.reciprocal().where(length > least, 0)
        scores[:, :, j] = score[:, :, 0] * inverse
        directions[:, j] = direction[:, 0] * inverse[:, -1]
        steps = (scores[:, :, j] * left * is_seen).sum(2, keepdim=True)
        left = left - steps * scores[:, :, j]
        weights[:, j] = steps[:, -1] * directions[:, j]
        misses[:, j] = left[:, folds, torch.arange(len(x))]
    weights = weights.cumsum(1)
    return Path(weights, y.mean() - weights @ x.mean(0), misses)
