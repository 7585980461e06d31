"""Long tables, which have a line for each point, and spectra stacked one under another."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from odin_fast.errors import Option, OptionError
from odin_fast.io.reading import clues
from odin_fast.io.reading.clues import is_counter
from odin_fast.io.reading.options import Options
from odin_fast.io.reading.tables.grid import Grid, Table
from odin_fast.io.reading.tables.long_axis import Column, repeated_axis

_MOST_COLUMNS = 16  # of numbers
_OR_ROWS = Option("layout", "rows"), " if each line is a spectrum"


def pivoted(grid: Grid, headings: int, options: Options) -> Table | None:
    """A row for each spectrum, or None if this is no long table."""
    body, width = grid.without(headings), grid.values.shape[1]
    numeric = body.numeric_columns()
    if not 1 <= len(numeric) <= _MOST_COLUMNS or not body.is_number[0, numeric].any():
        return None
    names = grid.row_text(0) if headings else [""] * width
    positions = clues.axis_in_names(names)
    if np.isfinite(positions).any() and not is_counter(positions[np.isfinite(positions)]):
        return None
    cells = [
        body.values[:, c] if c in numeric else _text_or_positions(body.column_text(c), names[c])
        for c in range(width)
    ]
    filled = [body.is_number[:, c] if c in numeric else cells[c] != "" for c in range(width)]
    # Less any text between blocks.
    is_point = (np.sum(filled, 0) >= 2) & body.is_number[:, numeric].any(1)
    if is_point.sum() < 8:
        return None
    body = body.only(is_point)
    columns = [
        Column(
            c,
            name,
            _carried_down(cells[c][is_point]),
            c in options.labels or name in options.labels,
        )
        for c, name in enumerate(names)
    ]
    if (axis := repeated_axis(columns)) is None:
        return None
    others = [column for column in columns if column is not axis]
    lines = _lines_by_spectrum(body, axis, others)
    labels = [c for c in others if c.is_given or (c.codes[lines] == c.codes[lines[:, :1]]).all()]
    signal = _signal(others, labels, lines, options.key)
    labels = [column for column in labels if column is not signal]

    def source(row: int, column: int) -> tuple[int, int]:
        if column < len(labels):
            return lines[row].min(), labels[column].place
        return lines[row, column - len(labels)], signal.place

    def gathered(cells: NDArray[Any]) -> NDArray[Any]:
        own = cells[lines.min(1)][:, [column.place for column in labels]]
        return np.hstack([own, cells[lines, signal.place]])

    return Table(
        Grid(
            gathered(body.values),
            gathered(body.is_number),
            lambda r, c: body.text(*source(r, c)),
            lambda r, c: body.place(*source(r, c)),
        ),
        [column.name for column in labels] + [""] * len(axis.distinct),
        np.r_[np.full(len(labels), np.nan), axis.values[lines[0]]],
        list(range(len(labels))),
        clues.unit_in(grid.text(row, axis.place) for row in range(headings)),
    )


def _text_or_positions(texts: list[str], name: str) -> NDArray[Any]:
    """Melting a wide table leaves its headings, such as X400, in a column."""
    if name.lower() in ("variable", "name", "key") or clues.names_the_axis(name):
        distinct = list(dict.fromkeys(texts))
        positions = clues.axis_in_names(distinct)
        if np.isfinite(positions).all() and (
            name.lower() == "variable" or not is_counter(positions)
        ):
            return np.array([*map(dict(zip(distinct, positions, strict=True)).get, texts)])
    return np.array(texts, object)


def _carried_down(cells: NDArray[Any]) -> NDArray[Any]:
    """A name may be given only on its spectrum's first line."""
    if cells.dtype != object:
        return cells
    return cells[np.maximum.accumulate(np.where(cells != "", np.arange(len(cells)), 0))]


def _lines_by_spectrum(body: Grid, axis: Column, others: list[Column]) -> NDArray[np.intp]:
    """(spectra, channels): the line that holds each point."""
    counts = np.bincount(axis.codes)
    usual = int(np.bincount(counts).argmax())
    if (counts != usual).any():
        line = int(np.argmax(counts[axis.codes] != usual))
        raise OptionError(
            f"it is a long table, but its spectra do not share one axis: most positions occur "
            f"{usual} times, and {body.text(line, axis.place)!r} at {body.place(line, axis.place)} "
            f"{counts[axis.codes[line]]}; complete the table, or use ",
            *_OR_ROWS,
        )
    lines = np.argsort(axis.codes, kind="stable").reshape(len(counts), usual).T
    # A column that has the same values at every channel tells the spectra apart.
    keys = [c for c in others if np.ptp(np.sort(c.codes[lines], 0), axis=1).max() == 0]
    for column in others:
        if column.is_text and column not in keys and len(column.distinct) <= usual + 1:
            is_named = clues.LABEL_NAME.search(column.name) or column.is_in_runs()
            if is_named and (column.codes[lines] != column.codes[lines[0]]).any():
                raise ValueError(
                    "it is a long table, but its spectra do not share one axis: not every "
                    f"{column.name or 'label'!r} has every position; complete the table"
                )
    order = np.lexsort([*(column.codes for column in keys), axis.codes])
    lines = order.reshape(len(counts), usual).T
    steps = np.diff(axis.distinct)
    is_back = np.sign(steps) != np.sign(np.median(steps))
    if np.abs(steps[is_back]).sum() > np.ptp(axis.distinct) / 4:  # more than detectors overlap
        lines = lines[:, axis.distinct.argsort()]
    return lines[np.argsort(lines.min(1))]


def _signal(
    others: list[Column], labels: list[Column], lines: NDArray[np.intp], key: str | None
) -> Column:
    numeric = {c.name or str(c.place): c for c in others if not c.is_text}
    if key in numeric:
        return numeric[key]
    found = [
        name
        for name, column in numeric.items()
        if column not in labels
        and not is_counter(column.values)  # the table's own index
        and (column.codes[lines] != column.codes[lines[0]]).any()  # or it is the axis again
    ]
    if len(found) == 1 and key is None:
        return numeric[found[0]]
    raise OptionError(
        "it is a long table, a line for each point; choose the column of its signal with ",
        Option("key"),
        f", from {found or list(numeric)}, or use ",
        *_OR_ROWS,
    )
