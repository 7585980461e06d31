"""A table of what is known about each spectrum: temperatures, times, classes."""

import contextlib
import itertools
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from odin_fast.data.reading import cells
from odin_fast.data.reading.clues import is_counter, to_number
from odin_fast.data.spectra import Spectra

Columns = dict[str, NDArray[Any]]
_COMMENT = re.compile(r"#[ #]*[^,;\t ]|#*\s*$")
_COMMA_NUMBER = re.compile(r"[-+]?\d+,\d+")


def own_variables(spectra: Spectra, decimal: str | None = None) -> Columns:
    """The labels that came with the spectra, as numbers where all of a column's are."""
    texts = {name: [str(cell) for cell in column] for name, column in spectra.labels.items()}
    return {name: _typed(t, decimal) for name, t in texts.items() if name != "row"}


def read_variables(
    path: Path, spectra: Spectra, *, decimal: str | None = None, encoding: str = "utf-8"
) -> Columns:
    """A column for each heading, lined up with the spectra: by a column of IDs that both have, or
    else by position."""
    if not path.is_file():
        raise FileNotFoundError(f"there is no table at {path}")
    try:
        texts = _columns(_rows(path, encoding, decimal), spectra._rows_read or len(spectra))
        columns = {name: _typed(column, decimal) for name, column in texts.items() if name}
        for name, column in columns.items():
            if column.dtype == object:
                _refuse_stray_text(name, texts[name], decimal)
        order = _order(texts, spectra)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    if missing := np.count_nonzero(order < 0):
        warnings.warn(f"{path} has no row for {missing:,} of the spectra", stacklevel=2)
    return {name: np.append(column, np.nan)[order] for name, column in columns.items()}


def _rows(path: Path, encoding: str, decimal: str | None) -> list[list[str]]:
    if path.suffix.lower() in cells.SPREADSHEETS:
        return next((rows for rows in cells.sheets_of(path).values() if rows), [])
    lines = list(itertools.dropwhile(_COMMENT.match, cells.text_lines(path, encoding)))
    top = [line for line in lines[:20] if line.strip()]
    for separator in "\t;, ":
        rows = list(cells.split(top, separator))
        if sum(len(row) > 1 for row in rows) < max(2, len(rows) / 2):
            continue
        if separator == " " and all(to_number(cell, ".") is None for cell in rows[-1]):
            break  # one column, with spaces in its text
        if separator == "," and all(map(_COMMA_NUMBER.fullmatch, top[1:])):
            if decimal == "," or "," not in top[0]:
                break
            if ", " in top[0] and not decimal:
                raise ValueError(f"{top[1]!r} may be one number or two; choose decimal=',' or '.'")
        return list(cells.split(lines, separator))
    return list(cells.split(lines, "\t"))


def _columns(rows: list[list[str]], expected: int) -> dict[str, list[str]]:
    rows = [[cell.strip() for cell in row] for row in rows]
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
    if _is_units(body):
        del body[0]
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
    # A first column with no name is a DataFrame's index, which may hold the IDs.
    return {name: [row[c] for row in body] for c, name in enumerate(names) if name or c == 0}


def _is_units(body: list[list[str]]) -> bool:
    """Whether the first row has no number, and has text above a column of numbers."""

    def is_number(cell: str) -> bool:
        return to_number(cell, "," if "," in cell else ".") is not None

    below = itertools.zip_longest(*body[1:20], fillvalue="")
    return not any(map(is_number, body[0])) and any(
        top and any(column) and all(map(is_number, filter(None, column)))
        for top, column in zip(body[0], below, strict=False)
    )


def _numbers(texts: Sequence[str], decimal: str | None) -> list[float | None]:
    decimal = decimal or cells.decimal_mark([[*texts[:: len(texts) // 200 + 1], "0"]])
    if decimal == "." and "_" not in "".join(texts):
        with contextlib.suppress(ValueError):  # plain numbers convert all at once
            return [float(text or "nan") for text in texts]
    numbers = {text: to_number(text, decimal) if text else np.nan for text in set(texts)}
    return [numbers[text] for text in texts]


def _typed(texts: Sequence[str], decimal: str | None) -> NDArray[Any]:
    numbers = _numbers(texts, decimal)
    if None in numbers:
        return np.array([text or None for text in texts], object)
    return np.array(numbers, np.float64)


def _refuse_stray_text(name: str, texts: Sequence[str], decimal: str | None) -> None:
    numbers = _numbers(texts, decimal)
    if numbers.count(None) < 0.2 * sum(map(bool, texts)):
        row = numbers.index(None)
        raise ValueError(
            f"column {name!r} holds numbers, but row {row + 1} under the names has "
            f"{texts[row][:40]!r}; leave a cell empty where the value is unknown"
        )


def _order(texts: dict[str, list[str]], spectra: Spectra) -> NDArray[np.intp]:
    labels = {n: [str(cell) for cell in c] for n, c in spectra.labels.items() if n != "row"}
    labels = {name: column for name, column in labels.items() if _names_things(column)}
    order = _by_identifier(texts, labels)
    if order is None:
        count, kept = len(next(iter(texts.values()))), spectra.labels.get("row")
        if count not in (len(spectra), spectra._rows_read):
            raise ValueError(f"it has {count:,} rows, but there are {len(spectra):,} spectra")
        index, in_order = texts.get("", []), [str(row) for row in range(count)]
        if index != in_order and set(index) == set(in_order):
            raise ValueError("its index column shows that its rows were reordered; sort them back")
        order = np.arange(count) if count == len(spectra) or kept is None else kept
    for (name, column), (own, wanted) in itertools.product(texts.items(), labels.items()):
        if name.casefold() == own.casefold() and not _counts(wanted):
            for row, label in zip(order, wanted, strict=True):
                if row >= 0 and column[row] != label:
                    raise ValueError(
                        f"its {name!r} is {column[row]!r} in row {row + 1}, where the spectra "
                        f"have {label!r}; give each spectrum an ID of its own, and a row"
                    )
    return order


def _by_identifier(
    texts: dict[str, list[str]], labels: dict[str, list[str]]
) -> NDArray[np.intp] | None:
    """Text IDs are recognised under any name, and whole numbers under the same name.

    Under the same name the table may also lack some spectra, whose place is then -1.
    """
    for own, wanted in sorted(labels.items(), key=lambda item: _counts(item[1])):
        is_text = _typed(wanted, ".").dtype == object
        for name, column in texts.items():
            is_namesake = (name or "label").casefold() == own.casefold()
            places = {text: row for row, text in enumerate(column)}
            if (is_text or is_namesake) and len(places) == len(column):
                order = np.array([places.get(label, -1) for label in wanted])
                may_be_partial = is_namesake and not _counts(wanted)
                if (order >= 0).any() if may_be_partial else (order >= 0).all():
                    return order
    return None


def _names_things(column: list[str]) -> bool:
    """Measurements that both files hold may be rounded differently, so they identify nothing."""
    return all(map(str.isdecimal, column)) or _typed(column, ".").dtype == object


def _counts(column: list[str]) -> bool:
    return all(map(str.isdecimal, column)) and is_counter(np.array(column, np.float64))
