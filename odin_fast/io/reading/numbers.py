"""Numbers as people write them, with either decimal mark."""

import re
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from odin_fast.errors import Option, OptionError

CHOOSE_A_MARK = "; choose ", Option("decimal", ","), " or ", Option("decimal", ".")
_NUMBER = re.compile(
    r"[-+\u2212]?(?:\d+(?:\.\d*|,\d+)?|[.,]\d+|\d{1,3}([.,])\d{3}(?:\1\d{3})*(?:[.,]\d+)?)"
    r"(?:e[-+]?\d+)?|[-+]?(?:nan|inf)",
    re.IGNORECASE,
)
# Numbers with thousands separators, for each decimal mark.
_GROUPED = {
    decimal: re.compile(
        rf"[-+]?[1-9]\d{{0,2}}([{group} '\u2019\xa0\u2009\u202f]\d{{3}})+([{decimal}]\d*)?"
    )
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
    cell = cell.strip().replace("\u2212", "-")
    if cell in ("NA", "N/A", "n/a", "#N/A", "null"):
        return np.nan  # a missing number, and so not a heading or a label
    if _GROUPED[decimal].fullmatch(cell):
        cell = re.sub(rf"[^-\d{decimal}]", "", cell)
    if "_" in cell or (decimal == "," and "." in cell):
        return None
    try:
        return float(cell.replace(decimal, "."))
    except ValueError:
        return None


def with_either_mark(cell: str) -> float | None:
    first, second = ".," if "." in cell else ",."
    return to_number(cell, second) if (number := to_number(cell, first)) is None else number


def numbers_in(cells: Iterable[str]) -> NDArray[np.float64]:
    """NaN where a cell is not a number."""
    return np.array([with_either_mark(cell) for cell in cells], np.float64)


def positions_in(headings: list[str], decimal: str) -> NDArray[np.float64]:
    """Headings often keep a decimal point where the data has a comma, so the table's own mark
    serves only if it reads them all, and does not make 400,125 of 400.125."""
    either = numbers_in(headings)
    if ",."[decimal == ","] not in "".join(headings):
        return either
    own = np.array([to_number(heading, decimal) for heading in headings], np.float64)
    return own if np.array_equal(np.abs(own) < 1e5, np.isfinite(either)) else either


def numerals(row: Iterable[str]) -> list[str]:
    """The cells that look like numbers."""
    return [cell for cell in row if _NUMBER.fullmatch(cell.strip())]


def decimal_mark(rows: Iterable[list[str]]) -> str:
    """The one that more cells need. A line with one number may be anything, and is no evidence."""
    cells = [cell for row in map(numerals, rows) if len(row) > 1 for cell in row]
    if not (commas := [cell for cell in cells if "," in cell]):
        return "."
    for_comma, for_point = ([to_number(c, other) for c in commas].count(None) for other in ".,")
    # A few commas among many points are thousands or remarks. Stored numbers go with either mark,
    # so they only break a tie.
    points = sum(not for_comma if isinstance(c, Number) else "." in c for c in cells)
    if for_point > for_comma or points > 2 * len(commas):
        return "."
    if for_comma > for_point:
        return ","
    raise OptionError(f"the comma in {commas[0]!r} may mark decimals or thousands", *CHOOSE_A_MARK)
