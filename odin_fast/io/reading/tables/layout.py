"""Decides whether a table's spectra are its rows or its columns, or says that it cannot."""

import numpy as np
from numpy.typing import NDArray

from odin_fast.errors import Option, OptionError
from odin_fast.io.reading import clues
from odin_fast.io.reading.clues import LABEL_NAME, is_axis_like, is_counter, names_the_axis
from odin_fast.io.reading.options import Layout
from odin_fast.io.reading.tables.grid import Grid


def find_layout(grid: Grid, headings: int) -> Layout:
    body = grid.without(headings)
    numeric = body.numeric_columns()
    if len(body.values) < 3 or len(numeric) == 0:
        return "rows"
    if len(numeric) == 1 or named_axis_column(grid, headings) is not None:
        return "columns"

    last = grid.text(0, int(numeric[-1])) if headings else ""
    if names_the_axis(last) and is_axis_like(body.values[:, numeric[-1]]):
        raise ValueError(f"its axis seems to be the last column, {last!r}; make that the first")

    left = int(numeric[0])
    corner = " ".join(grid.text(row, left) for row in range(headings + 1))
    has_row_names = any(body.text(len(body.values) - 1, column) for column in range(left))
    down = body.values[np.isfinite(body.values[:, left]), left]
    across = grid.values[0, numeric[1:]]
    rest = body.values[max(body.is_number[:, left].argmax(), 1) :, numeric[1:]]
    has_top_axis = is_axis_like(across) and not is_axis_like(rest[-1])
    if has_top_axis and not headings and body.is_number[0, left]:
        if clues.continues(body.values[0, left], across):
            return "rows"  # the corner is part of the axis, so the column under it is a channel
        down = down[1:]
    if has_row_names or not is_axis_like(down):
        return "rows"
    if len(numeric) == 2:
        return "columns"  # one spectrum, and not many of one channel
    has_rows_of_labels = headings and not body.is_number[0, left] and not has_top_axis
    if LABEL_NAME.search(corner) and not has_rows_of_labels:
        return "rows"

    names = clues.axis_in_names(grid.row_text(0) if headings else [])
    layout = _by_origin(down, across) if has_top_axis else _by_shape(down, rest, names)
    if layout is None:
        raise OptionError(
            f"the first column ({down[0]:g} to {down[-1]:g}) may be the axis, or may label the "
            "rows; choose ",
            Option("layout", "columns"),
            ", or ",
            Option("layout", "rows"),
            " (with ",
            Option("labels", [0]),
            " if it is no channel)",
        )
    return layout


def named_axis_column(grid: Grid, headings: int) -> int | None:
    """One of the first columns, if it has a heading such as "Wavelength" and looks the part, or
    runs smoothly beside a table's index."""
    top = grid.values[0, 1:]
    has_top_axis = len(top) >= 8 and is_axis_like(top[np.isfinite(top)])
    left = int(grid.is_number.any(0).argmax())
    for column, values in enumerate(grid.values.T[left : left + 3], left):
        names = [grid.text(row, column) for row in range(min(headings + 1, len(values)))]
        known, rest = values[np.isfinite(values)], grid.values[headings + 1 :, column + 1 :]
        if not is_axis_like(known):
            continue
        if any(map(clues.surely_names_the_axis, names)):
            return column
        if any(map(names_the_axis, names)) and (not has_top_axis or clues.shape_runs_down(rest)):
            return column
        is_indexed = column == left + 1 and headings and is_counter(grid.values[headings:, left])
        if is_indexed and rest.size and clues.is_smooth_ramp(known) and clues.shape_runs_down(rest):
            return column
    return None


def _by_origin(down: NDArray[np.float64], across: NDArray[np.float64]) -> Layout | None:
    """Both edges run one way. Times and indices start at 0 or count from 1; an axis does not."""
    if down[0] == 0 or is_counter(down):
        return "rows"
    return "columns" if across[0] == 0 or is_counter(across) else None


def _by_shape(
    down: NDArray[np.float64], rest: NDArray[np.float64], names: NDArray[np.float64]
) -> Layout | None:
    """Only the first column runs one way: it is the axis, or times, or by chance a channel."""
    steps = np.abs(np.diff(down))
    is_steady = len(down) > 5 and steps.max() < 3 * np.median(steps)
    if clues.shape_runs_down(rest):
        return "columns" if is_steady and not is_counter(down) else None
    positions = names[np.isfinite(names)]
    has_named_positions = len(positions) > 0 and not is_counter(positions)
    is_chance = len(down) <= 5
    return "rows" if has_named_positions or is_counter(down) or is_chance else None
