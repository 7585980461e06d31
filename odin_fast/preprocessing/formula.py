"""Arithmetic on rows that is written once, for NumPy in a model and for torch in its export."""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from odin_fast.preprocessing.step import Array


@dataclass(frozen=True)
class Formula:
    """`function(xp, x, eps, *constants)` gets the library, the rows in float64, and the precision
    that they came in. It must pass a NaN on, as that is how a model finds a gap."""

    function: Callable[..., Any]
    constants: tuple[Array, ...] = ()

    def __call__(self, rows: Array) -> Array:
        x, eps = np.ascontiguousarray(rows, np.float64), float(np.finfo(rows.dtype).eps)
        return np.asarray(self.function(np, x, eps, *self.constants), rows.dtype)


def peak(xp: ModuleType, x: Any) -> Any:
    return xp.amax(abs(x), -1)[..., None]


def dot(x: Any, y: Any) -> Any:
    """A matrix product would round each row differently in another batch."""
    return (x * y).sum(-1)[..., None]


def is_rounding(xp: ModuleType, left: Any, x: Any, eps: float) -> Any:
    """Which rows of x have only rounding left of them, which `SNV` would blow up into a spectrum.

    That is the rounding of the values, or in float64 that of the fit which was subtracted.
    """
    return peak(xp, left) < max(4 * eps, 1e-11) * peak(xp, x)
