"""Smoothing and differentiating."""

import functools
import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from odin_fast.preprocessing.step import Array, Channels, Stage, Step


class Band(NamedTuple):
    """Channel j of the result is `gains[j] * weights[j] @ row[taken[j]]`."""

    taken: Array  # (n, window)
    weights: Array  # (n, window)
    gains: Array  # (n,)


@dataclass(frozen=True)
class SavitzkyGolay(Step):
    """Fits a polynomial around each channel, and takes its value or a derivative there.

    A window never spans a break in the axis, such as `Exclude` leaves.

    Args:
        window: the channels in each fit, an odd number.
        order: the polynomial's degree.
        derivative: which one, in the axis's units; 0 only smooths.
    """

    window: int = 11
    order: int = 2
    derivative: int = 0

    def __post_init__(self) -> None:
        self._settle("window", int, 3, 1001)
        self._settle("order", int, 0, min(self.window - 1, 8))
        self._settle("derivative", int, 0, self.order)
        if self.window % 2 == 0:
            raise ValueError(f"SavitzkyGolay's window must be odd, got {self.window}")

    def _stage(self, channels: Channels, learned: Array | None) -> Stage:
        band, half = band_of(self, channels), self.window // 2
        middle = _weights(self.window, self.order, self.derivative)[half]
        is_centred = band.taken[:, half] == np.arange(len(band.taken))
        edges = np.flatnonzero(~(is_centred & (band.weights == middle).all(1)))

        def run(rows: Array) -> Array:
            result = ndimage.correlate1d(rows, middle, axis=1)
            result[:, edges] = (rows.take(band.taken[edges], 1) * band.weights[edges]).sum(2)
            if self.derivative:
                result *= band.gains.astype(rows.dtype)
            return np.asarray(result)

        return Stage(run, channels)


def band_of(step: SavitzkyGolay, channels: Channels) -> Band:
    positions, window = channels.positions, step.window
    if len(positions) < window:
        raise ValueError(f"{step!r} needs at least {window} channels, got {len(positions)}")
    taken, weights = np.zeros((len(positions), window), np.intp), np.zeros((len(positions), window))
    spacings = np.ones(len(positions))
    for start, stop in itertools.pairwise([0, *_breaks(positions), len(positions)]):
        size, own = min(window, stop - start), np.arange(start, stop)
        firsts = (own - size // 2).clip(start, stop - size)
        taken[own] = firsts[:, None] + np.arange(window).clip(max=size - 1)
        weights[own, :size] = _weights(size, step.order, step.derivative)[own - firsts]
        if size > 1:  # an axis that was rounded for printing is smoothed too
            slopes = _weights(size, 2, 1)[own - firsts]
            spacings[own] = (slopes * positions[taken[own, :size]]).sum(1)
    return Band(taken, weights, spacings**-step.derivative)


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
