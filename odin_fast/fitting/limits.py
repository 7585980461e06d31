"""Sets the limits on Q and Hotelling's T² from held-out rows."""

import math

import torch
from scipy.special import chdtri
from torch import Tensor

_GROSS, _ALONE = 50, 4  # times the median, and times the runner-up
_FEWEST_TO_TRIM = 8


def limit(values: Tensor, level: float) -> float:
    """What a new value, like these, stays under with a chance of `level`.

    That is an order statistic, whatever the distribution. Where the values are too few to have
    one, a chi-squared of their mean and variance (Box 1954) reaches past the largest.
    """
    is_gross = values > _GROSS * values.median()
    if len(values) >= _FEWEST_TO_TRIM:
        is_gross |= values > _ALONE * values.topk(2).values[1]
    if values.median() > 0 and is_gross.sum() <= max(1, 0.03 * len(values)):
        values = values[~is_gross]  # or one spike in a small set would hide all others
    rank = math.ceil(level * (len(values) + 1))
    if rank <= len(values):
        return float(values.kthvalue(rank).values)
    mean, variance = float(values.mean()), float(values.var()) if len(values) > 1 else 0.0
    if not (variance > 0 and mean**2 > 0):
        return float(values.max())
    fitted = variance / (2 * mean) * chdtri(2 * mean**2 / variance, 1 - level)
    return max(float(fitted), float(values.max()))


def limit_from_few(held_out: Tensor, training: Tensor, level: float) -> float:
    """A few held-out values show the level but not the tail, so the training rows lend theirs."""
    if len(held_out) * (1 - level) >= 1:
        return limit(held_out, level)
    growth = (held_out.median() / training.median()).nan_to_num(1, 1).clamp(min=1)
    return max(limit(held_out, level), limit(training, level) * float(growth))


def rounding_floor(centre: Tensor, variance: float, dtype: torch.dtype) -> float:
    """The Q that rounding alone could give, where a model fits its data exactly."""
    return float((4 * torch.finfo(dtype).eps) ** 2 * (centre @ centre) + 1e-10 * variance)
