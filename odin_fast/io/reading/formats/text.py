"""Delimited text, plain or gzipped."""

import gzip
import re
import zlib
from pathlib import Path

from odin_fast.io.reading import cells, tables
from odin_fast.io.reading.numbers import decimal_mark
from odin_fast.io.reading.options import Options
from odin_fast.io.reading.room import require_room
from odin_fast.io.reading.separator import find_separator, split
from odin_fast.rows.spectra import Spectra

_LARGEST = 2**31  # bytes
_BYTES_A_LINE = 600  # while it is read, however short
_NOT_TEXT = (
    "this is not {} text. If it is text, name its encoding, such as encoding='cp1252' or 'utf-16'; "
    "if it is a vendor format, export it as text, or read it with a library such as RosettaSciIO "
    "and pass the array"
)


def read(path: Path, options: Options) -> Spectra:
    lines = lines_of(path, options.encoding)[options.skip_rows :]
    separator = find_separator(lines, options.decimal)
    sample = [line[:400] for line in lines[:: len(lines) // 200 + 1]]
    decimal = options.decimal or decimal_mark(split(sample, separator))
    return tables.interpret(
        cells.parse(split(lines, separator), decimal, options.skip_rows), options
    )


def lines_of(path: Path, encoding: str) -> list[str]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rb") as packed:  # seeking unpacks without keeping anything
            size = packed.seek(_LARGEST + 1) if opener is gzip.open else path.stat().st_size
        require_room("this text", size, _LARGEST)
        with opener(path, "rt", encoding=encoding) as file:
            text = file.read().removeprefix("\ufeff")
    except LookupError as error:
        raise ValueError(f"encoding={encoding!r} is not an encoding") from error
    except UnicodeError as error:
        raise ValueError(_NOT_TEXT.format(encoding)) from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"this is not a whole gzip file ({error})") from error
    # Some instruments pad a field with NULs. One that stands alone is a sign of UTF-16.
    if "\0" in text and "\0" in (
        text := re.sub(r"\0{4,}(?=[\n\t;,]|$)|\0+$|(?<!\0.)\0+(?=\n)", "", text)
    ):
        raise ValueError(_NOT_TEXT.format(encoding))
    require_room("its lines", _BYTES_A_LINE * text.count("\n"))
    return text.split("\n")
