"""A table of what is known about each spectrum: temperatures, times, classes."""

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
        texts = _columns(_rows(path, encoding))
        columns = {name: _typed(column, decimal) for name, column in texts.items()}
        for name, column in columns.items():
            if column.dtype == object:
                _refuse_stray_text(name, texts[name], decimal)
        order = _order(texts, spectra)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    return {name: column[order] for name, column in columns.items()}


def _rows(path: Path, encoding: str) -> list[list[str]]:
    if path.suffix.lower() in cells.SPREADSHEETS:
        return next((rows for rows in cells.sheets_of(path).values() if rows), [])
    lines = cells.text_lines(path, encoding)
    top = [line for line in lines[:20] if line.strip()]
    for separator in "\t;, ":
        widths = [len(row) for row in cells.split(top, separator)]
        if widths and min(widths[:2]) > 1:
            return list(cells.split(lines, separator))
    return list(cells.split(lines, "\t"))


def _columns(rows: list[list[str]]) -> dict[str, list[str]]:
    rows = [[cell.strip() for cell in row] for row in rows]
    filled = [number for number, row in enumerate(rows) if any(row)]
    if len(filled) < 2:
        raise ValueError("it needs a row of names, and then a row for each spectrum")
    # A blank line inside is a spectrum about which nothing is known, if it has the table's shape.
    names, *body = rows[filled[0] : filled[-1] + 1]
    body = [row for row in body if len(row) > 1 or any(row) or len(names) == 1]
    if all(to_number(name, ".") is not None for name in names if name):
        raise ValueError("its first row must name the columns, but it holds numbers")
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise ValueError(f"two columns are named {repeated[0]!r}")
    for number, row in enumerate(body, 1):
        if any(row[len(names) :]):
            raise ValueError(f"row {number} has {len(row)} cells, but there are {len(names)} names")
        row += [""] * (len(names) - len(row))
    return {name: [row[c] for row in body] for c, name in enumerate(names) if name}


def _numbers(texts: Sequence[str], decimal: str | None) -> list[float | None]:
    decimal = decimal or cells.decimal_mark([[*texts[:: len(texts) // 200 + 1], "0"]])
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
    for name in texts:
        wanted = [str(label) for label in spectra.labels.get(name, ())]
        places = {text: row for row, text in enumerate(texts[name])}
        if not wanted or len(places) < len(texts[name]):
            continue
        missing = [label for label in wanted if label not in places]
        if not missing:
            return np.array([places[label] for label in wanted])
        if _is_identifier(wanted):
            raise ValueError(f"it has no row whose {name!r} is {missing[0]!r}")
    count, kept = len(next(iter(texts.values()))), spectra.labels.get("row")
    if count == len(spectra):
        return np.arange(count)
    if kept is not None and kept.dtype.kind == "i" and count > kept.max():
        return kept  # the table also has the rows that were dropped
    raise ValueError(f"it has {count:,} rows, but there are {len(spectra):,} spectra")


def _is_identifier(labels: list[str]) -> bool:
    """Measurements that both files hold may be rounded differently, so they identify nothing."""
    values = _typed(labels, ".")
    return values.dtype == object or is_counter(values)
