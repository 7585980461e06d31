"""`read`: the one way from files to `Spectra`. docs/files.md has the rules."""

import os
import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from odin_fast.data.files import PathLike
from odin_fast.data.reading import arrays, cells, tables
from odin_fast.data.reading.clues import Layout, Options
from odin_fast.data.rows import Rows
from odin_fast.data.spectra import Spectra, axis_difference, joined

_TEXT = (".csv", ".tsv", ".txt", ".asc", ".dat", ".prn", ".dpt", ".tab", ".xy")
_ELSEWHERE = {
    ".spc .spa .spg .sp .wdf .wip .spe .sif .l6s .ngs .0 .jdx .dx .hdr": (
        "this is a vendor format; read it with a library such as RosettaSciIO, SpectroChemPy or "
        "orange-spectroscopy and pass the array, or export it as text"
    ),
    ".gz .bz2 .xz .zip": "it is compressed; unpack it first",
    ".xls .ods": "save it as .xlsx or .csv first",
    ".pkl .pickle .pt .joblib": "it is a pickle, which could run code; save the array as .npy",
}


def read(
    path: PathLike | Sequence[PathLike],
    *,
    layout: Layout | None = None,
    key: str | None = None,
    header: bool | None = None,
    labels: Sequence[str | int] = (),
    skip_rows: int = 0,
    decimal: str | None = None,
    encoding: str = "utf-8",
    drop_bad_rows: bool = False,
) -> Spectra:
    """Reads a file, or a folder or list of files in natural order.

    `.npy` and HDF5 (with MATLAB v7.3) stay on disk; `.npz`, MATLAB v5, text and xlsx are loaded.
    The options settle what a file leaves open, and an error names the one that is needed.

    Args:
        layout: whether each spectrum is in one of the `"rows"` or one of the `"columns"`.
        key: the array's name in a file that holds several, or a spreadsheet's sheet.
        header: whether a table's first row of numbers (or column, for `"columns"`) is the axis.
        labels: a table's columns of numbers that are not channels, by name or position from 0.
        skip_rows: lines to pass over at the top of a table.
        decimal: `"."` or `","`.
        encoding: of a text file, such as `"cp1252"` or `"utf-16"`.
        drop_bad_rows: leave out spectra with NaN, infinity or a cell that is not a number. The
            label `row` then has the others' original positions.
    """
    if layout not in (None, "rows", "columns"):
        raise ValueError(f"layout must be 'rows' or 'columns', got {layout!r}")
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', got {decimal!r}")
    named: list[str | int] = [labels] if isinstance(labels, str | int) else list(labels)
    options = Options(layout, key, header, named, skip_rows, decimal, encoding, drop_bad_rows)
    given = [Path(path)] if isinstance(path, str | os.PathLike) else [Path(each) for each in path]
    files = sorted((file for each in given for file in _files_in(each)), key=_natural_order)
    if not files:
        raise ValueError(f"there are no data files in {path}")
    parts = [_read_file(file, options) for file in files]
    spectra = parts[0] if files == given[:1] else _joined(files, parts)
    return _without_bad_rows(spectra) if drop_bad_rows else spectra


def _files_in(path: Path) -> list[Path]:
    if not path.exists():
        raise FileNotFoundError(f"there is no file or folder at {path}")
    if not path.is_dir():
        return [path]
    files = [f for f in path.iterdir() if f.is_file() and not f.name.startswith((".", "~$"))]
    known = [
        f for f in files if f.suffix.lower() in (*_TEXT, *cells.SPREADSHEETS, *arrays.SUFFIXES)
    ]
    return known or files


def _natural_order(path: Path) -> list[Any]:
    """scan2 comes before scan10."""
    pieces = re.split(r"([0-9]+)", str(path).casefold())
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)]


def _read_file(path: Path, options: Options) -> Spectra:
    suffix = path.suffix.lower()
    try:
        for suffixes, advice in _ELSEWHERE.items():
            if suffix in suffixes.split():
                raise ValueError(advice)
        if path.stat().st_size == 0:
            raise ValueError("the file is empty")
        if suffix in cells.SPREADSHEETS:
            return tables.interpret(cells.from_spreadsheet(path, options), options)
        if suffix in arrays.SUFFIXES or (suffix not in _TEXT and arrays.is_hdf5(path)):
            return arrays.read(path, options)
        return tables.interpret(cells.from_text(path, options), options)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def _joined(files: list[Path], parts: list[Spectra]) -> Spectra:
    width, axis = (
        parts[0].values.shape[1],
        next((p.axis for p in parts if p.axis is not None), None),
    )
    for file, part in zip(files, parts, strict=True):
        if part.values.shape[1] != width:
            raise ValueError(
                f"{file} has {part.values.shape[1]} channels, but {files[0]} has {width}"
            )
        if difference := axis_difference(axis, part.axis):
            raise ValueError(f"{file} has another axis than the files before it: {difference}")
    names = np.array([file.name for file in files], object)
    labels = {"file": np.repeat(names, [len(part) for part in parts])}
    for name in dict.fromkeys(name for part in parts for name in part.labels):
        columns = [part.labels.get(name, np.full(len(part), "")) for part in parts]
        labels[name] = np.concatenate([column.astype(object) for column in columns])
    return _taken([(part.values, 0, len(part)) for part in parts], axis, labels)


def _without_bad_rows(spectra: Spectra) -> Spectra:
    good = np.concatenate([block.isfinite().all(1) for block in Rows.of(spectra.values).blocks()])
    if good.all():
        return spectra
    if not good.any():
        raise ValueError("every spectrum has NaN, infinity or a bad cell; is a whole channel bad?")
    message = (
        f"left out {np.count_nonzero(~good)} of {len(good)} spectra for NaN, infinity or bad cells"
    )
    warnings.warn(message, stacklevel=3)
    runs = np.flatnonzero(np.diff(good, prepend=False, append=False)).reshape(-1, 2).tolist()
    labels = {"row": np.flatnonzero(good)} | {name: c[good] for name, c in spectra.labels.items()}
    kept = _taken([(spectra.values, start, stop) for start, stop in runs], spectra.axis, labels)
    return replace(kept, _rows_read=len(good))


def _taken(parts: list[tuple[Any, int, int]], axis: Any, labels: dict[str, Any]) -> Spectra:
    """What was in memory stays an array, and what was on disk stays there."""
    values = joined(parts)
    in_memory = all(type(array) is np.ndarray for array, _, _ in parts)
    return Spectra(values[:] if in_memory else values, axis, labels)
