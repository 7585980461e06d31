"""A file's bytes as text."""

import gzip
import io
import zlib
from pathlib import Path

from odin_fast.errors import Option, OptionError
from odin_fast.io.reading.room import memory, require_room

# After any byte order mark. Statistical detectors misread a short file with one µ or ° in it.
_USUAL = ["utf-8", "cp1252", "latin-1"]


def text_of(path: Path, encoding: str | None) -> str:
    """Unpacked if it is gzipped, and with every line ending in a line feed alone."""
    from bs4 import UnicodeDammit

    data = _bytes_of(path)
    try:
        text = (
            data.decode(encoding)
            if encoding
            else UnicodeDammit(data, user_encodings=_USUAL).unicode_markup
        )
    except (LookupError, UnicodeError) as error:
        raise OptionError(
            "it cannot be read with ", Option("encoding", encoding), f": {error}"
        ) from error
    return (text or "").removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _bytes_of(path: Path) -> bytes:
    size, largest = path.stat().st_size, min(2**31, memory() / 10)  # reading takes that many times
    require_room("this text", size, largest)
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    try:
        with path.open("rb") as packed, gzip.open(packed) as file:
            unpacked = io.BytesIO()
            while unpacked.write(file.read(2**25)):
                expected = unpacked.tell() * size / packed.tell()
                require_room("this text, to judge by how its start unpacks,", expected, largest)
            return unpacked.getvalue()
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"this is not a whole gzip file ({error})") from error
