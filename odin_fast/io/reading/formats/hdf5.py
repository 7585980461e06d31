"""HDF5 under any name, with its links followed and its virtual sources checked."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from odin_fast.io.reading import arrays, entry
from odin_fast.io.reading.entry import Entry, Packing
from odin_fast.io.reading.formats import hdf5_conventions as conventions
from odin_fast.io.reading.formats.hdf5_unwritten import PartlyWritten, is_partly_written
from odin_fast.io.reading.options import Options
from odin_fast.rows.spectra import Spectra


def read(path: Path, options: Options) -> Spectra:
    file = h5py.File(path, "r", rdcc_nbytes=2**25)
    key = options.key and options.key.strip("/")
    names = dict.fromkeys([*_names(file), *([key] if key and key in file else [])])
    declared = conventions.signals(file, list(names))
    datasets = {}
    for name in names:
        found = file.get(name)
        if found is None and (name == key or (key is None and name in declared)):
            link = file.get(name, getlink=True)
            target = f"{link.path} in {link.filename}" if hasattr(link, "filename") else link.path
            raise ValueError(f"{name} is a link to {target}, which is missing")
        if isinstance(found, h5py.Dataset) and conventions.holds_data(name, found):
            datasets[name] = found
    # An array goes by a name of its own before any link's.
    first_names: dict[Any, str] = {}
    for name in sorted(datasets, key=lambda name: not _is_hard(file, name)):
        first_names.setdefault(datasets[name].id, name)
    signals = {datasets[name].id: name for name in declared if name in datasets}
    entries = {}
    for name, dataset in datasets.items():
        home, first = signals.get(dataset.id, name), first_names[dataset.id]
        entries[name] = _entry(dataset, conventions.packing(file, home))._replace(
            is_signal=dataset.id in signals,
            link_to=None if name == first else first,
            dimensions=functools.partial(conventions.dimensions, file, home),
        )
    return arrays.assemble(entries, options)


def _names(group: Any, *, follow: bool = True) -> Iterator[str]:
    """Links to groups are followed once, so that a loop of them ends."""
    names: list[str] = []
    group.visit_links(names.append)
    for name in names:
        yield name
        if (
            follow
            and not _is_hard(group, name)
            and isinstance(inner := group.get(name), h5py.Group)
        ):
            yield from (f"{name}/{rest}" for rest in _names(inner, follow=False))


def _is_hard(group: Any, name: str) -> bool:
    return isinstance(group.get(name, getlink=True), h5py.HardLink)


def _entry(dataset: Any, packing: Packing) -> Entry:
    is_matlab, readable = "MATLAB_class" in dataset.attrs, dataset
    dtype = np.dtype(str) if h5py.check_string_dtype(dataset.dtype) else dataset.dtype
    if (
        dtype.kind in "fiu"
        and dataset.fillvalue not in packing.missing
        and is_partly_written(dataset)
    ):
        readable = PartlyWritten(dataset)
        dtype, packing = readable.dtype, packing._replace(missing=(*packing.missing, np.nan))
    return Entry(
        dataset.shape[::-1] if is_matlab else dataset.shape,
        dtype,
        functools.partial(_open, dataset, readable),
        is_reversed=is_matlab,
        packing=packing,
        unit=conventions.unit(dataset),
        files=functools.partial(_files_behind, dataset),
    )


def _open(dataset: Any, readable: Any) -> Any:
    _files_behind(dataset)
    most = max(entry.SMALL, entry.BEST_COMPRESSION * Path(dataset.file.filename).stat().st_size)
    if dataset.nbytes > most and not dataset.is_virtual:
        raise ValueError(f"{dataset.name} declares {dataset.shape}, far more than the file holds")
    readable = dataset.asstr(errors="replace") if dataset.dtype.kind in "OS" else readable
    return readable[()] if dataset.nbytes <= entry.SMALL else readable


def _files_behind(dataset: Any) -> tuple[Path, ...]:
    """HDF5 would fill in for a virtual data set's missing source without a word."""
    home = Path(dataset.file.filename)
    if not dataset.is_virtual:
        return (home,)
    layout, files = dataset.id.get_create_plist(), [home]
    sources = {
        (layout.get_virtual_filename(i), layout.get_virtual_dsetname(i))
        for i in range(layout.get_virtual_count())
    }
    for name, inner in sorted(sources):
        if "%b" in name + inner:
            continue  # a pattern, which stands for the sources that exist
        places = (
            [home]
            if name == "."
            else [home.parent / name, Path(name), home.parent / Path(name).name]
        )
        source = next((place for place in places if place.is_file()), None)
        if source is None or not _holds(source, inner):
            raise ValueError(
                f"{dataset.name} takes its data from {inner} in {name}, which is missing"
            )
        files.append(source)
    return tuple(files)


def _holds(path: Path, name: str) -> bool:
    with h5py.File(path, "r") as file:
        return file.get(name) is not None
