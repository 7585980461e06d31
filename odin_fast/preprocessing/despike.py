"""Removing cosmic rays' spikes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from odin_fast.preprocessing.gaps import bridged
from odin_fast.preprocessing.step import Array, Channels, Stage, Step, in_place

_MANY, _FEWEST = 0.05, 3  # the spectra that must share a line for it to count as real
_MARGIN = 4  # on how high such a line has stood


class _Profile(NamedTuple):
    smooth: Array  # the running median
    heights: Array  # above that, in units of the row's noise
    noise: Array  # (N, 1)


@dataclass(frozen=True)
class Despike(Step):
    """Replaces narrow upward spikes, such as cosmic rays leave, with a straight line.

    The fit learns where 5% of the spectra or more have a narrow line. That is kept, unless it
    stands four times as high as in those.

    Args:
        threshold: a spike's least height, in standard deviations of its spectrum's noise.
        width: the most channels that one covers.

    Example:
        >>> from odin_fast import LinearODIN, data, preprocessing
        >>> x = data.simulate_nv(50).values
        >>> x[7, 900] += 50_000
        >>> model = LinearODIN(2, preprocessing=[preprocessing.Despike()]).fit(x)
        >>> print(model.preprocess(x)[7, 900] == (x[7, 899] + x[7, 901]) / 2)
        True
    """

    threshold: float = 8.0
    width: int = 3
    _learns = True
    _repairs = True

    def __post_init__(self) -> None:
        self._settle("threshold", float, 1)
        self._settle("width", int, 1, 100)

    def _learn(self, sample: Array) -> Array:
        heights = np.sort(self._profile(sample).heights, 0)
        sharing = min(max(_FEWEST, round(_MANY * len(sample))), len(sample) // 2 + 1)
        return np.asarray(ndimage.maximum_filter1d(heights[-sharing], 3))  # lines wander a little

    def _stage(self, channels: Channels, learned: Array | None) -> Stage:
        if learned is None or learned.shape != channels.positions.shape:
            raise ValueError("what Despike learned does not fit the channels")
        limits, reach = np.maximum(self.threshold, _MARGIN * learned), self.width + 2

        def run(rows: Array) -> Array:
            smooth, heights, noise = self._profile(rows)
            row, channel = np.nonzero(heights > limits)
            # The top of a real peak stands above the median too, but by less than the peak does.
            sides = (channel[:, None] + side * np.arange(1, reach + 1) for side in (-1, 1))
            floors = [smooth[row[:, None], side.clip(0, len(limits) - 1)].min(1) for side in sides]
            is_sharp = (heights * noise)[row, channel] > smooth[row, channel] - np.maximum(*floors)
            is_spike = np.zeros(rows.shape, bool)
            is_spike[row[is_sharp], channel[is_sharp]] = True
            is_beside = ndimage.maximum_filter1d(is_spike, 3, axis=1)
            return bridged(
                rows, is_spike | (is_beside & (heights > limits / 3)), channels.positions
            )

        return Stage(run, channels, in_place(channels))

    def _profile(self, rows: Array) -> _Profile:
        (count, n), pad = rows.shape, self.width
        if n < 2 * pad + 3:
            raise ValueError(f"{self!r} needs at least {2 * pad + 3} channels, got {n}")
        is_missing = ~np.isfinite(rows)
        whole = np.nan_to_num(bridged(rows, is_missing, np.arange(n)), posinf=0, neginf=0)
        # SciPy's running median is far faster along one line.
        line = np.pad(whole, ((0, 0), (pad, pad)), "reflect").ravel()
        smooth = ndimage.median_filter(line, 2 * pad + 1).reshape(count, n + 2 * pad)[:, pad:-pad]
        # Of normal noise, a fifth of the second differences pass 3.14 standard deviations.
        noise = np.quantile(np.abs(np.diff(whole, 2)), 0.8, 1, keepdims=True) / 3.14
        noise = np.maximum(noise, 1e-4 * np.ptp(whole, 1, keepdims=True))
        heights = np.divide(
            whole - smooth, noise, np.zeros_like(whole), where=(noise > 0) & ~is_missing
        )
        return _Profile(smooth, heights, noise)
