"""Sorts a table's cells into spectra, the axis and labels."""

import re

import numpy as np
from numpy.typing import NDArray

from odin_fast.data.reading import clues
from odin_fast.data.reading.cells import Line
from odin_fast.data.reading.clues import AXIS_NAME, LABEL_NAME, Options, is_axis_like, is_counter
from odin_fast.data.reading.grid import Grid, crop
from odin_fast.data.reading.layout import find_layout, named_axis_column, names_the_axis
from odin_fast.data.spectra import Spectra

_BROKEN_POSITION = re.compile(r"^([-+]?inf(inity)?|nan?|n/a|null|#.+)$|\d{3}", re.IGNORECASE)
Positions = NDArray[np.float64]  # each column's place on the axis; NaN if its heading gives none


def interpret(lines: list[Line], options: Options) -> Spectra:
    grid, headings = crop(lines)
    if (options.layout or find_layout(grid, headings)) == "columns":
        return _from_columns(grid, headings, options)
    body = grid.without(headings)
    names = grid.row_text(0) if headings else [""] * grid.values.shape[1]
    positions = clues.numbers_in(names)
    if np.isfinite(positions).mean() > 0.5:
        if options.header is False or not is_axis_like(positions[np.isfinite(positions)][1:]):
            return _from_rows(grid, [""] * len(names), np.full(len(names), np.nan), options)
        return _from_rows(body, names, positions, options)
    if options.header or (options.header is None and _starts_with_axis(body, bool(headings))):
        top = body.row_text(0)
        names = [below or above for above, below in zip(names, top, strict=True)]
        return _from_rows(body.without(1), names, clues.numbers_in(top), options)
    return _from_rows(body, names, clues.axis_in_names(names), options)


def _starts_with_axis(body: Grid, has_headings: bool) -> bool:
    """Whether the first row of numbers is the axis, and not a spectrum."""
    numbers = clues.numbers_in(body.row_text(0))
    numeric = np.flatnonzero(np.isfinite(numbers))
    if len(numeric) > 8 and not is_axis_like(numbers[numeric]):
        numeric = numeric[1:]  # the corner may hold a filler
    if len(body.values) < 2 or not is_axis_like(numbers[numeric]):
        return False
    names_a_column = any(
        LABEL_NAME.fullmatch(body.text(0, column)) or body.is_number[1:, column].all()
        for column in np.flatnonzero(~body.is_number[0, : numeric[0]]).tolist()
    )
    alike = np.mean([is_axis_like(row[numeric]) for row in body.values[1:20]])
    steps = np.diff(numbers[numeric])
    is_even = len(numeric) > 3 and np.ptp(steps) <= 0.02 * np.abs(steps).max()
    if names_a_column or (alike == 0 and len(numeric) > 5) or (is_even and alike < 1):
        return True
    if has_headings:
        return False
    raise ValueError("its first spectrum may be the axis; choose header=True or header=False")


def _from_columns(grid: Grid, headings: int, options: Options) -> Spectra:
    """Turned on its side, the axis column is a heading and each heading is a column of labels."""
    first = named_axis_column(grid, headings)
    if first is None:
        first = int(min(grid.without(headings).numeric_columns(), default=0))
    turned = grid.turned().without(first)
    width = turned.values.shape[1]
    names, positions = turned.row_text(0), turned.values[0].copy()
    positions[:headings] = np.nan
    has_axis = options.header
    if has_axis is None:
        known = positions[np.isfinite(positions)]
        has_axis = len(turned.values) > 1 and (is_axis_like(known) or is_axis_like(known[1:]))
    if not has_axis:
        names, positions = [""] * width, np.full(width, np.nan)
    for row, title in zip(range(headings), ("name", "unit"), strict=False):
        names[row] = title if not names[row] or AXIS_NAME.search(names[row]) else names[row]
    if not headings and AXIS_NAME.search(names[0]):
        names[0] = "name"
    labelled = options._replace(labels=[*options.labels, *range(headings)])
    spectra = _without_more_axes(turned, headings) if has_axis else turned
    return _from_rows(spectra, names, positions, labelled)


def _without_more_axes(turned: Grid, headings: int) -> Grid:
    """Some programs repeat the axis before each spectrum, or give it in a second unit."""
    axis, is_spectrum = turned.values[0, headings:], np.arange(len(turned.values)) > 0
    for row, values in enumerate(turned.values[1:, headings:], 1):
        named = [h for h in range(headings) if names_the_axis(turned.text(row, h))]
        if np.array_equal(values, axis, equal_nan=True):
            is_spectrum[row] = False
        elif named and is_axis_like(values[np.isfinite(values)]):
            if turned.text(row, named[0]) == turned.text(0, named[0]):
                raise ValueError(f"{turned.place(row, 0)} starts another axis; resample onto one")
            is_spectrum[row] = False
    return turned.only(is_spectrum)


def _from_rows(body: Grid, names: list[str], positions: Positions, options: Options) -> Spectra:
    if not len(body.values):
        raise ValueError("it has headings, but no spectra")
    is_label = _label_columns(body, names, positions, options.labels)
    channels = np.flatnonzero(~is_label)
    values = np.ascontiguousarray(body.values[:, channels])
    if not options.drop_bad_rows and not np.isfinite(values).all():
        row, channel = np.argwhere(~np.isfinite(values))[0].tolist()
        cell = body.text(row, channels[channel])
        raise ValueError(
            f"{body.place(row, channels[channel])} {f'has {cell[:40]!r}' if cell else 'is empty'}, "
            f"where a number should be (row {row}, channel {channel}, counting from 0); to leave "
            "out such rows use drop_bad_rows=True, or skip_rows if the table starts further down"
        )
    labels = {}
    for column in np.flatnonzero(is_label).tolist():
        texts, name = _column_text(body, column), names[column] or "label"
        if any(texts):
            labels[f"{name} {column}" if name in labels else name] = np.array(texts, object)
    axis = positions[channels]
    is_axis = np.isfinite(axis).all() and not (axis[0] == 0 and is_counter(axis))
    return Spectra(values, axis if is_axis else None, labels)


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
            texts = _column_text(body, column)
            is_inside = len(numeric) and numeric[0] < column < numeric[-1]
            is_label[column] |= not is_inside or 2 * sum(map(bool, texts)) > count
        if len(numeric) > 2 and count > 3 and is_counter(body.values[:, numeric[0]]):
            is_label[numeric[0]] = True

    if unknown := [label for label in given if label not in (*names, *range(width))]:
        raise ValueError(f"labels has {unknown[0]!r}, but there is no such column")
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
            raise ValueError(
                f"{body.place(int(body.is_number[:, column].argmax()), column)} has a number, but "
                f"its heading {names[column]!r} is no position on the axis; correct the table, or "
                f"use labels=[{column}] if those numbers are not a channel"
            )
    return is_label


def _column_text(body: Grid, column: int) -> list[str]:
    return [body.text(row, column) for row in range(len(body.values))]
