"""A rectangle of cells, which can be turned and cut and still say where each came from."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from odin_fast.io.reading.tables.cells import Texts


class Grid(NamedTuple):
    values: NDArray[np.float64]  # NaN where a cell is not a number
    is_number: NDArray[np.bool_]
    ids: NDArray[np.int32]
    texts: Texts
    decimal: str
    place: Callable[[int, int], str]  # where a cell is in the file

    def turned(self) -> "Grid":
        return self._rearranged(np.transpose, lambda r, c: (c, r))

    def without(self, rows: int) -> "Grid":
        return self._rearranged(lambda cells: cells[rows:], lambda r, c: (r + rows, c))

    def only(self, rows: NDArray[Any]) -> "Grid":
        if rows.dtype == bool and rows.all():
            return self
        kept = np.arange(len(self.values))[rows]
        return self._rearranged(lambda cells: cells[kept], lambda r, c: (kept[r], c))

    def gathered(self, rows: NDArray[Any], columns: NDArray[Any]) -> "Grid":
        """From the row and the column of each of its cells."""
        return self._rearranged(
            lambda cells: cells[rows, columns], lambda r, c: (rows[r, c], columns[r, c])
        )

    def _rearranged(
        self, change: Callable[[Any], Any], source: Callable[[int, int], Any]
    ) -> "Grid":
        (values, is_number, ids), place = map(change, self[:3]), self.place
        return Grid(
            values, is_number, ids, self.texts, self.decimal, lambda r, c: place(*source(r, c))
        )

    def text(self, row: int, column: int) -> str:
        return self.texts.one(self.ids[row, column])

    def row_text(self, row: int) -> list[str]:
        return [*map(self.texts.one, self.ids[row].tolist())]

    def column_text(self, column: int, stop: int | None = None) -> NDArray[Any]:
        return self.texts.of(self.ids[:stop, column])

    def numeric_columns(self) -> NDArray[np.intp]:
        return np.flatnonzero(2 * self.is_number.sum(0) >= max(len(self.values), 1))


class Table(NamedTuple):
    """A row for each spectrum, and what is known of each column."""

    body: Grid
    names: list[str]
    positions: NDArray[np.float64]  # on the axis; NaN where a heading gives none
    labels: list[str | int]  # columns that are known to be no channels
    unit: str | None
    headings: str | None = None  # the label that the headings of columns became; empty if none
