"""Text files and spreadsheets as a grid of cells, each with its text and its value."""

import csv
import re
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from odin_fast.data.reading.clues import GROUPED, Options, require_room, to_number

SPREADSHEETS = (".xlsx", ".xlsm")
_LARGEST = 2**31  # bytes of text, or of a spreadsheet's XML
_JOINT = "\x1f"  # a row is kept as one string: a list of cells takes ten times the memory
_NUMBER = re.compile(r"[-+\u2212]?(?:\d[\d.,]*|[.,]\d+)(?:e[-+]?\d+)?|[-+]?(?:nan|inf)", re.I)
_NOT_TEXT = (
    "this is not {} text. If it is text, name its encoding, such as encoding='cp1252' or 'utf-16'; "
    "if it is a vendor format, read it with a library such as RosettaSciIO and pass the array"
)


class Line(NamedTuple):
    number: int
    text: str
    values: NDArray[np.float64]  # NaN where a cell is not a number
    is_number: NDArray[np.bool_]

    def cell(self, index: int) -> str:
        return self.text.split(_JOINT, index + 1)[index] if index < len(self.values) else ""


def text_lines(path: Path, encoding: str) -> list[str]:
    require_room("this text", path.stat().st_size, _LARGEST)
    try:
        text = path.read_text(encoding).removeprefix("\ufeff")
    except LookupError as error:
        raise ValueError(f"encoding={encoding!r} is not an encoding") from error
    except UnicodeError as error:
        raise ValueError(_NOT_TEXT.format(encoding)) from error
    if "\0" in text:
        raise ValueError(_NOT_TEXT.format(encoding))
    return text.split("\n")


def sheets_of(path: Path) -> dict[str, list[list[str]]]:
    import pandas as pd

    try:
        with zipfile.ZipFile(path) as package:
            require_room(
                "this spreadsheet", sum(m.file_size for m in package.infolist()), _LARGEST / 8
            )
        with pd.ExcelFile(path, engine="openpyxl") as book:
            for sheet in book.book.worksheets:
                require_room(
                    "this sheet", 8 * (sheet.max_row or 0) * (sheet.max_column or 0), _LARGEST
                )
            sheets = pd.read_excel(book, None, header=None, dtype=str, na_filter=False)
    except (zipfile.BadZipFile, KeyError, SyntaxError) as error:
        raise ValueError(f"this is not a whole xlsx file ({error})") from error
    return {name: frame.fillna("#ERROR").to_numpy().tolist() for name, frame in sheets.items()}


def from_text(path: Path, options: Options) -> list[Line]:
    lines = text_lines(path, options.encoding)[options.skip_rows :]
    sample = [line[:400] for line in lines[:: len(lines) // 200 + 1]]
    is_comma_taken = options.decimal == "," and not any('"' in line for line in sample)
    separators = "\t;| " if is_comma_taken else "\t;,| "
    scores = {separator: _digits_found(sample, separator) for separator in separators}
    separator = next(s for s, score in scores.items() if score >= 0.7 * max(scores.values()))
    decimal = options.decimal or decimal_mark(split(sample, separator))
    return _parse(split(lines, separator), decimal, options.skip_rows)


def from_spreadsheet(path: Path, options: Options) -> list[Line]:
    sheets, tables = sheets_of(path), {}
    for name, whole in sheets.items():
        if options.key in (None, name):
            rows = whole[options.skip_rows :]
            decimal = options.decimal or decimal_mark(rows[:200])
            tables[name] = _parse(rows, decimal, options.skip_rows)
    found = [name for name, lines in tables.items() if any(x.is_number.sum() > 1 for x in lines)]
    if len(found) != 1:
        raise ValueError(f"choose a sheet of numbers with key=; the sheets are {list(sheets)}")
    return tables[found[0]]


def split(lines: list[str], separator: str) -> Iterator[list[str]]:
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=True)
    try:
        yield from reader
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num} cannot be split into cells: {error}") from error


def _rows_of_numbers(rows: Iterable[list[str]]) -> list[list[str]]:
    found = ([cell for cell in map(str.strip, row) if _NUMBER.fullmatch(cell)] for row in rows)
    return [row for row in found if len(row) > 1]


def _digits_found(sample: list[str], separator: str) -> int:
    """The right separator leaves the most characters inside numbers."""
    numbers = (cell for row in _rows_of_numbers(split(sample, separator)) for cell in row)
    return sum(
        len(c) for c in numbers if to_number(c, ".") is not None or to_number(c, ",") is not None
    )


def decimal_mark(rows: Iterable[list[str]]) -> str:
    commas = [cell for row in _rows_of_numbers(rows) for cell in row if "," in cell]
    if not commas:
        return "."
    if not all(map(GROUPED["."].fullmatch, commas)):
        return ","
    if any("." in cell or cell.count(",") > 1 for cell in commas):
        return "."
    raise ValueError(
        f"the comma in {commas[0]!r} may mark decimals or thousands; choose decimal=',' or '.'"
    )


def _parse(rows: Iterable[list[str]], decimal: str, skipped: int) -> list[Line]:
    """The rows that are not blank, less their trailing separators."""
    lines = []
    for number, row in enumerate(rows, skipped + 1):
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            lines.append(Line(number, _JOINT.join(cells), *_values(cells, decimal)))
    return lines


def _values(cells: list[str], decimal: str) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Halves the row around any cells that are not plain numbers, so the rest convert at once."""
    if len(cells) == 1:
        value = to_number(cells[0], decimal)
        return np.array([value], np.float64), np.array([value is not None])
    text = _JOINT.join(cells)
    if "_" not in text and (decimal == "." or "." not in text):
        try:
            values = np.array(text.replace(decimal, ".").split(_JOINT), np.float64)
            return values, np.ones(len(cells), bool)
        except ValueError:
            pass
    halves = _values(cells[: len(cells) // 2], decimal), _values(cells[len(cells) // 2 :], decimal)
    return np.concatenate([h[0] for h in halves]), np.concatenate([h[1] for h in halves])
