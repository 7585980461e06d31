"""Numbers as people write them, with either decimal mark."""

import re
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from odin_fast.errors import Option, OptionError

CHOOSE_A_MARK = "; choose ", Option("decimal", ","), " or ", Option("decimal", ".")
_NUMBER = re.compile(r"[-+\u2212]?(?:\d[\d.,]*|[.,]\d+)(?:e[-+]?\d+)?|[-+]?(?:nan|inf)", re.I)
# Numbers with thousands separators, for each decimal mark.
_GROUPED = {
    decimal: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{group} '\xa0\u202f]\d{{3}})+([{decimal}]\d*)?")
    for decimal, group in (".,", ",.")
}


class Number(str):
    """The text of what a file stores as a number, and so has no locale."""

    __slots__ = ()


def as_cell(value: object) -> str:
    if isinstance(value, str):
        return value
    is_number = isinstance(value, int | float | np.number) and not isinstance(value, bool)
    return Number(value) if is_number else str(value)


def to_number(cell: str, decimal: str) -> float | None:
    if isinstance(cell, Number):
        return float(cell)
    if cell in ("NA", "N/A", "n/a", "#N/A", "null"):
        return np.nan  # a missing number, and so not a heading or a label
    cell = cell.replace("\u2212", "-")
    if _GROUPED[decimal].fullmatch(cell):
        cell = re.sub(rf"[^-\d{decimal}]", "", cell)
    if "_" in cell or (decimal == "," and "." in cell):
        return None
    try:
        return float(cell.replace(decimal, "."))
    except ValueError:
        return None


def with_either_mark(cell: str) -> float | None:
    """Headings often keep a decimal point where the data has a comma."""
    return to_number(cell, "." if "." in cell else ",")


def numbers_in(cells: Iterable[str]) -> NDArray[np.float64]:
    """NaN where a cell is not a number."""
    return np.array([with_either_mark(cell) for cell in cells], np.float64)


def numerals(row: Iterable[str]) -> list[str]:
    """The cells that look like numbers."""
    return [cell for cell in map(str.strip, row) if _NUMBER.fullmatch(cell)]


def decimal_mark(rows: Iterable[list[str]]) -> str:
    """A line with one number may be anything, and is no evidence."""
    commas = [c for row in map(numerals, rows) if len(row) > 1 for c in row if "," in c]
    if not commas:
        return "."
    if not all(map(_GROUPED["."].fullmatch, commas)):
        return ","
    if any("." in cell or cell.count(",") > 1 for cell in commas):
        return "."
    raise OptionError(f"the comma in {commas[0]!r} may mark decimals or thousands", *CHOOSE_A_MARK)
