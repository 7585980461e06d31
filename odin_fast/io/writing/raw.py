"""Plain numbers, spectrum after spectrum: the body of a `.npy`, an HDF5 array or an ENVI cube."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from odin_fast.io.writing.table import Blocks, Table


def write_npy(path: Path, table: Table, blocks: Blocks, dtype: np.dtype[Any]) -> None:
    header = {"descr": dtype.str, "fortran_order": False, "shape": table.shape()}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        write_values(file, table, blocks, dtype)


def write_values(file: BinaryIO, table: Table, blocks: Blocks, dtype: np.dtype[Any]) -> None:
    """From where the file stands."""
    if table.image is None:
        file.writelines(block.tobytes() for block in blocks)
        return
    start = file.tell()
    if table.has_holes():
        write_blank(file, table, dtype)
    for pixels, block in with_pixels(table.image.pixels, blocks):
        runs = np.flatnonzero(np.diff(pixels, prepend=-2) != 1).tolist()
        for first, stop in itertools.pairwise([*runs, len(block)]):
            file.seek(start + int(pixels[first]) * block[0].nbytes)
            file.write(block[first:stop].tobytes())


def write_blank(file: BinaryIO, table: Table, dtype: np.dtype[Any]) -> None:
    height, *line = table.shape()
    file.writelines([np.full(line, np.nan, dtype).tobytes()] * height)


def with_pixels(pixels: NDArray[np.int64], blocks: Blocks) -> Iterator[tuple[Any, NDArray[Any]]]:
    done = 0
    for block in blocks:
        yield pixels[done : (done := done + len(block))], block
