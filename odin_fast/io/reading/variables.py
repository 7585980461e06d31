"""A table of what is known about each spectrum: temperatures, times, classes."""

import contextlib
import io
import itertools
import re
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from odin_fast.errors import OptionError, about
from odin_fast.io.reading.formats import text, workbook
from odin_fast.io.reading.numbers import (
    CHOOSE_A_MARK,
    Number,
    as_cell,
    decimal_mark,
    numerals,
    to_number,
    with_either_mark,
)
from odin_fast.io.reading.pairing import pair
from odin_fast.io.reading.tables.separator import find_separator, is_comma_number, sample_of, split
from odin_fast.rows.source import evenly
from odin_fast.rows.spectra import Spectra

Columns = dict[str, NDArray[Any]]
_COMMENT = re.compile(r"#[ #]*[^,;\t ]|#*\s*$")


def own_variables(spectra: Spectra, decimal: str | None = None) -> Columns:
    """The labels that came with the spectra, as numbers where all of a column's are."""
    labels = {name: column for name, column in spectra.labels.items() if name != "row"}
    return {name: _typed(list(map(as_cell, column)), decimal) for name, column in labels.items()}


def read_variables(
    path: Path,
    spectra: Spectra,
    *,
    decimal: str | None = None,
    encoding: str | None = None,
    tell: Callable[[str], object] | None = None,
    is_quantity: Callable[[str], bool] = lambda name: True,
) -> Columns:
    """A column for each heading, lined up with the spectra. `tell` hears how they were paired.

    Stray text among numbers is refused in a column that may be used as a quantity.
    """
    if not path.is_file():
        raise FileNotFoundError(f"there is no table at {path}")
    with about(path):
        texts = _columns(_rows(path, encoding, decimal), spectra._rows_read or len(spectra))
        columns = {name: _typed(column, decimal) for name, column in texts.items() if name}
        for name, column in columns.items():
            if column.dtype == object and is_quantity(name):
                _refuse_stray_text(name, texts[name], decimal)
        rows, how = pair(texts, spectra)
    if tell:
        tell(f"Paired {path.name} with the spectra {how}.")
    if missing := np.count_nonzero(rows < 0):
        warnings.warn(f"{path} has no row for {missing:,} of the spectra", stacklevel=2)
    return {name: np.append(column, np.nan)[rows] for name, column in columns.items()}


def _rows(path: Path, encoding: str | None, decimal: str | None) -> list[list[str]]:
    if path.suffix.lower() in workbook.SUFFIXES:
        return next((rows for rows in workbook.sheets_of(path).values() if rows), [])
    whole = list(io.StringIO(text.table_text(path, encoding)))
    lines = list(itertools.dropwhile(_COMMENT.match, whole))
    top = [line for line in lines[:20] if line.strip()]
    if len(top) > 1 and all(map(is_comma_number, top[1:])):
        if ", " in top[0] and not decimal:
            raise OptionError(f"{top[1].strip()!r} may be one number or two", *CHOOSE_A_MARK)
        decimal = decimal if "," in top[0] else ","
    separator = find_separator(sample_of("".join(lines)), decimal)
    rows = list(split(lines, separator))
    # NumPy writes the names as a comment.
    names = next(
        split([c.lstrip("# ") for c in whole[: len(whole) - len(lines)][-1:]], separator), []
    )
    is_nameless = bool(rows) and len(names) == len(rows[0]) and bool(numerals(rows[0]))
    return [names, *rows] if is_nameless else rows


def _columns(rows: list[list[str]], expected: int) -> dict[str, list[str]]:
    rows = [[c if isinstance(c, Number) else c.strip() for c in row] for row in rows]
    is_wide = sum(any(row[1:]) for row in rows[:20]) > 1
    rows = list(itertools.dropwhile(lambda row: not any(row[is_wide:]), rows))  # any title
    if not any(map(any, rows[1:])):
        raise ValueError("it needs a row of names, and then a row for each spectrum")
    # A row of empty cells is a spectrum about which nothing is known. A blank line is one only
    # inside a single column.
    names, *body = rows
    while not body[-1]:
        body.pop()
    body = [row for row in body if row or not is_wide]
    names_the_index = not names[0] and len(body) == expected + 1 and not any(body[0][1:])  # pandas
    if names_the_index or (len(body) != expected and _is_units(body)):
        names = _merged(names, body.pop(0))
    while len(body) != expected and not any(body[-1]):
        body.pop()
    if all(to_number(name, ".") is not None for name in names if name):
        raise ValueError("its first row must name the columns, but it holds numbers")
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise ValueError(f"two columns are named {repeated[0]!r}")
    for number, row in enumerate(body, 1):
        if any(row[len(names) :]):
            raise ValueError(f"row {number} has {len(row)} cells, but there are {len(names)} names")
        row += [""] * (len(names) - len(row))
    for column, name in enumerate(names[1:], 2):
        if not name and any(row[column - 1] for row in body):
            warnings.warn(
                f"column {column} of the known variables has no name, and is left out", stacklevel=3
            )
    # A first column with no name is a DataFrame's index, which may hold the IDs.
    return {name: [row[c] for row in body] for c, name in enumerate(names) if name or c == 0}


def _merged(upper: list[str], lower: list[str]) -> list[str]:
    """Of two heading rows, the lower holds units, unless the upper only groups the columns."""
    pairs = list(itertools.zip_longest(upper, lower, fillvalue=""))
    filled = [above for above in upper if above]
    is_grouping = len(set(filled)) < len(filled) or any(b and not a for a, b in pairs[1:])
    if not is_grouping:
        return [above or below for above, below in pairs]
    groups = [next(filter(None, upper[column::-1]), "") for column in range(len(pairs))]
    return [
        f"{group} {below}".strip() if lower.count(below) > 1 and below else below or above
        for group, (above, below) in zip(groups, pairs, strict=True)
    ]


def _is_units(body: list[list[str]]) -> bool:
    """Whether the first row has no number, and has text above a column of numbers."""

    def is_number(cell: str) -> bool:
        return with_either_mark(cell) is not None

    below = itertools.zip_longest(*body[1:20], fillvalue="")
    return not any(map(is_number, body[0])) and any(
        top and any(column) and all(map(is_number, filter(None, column)))
        for top, column in zip(body[0], below, strict=False)
    )


def _numbers(texts: Sequence[str], decimal: str | None) -> list[float | None]:
    decimal = decimal or decimal_mark([[*(texts[row] for row in evenly(len(texts), 200)), "0"]])
    if decimal == "." and "_" not in "".join(texts):
        with contextlib.suppress(ValueError):  # plain numbers convert all at once
            return [float(cell or "nan") for cell in texts]
    return [to_number(cell, decimal) if cell else np.nan for cell in texts]


def _typed(texts: Sequence[str], decimal: str | None) -> NDArray[Any]:
    numbers = _numbers(texts, decimal)
    if None in numbers:
        return np.array([cell or None for cell in texts], object)
    return np.array(numbers, np.float64)


def _refuse_stray_text(name: str, texts: Sequence[str], decimal: str | None) -> None:
    numbers = _numbers(texts, decimal)
    if numbers.count(None) < 0.2 * sum(map(bool, texts)):
        row = numbers.index(None)
        raise ValueError(
            f"column {name!r} holds numbers, but row {row + 1} under the names has "
            f"{texts[row][:40]!r}; leave a cell empty where the value is unknown"
        )
