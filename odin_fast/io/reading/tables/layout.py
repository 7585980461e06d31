"""Decides whether a table's spectra are its rows or its columns, or says that it cannot."""

import re

import numpy as np
from numpy.typing import NDArray

from odin_fast.errors import Option, OptionError
from odin_fast.io.reading import clues
from odin_fast.io.reading.clues import LABEL_NAME, is_axis_like, is_counter, names_the_axis
from odin_fast.io.reading.options import Layout, Options
from odin_fast.io.reading.tables.grid import Grid

_SAMPLE = re.compile(r"samples?|name|id", re.IGNORECASE)  # in a corner, may head either edge


def find_layout(grid: Grid, headings: int, options: Options) -> Layout:
    body = grid.without(headings)
    numeric = body.numeric_columns()
    if len(body.values) < 3 or len(numeric) == 0:
        return "rows"
    if len(numeric) == 1 or axis_column(grid, headings) is not None:
        return "columns"

    left, top = int(numeric[0]), grid.row_text(0)
    down = body.values[np.isfinite(body.values[:, left]), left]
    start = left + 1 + int(grid.is_number[0, left + 1 :].argmax())  # after any more labels
    across = grid.values[0, numeric[numeric >= start]]
    rest = body.values[max(body.is_number[:, left].argmax(), 1) :, numeric[numeric >= start]]
    has_top_axis = is_axis_like(across) and (
        not is_axis_like(rest[-1]) or clues.stands_out(across, rest)
    )
    if has_top_axis and not headings and clues.continues(body.values[0, left], across):
        return "rows"  # the corner is part of the axis, so the column under it is a channel
    # Labels come first: a column of text, or a second that has no place on the top axis.
    has_text = len(np.setdiff1d(np.flatnonzero(body.ids[-1, : numeric[1]]), numeric)) > 0
    has_labels = has_top_axis and start > left + 1 and not _starts_a_series(across)
    if has_text or has_labels or len(down) < 3 or not clues.may_be_axis(down):
        return "rows"
    if len(numeric) == 2:
        return "columns"  # one spectrum, and not many of one channel

    corner = " ".join(grid.column_text(left, headings + 1))
    has_rows_of_labels = headings and not body.is_number[0, left] and not has_top_axis
    is_no_id = (down % 1).any() and clues.is_smooth_ramp(down)
    names_the_top = has_top_axis and _SAMPLE.fullmatch(top[left]) and is_no_id
    is_label = LABEL_NAME.search(corner) or top[left] in (*options.labels, *options.variables)
    if is_label and not has_rows_of_labels and not names_the_top:
        return "rows"
    named = _named_positions(grid, headings)
    is_headed = top[left] and not grid.is_number[0, left]
    if is_headed and (has_top_axis or len(named)) and clues.is_erratic(down):
        return "rows"
    layout = _by_origin(down, across) if has_top_axis else _by_shape(down, rest, named)
    if layout == "columns" and down[0] == 0 and (len(named) or is_axis_like(across)):
        layout = None  # it may be times
    if layout is None and left not in options.labels:
        raise ask_for_layout(f"the first column ({down[0]:g} to {down[-1]:g})", left)
    return layout or "rows"


def ask_for_layout(subject: str, column: int) -> OptionError:
    return OptionError(
        f"{subject} may be the axis, or may label the rows; choose ",
        Option("layout", "columns"),
        ", or ",
        Option("layout", "rows"),
        " (with ",
        Option("labels", [column]),
        " if it is no channel)",
    )


def axis_column(grid: Grid, headings: int) -> int | None:
    """One of the first columns, or the last, if it has a heading such as "Wavelength" and looks the
    part. So it is if it runs smoothly beside a table's index, or is the last and alone does so."""
    top = grid.values[0, 1:][np.isfinite(grid.values[0, 1:])]
    has_top_axis = grid.values.shape[1] > 8 and is_axis_like(top)
    has_rival = has_top_axis and not _starts_a_series(top)
    filled = np.flatnonzero(grid.is_number.any(0)).tolist()
    for column in dict.fromkeys([*filled[:3], filled[-1]]):
        known = grid.values[np.isfinite(grid.values[:, column]), column]
        if not is_axis_like(known) or (has_rival and is_counter(known)):
            continue
        is_last, names = column == filled[-1] != filled[0], grid.column_text(column, headings + 1)
        if (
            is_last
            and (has_rival or len(_named_positions(grid, headings)))
            and not any(map(clues.SURE_AXIS.search, names))
        ):
            continue  # a sorted label, such as "ppm"
        if any(map(clues.surely_names_the_axis, names)):
            return column
        others = filled[:-1] if is_last else [c for c in filled if c > column]
        rest, first = grid.values[headings + 1 :, others], grid.values[headings:, filled[0]]
        if any(map(names_the_axis, names)) and (not has_top_axis or clues.shape_runs_down(rest)):
            return column
        is_indexed = not is_last and column == filled[0] + 1 and headings and is_counter(first)
        is_alone = is_last and not (has_top_axis or clues.may_be_axis(first) or is_counter(known))
        words = " ".join(names[names != "index"])  # which is what pandas calls any axis
        is_likely = (is_indexed or is_alone) and not LABEL_NAME.search(words)
        if is_likely and rest.size and clues.is_smooth_ramp(known) and clues.shape_runs_down(rest):
            return column
    return None


def _named_positions(grid: Grid, headings: int) -> NDArray[np.float64]:
    """In headings such as X400, unless they only count."""
    named = clues.axis_in_names(grid.row_text(0) if headings else [], grid.decimal)
    named = named[np.isfinite(named)]
    return named[:0] if len(named) and is_counter(named) else named


def _starts_a_series(values: NDArray[np.float64]) -> bool:
    """Times and indices start at 0 or count from 1; an axis does not."""
    return values[0] == 0 or is_counter(values)


def _by_origin(down: NDArray[np.float64], across: NDArray[np.float64]) -> Layout | None:
    """Both edges run one way."""
    return "rows" if _starts_a_series(down) else "columns" if _starts_a_series(across) else None


def _by_shape(
    down: NDArray[np.float64], rest: NDArray[np.float64], positions: NDArray[np.float64]
) -> Layout | None:
    """Only the first column runs one way: it is the axis, or times, or by chance a channel."""
    steps = np.abs(np.diff(down))
    is_steady = len(down) > 5 and steps.max() < 3 * np.median(steps)
    if clues.shape_runs_down(rest):
        return "columns" if is_steady and not is_counter(down) else None
    is_chance = len(down) <= 5 and not clues.stands_out(down, rest.T)
    return "rows" if len(positions) or is_counter(down) or is_chance else None
