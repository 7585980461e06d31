"""Writes scores or spectra as CSV, `.npy`, HDF5, ENVI or TIFF, a block at a time."""

import importlib.util
import itertools
from pathlib import Path

import numpy as np

from odin_fast.errors import Option, OptionError
from odin_fast.io.files import replacing
from odin_fast.io.writing.envi import write_envi
from odin_fast.io.writing.hdf5 import write_hdf5
from odin_fast.io.writing.raw import write_npy
from odin_fast.io.writing.table import Blocks, Table
from odin_fast.io.writing.text import write_csv
from odin_fast.io.writing.tiff import write_tiff

__all__ = ["Table", "axis_file", "check_suffix", "envi_values_file", "write"]

_TIFF = (".tif", ".tiff")
_WRITERS = {
    ".csv": write_csv,
    ".npy": write_npy,
    **dict.fromkeys((".h5", ".hdf5"), write_hdf5),
    **dict.fromkeys(_TIFF, write_tiff),
}


def check_suffix(path: Path) -> None:
    if path.suffix.lower() not in _WRITERS and not envi_values_file(path):
        raise ValueError(
            "the output must end in .csv or .npy, .h5 for HDF5, .hdr for ENVI or .tif for TIFF, "
            f"got {path}"
        )
    if path.suffix.lower() in _TIFF and not importlib.util.find_spec("tifffile"):
        raise ValueError("TIFF needs tifffile; install that with: pip install 'odin-fast[formats]'")


def axis_file(path: Path) -> Path | None:
    """A `.npy` holds one array, so its axis goes beside it."""
    return path.with_suffix(".axis.npy") if path.suffix.lower() == ".npy" else None


def envi_values_file(path: Path) -> Path | None:
    """`cube.hdr` describes `cube.img`."""
    return path.with_suffix(".img") if path.suffix.lower() == ".hdr" else None


def write(path: Path, table: Table, blocks: Blocks) -> None:
    suffix, values_file = path.suffix.lower(), envi_values_file(path)
    if table.image is None and (values_file or suffix in _TIFF):
        raise OptionError(
            f"{path} would hold an image, but the {table.name} are none; write a .csv, .npy or "
            ".h5, or if the rows are pixels, give ",
            Option("image_shape"),
        )
    first = next(blocks)
    blocks = itertools.chain([first], blocks)
    with replacing(path) as temporary:
        if values_file:
            with replacing(values_file) as values:
                write_envi(temporary, values, table, blocks, first.dtype)
        else:
            _WRITERS[suffix](temporary, table, blocks, first.dtype)
    if (beside := axis_file(path)) is None:
        return
    if isinstance(table.columns, np.ndarray):
        with replacing(beside) as temporary, temporary.open("wb") as file:
            np.save(file, table.columns)
    else:  # an earlier output's axis would be read as this one's
        beside.unlink(missing_ok=True)
