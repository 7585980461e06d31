"""Finds the axis of a table that has a row for each spectrum, or a column."""

import numpy as np
from numpy.typing import NDArray

from odin_fast.errors import Option, OptionError
from odin_fast.io.reading import clues
from odin_fast.io.reading.clues import (
    AXIS_NAME,
    BOOKKEEPING,
    LABEL_NAME,
    is_axis_like,
    is_counter,
    names_the_axis,
    surely_names_the_axis,
)
from odin_fast.io.reading.numbers import numbers_in
from odin_fast.io.reading.tables.grid import Grid, Table
from odin_fast.io.reading.tables.layout import named_axis_column

# What a wavelength in nm or µm divides to give cm-1, eV or THz.
_CONVERSIONS = 1e7, 1e4, 1239.842, 1.239842, 299792.458


def by_rows(grid: Grid, headings: int, header: bool | None) -> Table:
    body, width = grid.without(headings), grid.values.shape[1]
    names = grid.row_text(0) if headings else [""] * width
    positions = numbers_in(names)
    if np.isfinite(positions).mean() > 0.5:
        if header is False or not is_axis_like(positions[np.isfinite(positions)][1:]):
            return Table(grid, [""] * width, np.full(width, np.nan), [], None)
    elif header or (header is None and _starts_with_axis(body, bool(headings))):
        top = body.row_text(0)
        names = [below or above for above, below in zip(names, top, strict=True)]
        body, positions = body.without(1), numbers_in(top)
    else:
        positions = clues.axis_in_names(names)
    unit = clues.unit_in([*filter(names_the_axis, names[:2]), names[width // 2]])
    return Table(_without_axis_rows(body, names, positions), names, positions, [], unit)


def _starts_with_axis(body: Grid, has_headings: bool) -> bool:
    """Whether the first row of numbers is the axis, and not a spectrum."""
    numbers = numbers_in(body.row_text(0))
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
    raise OptionError(
        "its first spectrum may be the axis; choose ",
        Option("header", True),
        " or ",
        Option("header", False),
    )


def _without_axis_rows(body: Grid, names: list[str], positions: NDArray[np.float64]) -> Grid:
    """The axis may follow in a second unit, or come again where files were joined."""
    on_axis = np.flatnonzero(np.isfinite(positions))
    if len(on_axis) < 4 or len(body.values) < 2:
        return body
    axis, is_spectrum = positions[on_axis], np.ones(len(body.values), bool)
    corner = next(filter(names.__getitem__, range(on_axis[0])), on_axis[0] - 1)
    for row, values in enumerate(body.values[:, on_axis]):
        title = body.text(row, corner) if corner >= 0 else ""
        if np.array_equal(values, axis):
            is_spectrum[row] = False
        elif title and title == names[corner] and is_axis_like(values):
            raise ValueError(f"{body.place(row, 0)} starts another axis; resample onto one")
        elif row < 2 and is_axis_like(values) and not is_axis_like(body.values[-1, on_axis]):
            is_spectrum[row] = not (surely_names_the_axis(title) or _is_another_scale(values, axis))
    return body if is_spectrum.all() else body.only(is_spectrum)


def _is_another_scale(values: NDArray[np.float64], axis: NDArray[np.float64]) -> bool:
    """Pixel numbers, or wavenumbers or energies beside wavelengths."""
    if len(axis) < 8 or not is_axis_like(values):
        return False
    if is_counter(values) or not axis.all():
        return is_counter(values)
    slope, offset = np.polyfit(1 / axis, values, 1)
    is_exact = np.abs(slope / axis + offset - values).max() < 0.01 * np.ptp(values)
    return bool(is_exact and np.isclose(abs(slope), _CONVERSIONS, rtol=0.005).any())


def by_columns(grid: Grid, headings: int, header: bool | None) -> Table:
    """Turned on its side, the axis column is a heading and each heading is a column of labels."""
    first = named_axis_column(grid, headings)
    if first is None:
        first = int(min(grid.without(headings).numeric_columns(), default=0))
    # What comes before the axis is an index, a setting or text, unless it looks like a spectrum.
    body = grid.without(headings)
    early = [c for c in body.numeric_columns().tolist() if c < first and _varies(body.values[:, c])]
    turned = grid.turned().only(np.r_[first, early, first + 1 : grid.values.shape[1]].astype(int))
    width = turned.values.shape[1]
    names, positions = turned.row_text(0), turned.values[0].copy()
    positions[:headings] = np.nan
    unit = clues.unit_in(names[: max(headings, 1)])
    if header is None:
        known = positions[np.isfinite(positions)]
        header = len(turned.values) > 1 and (is_axis_like(known) or is_axis_like(known[1:]))
    if header:
        turned, is_paired = _spectra_beside_axis(turned, headings)
    else:
        names, positions, is_paired = [""] * width, np.full(width, np.nan), False
    for row, title in zip(range(headings), ("name", "unit"), strict=False):
        if is_paired or not names[row] or AXIS_NAME.search(names[row]):
            names[row] = title
    if not headings and AXIS_NAME.search(names[0]):
        names[0] = "name"
    return Table(turned, names, positions, list(range(headings)), unit)


def _varies(values: NDArray[np.float64]) -> bool:
    steps = np.diff(values[np.isfinite(values)])
    return bool((steps > 0).any() and (steps < 0).any()) and not is_axis_like(values)


def _spectra_beside_axis(turned: Grid, headings: int) -> tuple[Grid, bool]:
    """Leaves out the axis, in whatever units and however often it comes, and the instrument's
    bookkeeping. Also says whether each spectrum has a copy of the axis, which may bear its name."""
    axis, rows = turned.values[0, headings:], turned.values[:, headings:]
    is_copy = np.array([np.array_equal(values, axis, equal_nan=True) for values in rows])
    is_spectrum, is_constant = ~is_copy, (rows == rows[:, :1]).all(1) & (len(axis) > 5)
    has_bookkeeping = False
    for row in np.flatnonzero(is_spectrum).tolist():
        titles = [turned.text(row, heading) for heading in range(headings)]
        named = [
            heading
            for heading, title in enumerate(titles)
            if surely_names_the_axis(title)
            or (names_the_axis(title) and title == turned.text(0, heading))
        ]
        values = rows[row][np.isfinite(axis)]
        if named and is_axis_like(values[np.isfinite(values)]):
            if titles[named[0]] == turned.text(0, named[0]):
                raise ValueError(f"{turned.place(row, 0)} starts another axis; resample onto one")
            is_spectrum[row] = False
        elif len(rows) > 2 and _is_bookkeeping(values, titles):
            is_spectrum[row], has_bookkeeping = False, True
        elif row == 1 and len(rows) > 2 and not is_axis_like(rows[-1]):
            is_spectrum[row] = not _is_another_scale(values, axis[np.isfinite(axis)])
    # Beside one spectrum and its bookkeeping, a constant is a setting; but zeros may be a blank.
    if has_bookkeeping and np.sum(is_spectrum & ~is_constant) == 1:
        is_spectrum &= ~(is_constant & rows.any(1))
    is_paired = bool(is_copy[1:].any())

    def text(row: int, column: int) -> str:
        own = turned.text(row, column)
        inherits = is_paired and column < headings and not own and is_copy[row - 1]
        return turned.text(row - 1, column) if inherits else own

    return turned._replace(text=text).only(is_spectrum), is_paired


def _is_bookkeeping(values: NDArray[np.float64], titles: list[str]) -> bool:
    if len(values) <= 5:
        return False
    steps = np.diff(values)
    is_named = any(BOOKKEEPING.fullmatch(t) and (len(t) > 1 or values.any()) for t in titles)
    return is_counter(values) or (is_named and bool((steps == steps[0]).all()))
