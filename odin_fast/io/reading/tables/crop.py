"""Cuts a table out of the lines around it."""

import itertools
import re
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from odin_fast.io.reading.clues import is_axis_like, is_counter
from odin_fast.io.reading.room import require_room
from odin_fast.io.reading.tables.cells import Cells
from odin_fast.io.reading.tables.grid import Grid

_SUMMARY = re.compile(
    r"\W*((total|sum|mean|average|stdev)|std|sd|min|max|median)[ :]*", re.IGNORECASE
)
_ROLES = {"class", "meta", "ignore", "weight"}  # the third heading row of Orange's tables


@np.errstate(over="ignore", invalid="ignore")
def crop(cells: Cells) -> tuple[Grid, int]:
    """The table without its preamble and footer, and how many rows of headings it starts with."""
    if not cells.is_number.any():
        raise ValueError("there is no table of numbers in it")
    lines = _Lines(cells)
    first, last = lines.rows()
    width = int(lines.lengths[first : last + 1].max())
    below = lines.lengths[first + 1 : first + 4].tolist()
    if first == last and width > 3 and below == [width] * 3:
        raise ValueError(
            f"only line {cells.numbers[first]} has numbers, and the table under it has none, "
            f"but cells such as {lines.text(first + 1)[-1][:40]!r}"
        )
    top, first = lines.headings(first, last, width)
    ids, numbers = _ids(cells, top, first, last + 1, width), cells.numbers[top:]
    grid = Grid(
        cells.values[ids],
        cells.is_number[ids],
        ids,
        cells.texts,
        cells.decimal,
        lambda r, c: f"line {numbers[r]}, column {c + 1}",
    )
    if cells.lengths[top] == width - 1 and _lacks_corner(grid, first - top):
        for part in (grid.values, grid.is_number, grid.ids):
            part[0] = np.roll(part[0], 1)
    return grid, first - top


class _Lines:
    def __init__(self, cells: Cells) -> None:
        starts, is_number = cells.starts[:-1], cells.is_number[cells.ids]
        self.text, self.lengths, self.opens_with_number = (
            cells.line,
            cells.lengths,
            is_number[starts],
        )
        self.counts = np.add.reduceat(is_number, starts, dtype=np.int32)  # of numbers
        tally = np.bincount(self.counts)
        self.usual = int(np.argmax(tally * np.arange(len(tally))))
        is_usual = self.counts == self.usual
        example = int(np.flatnonzero(is_usual)[tally[self.usual] // 2])
        margin = int(np.argmax(cells.ids_of(example) > 0))
        is_plain = is_number[starts + np.minimum(margin, self.lengths - 1)]
        # Where rows start with a number, what starts with text above or below them is no row.
        self.core = range(len(is_plain))
        if 2 * np.sum(is_plain & is_usual) > tally[self.usual]:
            start, end = np.flatnonzero(is_plain & is_usual)[[0, -1]].tolist()
            self.core = range(start, end + 1)
        self.is_remark = ~is_plain
        self.is_remark[self.core.start : self.core.stop] = False
        for line in np.flatnonzero(self.is_remark & (self.counts > 0)).tolist():
            is_beside = line in (self.core.start - 1, self.core.stop)
            may_hold_labels = is_beside or self.spans(line, self.lengths[example])
            self.counts[line] *= may_hold_labels and "=" not in "".join(self.text(line))

    def rows(self) -> tuple[int, int]:
        """The first and the last line with a row's worth of numbers."""
        is_row = self.counts >= max(min(self.usual, 2), self.usual / 2)
        first, last = np.flatnonzero(is_row)[[0, -1]].tolist()
        # A row that was cut short, or has only its name left, is a bad row and no footer or title.
        while last + 1 < len(is_row) and (
            self.opens_with_number[last + 1]
            or self.counts[last + 1] > 1
            or self.are_named_alike(last, last + 1)
        ):
            last += 1
        while first > 0 and self.are_named_alike(first, first - 1):
            first -= 1
        # Alone, "std" may be a standard.
        titles = (_SUMMARY.fullmatch(self.filled(line)[0]) for line in range(last, first, -1))
        summaries = list(itertools.takewhile(bool, titles))
        return first, last - len(summaries) * any(match and match[2] for match in summaries)

    def headings(self, first: int, last: int, width: int) -> tuple[int, int]:
        """Where they start and stop. Rows of units, types or notes under them are among them."""

        def is_note(line: int) -> bool:
            is_units = line == first + 1 and self.spans(line, width)
            is_remark = self.is_remark[first] and self.is_remark[line]
            return not self.counts[line] and (
                is_units or is_remark or _ROLES.issuperset(self.filled(line))
            )

        if notes := _count_while(map(is_note, range(first + 1, last))):  # a heading of numbers
            return first, first + 1 + notes
        above = range(first - 1, -1, -1)
        if above and self.lengths[first - 1] > width + 1 and len(self.filled(first - 1)) == width:
            return first - 1, first
        notes = _count_while(self.is_remark[n] and len(self.filled(n)) == 1 for n in above[:3])
        if width <= 3 or notes == first or self.lengths[first - notes - 1] != width:
            notes = 0  # so narrow a line may be any of a preamble's
        count = _count_while(self.spans(line, width) for line in above[notes : notes + 2])
        return first - notes - count, first

    def spans(self, line: int, width: int) -> bool:
        return bool(max(width - 1, 2) <= self.lengths[line] <= width + 1)

    def filled(self, line: int) -> list[str]:
        return list(filter(None, self.text(line)))

    def are_named_alike(self, row: int, other: int) -> bool:
        """Such as s8 and s9."""
        (stem, count), (other_stem, _) = (
            re.subn(r"\d+", "#", self.text(n)[0]) for n in (row, other)
        )
        return not self.opens_with_number[row] and count > 0 and stem == other_stem


def _count_while(conditions: Iterable[object]) -> int:
    return len(list(itertools.takewhile(bool, conditions)))


def _ids(cells: Cells, top: int, first: int, stop: int, width: int) -> NDArray[np.int32]:
    require_room("this table", 22.0 * (stop - top) * width)
    ids, is_there = (
        np.zeros((stop - top, width), np.int32),
        np.arange(width) < cells.lengths[first:stop, None],
    )
    ids[first - top :][is_there] = cells.ids[cells.starts[first] : cells.starts[stop]]
    for row, heading in enumerate(map(cells.ids_of, range(top, first))):
        # Headings may be lined up with extra separators.
        heading = (
            heading[heading > 0]
            if len(heading) > width + 1 and np.count_nonzero(heading) == width
            else heading[:width]
        )
        ids[row, : len(heading)] = heading
    return ids


def _lacks_corner(grid: Grid, headings: int) -> bool:
    """R writes no heading above the row names, and others none above the axis or the times."""
    body = grid.without(max(headings, 1))
    if not len(body.values):
        return False
    column = int(np.argmax(body.ids[0] > 0))
    if not grid.text(0, column) or not (headings or grid.is_number[0, column]):
        return False
    under, top = body.values[:, column], grid.values[0, column:-1]
    is_second_axis = len(under) > 5 and is_axis_like(under) and is_axis_like(top)
    return bool(np.isnan(under).all()) or is_counter(under) or is_second_axis
