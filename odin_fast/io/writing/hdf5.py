"""HDF5, with the axis as a dimension scale and each label as an array beside the values."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from odin_fast.io.writing.raw import write_values
from odin_fast.io.writing.table import Blocks, Table, headings
from odin_fast.rows.image import Image


def write_hdf5(path: Path, table: Table, blocks: Blocks, dtype: np.dtype[Any]) -> None:
    """The library crashes when a write fails, so it only lays the file out, in memory."""
    import h5py

    with h5py.File(frame := io.BytesIO(), "w") as file:
        _describe(file, table, dtype)
    with h5py.File(frame, "r+") as file:
        data = file[table.name]
        data[(0,) * data.ndim] = 0  # gives it a place, after all else
        start = data.id.get_offset()
    with path.open("wb") as output:
        output.write(frame.getbuffer())
        output.seek(start)
        write_values(output, table, blocks, dtype)


def _describe(file: Any, table: Table, dtype: np.dtype[Any]) -> None:
    data = file.create_dataset(table.name, table.shape(), dtype)
    file.attrs["signal"] = table.name
    if table.has_holes():
        data.attrs["_FillValue"] = dtype.type(np.nan)

    def attach(place: int, name: str, values: NDArray[Any]) -> None:
        file[name] = values
        file[name].make_scale(name)
        data.dims[place].attach_scale(file[name])

    if isinstance(table.columns, np.ndarray):
        attach(data.ndim - 1, "axis", table.columns)
        file["axis"].attrs.update({"units": table.unit} if table.unit else {})
    else:
        data.attrs["columns"], data.dims[data.ndim - 1].label = list(table.columns), "channel"
    if table.image and (corners := table.image.corners):
        attach(0, "grid_y", np.linspace(*corners[2:], table.image.shape[0]))
        attach(1, "grid_x", np.linspace(*corners[:2], table.image.shape[1]))
    for beside in table.notes, table.labels:
        names = headings([name.replace("/", " ") for name in beside], list(file))
        for name, cells in zip(names, beside.values(), strict=True):
            file[name] = _label(cells, table.image, table.has_holes())


def _label(cells: NDArray[Any], image: Image | None, has_holes: bool) -> NDArray[Any]:
    """Numbers or text. An image's has its shape, with NaN or no text in the holes."""
    column = np.array(cells.tolist()) if cells.dtype == object else cells
    if is_text := column.dtype.kind not in "fiub":
        column = np.array([str(cell) for cell in cells], object)
    if image is None:
        return column
    blank = "" if is_text else np.nan if has_holes else 0
    whole = np.full(image.shape, blank, float if has_holes and not is_text else column.dtype)
    whole.flat[image.pixels] = column
    return whole
