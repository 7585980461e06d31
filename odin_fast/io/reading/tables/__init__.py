"""Sorts a table's cells into spectra, the axis and labels.

It is long if one column goes through the axis again and again; if not, its edges and the shape of
its values say whether spectra are rows or columns. A number that then fits nowhere is refused.
"""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from odin_fast.errors import Option, OptionError
from odin_fast.io.reading.clues import is_counter
from odin_fast.io.reading.options import Options, cannot_apply
from odin_fast.io.reading.tables import strays
from odin_fast.io.reading.tables.fillers import without_fillers
from odin_fast.io.reading.tables.grid import Grid, Table
from odin_fast.io.reading.tables.labels import label_columns, labels_in
from odin_fast.io.reading.tables.layout import find_layout
from odin_fast.io.reading.tables.long import pivoted
from odin_fast.io.reading.tables.wide import by_columns, by_rows
from odin_fast.rows.spectra import Spectra

_GAP = re.compile(r"|#.*|[-?.]")  # a spreadsheet's errors start with #


@np.errstate(over="ignore", invalid="ignore")  # infinity in a cell is reported in its own words
def interpret(grid: Grid, headings: int, options: Options) -> Spectra:
    table = pivoted(grid, headings, options) or _wide(grid, headings, options)
    body = table.body
    if not len(body.values):
        raise ValueError("it has headings, but no spectra")
    is_label = label_columns(table, options)
    channels = np.flatnonzero(~is_label)
    values, axis = np.ascontiguousarray(body.values[:, channels]), table.positions[channels]
    if not options.drop_bad_rows:
        _refuse_bad_cells(body, channels, values, options.keep_missing)
    if has_axis := np.isfinite(axis).all():
        strays.refuse_in_axis(axis, body, channels, options.header)
    elif options.header:
        raise cannot_apply(Option("header", True), "the table does not start with an axis")
    elif options.header is None and len(values) == 1:
        strays.refuse_header(values[0], body, channels)
    elif options.header is None:
        strays.refuse_last_row(values, body, channels)
    has_axis &= not (axis[0] == 0 and is_counter(axis))
    if not has_axis and options.layout is None:
        strays.refuse_ramp(values, body, channels)
    return Spectra(
        values,
        axis if has_axis else None,
        labels_in(table, is_label),
        axis_unit=table.unit if has_axis else None,
        _headings=table.headings,
    )


def _wide(grid: Grid, headings: int, options: Options) -> Table:
    grid, headings = without_fillers(grid, headings, options.header)
    if (options.layout or find_layout(grid, headings, options)) == "columns":
        table = by_columns(grid, headings, options.header, options.key)
    elif options.key is None:
        table = by_rows(grid, headings, options.header)
    else:
        reason = "each of the table's rows is a spectrum, so there is nothing to choose"
        raise cannot_apply(Option("key"), reason)
    return table._replace(labels=[*options.labels, *table.labels])


def _refuse_bad_cells(body: Grid, channels: Any, values: NDArray[Any], keeps_gaps: bool) -> None:
    for row, place in np.argwhere(~np.isfinite(values)):
        cell = body.text(row, channels[place])
        is_gap = body.is_number[row, channels[place]] or _GAP.fullmatch(cell)
        if not (keeps_gaps and is_gap):
            filling = ["; or use ", Option("keep_missing", True), ", to keep them as gaps"]
            found = f"has {cell[:40]!r}" if cell else "is empty"
            raise OptionError(
                f"{body.place(row, channels[place])} {found}, where a number should be (row "
                f"{row}, channel {place}, counting from 0); to leave out such rows use ",
                Option("drop_bad_rows", True),
                ", or ",
                Option("skip_rows"),
                " if the table starts further down",
                *filling * bool(is_gap),
            )
