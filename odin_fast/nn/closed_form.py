"""The decoder of one prefix that is solved for, not trained: a linear map and a smooth bend."""

import torch
from torch import Tensor, nn


class Bend(nn.Module):
    """A sum of Matérn 3/2 bumps, which fades to exactly 0 at `reach` from the nearest of them."""

    scales: Tensor  # (j,) from latents to the bumps' unit of length
    centres: Tensor  # (m, j)
    reach: Tensor

    def __init__(
        self, scales: Tensor, centres: Tensor, reach: Tensor, heights: Tensor, directions: Tensor
    ) -> None:
        super().__init__()
        for name, values in (("scales", scales), ("centres", centres), ("reach", reach)):
            self.register_buffer(name, values)
        self.heights = nn.Parameter(heights, requires_grad=False)  # (m, d)
        self.directions = nn.Parameter(directions, requires_grad=False)  # (d, width)

    def forward(self, z: Tensor) -> Tensor:
        apart = distances(z * self.scales, self.centres)
        along = matern(apart) @ self.heights
        return (along * fading(apart.amin(1, keepdim=True), self.reach)) @ self.directions


class ClosedForm(nn.Module):
    def __init__(self, patterns: Tensor, bend: Bend | None = None) -> None:
        super().__init__()
        self.patterns = nn.Parameter(patterns, requires_grad=False)  # (j, width)
        self.bend = bend

    @property
    def name(self) -> str:
        return "linear" if self.bend is None else "ridge"

    def forward(self, z: Tensor) -> Tensor:
        linear = z @ self.patterns
        return linear if self.bend is None else linear + self.bend(z)


def distances(points: Tensor, centres: Tensor) -> Tensor:
    """(N, m). Never 0, where the root has no slope, and never so large as to overflow."""
    points = points.clamp(-1e6, 1e6)
    squares = torch.addmm(centres.square().sum(1), points, centres.T, alpha=-2)
    return squares.add_(points.square().sum(1, keepdim=True)).clamp(min=1e-20).sqrt()


def matern(apart: Tensor) -> Tensor:
    decay = apart.neg().exp_()
    return torch.addcmul(decay, decay, apart)


def fading(nearest: Tensor, reach: Tensor) -> Tensor:
    return (1 - (nearest / reach).clamp(max=1) ** 4).square()
