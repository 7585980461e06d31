"""ENVI cubes and spectral libraries: a text header beside a file of raw numbers."""

import warnings
from pathlib import Path

import numpy as np
from spectral.io import envi

from odin_fast.io.reading.clues import declared_unit
from odin_fast.io.reading.entry import Entry, Packing
from odin_fast.io.reading.formats import envi_data_files, envi_header_of
from odin_fast.io.reading.options import Options
from odin_fast.rows.spectra import Spectra, mapped

# The file's dimensions, outermost first: bands, lines and samples.
_INTERLEAVES = {"bsq": "bls", "bil": "lbs", "bip": "lsb"}


def read(path: Path, options: Options) -> Spectra:
    header_file = envi_header_of(path) or path
    with warnings.catch_warnings(action="ignore"):  # of keys in upper case
        header = envi.read_envi_header(str(header_file))
    envi.check_compatibility(header)
    data_files = envi_data_files(header_file) if path == header_file else [path]
    if len(data_files) != 1:
        found = ", ".join(file.name for file in data_files) or "none"
        raise ValueError(
            f"its one data file must lie beside it, or be named instead; found {found}"
        )
    declared = envi.gen_params(header)
    sizes = {"b": declared.nbands, "l": declared.nrows, "s": declared.ncols}
    order, dtype = _INTERLEAVES[header["interleave"].lower()], np.dtype(declared.dtype)
    shape = tuple(sizes[letter] for letter in order)
    needed = declared.offset + dtype.itemsize * declared.nbands * declared.nrows * declared.ncols
    if (size := data_files[0].stat().st_size) < needed:
        raise ValueError(f"it declares {needed:,} bytes, but {data_files[0].name} has {size:,}")
    if dtype.kind == "c":
        raise ValueError("it holds complex numbers")

    cube = np.memmap(data_files[0], dtype, "r", declared.offset, shape)
    is_library = header.get("file type", "").lower() == "envi spectral library"
    ignored = [float(header[key]) for key in ("data ignore value",) if key in header]
    packing = Packing(tuple(ignored), 1 / (float(header.get("reflectance scale factor", 1)) or 1))
    entry = Entry(shape, dtype, lambda: cube, packing=packing)
    values = entry.as_rows(order.index("s" if is_library else "b"))

    def per_band(key: str, default: float) -> np.ndarray:
        listed = [cell for cell in header.get(key, []) if cell] or [default] * values.shape[1]
        if len(listed) != values.shape[1]:
            raise ValueError(f"its {key!r} lists {len(listed)} bands, but it has {values.shape[1]}")
        return np.array(listed, np.float64)

    gains, offsets = per_band("data gain values", 1), per_band("data offset values", 0)
    if (gains != 1).any() or offsets.any():
        real = np.result_type(values.dtype, np.float32)
        values = mapped(values, lambda rows: (rows * gains + offsets).astype(real))
    axis, is_good = per_band("wavelength", np.nan), per_band("bbl", 1) != 0
    if not is_good.any():
        raise ValueError("its header marks every band as bad")
    if not is_good.all():
        message = f"left out the {np.sum(~is_good)} bands that {header_file.name} marks as bad"
        warnings.warn(message, stacklevel=2)
        values = mapped(values, lambda rows: rows[:, is_good])
    names, has_axis = header.get("spectra names", []), np.isfinite(axis).all()
    unit = declared_unit(header.get("wavelength units"))
    return Spectra(
        values,
        axis[is_good] if has_axis else None,
        {"name": np.array(names, object)} if len(names) == len(values) else {},
        axis_unit={"Unknown": None, "Wavenumber": "cm-1"}.get(unit or "", unit)
        if has_axis
        else None,
        image_shape=None if is_library else (declared.nrows, declared.ncols),
        files=(header_file, data_files[0]),
    )
