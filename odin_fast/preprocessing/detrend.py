"""Subtracting a polynomial from each spectrum."""

from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from odin_fast.preprocessing.formula import Formula, dot, is_rounding
from odin_fast.preprocessing.step import Array, Channels, Stage, Step

HIGHEST_ORDER = 10


@dataclass(frozen=True)
class Detrend(Step):
    """Subtracts from each spectrum the polynomial in the axis that fits it best, by least squares.

    Args:
        order: the polynomial's degree. 0 subtracts the mean, and 1 a straight line.

    Example:
        >>> from odin_fast import LinearODIN, preprocessing
        >>> x = [[1, 5, 3], [10, 14, 30]]
        >>> LinearODIN(1, preprocessing=[preprocessing.Detrend(1)]).fit(x).preprocess(x).round(3)
        array([[-1.,  2., -1.],
               [ 2., -4.,  2.]])
    """

    order: int = 2
    _mixes = True

    def __post_init__(self) -> None:
        self._settle("order", int, 0, HIGHEST_ORDER)

    def _stage(self, channels: Channels, learned: Array | None) -> Stage:
        self._require(channels, self.order + 2)
        return Stage(Formula(detrended, (polynomials(channels, self.order),)), channels)


def polynomials(channels: Channels, order: int) -> Array:
    """(order + 1, n), orthonormal."""
    places = 2 * (channels.positions - channels.positions.min()) / np.ptp(channels.positions) - 1
    return np.linalg.qr(np.polynomial.legendre.legvander(places, order))[0].T.copy()


def detrended(xp: ModuleType, x: Any, eps: float, basis: Any) -> Any:
    left = x - x[..., :1]  # as an export's basis may be in float32, and the level high
    for polynomial in basis:
        left = left - dot(left, polynomial) * polynomial
    return xp.where(is_rounding(xp, left, x, eps), 0, left)
