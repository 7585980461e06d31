"""Cuts a table out of the lines around it."""

import itertools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from odin_fast.io.reading.clues import is_axis_like, is_counter
from odin_fast.io.reading.room import require_room
from odin_fast.io.reading.tables.cells import Line

_SUMMARY = re.compile(
    r"\W*((total|sum|mean|average|stdev)|std|sd|min|max|median)[ :]*", re.IGNORECASE
)
_ROLES = {"class", "meta", "ignore", "weight"}  # the third heading row of Orange's tables


class Grid(NamedTuple):
    values: NDArray[np.float64]  # NaN where a cell is not a number
    is_number: NDArray[np.bool_]
    text: Callable[[int, int], str]
    place: Callable[[int, int], str]  # where a cell is in the file

    def turned(self) -> "Grid":
        text, place = self.text, self.place
        return Grid(
            self.values.T, self.is_number.T, lambda r, c: text(c, r), lambda r, c: place(c, r)
        )

    def without(self, rows: int) -> "Grid":
        return self.only(slice(rows, None))

    def only(self, rows: slice | NDArray[Any]) -> "Grid":
        kept = np.arange(len(self.values))[rows].tolist()
        return Grid(
            self.values[rows],
            self.is_number[rows],
            lambda r, c: self.text(kept[r], c),
            lambda r, c: self.place(kept[r], c),
        )

    def row_text(self, row: int) -> list[str]:
        return [self.text(row, column) for column in range(self.values.shape[1])]

    def column_text(self, column: int) -> list[str]:
        return [self.text(row, column) for row in range(len(self.values))]

    def numeric_columns(self) -> NDArray[np.intp]:
        return np.flatnonzero(2 * self.is_number.sum(0) >= max(len(self.values), 1))


class Table(NamedTuple):
    """A row for each spectrum, and what is known of each column."""

    body: Grid
    names: list[str]
    positions: NDArray[np.float64]  # on the axis; NaN where a heading gives none
    labels: list[str | int]  # columns that are known to be no channels
    unit: str | None


def crop(lines: list[Line]) -> tuple[Grid, int]:
    """The table without its preamble and footer, and how many rows of headings it starts with."""
    counts = np.array([line.is_number.sum() for line in lines], int)
    if not counts.any():
        raise ValueError("there is no table of numbers in it")
    typical = int(np.bincount(counts, counts).argmax())
    first, last = np.flatnonzero(counts >= max(min(typical, 2), typical / 2))[[0, -1]].tolist()
    # A row that was cut short, or has only its name left, is a bad row and not a footer or title.
    while last + 1 < len(lines) and (
        lines[last + 1].is_number[0]
        or counts[last + 1] > 1
        or _named_alike(lines[last], lines[last + 1])
    ):
        last += 1
    while first > 0 and _named_alike(lines[first], lines[first - 1]):
        first -= 1
    # Alone, "std" may be a standard.
    titles = (_SUMMARY.fullmatch(line.filled_cells()[0]) for line in lines[last:first:-1])
    summaries = list(itertools.takewhile(bool, titles))
    last -= len(summaries) * any(match and match[2] for match in summaries)
    width = max(len(line) for line in lines[first : last + 1])

    if (
        first
        and len(lines[first - 1]) > width + 1
        and len(lines[first - 1].filled_cells()) == width
    ):
        above = lines[first - 1]  # headings that were lined up with extra separators
        lines = [*lines[: first - 1], Line(above.number, above.filled_cells(), "."), *lines[first:]]

    def spans_the_table(index: int) -> bool:
        return max(width - 1, 2) <= len(lines[index]) <= width + 1

    below = range(first + 1, min(first + 4, len(lines)))
    if (
        first == last
        and width > 3
        and len(below) == 3
        and all(len(lines[i]) == width for i in below)
    ):
        raise ValueError(
            f"only line {lines[first].number} has numbers, and the table under it has none, but "
            f"cells such as {lines[first + 1].cell(width - 1)[:40]!r}"
        )
    top = first
    if first + 1 < last and counts[first + 1] == 0 and spans_the_table(first + 1):
        first += 2  # a heading of numbers, then a row of units or types
        if first < last and _ROLES.issuperset(lines[first].filled_cells()):
            first += 1
    else:
        while top > max(first - 2, 0) and spans_the_table(top - 1):
            top -= 1
    return _grid(lines[top : last + 1], width, first - top), first - top


def _named_alike(row: Line, other: Line) -> bool:
    """Such as s8 and s9."""
    (stem, numbers), (other_stem, _) = (re.subn(r"\d+", "#", x.cell(0)) for x in (row, other))
    return not row.is_number[0] and numbers > 0 and stem == other_stem


def _grid(lines: list[Line], width: int, headings: int) -> Grid:
    require_room("this table", 9.0 * len(lines) * width)
    shifts = [int(_lacks_corner(lines, width, headings))] + [0] * len(lines)
    values, is_number = np.full((len(lines), width), np.nan), np.zeros((len(lines), width), bool)
    for row, line in enumerate(lines):
        filled = slice(shifts[row], shifts[row] + len(line))
        values[row, filled], is_number[row, filled] = line.values[:width], line.is_number[:width]
    return Grid(
        values,
        is_number,
        lambda r, c: lines[r].cell(c - shifts[r]) if c >= shifts[r] else "",
        lambda r, c: f"line {lines[r].number}, column {c + 1}",
    )


def _lacks_corner(lines: list[Line], width: int, headings: int) -> bool:
    """R writes no heading above the row names, and others none above the axis or the times."""
    top, body = lines[0], lines[max(headings, 1) :]
    if len(top) != width - 1 or not body:
        return False
    column = next(c for c in range(width) if body[0].cell(c))
    if not top.cell(column) or not (headings or top.is_number[column]):
        return False
    under = np.array([line.values[min(column, len(line) - 1)] for line in body])
    is_second_axis = len(under) > 5 and is_axis_like(under) and is_axis_like(top.values[column:])
    return bool(np.isnan(under).all()) or is_counter(under) or is_second_axis
