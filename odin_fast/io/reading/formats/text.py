"""Delimited text, plain or gzipped."""

import io
import itertools
import re
from collections.abc import Iterable
from pathlib import Path

from odin_fast.io.reading import tables
from odin_fast.io.reading.clues import one_way_share
from odin_fast.io.reading.decoding import text_of
from odin_fast.io.reading.numbers import decimal_mark, numbers_in
from odin_fast.io.reading.options import Options
from odin_fast.io.reading.room import MOST_CHANNELS
from odin_fast.io.reading.tables.cells import Cells
from odin_fast.io.reading.tables.crop import crop
from odin_fast.io.reading.tables.separator import find_separator, sample_of, split
from odin_fast.rows.spectra import Spectra

_MOST_CELLS = MOST_CHANNELS + 1024  # in a line, with room for labels
_PIECE = re.compile(r"(?s:.{1,65536}).*\n?")  # whole lines, so any very long one is its last


def read(path: Path, options: Options) -> Spectra:
    return tables.interpret(*crop(_cells(table_text(path, options.encoding), options)), options)


def table_text(path: Path, encoding: str | None) -> str:
    text = text_of(path, encoding)
    if re.search(r"\0[^\0\n\t;,]", text):  # some instruments pad the end of a cell with NULs
        raise ValueError(
            "it is binary, and of no format that is known here; if it is a vendor format, export "
            "it as text, or read it with a library such as RosettaSciIO and pass the array"
        )
    return text.replace("\0", "")


def _cells(text: str, options: Options) -> Cells:
    text = "".join(text.split("\n", options.skip_rows)[options.skip_rows :])
    sample = sample_of(text)
    separator = find_separator(sample, options.decimal)
    _refuse_too_many_cells(text, separator, split(sample[1:], separator))
    decimal = options.decimal or decimal_mark(split(sample, separator))
    lines = itertools.chain.from_iterable(io.StringIO(piece[0]) for piece in _PIECE.finditer(text))
    return Cells(split(lines, separator), decimal, options.skip_rows)


def _refuse_too_many_cells(text: str, separator: str, sample: Iterable[list[str]]) -> None:
    crowded = re.compile(rf"(?:[^{separator}\n]*+[{separator}] *+){{{_MOST_CELLS}}}+")
    last_lines = (text.rfind("\n", 0, piece.end() - 1) + 1 for piece in _PIECE.finditer(text))
    is_tall = text.count("\n") > _MOST_CELLS and _is_one_spectrum(sample)
    if is_tall or any(crowded.match(text, start) for start in last_lines):
        raise ValueError(
            f"a line, or its one spectrum, is over the limit of {MOST_CHANNELS:,} cells"
        )


def _is_one_spectrum(sample: Iterable[list[str]]) -> bool:
    """A column of numbers, alone or beside an axis that never starts again."""
    rows = [list(filter(None, row)) for row in sample]
    width = max(map(len, rows), default=0)
    return width == 1 or (
        width == 2 and one_way_share(numbers_in(row[0] for row in rows if row)) == 1
    )
