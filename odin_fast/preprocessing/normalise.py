"""Giving every spectrum the same size."""

from dataclasses import dataclass
from types import ModuleType
from typing import Any, Literal

from odin_fast.preprocessing.formula import Formula, dot, peak
from odin_fast.preprocessing.regridding import half_steps
from odin_fast.preprocessing.step import Array, Channels, Stage, Step


@dataclass(frozen=True)
class Normalise(Step):
    """Divides each spectrum by its size. One of all zeros stays so.

    Args:
        by: "area", under its absolute values along the axis, by the trapezoid rule; "length", the
            root of its sum of squares; or "peak", its largest absolute value.

    Example:
        >>> from odin_fast import LinearODIN, preprocessing
        >>> x = [[0, 3, 4], [8, -6, 0]]
        >>> LinearODIN(1, preprocessing=[preprocessing.Normalise("length")]).fit(x).preprocess(x)
        array([[ 0. ,  0.6,  0.8],
               [ 0.8, -0.6,  0. ]])
    """

    by: Literal["area", "length", "peak"] = "area"
    _mixes = True

    def __post_init__(self) -> None:
        self._choose("by", "area", "length", "peak")

    def _stage(self, channels: Channels, learned: Array | None) -> Stage:
        self._require(channels, 2)
        if self.by == "area":
            return Stage(Formula(_by_area, (half_steps(channels.positions).sum(0),)), channels)
        return Stage(Formula(_by_length if self.by == "length" else _by_peak), channels)


def _by_area(xp: ModuleType, x: Any, eps: float, widths: Any) -> Any:
    return x / _nonzero(xp, dot(abs(x), widths))


def _by_length(xp: ModuleType, x: Any, eps: float) -> Any:
    return x / xp.sqrt(_nonzero(xp, dot(x, x)))


def _by_peak(xp: ModuleType, x: Any, eps: float) -> Any:
    return x / _nonzero(xp, peak(xp, x))


def _nonzero(xp: ModuleType, sizes: Any) -> Any:
    return xp.where(sizes == 0, 1, sizes)
