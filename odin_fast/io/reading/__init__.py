"""`read`: the one way from files to `Spectra`."""

import os
import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from odin_fast.errors import Option, OptionError
from odin_fast.io.files import PathLike
from odin_fast.io.reading import paths
from odin_fast.io.reading.formats import read_file
from odin_fast.io.reading.numbers import as_cell, numbers_in
from odin_fast.io.reading.options import Layout, Options
from odin_fast.rows.source import Rows
from odin_fast.rows.spectra import Spectra, axis_difference, only_rows, taken

_MOST_MISSING = 0.25  # of a spectrum, for it to be worth filling
_MOST_SIGNALS = 8  # that an instrument writes for one sample; more are samples, as a plate's are
_COORDINATES = [
    [re.compile(rf"(.*/)?#?\s*({name})\s*([(\[/].*)?", re.IGNORECASE) for name in pair]
    for pair in (
        ("x_?pos|pos_?x", "y_?pos|pos_?y"),
        ("x", "y"),
        ("position(s|_values)? 0", "position(s|_values)? 1"),
        ("column", "row"),
    )
]


def read(
    path: PathLike | Sequence[PathLike],
    *,
    layout: Layout | None = None,
    key: str | None = None,
    header: bool | None = None,
    labels: Sequence[str | int] = (),
    skip_rows: int = 0,
    decimal: str | None = None,
    encoding: str | None = None,
    drop_bad_rows: bool = False,
    keep_missing: bool = False,
) -> Spectra:
    """Reads spectra, with their axis and labels, from a file, a folder or a list of files.

    A list is joined as it is given, and a folder in natural order, which puts `scan2` before
    `scan10`. docs/files.md lists the formats. `.npy`, HDF5, ENVI, `.spe` and plain TIFF stay on
    disk until they are used. The options settle what a file leaves open, and an error names the one
    that is needed.

    Args:
        layout: whether each spectrum is in one of the `"rows"` or one of the `"columns"`.
        key: the array's name in a file that holds several, a spreadsheet's sheet, or the heading
            of the signal in a table that has a column for each of several.
        header: whether the first row of numbers (or column, for `"columns"`) is the axis.
        labels: a table's columns of numbers that are not channels, by name or position from 0.
        skip_rows: lines to pass over at the top of a table.
        decimal: `"."` or `","`.
        encoding: of text that is not Unicode or Western European, such as `"cp1251"`.
        drop_bad_rows: leave out spectra with NaN, infinity or a cell that is not a number. The
            label `row` then has the others' original positions.
        keep_missing: keep a table's empty cells and NaN as NaN, which are gaps. `drop_bad_rows`
            then drops only the spectra of which over a quarter is missing.

    Example:
        >>> import odin_fast, pandas as pd
        >>> table = {"sample": ["a", "b"], "400 nm": [3, 4], "410 nm": [9, 7], "420 nm": [5, 2]}
        >>> pd.DataFrame(table).to_csv("spectra.csv", index=False)
        >>> odin_fast.read("spectra.csv")
        2 spectra x 3 channels, axis 400 to 420 nm, labels sample
    """
    if layout not in (None, "rows", "columns"):
        raise ValueError(f"layout must be 'rows' or 'columns', got {layout!r}")
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', got {decimal!r}")
    named: list[str | int] = [labels] if isinstance(labels, str | int) else list(labels)
    options = Options(
        layout, key, header, named, skip_rows, decimal, encoding, drop_bad_rows, keep_missing
    )
    given = [Path(path)] if isinstance(path, str | os.PathLike) else [Path(each) for each in path]
    return read_with(given, options)


def read_with(given: list[Path], options: Options) -> Spectra:
    if options.skip_rows < 0:
        raise OptionError(Option("skip_rows"), f" must be 0 or more, got {options.skip_rows}")
    files = [file for each in given for file in paths.files_in(each)]
    if not files:
        raise ValueError(
            f"there are no data files in {paths.listed([*map(str, given)]) or 'an empty list'}"
        )
    parts = [read_file(file, options) for file in files]
    spectra = parts[0] if files == given[:1] else _joined(files, parts)
    if len(parts) > 1 and options.key is None and options.layout is None:
        _require_one_signal(parts)
    spectra = _without_a_shared_heading(spectra, parts)
    behind = (file for part in parts for file in part.files)
    spectra = replace(
        spectra, positions=_positions(spectra), files=tuple(dict.fromkeys([*files, *behind]))
    )
    if options.drop_bad_rows:
        return _without_bad_rows(spectra, _MOST_MISSING * options.keep_missing)
    return spectra


def _require_one_signal(parts: list[Spectra]) -> None:
    """A few columns that come in every file say what was measured, and not of what. They may not
    be comparable if their headings are no numbered series or, having none, if a column's place
    explains most of how the spectra differ."""
    label, count = parts[0]._headings, len(parts[0])
    if label is None or not 1 < count <= _MOST_SIGNALS:
        return
    if any(part._headings != label or len(part) != count for part in parts):
        return
    if label:
        names, *others = {tuple(dict.fromkeys(part.labels.get(label, ()))) for part in parts}
        differ = not others and len({re.sub(r"[-+]?[\d.,]+", "", name) for name in names}) > 1
        found = f"the columns {paths.listed([*map(repr, names)])}"
    else:
        values = np.ma.masked_invalid([part.values for part in parts])
        differ = values.mean(0).var(0).mean() > 3 * values.var(0).mean()
        found = f"{count} unlike columns beside its axis, which go by their positions from 0"
    if differ:
        raise OptionError(
            f"every file has {found}; choose one with ",
            Option("key"),
            ", or use ",
            Option("layout", "columns"),
            " if they are all spectra of one kind",
        )


def _without_a_shared_heading(spectra: Spectra, parts: list[Spectra]) -> Spectra:
    """One heading over every column, such as "counts", names no sample."""
    label, *others = {part._headings for part in parts}
    if others or len(spectra) == 1 or len(set(spectra.labels.get(label or "", ()))) != 1:
        return spectra
    return replace(spectra, labels={n: c for n, c in spectra.labels.items() if n != label})


def _joined(files: list[Path], parts: list[Spectra]) -> Spectra:
    width = parts[0].values.shape[1]
    axis = next((part.axis for part in parts if part.axis is not None), None)
    quantity = next((part._quantity for part in parts if part._quantity), "")
    for file, part in zip(files, parts, strict=True):
        if part._quantity not in ("", quantity):
            raise ValueError(f"{file} holds {part._quantity}, but the files before it {quantity}")
        if part.values.shape[1] != width:
            raise ValueError(
                f"{file} has {part.values.shape[1]} channels, but {files[0]} has {width}"
            )
        if difference := axis_difference(axis, part.axis):
            raise ValueError(f"{file} has another axis than the files before it: {difference}")
    names = np.array([file.name for file in files], object)
    if len(set(names)) < len(set(places := [file.absolute() for file in files])):
        folder = os.path.commonpath(places)  # run1/data.csv and run2/data.csv are not one file
        names = np.array([place.relative_to(folder).as_posix() for place in places], object)
    labels = {"file": np.repeat(names, [len(part) for part in parts])}
    for name in dict.fromkeys(name for part in parts for name in part.labels):
        columns = [
            part.labels.get(name, np.full(len(part), own if name == "file" else ""))
            for own, part in zip(names, parts, strict=True)
        ]
        labels[name] = np.concatenate([column.astype(object) for column in columns])
    return Spectra(
        taken([(part.values, 0, len(part)) for part in parts]),
        axis,
        labels,
        axis_unit=next((part.axis_unit for part in parts if part.axis_unit), None),
        image_shape=parts[0].image_shape if len(parts) == 1 else None,
        _georeference=parts[0]._georeference if len(parts) == 1 else None,
    )


def _positions(spectra: Spectra) -> NDArray[np.float64] | None:
    for patterns in _COORDINATES:
        names = [next(filter(pattern.fullmatch, spectra.labels), None) for pattern in patterns]
        columns = [spectra.labels[name] for name in names if name]
        if len(columns) == 2:
            found = np.column_stack([numbers_in(map(as_cell, column)) for column in columns])
            if np.isfinite(found).all() and np.ptp(found, axis=0).any():
                return found
    return None


def _without_bad_rows(spectra: Spectra, most_missing: float) -> Spectra:
    missing = np.concatenate(
        [(~block.isfinite()).sum(1) for block in Rows.of(spectra.values).blocks()]
    )
    good = missing <= most_missing * spectra.values.shape[1]
    if good.all():
        return spectra
    if not good.any():
        raise OptionError(
            "every spectrum has NaN, infinity or a bad cell; if a whole channel is bad, use ",
            Option("keep_missing", True),
        )
    message = (
        f"left out {np.count_nonzero(~good)} of {len(good)} spectra for NaN, infinity or bad cells"
    )
    warnings.warn(message, stacklevel=4)
    return only_rows(spectra, good)
