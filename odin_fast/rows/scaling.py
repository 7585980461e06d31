"""What each channel is divided by, so that the noise is alike in all of them."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor

from odin_fast.rows.source import Rows

Rule = Callable[[Tensor, Tensor], Tensor]  # from each channel's mean and variance to its divisor
Scaling = Literal["channel", "poisson"] | Tensor | Rule | None


def channel_scales(
    rows: Rows, centre: Tensor, scaling: Scaling, remove_mean: bool
) -> tuple[Tensor, float]:
    """Each channel's divisor, and the data's total sum of squares after dividing. One pass."""
    squares = torch.zeros_like(centre)
    for block in rows.small_blocks(centre.device):
        deviations = block - centre
        if remove_mean:
            deviations -= deviations.mean(1, keepdim=True)
        squares += deviations.square_().sum(0)
    squares = rows.group.sum(squares)

    if isinstance(scaling, str):
        scaling = {"channel": _spread, "poisson": _shot_noise}[scaling]
    if callable(scaling):
        scaling = scaling(centre, squares / rows.total)
    scale = torch.ones_like(centre) if scaling is None else scaling.to(centre.device)
    return scale, float((squares / scale / scale).sum())


def noise_levels(x: Tensor, scaling: Scaling) -> Tensor:
    """The same divisors from a sample, which may have gaps."""
    if isinstance(scaling, Tensor):
        return scaling
    x = x.where(x.isfinite(), torch.nan)
    mean = x.nanmean(0)
    variance = (x - mean).square().nanmean(0).nan_to_num()
    rule = _shot_noise if scaling == "poisson" else _spread
    return rule(mean.nan_to_num(), variance) if variance.any() else torch.ones_like(mean)


def _varies(mean: Tensor, variance: Tensor) -> Tensor:
    """A constant channel has only rounding for spread, which must not be magnified."""
    return variance.sqrt() > 1e-7 * mean.abs()


def _spread(mean: Tensor, variance: Tensor) -> Tensor:
    spread = variance.sqrt()
    return spread.where(_varies(mean, variance), spread.max().clamp(min=1e-300))


def _shot_noise(mean: Tensor, variance: Tensor) -> Tensor:
    """A dark channel has more noise than its mean says, such as the detector's own. The floor for
    that is measured on the faint channels, so that no bright line elsewhere can raise it."""
    faint = faint_level(mean)
    of_faint = variance[(mean < faint) & _varies(mean, variance)]
    return mean.clamp(min=of_faint.median().minimum(faint) if len(of_faint) else faint).sqrt()


def faint_level(mean: Tensor) -> Tensor:
    if mean.mean() <= 1e-3 * mean.abs().mean():  # after SNV, its sign is only that of rounding
        raise ValueError(
            "scaling='poisson' needs counts, but the data's mean is not positive, or next to zero "
            "as after SNV or a derivative"
        )
    return 1e-3 * mean.mean()
