"""Long tables, which have a line for each point, and spectra stacked one under another."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from odin_fast.errors import Option, OptionError
from odin_fast.io.reading import clues
from odin_fast.io.reading.clues import is_counter
from odin_fast.io.reading.options import Options, cannot_apply
from odin_fast.io.reading.paths import listed
from odin_fast.io.reading.tables.grid import Grid, Table
from odin_fast.io.reading.tables.long_axis import Column, repeated_axis

_POSITION = re.compile(r"(pos_?)?[xy](_?pos)?", re.IGNORECASE)
_OR_ROWS = Option("layout", "rows"), " if each line is a spectrum"


def pivoted(grid: Grid, headings: int, options: Options) -> Table | None:
    """A row for each spectrum, or None if this is no long table."""
    body, width = grid.without(headings), grid.values.shape[1]
    numeric = body.numeric_columns()
    if options.layout == "rows" or not len(numeric) or not body.is_number[0, numeric].any():
        return None
    names = grid.row_text(0) if headings else [""] * width
    positions = clues.axis_in_names(names, grid.decimal)
    if np.isfinite(positions).any() and not is_counter(positions[np.isfinite(positions)]):
        return None
    place = [c for c in numeric.tolist() if _POSITION.fullmatch(names[c])]
    if len(numeric) > 3 and clues.is_a_map(body.values[:, place]):
        return None  # each line is a pixel, with several values
    # Less any text between blocks.
    is_point = (np.count_nonzero(body.ids, 1) > 1) & body.is_number[:, numeric].any(1)
    if is_point.sum() < 4:
        return None
    body, given = body.only(is_point), {*options.labels, *options.variables}
    texts = set(range(width)) - set(numeric.tolist())
    columns = [
        Column(
            c,
            name,
            _labels_or_positions(body, c, name) if c in texts else body.values[:, c],
            bool({c, name} & given),
        )
        for c, name in enumerate(names)
    ]
    if (axis := repeated_axis(columns)) is None:
        return None
    if options.header is False:
        raise cannot_apply(Option("header", False), "it is a long table, a line for each point")
    others = [column for column in columns if column is not axis]
    lines = _lines_by_spectrum(body, axis, others)
    labels = [c for c in others if c.is_given or (c.codes[lines] == c.codes[lines[:, :1]]).all()]
    signals = _signals(others, labels, lines, options)
    places = [column.place for column in labels if column not in signals]
    known = [names[place] for place in places] + ["name"] * (len(signals) > 1 and headings > 0)
    positions = axis.values[lines[0]]
    if is_counter(positions) and not clues.names_the_axis(axis.name):
        positions = positions - positions[0]  # which is no axis

    # Where in the grid each cell of the result is. A signal's name is in the first row.
    points = np.flatnonzero(is_point).astype(np.int32)[lines].repeat(len(signals), 0) + headings
    rows = np.hstack([points.min(1, keepdims=True).repeat(len(known), 1), points])
    sources = np.resize(np.array([s.place for s in signals], np.int32), (len(rows), 1))
    sources = sources.repeat(rows.shape[1], 1)
    rows[:, len(places) : len(known)], sources[:, : len(places)] = 0, places
    return Table(
        grid.gathered(rows, sources),
        known + [""] * len(positions),
        np.r_[np.full(len(known), np.nan), positions],
        [*range(len(known)), *(c for c in options.labels if c not in (*places, *known))],
        clues.unit_in(grid.column_text(axis.place, headings)),
    )


def _labels_or_positions(body: Grid, column: int, name: str) -> NDArray[Any]:
    """Melting a wide table leaves its headings, such as X400, in a column."""
    texts = body.column_text(column)
    if name.lower() in ("variable", "name", "key") or clues.names_the_axis(name):
        distinct = list(dict.fromkeys(texts))
        positions = clues.axis_in_names(distinct, body.decimal)
        if np.isfinite(positions).all() and (
            name.lower() == "variable" or not is_counter(positions)
        ):
            return np.array([*map(dict(zip(distinct, positions, strict=True)).get, texts)])
    # A name may be given only on its spectrum's first line.
    return texts[np.maximum.accumulate(np.arange(len(texts)) * (body.ids[:, column] > 0))]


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


def _signals(
    others: list[Column], labels: list[Column], lines: NDArray[np.intp], options: Options
) -> list[Column]:
    numeric = [(c.name or str(c.place), c) for c in others if not c.is_text]
    if chosen := [column for name, column in numeric if name == options.key]:
        return chosen
    found = [
        (name, column)
        for name, column in numeric
        if column not in labels
        and not is_counter(column.values)  # the table's own index
        and (column.codes[lines] != column.codes[lines[0]]).any()  # or it is the axis again
    ]
    if options.key is None and (len(found) == 1 or (found and options.layout == "columns")):
        return [column for _, column in found]
    raise OptionError(
        "it is a long table, a line for each point; choose the column of its signal with ",
        Option("key"),
        f", from {listed([repr(name) for name, _ in found or numeric], 16)}; use ",
        Option("layout", "columns"),
        " if each of those holds spectra, or ",
        *_OR_ROWS,
    )
