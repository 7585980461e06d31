"""What predicts one variable from a spectrum."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from scipy.special import fdtri
from torch import Tensor

from odin_fast.model.limits import Cloud


def matern_5_2(points: Tensor, centres: Tensor) -> Tensor:
    """The Matérn 5/2 kernel, at a length of 1."""
    distances = torch.cdist(points, centres, compute_mode="donot_use_mm_for_euclid_dist") * 5**0.5
    return (1 + distances * (1 + distances / 3)) * (-distances).exp()


class Calibration(NamedTuple):
    """A linear regression on the channels, plus smooth functions of their leading components."""

    centre: Tensor  # (n,)
    slopes: Tensor  # (n,)
    offset: Tensor  # ()
    axes: Tensor  # (n, r)
    knots: Tensor  # (m, r): the components of some training rows
    metrics: Tensor  # (c, r): for each function, what it multiplies the components by
    heights: Tensor  # (c, m)
    measured: Tensor  # (N,): the training labels
    predicted: Tensor  # (N,): and their predictions out of fold

    def predict(self, x: Tensor) -> Tensor:
        centred = x.double() - self.centre
        total, components = centred @ self.slopes + self.offset, centred @ self.axes
        for metric, heights in zip(self.metrics, self.heights, strict=True):
            total += matern_5_2(components * metric, self.knots * metric) @ heights
        return total

    def range_check(self, k: int, level: float) -> Callable[[Tensor], Tensor]:
        """A test of whether a row's first k components lie outside those of the training rows: past
        all the knots, and past Hotelling's limit for a new row."""
        count = len(self.knots)
        k = min(k, self.knots.shape[1], max(count // 3, 1))
        cloud = Cloud.of(self.knots[:, :k])
        hotelling = k * (count + 1) / (count - k) * fdtri(k, count - k, level)
        limit = max(hotelling, float(cloud.t_squared(self.knots[:, :k]).max()))
        return lambda x: cloud.t_squared((x.double() - self.centre) @ self.axes[:, :k]) > limit

    def error(self) -> float:
        misses = (self.measured - self.predicted).tolist()
        return math.hypot(*misses) / len(misses) ** 0.5

    def half_width(self, level: float) -> float:
        """What that share of fresh errors stay within: an order statistic of those out of fold."""
        sizes = (self.measured - self.predicted).abs().sort().values
        rank = round(level * (len(sizes) + 1))
        if rank <= len(sizes):
            return float(sizes[max(rank, 1) - 1])
        normal = math.sqrt(2) * float(torch.tensor(level, dtype=torch.float64).erfinv())
        return max(float(sizes[-1]), normal * self.error())
