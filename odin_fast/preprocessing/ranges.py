"""Keeping a range of the axis, or leaving one out."""

from dataclasses import dataclass

import numpy as np
import torch

from odin_fast.ops.filtering import Filter
from odin_fast.preprocessing.step import Array, Channels, Stage, Step


@dataclass(frozen=True)
class _Range(Step):
    low: float | None = None
    high: float | None = None

    def __post_init__(self) -> None:
        for name in ("low", "high"):
            if getattr(self, name) is not None:
                self._settle(name, float)

    def _is_inside(self, channels: Channels) -> Array:
        positions = channels.positions
        given = [end for end in (self.low, self.high) if end is not None and np.isfinite(end)]
        if not channels.is_axis and max(given, default=0) > positions.max() + 1:
            raise ValueError(
                f"the data has no axis, so {self!r} counts channels, and the last is "
                f"{positions.max():g}; give spectra with their axis, as `read` does"
            )
        low, high = sorted(
            [-np.inf if self.low is None else self.low, np.inf if self.high is None else self.high]
        )
        slack = 1e-6 * np.abs(positions)  # an axis may have been kept in float32
        is_inside = (positions + slack >= low) & (positions - slack <= high)
        if not low <= positions.max() or not high >= positions.min():
            raise ValueError(
                f"{self!r} lies outside the axis, from {positions[0]:g} to {positions[-1]:g}"
            )
        return is_inside

    def _keeping(self, is_kept: Array, channels: Channels) -> Stage:
        kept = np.flatnonzero(is_kept)
        if not len(kept):
            raise ValueError(f"{self!r} leaves no channel")
        left = channels._replace(positions=channels.positions[kept])
        return Stage(Filter(torch.from_numpy(kept)), left, kept)


@dataclass(frozen=True)
class Crop(_Range):
    """Keeps the channels from `low` to `high`, both included. None leaves an end open.

    The ends are in the units of the spectral axis. Without one they count channels from 0.

    Example:
        >>> import pandas as pd
        >>> from odin_fast import LinearODIN, preprocessing
        >>> x = pd.DataFrame([[1, 5, 2, 7], [4, 3, 8, 6]], columns=[400, 410, 420, 430])
        >>> LinearODIN(1, preprocessing=[preprocessing.Crop(405, 420)]).fit(x).preprocessed_axis_
        array([410., 420.])
    """

    def _stage(self, channels: Channels, learned: Array | None) -> Stage:
        return self._keeping(self._is_inside(channels), channels)


@dataclass(frozen=True)
class Exclude(_Range):
    """Leaves out the channels from `low` to `high`, both included. None leaves an end open.

    The ends are in the units of the spectral axis. Without one they count channels from 0.

    Example:
        >>> from odin_fast import LinearODIN, preprocessing
        >>> x = [[1, 99, 99, 7], [4, 99, 99, 6]]
        >>> LinearODIN(1, preprocessing=[preprocessing.Exclude(1, 2)]).fit(x).preprocess(x)
        array([[1., 7.],
               [4., 6.]])
    """

    def _stage(self, channels: Channels, learned: Array | None) -> Stage:
        return self._keeping(~self._is_inside(channels), channels)
