"""Sets the limits on Q and Hotelling's T² from held-out rows."""

import math

import torch
from scipy.special import chdtri
from torch import Tensor

_APART = 4  # times the value below
_FEWEST_TO_TRIM, _FEWEST_TO_DRIFT = 8, 50
_DRIFT = 8  # the F ratio between the fifths, which chance all but never gives


def limit(values: Tensor, level: float) -> float:
    """What a new value, like these, stays under with a chance of `level`.

    That is an order statistic, whatever the distribution. Where the values are too few to have
    one, a chi-squared of their mean and variance (Box 1954) reaches past the largest.
    """
    values = _without_strays(values)
    rank = math.ceil(level * (len(values) + 1))
    if rank <= len(values):
        return float(values.kthvalue(rank).values)
    mean, variance = float(values.mean()), float(values.var()) if len(values) > 1 else 0.0
    if not (variance > 0 and mean**2 > 0):
        return float(values.max())
    fitted = variance / (2 * mean) * chdtri(2 * mean**2 / variance, 1 - level)
    return max(float(fitted), float(values.max()))


def _without_strays(values: Tensor) -> Tensor:
    """One spike in a small set would hide all others. A tail, however heavy, has no such gap.

    Copies, such as stuck pixels, are held out together, and count as one.
    """
    ranked = values.sort().values
    distinct = torch.cat([ranked[:-1][ranked[1:] > (1 + 1e-6) * ranked[:-1]], ranked[-1:]])
    if len(distinct) < _FEWEST_TO_TRIM or not ranked.median() > 0:
        return values
    top = distinct[-int(max(1, 0.03 * len(distinct))) - 1 :]
    below_gaps = top[:-1][top[1:] > _APART * top[:-1]]
    return ranked[ranked <= below_gaps[0]] if len(below_gaps) else values


def limit_from_few(held_out: Tensor, training: Tensor, level: float) -> float:
    """A few held-out values show the level but not the tail, so the training rows lend theirs."""
    if len(held_out) * (1 - level) >= 1:
        return limit(held_out, level)
    growth = (held_out.median() / training.median()).nan_to_num(1, 1).clamp(min=1)
    return max(limit(held_out, level), limit(training, level) * float(growth))


def limit_under_drift(z: Tensor, level: float) -> float:
    """On T², for latents in the order of a series that drifts, and otherwise 0.

    The next stretch of it will differ from these rows as each fifth of them does from the rest.
    """
    z = z[:, z.std(0) > 0] if len(z) >= _FEWEST_TO_DRIFT else z[:, :0]
    if not z.shape[1]:
        return 0
    parts = ((z - z.mean(0)) / z.std(0)).tensor_split(5)
    between = torch.stack([len(part) * part.mean(0).square() for part in parts]).sum(0) / 4
    if between.max() < _DRIFT:
        return 0
    distances = []
    for place, part in enumerate(parts):
        rest = torch.cat(parts[:place] + parts[place + 1 :])
        distances.append(((part - rest.mean(0)).square() / rest.var(0).clamp(min=0.25)).sum(1))
    return limit(torch.cat(distances), level)


def rounding_floor(centre: Tensor, variance: float, dtype: torch.dtype) -> float:
    """The Q that rounding alone could give, where a model fits its data exactly."""
    return float((4 * torch.finfo(dtype).eps) ** 2 * (centre @ centre) + 1e-10 * variance)
