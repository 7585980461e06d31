"""The lines of a table, each with its cells' text and their values."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from odin_fast.io.reading.numbers import Number, to_number

_JOINT = "\x1f"
_FEW = 8


class Line:
    """Its text is kept as one string, as a list of cells takes ten times the memory."""

    __slots__ = ("_edges", "_is_typed", "_text", "is_number", "number", "values")

    def __init__(self, number: int, cells: Sequence[str], decimal: str) -> None:
        self.number, self._text = number, _JOINT.join(cells)
        self._edges: NDArray[np.intp] | None = None
        has_types = Number in map(type, cells)
        self._is_typed = [isinstance(cell, Number) for cell in cells] if has_types else None
        convert = _one_by_one if has_types and decimal != "." else _values
        self.values, self.is_number = convert(cells, decimal)  # NaN where a cell is not a number

    def __len__(self) -> int:
        return len(self.values)

    def cell(self, index: int) -> str:
        if index >= len(self):
            return ""
        if len(self) <= _FEW or index < 3:  # labels, which do not repay an index
            text = self._text.split(_JOINT, index + 1)[index]
        else:
            if self._edges is None:
                self._edges = np.cumsum([0, *(len(c) + 1 for c in self._text.split(_JOINT))])
            text = self._text[self._edges[index] : self._edges[index + 1] - 1]
        return Number(text) if self._is_typed and self._is_typed[index] else text

    def filled_cells(self) -> list[str]:
        return list(filter(None, self._text.split(_JOINT)))


def parse(rows: Iterable[list[str]], decimal: str, skipped: int) -> list[Line]:
    """The rows that are not blank, less their trailing separators."""
    lines = []
    for number, row in enumerate(rows, skipped + 1):
        cells = stripped(row)
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            lines.append(Line(number, cells, decimal))
    return lines


def stripped(row: list[str]) -> list[str]:
    return [cell if type(cell) is Number else cell.strip() for cell in row]


def _values(cells: Sequence[str], decimal: str) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Halves the row around any cells that are not plain numbers, so the rest convert at once."""
    text = _JOINT.join(cells)
    if "_" not in text and (decimal == "." or "." not in text):
        try:
            values = np.array(text.replace(decimal, ".").split(_JOINT), np.float64)
            return values, np.ones(len(cells), bool)
        except ValueError:
            pass
    if len(cells) <= _FEW:
        return _one_by_one(cells, decimal)
    halves = _values(cells[: len(cells) // 2], decimal), _values(cells[len(cells) // 2 :], decimal)
    return np.concatenate([h[0] for h in halves]), np.concatenate([h[1] for h in halves])


def _one_by_one(
    cells: Sequence[str], decimal: str
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    numbers = [to_number(cell, decimal) for cell in cells]
    return np.array(numbers, np.float64), np.array([number is not None for number in numbers])
