"""Numbers that only fill a place, as a matrix has no empty cell and a data frame no bare column."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from odin_fast.io.reading.clues import continues, is_a_map, is_axis_like, is_counter, stands_out
from odin_fast.io.reading.tables.grid import Grid


def without_fillers(grid: Grid, headings: int, header: bool | None) -> tuple[Grid, int]:
    """Drops a row that numbers the columns above the axis, and empties a filler in the corner."""
    if header is False or min(grid.values.shape) < 2:
        return grid, headings
    start = int(grid.is_number[0].argmax())
    top, below = grid.values[0, start:], grid.values[1:, start:]
    if not header and is_counter(top) and stands_out(below[0], below[1:]):
        return without_fillers(grid.without(1), max(headings - 1, 0), header)
    if not grid.is_number[0, start] or grid.is_number[-1, :start].any():
        return grid, headings  # the corner is no number
    count = 2 if len(top) > 2 and top[0] == top[1] and is_a_map(below[:, :2]) else 1
    edges = (top[count:], below[:, count:]), (below[:, 0], below[:, count:].T)
    if _is_filler(top[0], edges):
        corner = 0, slice(start, start + count)
        grid.values[corner], grid.is_number[corner], grid.ids[corner] = np.nan, False, 0
    return grid, headings


def _is_filler(corner: float, edges: Iterable[tuple[NDArray[Any], NDArray[Any]]]) -> bool:
    """Any number that is no part of two axes, or a zero well before one."""
    apart = [(e, rest) for e, rest in edges if is_axis_like(e) and not continues(corner, e)]
    sure = [e for e, rest in apart if len(e) > 7 or stands_out(e, rest)]  # fewer run by chance
    if len(apart) == 2:
        return bool(sure)
    return corner == 0 and any(abs(edge[0]) > abs(edge[1] - edge[0]) for edge in sure)
