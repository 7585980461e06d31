"""What an HDF5 file declares: dimension scales, and NeXus's, netCDF's and HyperSpy's attributes."""

import posixpath
import re
from typing import Any

import h5py
import numpy as np

from odin_fast.io.reading.clues import declared_unit
from odin_fast.io.reading.entry import Dimension, Packing

_USUAL_SIGNAL = re.compile(r"(entry\w*/data|Experiments/[^/]+)/data")  # NeXus's, and HyperSpy's
_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"
# What netCDF leaves where nothing was written, unless a variable names another value.
_NETCDF_FILLS = {
    **{"f4": 9.969209968386869e36, "f8": 9.969209968386869e36, "i2": -32767, "u2": 65535},
    **{"i4": -(2**31) + 1, "u4": 2**32 - 1, "i8": -(2**63) + 2, "u8": 2**64 - 2},
}


def holds_data(name: str, dataset: Any) -> bool:
    is_matlab_text = _text(dataset, "MATLAB_class") in ("char", "cell") or name.startswith("#")
    return bool(dataset.shape) and not (is_matlab_text or _is_bare(dataset))


def signals(file: Any, names: list[str]) -> list[str]:
    """The names of the arrays that are the measurement. A link among them may be broken."""
    group, default = file, ""
    for _ in range(8):
        if (
            not isinstance(inner := group.get(_text(group, "default") or "/"), h5py.Group)
            or inner == file
        ):
            break
        group, default = inner, f"{default}{_text(group, 'default').strip('/')}/"
    found = [
        name
        for name in names
        if _text(file[posixpath.dirname(name) or "/"], "signal") == posixpath.basename(name)
        or _text(file.get(name), "signal") == "1"
        or _USUAL_SIGNAL.fullmatch(name)
    ]
    return [name for name in found if name.startswith(default)] or found


def packing(file: Any, name: str) -> Packing:
    dataset = file[name]
    if dataset.dtype.kind not in "fiu":
        return Packing()
    fill = _numbers(dataset, "_FillValue")
    default = _NETCDF_FILLS.get(dataset.dtype.str[1:])
    if not fill and default and ("_NCProperties" in file.attrs or _is_netcdf_variable(dataset)):
        fill = [default]
    factor = _nexus_number(file, name, "scaling_factor", 1)  # NeXus adds first, and netCDF last
    return Packing(
        (*fill, *_numbers(dataset, "missing_value")),
        (*_numbers(dataset, "scale_factor"), factor)[0],
        (*_numbers(dataset, "add_offset"), factor * _nexus_number(file, name, "offset", 0))[0],
        _text(dataset, "_Unsigned").lower() == "true",
    )


def _is_netcdf_variable(dataset: Any) -> bool:
    """Older files bear no mark, but netCDF hands its default on to HDF5."""
    return bool(dataset.fillvalue == dataset.dtype.type(_NETCDF_FILLS[dataset.dtype.str[1:]]))


def _nexus_number(file: Any, name: str, field: str, default: float) -> float:
    """It lies beside its array as `NAME_field`, or in older files as the signal's `field`."""
    group, own = file[posixpath.dirname(name) or "/"], posixpath.basename(name)
    if _text(group, "NX_class") != "NXdata" and "signal" not in group.attrs:
        return default
    is_signal = _text(group, "signal") == own or _text(file[name], "signal") == "1"
    for candidate in (f"{own}_{field}", *[field] * is_signal):
        if isinstance(found := group.get(candidate), h5py.Dataset) and found.dtype.kind in "fiu":
            if found.size == 1:
                return float(np.ravel(found)[0])
            if candidate != field:  # else it is a label that happens to have that name
                raise ValueError(f"its {candidate} must be one number, got the shape {found.shape}")
    return default


def unit(node: Any) -> str | None:
    return declared_unit("".join(_texts(node, "units") or _texts(node, "unit")))


def dimensions(file: Any, name: str) -> list[Dimension]:
    """One for each of the array's, or none if the file says nothing of any."""
    dataset, group = file[name], file[posixpath.dirname(name) or "/"]
    is_signal = _text(group, "signal") == posixpath.basename(name)
    axes = _texts(dataset, "axes") or (_texts(group, "axes") if is_signal else [])
    axes = re.split("[:,]", axes[0]) if len(axes) == 1 else axes
    places = {i: axis.strip() for i, axis in enumerate(axes) if len(axes) == dataset.ndim}
    for axis in axes:
        places |= dict.fromkeys(map(int, _numbers(group, f"{axis}_indices")[:1]), axis)
    found = []
    for index, size in enumerate(dataset.shape):
        described = group.get(f"axis-{index}")
        if isinstance(described, h5py.Group) and posixpath.basename(name) == "data":
            found.append(_hyperspy_axis(described, size))
            continue
        scales = dataset.dims[index]
        scale = scales[0] if len(scales) else group.get(places.get(index, "."))
        found.append(_scale(scale, size, scales.label))
    return (
        found if any(dimension.name or dimension.values is not None for dimension in found) else []
    )


def _scale(scale: Any, size: int, label: str) -> Dimension:
    if not isinstance(scale, h5py.Dataset):
        return Dimension(label)
    entry = scale.name.lstrip("/")
    name = label or posixpath.basename(entry)
    if (
        _is_bare(scale)
        or scale.dtype.kind not in "fiu"
        or scale.shape not in ((size,), (size + 1,))
    ):
        return Dimension(name)
    values = packing(scale.file, entry).applied_to(scale[()]).astype(np.float64)
    centres = values if len(values) == size else (values[1:] + values[:-1]) / 2  # of bins' edges
    return Dimension(name, centres, unit(scale), entry)


def _hyperspy_axis(axis: Any, size: int) -> Dimension:
    listed = axis["axis"][()] if "axis" in axis else _numbers(axis, "axis")
    values = np.array(listed, np.float64) if len(listed) == size else None
    if values is None and "scale" in axis.attrs and "expression" not in axis.attrs:
        values = (*_numbers(axis, "offset"), 0)[0] + float(axis.attrs["scale"]) * np.arange(size)
    is_signal = "navigate" in axis.attrs and not axis.attrs["navigate"]
    name = _text(axis, "name")
    is_spatial = name.lower() in ("x", "y", "width", "height", "time")
    return Dimension(name, values, unit(axis), is_spectral=is_signal and not is_spatial)


def _is_bare(dataset: Any) -> bool:
    return _text(dataset, "NAME").startswith(_BARE_DIMENSION)


def _texts(node: Any, attribute: str) -> list[str]:
    values = np.ravel(node.attrs.get(attribute, []) if node is not None else []).tolist()
    texts = [v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in values]
    return [text for text in texts if text != "_None_"]  # as HyperSpy writes None


def _text(node: Any, attribute: str) -> str:
    return next(iter(_texts(node, attribute)), "")


def _numbers(node: Any, attribute: str) -> list[Any]:
    values = np.ravel(node.attrs.get(attribute, []))
    return values.tolist() if values.dtype.kind in "fiu" else []
