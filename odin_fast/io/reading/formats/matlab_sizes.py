"""Checks what a MATLAB v5 file declares. SciPy allocates it unchecked, and cannot list the sizes
inside a struct or a cell."""

import math
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from odin_fast.io.reading.room import require_room

_MATRIX, _COMPRESSED, _PLAIN = 14, 15, {*range(1, 8), 9, 12, 13, 16, 17, 18}  # types of element
_TEXT, _SPARSE, _LAST_OF_NUMBERS = 4, 5, 15  # classes of matrix; the first three hold matrices
_DAMAGED = "it is damaged, or cut short"


def check_sizes(path: Path) -> None:
    data = np.memmap(path, mode="r").data
    order = "<" if data[126:128] == b"IM" else ">"
    variables = list(_elements(data[128:], order, enters=False))
    sizes = [
        struct.unpack(f"{order}4xI", zlib.decompressobj().decompress(body[:1024], 8))[0]
        if kind == _COMPRESSED
        else len(body)
        for kind, body in variables
    ]
    require_room("its arrays", sum(sizes))
    for (kind, body), size in zip(variables, sizes, strict=True):
        if kind == _COMPRESSED:  # some programs understate a matrix's size a little
            body = memoryview(zlib.decompressobj().decompress(body, size + 2**20))[8:]
        _check_shapes(body, order)


def _check_shapes(variable: memoryview, order: str) -> None:
    """A matrix has its class, shape and name, and then its values. Without, SciPy crashes."""
    place, needed = 0, 3
    for kind, body in _elements(variable, order, enters=True):
        if kind == _MATRIX and (place == 0 or place >= needed):
            place = 0
            continue
        if kind not in _PLAIN:
            raise ValueError(_DAMAGED)
        if place == 0:
            flags, form = divmod(struct.unpack_from(f"{order}I", body)[0], 256)
            parts = 1 + 2 * (form == _SPARSE) + bool(flags & 8)  # with an imaginary one
            needed = 3 + parts * (_TEXT <= form <= _LAST_OF_NUMBERS)
        elif place == 1 and form <= _TEXT:
            count = math.prod(np.frombuffer(body, f"{order}u4").tolist())
            if count > len(variable):
                raise ValueError(f"it declares {count:,} items in {len(variable):,} bytes")
        place += 1
    if 0 < place < needed:
        raise ValueError(_DAMAGED)


def _elements(data: memoryview, order: str, *, enters: bool) -> Iterator[tuple[int, memoryview]]:
    """If it `enters` matrices, their sizes are ignored, as SciPy does: some programs' are wrong."""
    while len(data) >= 8 and (tag := struct.unpack_from(f"{order}II", data)) != (0, 0):
        kind, size = tag
        start = 4 if kind >> 16 else 8  # up to four bytes lie in the tag itself
        kind, size = kind % 2**16, 0 if enters and kind == _MATRIX else kind >> 16 or size
        if start + size > len(data):
            raise ValueError(_DAMAGED)
        yield kind, data[start : start + size]
        data = data[start + size + (-(start + size) % 8 if enters else 0) :]
