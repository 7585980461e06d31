"""What gives a calibration's outputs from a spectrum, and how far that is from those it knows."""

from typing import NamedTuple

import torch
from torch import Tensor

_TINY = 1e-30  # under a root, so that a row which lies on a knot still has a gradient


def squared_distances(points: Tensor, centres: Tensor) -> Tensor:
    lengths = points.square().sum(1, keepdim=True) + centres.square().sum(1)
    return torch.addmm(lengths, points, centres.T, alpha=-2).clamp(min=_TINY)


def matern_5_2(points: Tensor, centres: Tensor) -> Tensor:
    """The Matérn 5/2 kernel, at a length of 1. It is flat at 0, so rounding there does no harm."""
    squares = 5 * squared_distances(points, centres)
    distances = squares.sqrt()
    return (1 + distances + squares / 3) * (-distances).exp()


class Blend(NamedTuple):
    """A linear regression on the n channels, plus smooth functions of their leading components."""

    centre: Tensor  # (n,)
    slopes: Tensor  # (n, d)
    offset: Tensor  # (d,)
    axes: Tensor  # (n, r)
    knots: Tensor  # (m, r): the components of some training rows
    metrics: Tensor  # (c, r): for each function, what it multiplies the components by
    heights: Tensor  # (c, m, d)

    @staticmethod
    def linear(centre: Tensor, slopes: Tensor, offset: Tensor) -> "Blend":
        empty = centre.new_zeros
        return Blend(
            centre,
            slopes,
            offset,
            slopes[:, :0],
            empty(0, 0),
            empty(0, 0),
            empty(0, 0, len(offset)),
        )

    def predict(self, x: Tensor) -> Tensor:
        centred = x.double() - self.centre
        total, components = centred @ self.slopes + self.offset, centred @ self.axes
        for metric, heights in zip(self.metrics, self.heights, strict=True):
            total = total + matern_5_2(components * metric, self.knots * metric) @ heights
        return total

    def times(self, factor: Tensor | float) -> "Blend":
        return self._replace(
            slopes=self.slopes * factor, offset=self.offset * factor, heights=self.heights * factor
        )

    def mean_slopes(self) -> Tensor:
        """(n, d): how each output changes with each channel, on average over the knots."""
        total = self.slopes
        for metric, heights in zip(self.metrics, self.heights, strict=True):
            knots = self.knots * metric
            distances = (5 * squared_distances(knots, knots)).sqrt()
            pulls = -5 / 3 * (1 + distances) * (-distances).exp()
            of_each = (pulls @ knots - pulls.sum(1, keepdim=True) * knots) / len(knots)
            total = total + self.axes @ ((of_each * metric).T @ heights)
        return total


class Neighbourhood(NamedTuple):
    """A spectrum's distance from the labelled ones, which is about 1 for a fresh one like them.

    It has two parts of equal weight: from the nearest of them along their leading components, and
    off those components.
    """

    centre: Tensor  # (n,)
    gains: Tensor  # (n,)
    axes: Tensor  # (n, r) orthonormal
    weights: Tensor  # (r,)
    knots: Tensor  # (m, r)
    limit: Tensor  # ()

    def parts(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Both are squares."""
        centred = (x - self.centre) * self.gains
        along = centred @ self.axes
        off = centred.addmm_(along, self.axes.T, alpha=-1).square_().sum(1)
        return squared_distances(along * self.weights, self.knots).amin(1), off

    def distances(self, x: Tensor) -> Tensor:
        return torch.add(*self.parts(x)).div_(2).sqrt_()
