"""ENVI cubes and spectral libraries: a text header beside a file of raw numbers."""

import math
import re
import warnings
from pathlib import Path

import numpy as np

from odin_fast.io.reading.clues import declared_unit
from odin_fast.io.reading.decoding import text_of
from odin_fast.io.reading.entry import Entry, Packing
from odin_fast.io.reading.formats import envi_data_files, envi_header_of
from odin_fast.io.reading.options import Options
from odin_fast.io.reading.room import require_channels
from odin_fast.rows.spectra import Spectra, mapped

# The file's dimensions, outermost first.
_INTERLEAVES = {
    "bsq": ("bands", "lines", "samples"),
    "bil": ("lines", "bands", "samples"),
    "bip": ("lines", "samples", "bands"),
}
_TYPES = {1: "u1", 2: "i2", 3: "i4", 4: "f4", 5: "f8", 12: "u2", 13: "u4", 14: "i8", 15: "u8"}
_FIELD = re.compile(r"^([^=;\n]++)=[ \t]*+(\{[^{}]*+\}|.*)", re.MULTILINE)
_PLACE = ("map info", "coordinate system string", "projection info", "x start", "y start")


def read(path: Path, options: Options) -> Spectra:
    header_file = envi_header_of(path) or path
    header = _header(header_file, options.encoding)
    data_files = envi_data_files(header_file) if path == header_file else [path]
    if len(data_files) != 1:
        found = ", ".join(file.name for file in data_files) or "none"
        raise ValueError(
            f"its one data file must lie beside it, or be named instead; found {found}"
        )
    if (order := _INTERLEAVES.get(header.get("interleave", "").lower())) is None:
        raise ValueError("its header must give the interleave: bsq, bil or bip")
    cube = _cube(header, data_files[0], order)
    is_library = header.get("file type", "").lower() == "envi spectral library"
    ignored = [float(header[key]) for key in ("data ignore value",) if key in header]
    packing = Packing(tuple(ignored), 1 / (float(header.get("reflectance scale factor", 1)) or 1))
    channels = order.index("samples" if is_library else "bands")
    require_channels(cube.shape[channels])
    values = Entry(cube.shape, cube.dtype, lambda: cube, packing=packing).as_rows(channels)

    def per_band(key: str, default: str) -> np.ndarray:
        listed = [cell for cell in _listed(header, key) if cell] or [default] * values.shape[1]
        if len(listed) != values.shape[1]:
            raise ValueError(f"its {key!r} lists {len(listed)} bands, but it has {values.shape[1]}")
        return np.array(listed, np.float64)

    gains, offsets = per_band("data gain values", "1"), per_band("data offset values", "0")
    if (gains != 1).any() or offsets.any():
        real = np.result_type(values.dtype, np.float32)
        values = mapped(values, lambda rows: (rows * gains + offsets).astype(real))
    axis, is_good = per_band("wavelength", "nan"), per_band("bbl", "1") != 0
    if not is_good.any():
        raise ValueError("its header marks every band as bad")
    if not is_good.all():
        message = f"left out the {np.sum(~is_good)} bands that {header_file.name} marks as bad"
        warnings.warn(message, stacklevel=2)
        values = mapped(values, lambda rows: rows[:, is_good])
    names, has_axis = _listed(header, "spectra names"), np.isfinite(axis).all()
    unit = declared_unit(header.get("wavelength units"))
    return Spectra(
        values,
        axis[is_good] if has_axis else None,
        {"name": np.array(names, object)} if len(names) == len(values) else {},
        axis_unit={"Unknown": None, "Wavenumber": "cm-1"}.get(unit or "", unit)
        if has_axis
        else None,
        image_shape=None if is_library else (int(header["lines"]), int(header["samples"])),
        files=(header_file, data_files[0]),
        _georeference={name: header[name] for name in _PLACE if name in header},
    )


def _header(path: Path, encoding: str | None) -> dict[str, str]:
    if not (text := text_of(path, encoding)).startswith("ENVI"):
        raise ValueError("it does not start with the word ENVI, as an ENVI header does")
    return {name.strip().lower(): value.strip() for name, value in _FIELD.findall(text)}


def _listed(header: dict[str, str], key: str) -> list[str]:
    cells = re.sub(r"\n;.*", "", header.get(key, "")).strip("{} \n")
    return [cell.strip() for cell in cells.split(",")] if cells else []


def _cube(header: dict[str, str], path: Path, order: tuple[str, ...]) -> np.memmap:
    def number(key: str, default: str = "") -> int:
        if not header.get(key, default).isdecimal():
            raise ValueError(f"its header must give {key!r} as a whole number")
        return int(header.get(key, default))

    for key in ("file compression", "major frame offsets", "minor frame offsets"):
        if set(_listed(header, key)) - {"0"}:
            raise ValueError(f"it has {key}; save it as plain ENVI")
    if (code := number("data type")) not in _TYPES:
        raise ValueError(f"its data type, {code}, is none of real numbers")
    dtype = np.dtype(_TYPES[code]).newbyteorder(">" if number("byte order", "0") else "<")
    shape, offset = tuple(map(number, order)), number("header offset", "0")
    needed, size = offset + dtype.itemsize * math.prod(shape), path.stat().st_size
    # Padding is usual. Room for another line or band means that the header is not this file's.
    if not 0 <= size - needed < (needed - offset) / max(shape[0], 1):
        raise ValueError(f"it declares {needed:,} bytes, but {path.name} has {size:,}")
    return np.memmap(path, dtype, "r", offset, shape)
