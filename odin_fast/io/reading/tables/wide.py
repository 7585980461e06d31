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
from odin_fast.io.reading.numbers import positions_in
from odin_fast.io.reading.paths import listed
from odin_fast.io.reading.tables.grid import Grid, Table
from odin_fast.io.reading.tables.layout import axis_column

# What a wavelength in nm or µm divides to give cm-1, eV or THz.
_CONVERSIONS = 1e7, 1e4, 1239.842, 1.239842, 299792.458
_MAY_BE_THE_AXIS = (
    "its first spectrum may be the axis; choose ",
    Option("header", True),
    " or ",
    Option("header", False),
)


def by_rows(grid: Grid, headings: int, header: bool | None) -> Table:
    body, width = grid.without(headings), grid.values.shape[1]
    names = grid.row_text(0) if headings else [""] * width
    positions = positions_in(names, grid.decimal)
    known = positions[np.isfinite(positions)]
    named = clues.axis_in_names(names, grid.decimal)
    is_named = np.isfinite(named).any() and not is_counter(named[np.isfinite(named)])
    if len(known) > width / 2:
        if header is False or not (header or clues.may_be_axis(known)):
            return Table(grid, [""] * width, np.full(width, np.nan), [], None)
    elif header or (header is None and not is_named and _starts_with_axis(body, bool(headings))):
        top = body.row_text(0)
        names = [below or above for above, below in zip(names, top, strict=True)]
        body, positions = body.without(1), positions_in(top, grid.decimal)
    else:
        positions = named
    unit = clues.unit_in([*filter(names_the_axis, names[:2]), names[width // 2]])
    return Table(_without_axis_rows(body, names, positions), names, positions, [], unit)


def _starts_with_axis(body: Grid, has_headings: bool) -> bool:
    """Whether the first row of numbers is the axis, and not a spectrum."""
    numbers = positions_in(body.row_text(0), body.decimal)
    numeric = np.flatnonzero(np.isfinite(numbers))
    if len(body.values) < 2 or len(numeric) < 2:
        return False
    if not is_axis_like(numbers[numeric]) and clues.may_be_axis(numbers[numeric]):
        numeric = numeric[1:-1]
    row, others = numbers[numeric], body.values[1:20, numeric]
    if not is_axis_like(row):
        # Rounding, or detectors that overlap, may leave an axis far from running one way.
        is_apart = not ((others >= row.min()) & (others <= row.max())).any()
        if is_apart and len(row) > 8 and abs(np.corrcoef(row, np.arange(len(row)))[0, 1]) > 0.95:
            raise OptionError(*_MAY_BE_THE_AXIS)
        return False
    names_a_column = any(
        LABEL_NAME.fullmatch(body.text(0, column)) or body.is_number[1:, column].all()
        for column in np.flatnonzero(~body.is_number[0, : numeric[0]]).tolist()
    )
    alike, steps = np.mean([*map(is_axis_like, others)]), np.diff(row)
    is_even = len(row) > 3 and np.ptp(steps) <= 0.02 * np.abs(steps).max()
    is_alone = (alike == 0 and len(row) > 5) or (is_even and alike < 1)
    if names_a_column or is_alone or clues.stands_out(row, others):
        return True
    if has_headings:
        return False
    raise OptionError(*_MAY_BE_THE_AXIS)


def _without_axis_rows(body: Grid, names: list[str], positions: NDArray[np.float64]) -> Grid:
    """The axis may follow in a second unit, or come again where files were joined."""
    on_axis = np.flatnonzero(np.isfinite(positions))
    if len(on_axis) < 4:
        return body
    axis, rows = positions[on_axis], body.values[:, on_axis]
    is_spectrum = (rows != axis).any(1)
    corner = next(filter(names.__getitem__, range(on_axis[0])), on_axis[0] - 1)
    titles = body.column_text(corner) if corner >= 0 else [""] * len(rows)
    for row, (title, values) in enumerate(zip(titles, rows, strict=True)):
        if is_spectrum[row] and title and title == names[corner] and is_axis_like(values):
            raise ValueError(f"{body.place(row, 0)} starts another axis; resample onto one")
        if row < 2 and is_axis_like(values) and not is_axis_like(rows[-1]):
            is_spectrum[row] &= not (
                surely_names_the_axis(title) or _is_another_scale(values, axis)
            )
    return body.only(is_spectrum)


def _is_another_scale(values: NDArray[np.float64], axis: NDArray[np.float64]) -> bool:
    """Pixel numbers, or wavenumbers or energies beside wavelengths."""
    if len(axis) < 8 or not is_axis_like(values):
        return False
    if is_counter(values) or not axis.all():
        return is_counter(values)
    slope, offset = np.polyfit(1 / axis, values, 1)
    is_exact = np.abs(slope / axis + offset - values).max() < 0.01 * np.ptp(values)
    return bool(is_exact and np.isclose(abs(slope), _CONVERSIONS, rtol=0.005).any())


def by_columns(grid: Grid, headings: int, header: bool | None, key: str | None) -> Table:
    """Turned on its side, the axis column is a heading and each heading is a column of labels."""
    body = grid.without(headings)
    numeric = body.numeric_columns().tolist()
    first = None if header is False else axis_column(grid, headings)
    if first is None:
        first = min(numeric, default=0)
        ramps = [c for c in clues.ramp_columns(body.values) if not is_counter(body.values[:, c])]
        left = body.values[np.isfinite(body.values[:, first]), first]
        if (
            len(ramps) == 1
            and header is not False
            and (not clues.may_be_axis(left) or is_counter(left))
        ):
            first = ramps[0]
    # What comes before the axis is an index, a setting or text, unless it looks like a spectrum.
    early = [
        c for c in numeric if c < first and (_varies(body.values[:, c]) or first == numeric[-1])
    ]
    later = [c for c in range(first + 1, grid.values.shape[1]) if not _is_remarks(body, c)]
    places = np.array([first, *early, *later])
    turned = grid.turned().only(places)
    width = turned.values.shape[1]
    names, positions = turned.row_text(0), turned.values[0].copy()
    positions[:headings] = np.nan
    unit = clues.unit_in(names[: max(headings, 1)])
    if header is None:
        known = positions[np.isfinite(positions)]
        header = len(turned.values) > 1 and clues.may_be_axis(known)
    if header:
        turned, is_spectrum, is_paired = _spectra_beside_axis(turned, headings)
    else:
        names, positions, is_paired = [""] * width, np.full(width, np.nan), False
        is_spectrum = np.ones(len(places), bool)
    if key is not None:
        is_spectrum = _chosen(turned, headings, is_spectrum, places, key)
    for row, title in zip(range(headings), ("name", "unit"), strict=False):
        if is_paired or not names[row] or AXIS_NAME.search(names[row]):
            names[row] = title
    if not headings and AXIS_NAME.search(names[0]):
        names[0] = "name"
    top = (None if turned.is_number[1:, 0].any() else names[0]) if headings else ""
    return Table(turned.only(is_spectrum), names, positions, list(range(headings)), unit, top)


def _chosen(
    turned: Grid, headings: int, is_spectrum: NDArray[np.bool_], places: NDArray[np.intp], key: str
) -> NDArray[np.bool_]:
    """By any of a column's headings, or by its position if there are none."""
    titles = [*map(turned.column_text, range(headings))] or [places.astype(str)]
    is_chosen = is_spectrum & (np.array(titles, object) == key).any(0)
    if not is_chosen.any():
        found = listed([*dict.fromkeys(map(repr, np.array(titles, object).T[is_spectrum].flat))])
        raise OptionError(Option("key"), f" must be one of {found}, and not {key!r}")
    return is_chosen


def _is_remarks(body: Grid, column: int) -> bool:
    has_numbers = body.is_number[:, column].any()
    return not has_numbers and any(text[:1].isalpha() for text in body.column_text(column))


def _varies(values: NDArray[np.float64]) -> bool:
    steps = np.diff(values[np.isfinite(values)])
    return bool((steps > 0).any() and (steps < 0).any()) and not is_axis_like(values)


def _spectra_beside_axis(turned: Grid, headings: int) -> tuple[Grid, NDArray[np.bool_], bool]:
    """Leaves out the axis, in whatever units and however often it comes, and the instrument's
    bookkeeping. Also says whether each spectrum has a copy of the axis, which may bear its name."""
    axis, rows = turned.values[0, headings:], turned.values[:, headings:]
    is_copy = np.array([np.array_equal(values, axis, equal_nan=True) for values in rows])
    is_spectrum, is_constant = ~is_copy, (rows == rows[:, :1]).all(1) & (len(axis) > 5)
    has_bookkeeping, tops = False, [*map(turned.column_text, range(headings))]
    for row in np.flatnonzero(is_spectrum).tolist():
        titles = [top[row] for top in tops]
        named = [
            heading
            for heading, title in enumerate(titles)
            if surely_names_the_axis(title) or (names_the_axis(title) and title == tops[heading][0])
        ]
        values = rows[row][np.isfinite(axis)]
        if named and is_axis_like(values[np.isfinite(values)]):
            if titles[named[0]] == tops[named[0]][0]:
                raise ValueError(f"{turned.place(row, 0)} starts another axis; resample onto one")
            is_spectrum[row] = False
        elif len(rows) > 2 and _is_bookkeeping(values, titles):
            is_spectrum[row], has_bookkeeping = False, True
        elif row == 1 and len(rows) > 2 and not is_axis_like(rows[-1]):
            is_spectrum[row] = not _is_another_scale(values, axis[np.isfinite(axis)])
    # Beside one spectrum and its bookkeeping, a constant is a setting; but zeros may be a blank.
    if has_bookkeeping and np.sum(is_spectrum & ~is_constant) == 1:
        is_spectrum &= ~(is_constant & rows.any(1))
    if is_paired := bool(is_copy[1:].any()):
        lines, columns = np.mgrid[: len(rows), : turned.values.shape[1]]
        for heading, top in enumerate(tops):
            lines[1:, heading] -= is_copy[:-1] & (top[1:] == "")
        turned = turned.gathered(lines, columns)
    return turned, is_spectrum, is_paired


def _is_bookkeeping(values: NDArray[np.float64], titles: list[str]) -> bool:
    if len(values) <= 5:
        return False
    steps = np.diff(values)
    is_named = any(BOOKKEEPING.fullmatch(t) and (len(t) > 1 or values.any()) for t in titles)
    return is_counter(values) or (is_named and bool((steps == steps[0]).all()))
