"""Delimited text, plain or gzipped."""

import re
from pathlib import Path

from odin_fast.io.reading import tables
from odin_fast.io.reading.decoding import text_of
from odin_fast.io.reading.numbers import decimal_mark
from odin_fast.io.reading.options import Options
from odin_fast.io.reading.room import require_room
from odin_fast.io.reading.tables import cells
from odin_fast.io.reading.tables.separator import find_separator, split
from odin_fast.rows.spectra import Spectra

_BYTES_A_LINE = 600  # while it is read, however short


def read(path: Path, options: Options) -> Spectra:
    lines = lines_of(path, options.encoding)[options.skip_rows :]
    separator = find_separator(lines, options.decimal)
    sample = [line[:400] for line in lines[:: len(lines) // 200 + 1]]
    decimal = options.decimal or decimal_mark(split(sample, separator))
    return tables.interpret(
        cells.parse(split(lines, separator), decimal, options.skip_rows), options
    )


def lines_of(path: Path, encoding: str | None) -> list[str]:
    text = text_of(path, encoding)
    if re.search(r"\0[^\0\n\t;,]", text):  # some instruments pad the end of a cell with NULs
        raise ValueError(
            "it is binary, and of no format that is known here; if it is a vendor format, export "
            "it as text, or read it with a library such as RosettaSciIO and pass the array"
        )
    require_room("its lines", _BYTES_A_LINE * text.count("\n"))
    return text.replace("\0", "").split("\n")
