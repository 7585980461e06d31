"""Smoothing and differentiating."""

import functools
import itertools
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage

from odin_fast.ops.filtering import Filter
from odin_fast.preprocessing.step import Array, Channels, Stage, Step


@dataclass(frozen=True)
class SavitzkyGolay(Step):
    """Fits a polynomial around each channel, and takes its value or a derivative there.

    A window never spans a break in the axis, as where `Exclude` took two channels or more.

    Args:
        window: the channels in each fit, an odd number.
        order: the polynomial's degree.
        derivative: which one, per unit of the axis, or per channel without one; 0 only smooths.

    Example:
        >>> from odin_fast import LinearODIN, preprocessing
        >>> x = [[1, 4, 9, 16, 25], [0, 3, 6, 9, 12]]
        >>> slope = preprocessing.SavitzkyGolay(window=3, order=2, derivative=1)
        >>> LinearODIN(1, preprocessing=[slope]).fit(x).preprocess(x).round(3)
        array([[ 2.,  4.,  6.,  8., 10.],
               [ 3.,  3.,  3.,  3.,  3.]])
    """

    window: int = 11
    order: int = 2
    derivative: int = 0
    _mixes = True

    def __post_init__(self) -> None:
        self._settle("window", int, 3, 1001)
        self._settle("order", int, 0, min(self.window - 1, 8))
        self._settle("derivative", int, 0, self.order)
        if self.window % 2 == 0:
            raise ValueError(f"SavitzkyGolay's window must be odd, got {self.window}")

    def _stage(self, channels: Channels, learned: Array | None) -> Stage:
        positions, n = channels.positions, len(channels.positions)
        if n < self.window:
            raise ValueError(f"{self!r} needs at least {self.window} channels, got {n}")
        firsts, weights = np.zeros(n, np.int64), np.zeros((self.window, n))
        for start, stop in itertools.pairwise([0, *_breaks(positions), n]):
            size, own = min(self.window, stop - start), np.arange(start, stop)
            firsts[own] = (own - size // 2).clip(start, stop - size)
            places, windows = own - firsts[own], positions[firsts[own, None] + np.arange(size)]
            # The spacing is smoothed too, as an axis may have been rounded for printing.
            spacings = (_weights(size, 2, 1)[places] * windows).sum(1) if size > 1 else 1
            chosen = _weights(size, self.order, self.derivative)[places]
            weights[:size, own] = chosen.T / spacings**self.derivative
        weights[0] = self.derivative == 0  # their exact sum, as a Filter takes them
        how = Filter(torch.arange(n), False, torch.from_numpy(firsts), torch.from_numpy(weights))
        return Stage(how, channels)


def _breaks(positions: Array) -> Array:
    """The channels before which the axis jumps, or steps back."""
    steps = np.diff(positions)
    usual = ndimage.median_filter(steps, 9, mode="mirror")
    is_smooth = (steps * usual > 0) & (np.abs(steps) < 2.5 * np.abs(usual))
    return np.flatnonzero(~is_smooth) + 1


@functools.lru_cache(64)
def _weights(size: int, order: int, derivative: int) -> Array:
    """(size, size): for each place in a window. A short one takes a lower order."""
    from scipy.signal import savgol_coeffs  # which is slow to import

    order = min(order, size - 1)
    return np.array([savgol_coeffs(size, order, derivative, pos=p, use="dot") for p in range(size)])
