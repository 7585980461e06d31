"""Finds what separates the cells of a text table, and splits its lines."""

import csv
import re
from collections.abc import Iterable, Iterator

from odin_fast.io.reading.numbers import numerals
from odin_fast.rows.source import evenly

_SEPARATORS = "\t;,| "  # the surest first
_SAMPLED = 200
_COMMA_NUMBER = re.compile(r"\s*[-+]?\d+,\d+([eE][-+]?\d+)?\s*")


def sample_of(text: str) -> list[str]:
    """The starts of the first line and of some 200 others, from all over the text."""
    if text.count("\n") <= _SAMPLED:
        return [line[:400] for line in text.split("\n") if line.strip()]
    starts = {0, *(text.rfind("\n", 0, place) + 1 for place in evenly(len(text), _SAMPLED))}
    lines = (text[start : start + 400].partition("\n")[0] for start in sorted(starts))
    return list(filter(str.strip, lines))


def find_separator(sample: list[str], decimal: str | None) -> str:
    """The right one leaves the most characters inside numbers. Where none finds two numbers on a
    line, it is the first that splits most lines."""
    is_comma_taken = decimal == "," and not any('"' in line for line in sample)
    scores = {s: _digits_found(sample, s) for s in _SEPARATORS if s != "," or not is_comma_taken}
    if best := max(scores.values()):
        return next(separator for separator, score in scores.items() if score >= 0.7 * best)
    half = max(2, len(sample) / 2)
    return next((s for s in _SEPARATORS.replace("|", "") if _lines_split(sample, s) >= half), "\t")


def is_comma_number(line: str) -> bool:
    return bool(_COMMA_NUMBER.fullmatch(line))


def split(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        yield from reader
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num} cannot be split into cells: {error}") from error


def _digits_found(sample: list[str], separator: str) -> int:
    total = 0
    for row in split(sample, separator):
        found = numerals(row)
        # Spaces inside a remark, as in "B,20 of 25", separate nothing.
        is_remark = separator == " " and re.search("[\t;,]", "".join(set(row) - set(found)))
        if len(found) > 1 and not is_remark:
            total += sum(map(len, found))
    return total


def _lines_split(sample: list[str], separator: str) -> int:
    rows = split([line for line in sample if not is_comma_number(line)], separator)
    found = [row for row in rows if len(row) > 1]
    is_prose = separator == " " and not (found and numerals(found[-1]))
    return 0 if is_prose else len(found)
