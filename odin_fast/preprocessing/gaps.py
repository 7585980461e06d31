"""Filling in missing values."""

from dataclasses import dataclass

import numpy as np

from odin_fast.preprocessing.step import Array, Channels, Stage, Step, in_place


@dataclass(frozen=True)
class FillGaps(Step):
    """Draws a straight line across NaN and infinity. At an end, it repeats a value.

    Args:
        most: the share of a spectrum that may be missing. One with more is still an error.

    Example:
        >>> from odin_fast import LinearODIN, preprocessing
        >>> x = [[1, 2, float("nan"), 6, 7], [5, 3, 4, 1, 2]]
        >>> LinearODIN(1, preprocessing=[preprocessing.FillGaps()]).fit(x).preprocess(x)[0]
        array([1., 2., 4., 6., 7.])
    """

    most: float = 0.25
    _repairs = True

    def __post_init__(self) -> None:
        self._settle("most", float, 0, 1)

    def _stage(self, channels: Channels, learned: Array | None) -> Stage:
        def run(rows: Array) -> Array:
            is_missing = ~np.isfinite(rows)
            is_missing[is_missing.mean(1) > self.most] = False
            return bridged(rows, is_missing, channels.positions)

        return Stage(run, channels, in_place(channels))


def bridged(rows: Array, is_gap: Array, positions: Array) -> Array:
    """With the gaps interpolated from each row's finite values."""
    broken = np.flatnonzero(is_gap.any(1))
    rows, order = rows.copy() if len(broken) else rows, positions.argsort(kind="stable")
    for row in broken:
        known = order[(np.isfinite(rows[row]) & ~is_gap[row])[order]]
        if len(known):
            gaps = is_gap[row]
            rows[row, gaps] = np.interp(positions[gaps], positions[known], rows[row, known])
    return rows
