"""Long tables, which have a line for each point, and spectra stacked one under another."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from odin_fast.data.reading import clues
from odin_fast.data.reading.clues import BOOKKEEPING, LABEL_NAME, is_axis_like, is_counter
from odin_fast.data.reading.grid import Grid, Table
from odin_fast.data.reading.options import Options

_MOST_COLUMNS = 16  # of numbers
_MOST_UNNAMED = 5  # where no heading names the axis


class _Column(NamedTuple):
    place: int
    name: str
    values: NDArray[Any]  # numbers, or else text
    codes: NDArray[np.intp]  # the same, numbered as they first appear
    is_label: bool  # by its name, its text or the user's word
    is_given: bool

    def distinct_count(self) -> int:
        return int(self.codes.max()) + 1

    def cycles(self) -> bool:
        return bool((self.codes == np.arange(len(self.codes)) % self.distinct_count()).all())

    def distinct(self) -> NDArray[Any]:
        return self.values[np.unique(self.codes, return_index=True)[1]]


def pivoted(grid: Grid, headings: int, options: Options) -> Table | None:
    """A row for each spectrum, or None if this is no long table."""
    body = grid.without(headings)
    numeric = body.numeric_columns()
    if not 2 <= len(numeric) <= _MOST_COLUMNS or not body.is_number[0, numeric].any():
        return None
    body = body.only(body.is_number[:, numeric].sum(1) >= 2)  # less the text between blocks
    if len(body.values) < 8:
        return None
    names = grid.row_text(0) if headings else [""] * grid.values.shape[1]
    columns = [_column(body, i, name, i in numeric, options) for i, name in enumerate(names)]
    axis = _repeated_axis(columns, len(numeric))
    positions = clues.axis_in_names(names)
    positions = positions[np.isfinite(positions)]
    if axis is None or (len(positions) and not is_counter(positions)):
        return None
    others = [column for column in columns if column is not axis]
    lines = _lines_by_spectrum(body, axis, others)
    labels = [c for c in others if c.is_given or (c.codes[lines] == c.codes[lines[:, :1]]).all()]
    signal = _signal(others, labels, lines, options.key)
    labels = [column for column in labels if column is not signal]

    def source(row: int, column: int) -> tuple[int, int]:
        if column < len(labels):
            return lines[row, 0], labels[column].place
        return lines[row, column - len(labels)], signal.place

    def gathered(cells: NDArray[Any]) -> NDArray[Any]:
        own = cells[lines[:, 0]][:, [column.place for column in labels]]
        return np.hstack([own, cells[lines, signal.place]])

    return Table(
        Grid(
            gathered(body.values),
            gathered(body.is_number),
            lambda r, c: body.text(*source(r, c)),
            lambda r, c: body.place(*source(r, c)),
        ),
        [column.name for column in labels] + [""] * axis.distinct_count(),
        np.r_[np.full(len(labels), np.nan), axis.distinct()],
        list(range(len(labels))),
        clues.unit_in(grid.text(row, axis.place) for row in range(headings)),
    )


def _column(body: Grid, index: int, name: str, is_numeric: bool, options: Options) -> _Column:
    import pandas as pd

    values = body.values[:, index] if is_numeric else np.array(body.column_text(index), object)
    is_given = index in options.labels or name in options.labels
    is_named = bool(LABEL_NAME.search(name) or BOOKKEEPING.fullmatch(name))
    codes = pd.factorize(values, use_na_sentinel=False)[0]
    return _Column(index, name, values, codes, is_given or is_named or not is_numeric, is_given)


def _repeated_axis(columns: list[_Column], numeric: int) -> _Column | None:
    usable = [
        column
        for column in columns
        if column.values.dtype != object and not column.is_given and column.distinct_count() > 3
        if np.isfinite(column.values[0])
    ]
    repeated = [column for column in usable if column.distinct_count() <= 0.6 * len(column.codes)]
    named = [
        c for c in usable if clues.names_the_axis(c.name) and not BOOKKEEPING.fullmatch(c.name)
    ]
    if found := [c for c in named if any(c is other for other in repeated)]:
        return found[0]
    for column in named[:1]:
        if clues.one_way_share(column.values) > 0.75 and clues.restart_of(column.values):
            raise ValueError(
                f"its column {column.name!r} starts again with other values, so its spectra do "
                "not share one axis; resample them onto one"
            )
    if numeric > _MOST_UNNAMED:
        return None
    repeated = [column for column in repeated if is_axis_like(column.distinct())]
    cycling = [column for column in repeated if column.cycles()]
    # A table sorted by its axis cycles through the spectra instead.
    sorted_by = [c for c in repeated if not c.is_label and (np.diff(c.codes) >= 0).all()]
    sorted_by = [column for column in sorted_by if not is_counter(column.distinct())]
    if plain := [
        c for c in cycling if not is_counter(c.distinct()) and not LABEL_NAME.search(c.name)
    ]:
        return plain[0]
    for column in sorted_by:
        spectra = len(column.codes) / column.distinct_count()
        if any(c.is_label and c.distinct_count() == spectra and c.cycles() for c in columns):
            return column
    if cycling and sorted_by:
        raise ValueError(
            f"it is a long table, and either column {cycling[0].place} or {sorted_by[0].place}, "
            "counting from 0, may be its axis; name the other with labels=[...]"
        )
    return next((column for column in cycling if not LABEL_NAME.search(column.name)), None)


def _lines_by_spectrum(body: Grid, axis: _Column, others: list[_Column]) -> NDArray[np.intp]:
    """(spectra, channels): the line that holds each point."""
    counts = np.bincount(axis.codes)
    usual = int(np.bincount(counts).argmax())
    if (counts != usual).any():
        line = int(np.argmax(counts[axis.codes] != usual))
        raise ValueError(
            f"it is a long table, but its spectra do not share one axis: most positions occur "
            f"{usual} times, and {body.text(line, axis.place)!r} at {body.place(line, axis.place)} "
            f"{counts[axis.codes[line]]}; complete the table, or use layout='rows' if each line "
            "is a spectrum"
        )
    lines = np.argsort(axis.codes, kind="stable").reshape(len(counts), usual).T
    # A column that has the same values at every channel tells the spectra apart.
    keys = [c.codes for c in others if np.ptp(np.sort(c.codes[lines], 0), axis=1).max() == 0]
    lines = np.lexsort([*keys, axis.codes]).reshape(len(counts), usual).T
    return lines[np.argsort(lines.min(1))]


def _signal(
    others: list[_Column], labels: list[_Column], lines: NDArray[np.intp], key: str | None
) -> _Column:
    numeric = {c.name or str(c.index): c for c in others if c.values.dtype != object}
    if key in numeric:
        return numeric[key]
    found = [
        name
        for name, column in numeric.items()
        if not any(column is label for label in labels)
        and not is_counter(column.values)  # the table's own index
        and (column.codes[lines] != column.codes[lines[0]]).any()  # or it is the axis again
    ]
    if len(found) == 1 and key is None:
        return numeric[found[0]]
    raise ValueError(
        "it is a long table, a line for each point; choose the column of its signal with key=, "
        f"from {found or list(numeric)}, or use layout='rows' if each line is a spectrum"
    )
