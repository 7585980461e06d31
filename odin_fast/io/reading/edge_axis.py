"""Finds an axis that was saved as a matrix's first row or column."""

import warnings

import numpy as np
from numpy.typing import NDArray

from odin_fast.errors import Option, OptionWarning
from odin_fast.io.reading import clues
from odin_fast.io.reading.entry import Entry


def axis_on_edge(entry: Entry, channels: int, header: bool | None) -> NDArray[np.float64] | None:
    """What would be the first spectrum, with that dimension as the channels, if it is the axis."""
    if min(entry.shape) < 2:
        return None
    corner = entry.corner(64) if channels == 1 else entry.corner(64).T  # a column is slow to read
    if not (clues.one_way_share(corner[0]) > 0.9 if header else clues.is_smooth_ramp(corner[0])):
        return None
    lines = np.asarray(entry.as_rows(channels)[:20], np.float64)
    first, others = lines[0], lines[1:]
    if header:
        return first if clues.is_axis_like(first) else None
    if not clues.is_smooth_ramp(first) or any(map(clues.is_axis_like, others)):
        return None
    # A first column may hold times, and a first row a blank's baseline, which the others follow.
    if channels == 0:
        is_axis, taken = clues.shape_runs_down(others.T), ("column", "a channel", "columns")
    else:
        gaps = np.abs(np.median(others, 0) - first)
        is_axis, taken = (
            bool(np.quantile(gaps, 0.25) > np.ptp(first) / 10 > 0.1),
            ("row", "a spectrum", "rows"),
        )
    if not is_axis:
        warnings.warn(
            OptionWarning(
                f"an array's first {taken[0]} runs smoothly from {first[0]:g} to {first[-1]:g}, "
                f"but was read as {taken[1]}; if it is the axis, use ",
                Option("layout", taken[2]),
                " and ",
                Option("header", True),
            ),
            stacklevel=2,
        )
    return first if is_axis else None
