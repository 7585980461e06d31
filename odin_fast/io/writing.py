"""Writes scores or spectra as CSV, `.npy` or HDF5, a block at a time."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from odin_fast.io.files import replacing
from odin_fast.rows.image import Image

_HDF5 = (".h5", ".hdf5")
_FORMULA = re.compile(r"\s*[-=+@]|[\t\r]")
_PLAIN_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
Blocks = Iterator[NDArray[Any]]


class Table(NamedTuple):
    """What is known of the rows before they come."""

    name: str
    length: int
    columns: Sequence[str] | NDArray[np.float64]  # names, or positions on the axis
    labels: dict[str, NDArray[Any]]
    unit: str | None = None
    image: Image | None = None  # for a cube; a CSV is always flat

    def shape(self) -> tuple[int, ...]:
        return *(self.image.shape if self.image else [self.length]), len(self.columns)


def check_suffix(path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".npy", *_HDF5):
        raise ValueError(f"the output must end in .csv or .npy, or .h5 for HDF5, got {path}")


def axis_file(path: Path) -> Path | None:
    """A `.npy` holds one array, so its axis goes beside it."""
    return path.with_suffix(".axis.npy") if path.suffix.lower() == ".npy" else None


def write(path: Path, table: Table, blocks: Blocks) -> None:
    first = next(blocks)
    suffix, blocks = path.suffix.lower(), itertools.chain([first], blocks)
    writer = _npy if suffix == ".npy" else _hdf5 if suffix in _HDF5 else _csv
    with replacing(path) as temporary:
        writer(temporary, table, blocks, first.dtype)
    if (beside := axis_file(path)) is None:
        return
    if isinstance(table.columns, np.ndarray):
        with replacing(beside) as temporary, temporary.open("wb") as file:
            np.save(file, table.columns)
    else:  # an earlier output's axis would be read as this one's
        beside.unlink(missing_ok=True)


def _npy(path: Path, table: Table, blocks: Blocks, dtype: np.dtype[Any]) -> None:
    header = {"descr": dtype.str, "fortran_order": False, "shape": table.shape()}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        if table.image is None:
            file.writelines(block.tobytes() for block in blocks)
            return
        start, (height, width) = file.tell(), table.image.shape
        holes = np.full((width, len(table.columns)), np.nan, dtype).tobytes()
        file.writelines([holes] * height * (table.length < height * width))
        for row, column, values in _runs_of_pixels(table.image, blocks):
            file.seek(start + (row * width + column) * values[0].nbytes)
            file.write(values.tobytes())


def _hdf5(path: Path, table: Table, blocks: Blocks, dtype: np.dtype[Any]) -> None:
    import h5py

    with h5py.File(path, "w") as file:
        data = file.create_dataset(table.name, table.shape(), dtype, fillvalue=np.nan)
        file.attrs["signal"] = table.name
        if isinstance(table.columns, np.ndarray):
            axis = file.create_dataset("axis", data=table.columns)
            axis.make_scale("axis")
            axis.attrs.update({"units": table.unit} if table.unit else {})
            data.dims[data.ndim - 1].attach_scale(axis)
        else:
            data.attrs["columns"] = list(table.columns)
        if table.image:
            for row, column, values in _runs_of_pixels(table.image, blocks):
                data[row, column : column + len(values)] = values
            if corners := table.image.corners:
                for place, (name, first, last) in enumerate(
                    [("y", *corners[2:]), ("x", *corners[:2])]
                ):
                    file[name] = np.linspace(first, last, table.image.shape[place])
                    file[name].make_scale(name)
                    data.dims[place].attach_scale(file[name])
            return
        done = 0
        for block in blocks:
            data[done : done + len(block)], done = block, done + len(block)
        names = _headings([name.replace("/", " ") for name in table.labels], list(file))
        for name, cells in zip(names, table.labels.values(), strict=True):
            file[name] = cells if cells.dtype.kind in "fiub" else [str(cell) for cell in cells]


def _runs_of_pixels(image: Image, blocks: Blocks) -> Iterator[tuple[int, int, NDArray[Any]]]:
    """Spectra that lie side by side, with the row and column of the first."""
    done = 0
    for block in blocks:
        pixels, done = image.pixels[done : done + len(block)], done + len(block)
        rows, columns = np.divmod(pixels, image.shape[1])
        starts = np.flatnonzero((np.diff(pixels, prepend=-2) != 1) | (columns == 0)).tolist()
        for start, stop in itertools.pairwise([*starts, len(block)]):
            yield int(rows[start]), int(columns[start]), block[start:stop]


def _csv(path: Path, table: Table, blocks: Blocks, dtype: np.dtype[Any]) -> None:
    names = [str(column) for column in table.columns]
    with path.open("w", newline="", encoding="utf-8") as text:
        writer = csv.writer(text)
        writer.writerow(map(_as_text, [*_headings(list(table.labels), names), *names]))
        rows = (row.astype(str).tolist() for block in blocks for row in block)
        for row, *own in zip(rows, *table.labels.values(), strict=True):
            writer.writerow([*map(_as_text, own), *row])


def _headings(labels: list[str], names: list[str]) -> Iterator[str]:
    """A label gives way to a column of the same name."""
    taken = set(names)
    for label in labels:
        heading = label
        while heading in taken or (heading != label and heading in labels):
            heading += " (label)"
        taken.add(heading)
        yield heading


def _as_text(label: object) -> str:
    """A leading apostrophe stops a spreadsheet from running the label as a formula."""
    text = str(label)
    return f"'{text}" if _FORMULA.match(text) and not _PLAIN_NUMBER.fullmatch(text) else text
