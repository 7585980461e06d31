"""Sorts a table's cells into spectra, the axis and labels."""

import re

import numpy as np
from numpy.typing import NDArray

from odin_fast.errors import Option, OptionError
from odin_fast.io.reading import clues
from odin_fast.io.reading.clues import LABEL_NAME, is_axis_like, is_counter
from odin_fast.io.reading.options import Options, cannot_apply
from odin_fast.io.reading.tables.cells import Line
from odin_fast.io.reading.tables.grid import Grid, Table, crop
from odin_fast.io.reading.tables.layout import find_layout
from odin_fast.io.reading.tables.long import pivoted
from odin_fast.io.reading.tables.wide import by_columns, by_rows
from odin_fast.rows.spectra import Spectra

_BROKEN_POSITION = re.compile(r"^([-+]?inf(inity)?|nan?|n/a|null|#.+)$|\d{3}", re.IGNORECASE)
_GAP = re.compile(r"|#.*|[-?.]")  # a spreadsheet's errors start with #
Positions = NDArray[np.float64]


def interpret(lines: list[Line], options: Options) -> Spectra:
    grid, headings = crop(lines)
    table = None if options.layout == "rows" else pivoted(grid, headings, options)
    if table is None:
        layout = options.layout or find_layout(grid, headings)
        table = (by_columns if layout == "columns" else by_rows)(grid, headings, options.header)
        table = table._replace(labels=[*options.labels, *table.labels])
    return _spectra(table, options)


def _spectra(table: Table, options: Options) -> Spectra:
    body, names, positions, given, unit = table
    if not len(body.values):
        raise ValueError("it has headings, but no spectra")
    is_label = _label_columns(body, names, positions, given)
    channels = np.flatnonzero(~is_label)
    values = np.ascontiguousarray(body.values[:, channels])
    for row, channel in () if options.drop_bad_rows else np.argwhere(~np.isfinite(values)):
        cell = body.text(row, channels[channel])
        is_gap = body.is_number[row, channels[channel]] or _GAP.fullmatch(cell)
        if not (options.keep_missing and is_gap):
            filling = ["; or use ", Option("keep_missing", True), ", to keep them as gaps"]
            found = f"has {cell[:40]!r}" if cell else "is empty"
            raise OptionError(
                f"{body.place(row, channels[channel])} {found}, where a number should be (row "
                f"{row}, channel {channel}, counting from 0); to leave out such rows use ",
                Option("drop_bad_rows", True),
                ", or ",
                Option("skip_rows"),
                " if the table starts further down",
                *filling * bool(is_gap),
            )
    labels = {}
    for column in np.flatnonzero(is_label).tolist():
        texts, name = body.column_text(column), names[column] or "label"
        if any(texts):
            labels[f"{name} {column}" if name in labels else name] = np.array(texts, object)
    axis = positions[channels]
    is_axis = np.isfinite(axis).all() and not (axis[0] == 0 and is_counter(axis))
    if is_axis and (again := clues.restart_of(axis)):
        raise ValueError(
            f"its axis starts again at {body.place(0, channels[again])}, so it holds several "
            "blocks of spectra; save each as a file of its own"
        )
    return (
        Spectra(values, axis, labels, axis_unit=unit) if is_axis else Spectra(values, None, labels)
    )


def _label_columns(
    body: Grid, names: list[str], positions: Positions, given: list[str | int]
) -> NDArray[np.bool_]:
    count, width = body.values.shape
    on_axis = np.flatnonzero(np.isfinite(positions))
    if len(on_axis):
        is_label = ~np.isfinite(positions)
        corner, others = on_axis[0], positions[on_axis[1:]]
        if len(others) > 7 and not clues.continues(positions[corner], others):
            is_label[corner] = is_axis_like(body.values[:, corner])  # times under a filler
    else:
        is_label = np.array([bool(LABEL_NAME.fullmatch(name)) for name in names])
        numeric = body.numeric_columns()
        for column in np.setdiff1d(range(width), numeric):
            texts = body.column_text(column)
            is_inside = len(numeric) and numeric[0] < column < numeric[-1]
            is_label[column] |= not is_inside or 2 * sum(map(bool, texts)) > count
        if len(numeric) > 2 and count > 3 and is_counter(body.values[:, numeric[0]]):
            is_label[numeric[0]] = True

    if unknown := [
        label for label in given if label not in (range(width) if isinstance(label, int) else names)
    ]:
        raise cannot_apply(Option("labels", unknown), "there is no such column")
    chosen = [names.index(label) if isinstance(label, str) else label for label in given]
    is_label[chosen] = True
    channels = np.flatnonzero(~is_label)
    if not len(channels):
        raise ValueError("it has labels, but no spectra")
    # These would be a channel with a broken heading, or a row that has slipped sideways.
    for column in np.setdiff1d(np.flatnonzero(is_label & body.is_number.any(0)), chosen):
        is_unnamed = not names[column] and (column > channels[0] or any(names[:column]))
        is_beside = len(on_axis) and column in (channels[0] - 1, channels[-1] + 1)
        is_broken = is_beside and column not in on_axis and _BROKEN_POSITION.search(names[column])
        if channels[0] < column < channels[-1] or is_unnamed or is_broken:
            raise OptionError(
                f"{body.place(int(body.is_number[:, column].argmax()), column)} has a number, but "
                f"its heading {names[column]!r} is no position on the axis; correct the table, or "
                "use ",
                Option("labels", [int(column)]),
                " if those numbers are not a channel",
            )
    return is_label
