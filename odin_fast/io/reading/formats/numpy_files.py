"""`.npy` and `.npz`."""

import math
import zipfile
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from odin_fast.io.reading import arrays, entry
from odin_fast.io.reading.entry import Entry
from odin_fast.io.reading.options import Options
from odin_fast.io.reading.room import require_room
from odin_fast.io.writing import axis_file
from odin_fast.rows.spectra import Spectra


def read(path: Path, options: Options) -> Spectra:
    if (beside := axis_file(path)) is None:
        return arrays.assemble(_npz(path), options)
    if not beside.is_file():
        return arrays.assemble(_npy(path), options)
    spectra = arrays.assemble(_npy(path) | {"axis": _npy(beside)[""]}, options)
    return replace(spectra, files=(beside,))


def _npy(path: Path) -> arrays.Entries:
    with path.open("rb") as file:
        shape, dtype = _header(file, path.stat().st_size)
    mode: Any = "r" if path.stat().st_size > entry.SMALL else None
    return {"": Entry(shape, dtype, partial(np.load, path, mmap_mode=mode, allow_pickle=False))}


def _npz(path: Path) -> arrays.Entries:
    @cache
    def load(name: str, size: int) -> Any:
        require_room(f"the array {name!r}", size)
        with np.load(path, allow_pickle=False) as package:
            return package[name]

    entries = {}
    with zipfile.ZipFile(path) as package:
        for member in (m for m in package.infolist() if m.filename.endswith(".npy")):
            most = entry.BEST_COMPRESSION * path.stat().st_size
            with package.open(member) as file:
                shape, dtype = _header(file, min(member.file_size, most))
            name = member.filename.removesuffix(".npy")
            entries[name] = Entry(
                shape, dtype, partial(load, name, math.prod(shape) * dtype.itemsize)
            )
    return entries


def _header(file: Any, size: int) -> tuple[tuple[int, ...], np.dtype[Any]]:
    is_first = np.lib.format.read_magic(file) == (1, 0)
    reader = (
        np.lib.format.read_array_header_1_0 if is_first else np.lib.format.read_array_header_2_0
    )
    shape, _, dtype = reader(file)
    missing = math.prod(shape) * dtype.itemsize + file.tell() - size
    if missing > 0 and not dtype.hasobject:
        raise ValueError(
            f"it declares the shape {shape}, but {missing:,} bytes of that are missing"
        )
    return shape, dtype
