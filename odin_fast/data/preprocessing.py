"""The fixed affine map between the user's units and those that the network works in."""

from typing import Literal

import torch
from torch import Tensor, nn

from odin_fast.data.rows import Rows

Scaling = Literal["channel", "poisson"] | None


class Preprocessing(nn.Module):
    """x -> ((x, less its own mean if asked) - mean) / (scale * unit), then onto `basis` if any.

    It works in float64, so no offset or overall scale costs accuracy.
    """

    mean: Tensor
    scale: Tensor  # for each channel; errors are reported after this division
    unit: Tensor  # one number that brings the data to order 1
    basis: Tensor | None

    def __init__(self, n_features: int, subspace: int | None, remove_mean: bool) -> None:
        super().__init__()
        self.remove_mean = remove_mean
        self.width = subspace or n_features
        self.register_buffer("mean", torch.zeros(n_features, dtype=torch.float64))
        self.register_buffer("scale", torch.ones_like(self.mean))
        self.register_buffer("unit", self.mean.new_ones(()))
        self.register_buffer(
            "basis", self.mean.new_zeros(n_features, subspace) if subspace else None
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.project(self.standardise(x))

    def standardise(self, x: Tensor) -> Tensor:
        values = x.to(torch.float64, copy=True)
        if self.remove_mean:
            values -= values.mean(1, keepdim=True)
        return values.sub_(self.mean).div_(self.scale * self.unit)

    def project(self, values: Tensor) -> Tensor:
        return values if self.basis is None else values @ self.basis

    def inverse(self, values: Tensor) -> Tensor:
        """Back to the user's units. A spectrum's own mean, once removed, is gone."""
        if self.basis is None:
            return torch.addcmul(self.mean, values, self.scale * self.unit)
        return torch.addmm(self.mean, values, self.basis.T * (self.scale * self.unit))


def channel_scales(
    rows: Rows, centre: Tensor, scaling: Scaling, remove_mean: bool
) -> tuple[Tensor, float]:
    """Each channel's divisor, and the data's total sum of squares after dividing. One pass."""
    squares = torch.zeros_like(centre)
    for block in rows.small_blocks():
        deviations = block - centre
        if remove_mean:
            deviations -= deviations.mean(1, keepdim=True)
        squares += deviations.square_().sum(0)
    squares = rows.group.sum(squares)

    scale = torch.ones_like(centre)
    if scaling == "channel":
        spread = (squares / rows.total).sqrt()
        # A constant channel has only rounding for spread, which must not be magnified.
        scale = torch.where(spread > 1e-7 * centre.abs(), spread, spread.max().clamp(min=1e-300))
    elif scaling == "poisson":
        if centre.mean() <= 0:
            raise ValueError("scaling='poisson' needs counts, but the data's mean is not positive")
        scale = centre.clamp(min=1e-3 * centre.mean()).sqrt()  # dark channels still have noise
    return scale, float((squares / scale / scale).sum())
