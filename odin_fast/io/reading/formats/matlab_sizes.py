"""Checks what a MATLAB v5 file declares. SciPy allocates it unchecked, and cannot list the sizes
inside a struct or a cell."""

import math
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from odin_fast.io.reading.room import require_room

_MATRIX, _COMPRESSED, _LAST_TYPE = 14, 15, 18  # types of element
_MADE_FROM_SHAPE = (1, 2, 3, 4)  # classes of matrix: cell, struct, object and text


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
    """A matrix starts with its class and its shape."""
    place = 0
    for kind, body in _elements(variable, order, enters=True):
        if place == 0 and kind != _MATRIX:
            is_made = struct.unpack_from(f"{order}I", body)[0] % 256 in _MADE_FROM_SHAPE
        elif place == 1 and is_made:
            count = math.prod(np.frombuffer(body, f"{order}u4").tolist())
            if count > len(variable):
                raise ValueError(f"it declares {count:,} items in {len(variable):,} bytes")
        place = 0 if kind == _MATRIX else place + 1


def _elements(data: memoryview, order: str, *, enters: bool) -> Iterator[tuple[int, memoryview]]:
    """If it `enters` matrices, their sizes are ignored, as SciPy does: some programs' are wrong."""
    while len(data) >= 8 and (tag := struct.unpack_from(f"{order}II", data)) != (0, 0):
        kind, size = tag
        start = 4 if kind >> 16 else 8  # up to four bytes lie in the tag itself
        kind, size = kind % 2**16, 0 if enters and kind == _MATRIX else kind >> 16 or size
        if not 0 < kind <= _LAST_TYPE or start + size > len(data):
            raise ValueError("it is damaged, or cut short")
        yield kind, data[start : start + size]
        data = data[start + size + (-(start + size) % 8 if enters else 0) :]
