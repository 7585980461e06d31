"""The limits on Q and Hotelling's T² that a fit takes from held-out rows."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import chdtri
from torch import Tensor

FALSE_ALARMS = 0.01
_FOLDS, _RUNS = 5, 20
_GROSS, _ALONE = 50, 4  # times the median, and times the runner-up
_FEWEST_TO_TRIM = 8


def moments(z: Tensor) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    return z.mean(0).numpy(), torch.atleast_2d(z.T.cov(correction=0)).numpy()


def t_squared(z: Tensor, mean: NDArray[Any], covariance: NDArray[Any]) -> Tensor:
    """The squared Mahalanobis distance. A latent that never varied does not count."""
    spread = np.sqrt(covariance.diagonal())
    inverse = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-12 * np.abs(mean))
    correlation = torch.tensor(covariance * inverse[:, None] * inverse)
    standard = (z - torch.tensor(mean)) * torch.tensor(inverse)
    precision = torch.linalg.pinv(correlation, rtol=1e-10, hermitian=True)
    distances: Tensor = (standard @ precision * standard).sum(1)
    return distances


def limit(values: Tensor) -> float:
    """What a new value, like these, exceeds with a chance of `FALSE_ALARMS`.

    That is an order statistic, whatever the distribution. Where the values are too few to have
    one, a chi-squared of their mean and variance (Box 1954) reaches past the largest.
    """
    is_gross = values > _GROSS * values.median()
    if len(values) >= _FEWEST_TO_TRIM:
        is_gross |= values > _ALONE * values.topk(2).values[1]
    if values.median() > 0 and is_gross.sum() <= max(1, 0.03 * len(values)):
        values = values[~is_gross]  # or one spike in a small set would hide all others
    rank = math.ceil((1 - FALSE_ALARMS) * (len(values) + 1))
    if rank <= len(values):
        return float(values.kthvalue(rank).values)
    mean, variance = float(values.mean()), float(values.var()) if len(values) > 1 else 0.0
    if not (variance > 0 and mean**2 > 0):
        return float(values.max())
    fitted = variance / (2 * mean) * chdtri(2 * mean**2 / variance, FALSE_ALARMS)
    return max(float(fitted), float(values.max()))


def limit_from_few(held_out: Tensor, training: Tensor) -> float:
    """A few held-out values show the level but not the tail, so the training rows lend theirs."""
    if len(held_out) * FALSE_ALARMS >= 1:
        return limit(held_out)
    growth = (held_out.median() / training.median()).nan_to_num(1, 1).clamp(min=1)
    return max(limit(held_out), limit(training) * float(growth))


def rounding_floor(centre: NDArray[Any], variance: float, dtype: torch.dtype) -> float:
    """The Q that rounding alone could give, where a model fits its data exactly."""
    return float((4 * torch.finfo(dtype).eps) ** 2 * (centre @ centre) + 1e-10 * variance)


def held_out_of_pca(
    centred: Tensor, axes: Tensor, values: Tensor, count: int
) -> tuple[Tensor, Tensor]:
    """Latents and Q for a sample of the `count` rows that PCA was fitted to, as if held out.

    Taking a fold's rows out of the scatter matrix is a cheap downdate of its product with the axes.
    That product lies in the span of the other rows, and is their PCA to first order.
    """
    folds = torch.arange(len(centred)) * min(_RUNS, len(centred)) // len(centred) % _FOLDS
    latents, q = [], []
    for fold in folds.unique():
        held = centred[folds == fold]
        rest = max(count - len(held), 1)
        shift = held.sum(0) / rest  # from the other rows' mean to that of all
        product = (
            axes * values - ((held @ axes).T @ held).T - rest * shift[:, None] * (shift @ axes)
        )
        own = torch.linalg.qr(product).Q
        latents.append(held.add_(shift) @ own)
        q.append(held.addmm_(latents[-1], own.T, alpha=-1).norm(dim=1).square())
    return torch.cat(latents), torch.cat(q)
