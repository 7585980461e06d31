"""Normalising each spectrum."""

from dataclasses import dataclass

import numpy as np

from odin_fast.preprocessing.step import Array, Channels, Stage, Step


@dataclass(frozen=True)
class SNV(Step):
    """The standard normal variate: gives each spectrum a mean of 0 and a standard deviation of 1.

    The deviation divides by the number of channels, as `numpy.std` does. A flat spectrum becomes 0.
    """

    def _stage(self, channels: Channels, learned: Array | None) -> Stage:
        return Stage(_standardised, channels)


def _standardised(rows: Array) -> Array:
    # So that a large offset costs the mean no digits, and the layout changes no bit of a sum.
    centred = np.subtract(rows, rows[:, :1], order="C")
    centred -= centred.mean(1, keepdims=True)
    spread = np.sqrt(np.einsum("ij,ij->i", centred, centred) / rows.shape[1])
    if rows.dtype == np.float32:  # whose squares have a narrow range
        is_extreme = ~((spread > 1e-15) & (spread < 1e15))
        spread[is_extreme] = centred[is_extreme].std(1, np.float64)
    centred /= np.where(spread == 0, 1, spread)[:, None]
    return np.asarray(centred)
