"""NumPy, HDF5 and MATLAB files: finds the spectra, the axis and the labels among named arrays."""

import math
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from odin_fast.data.reading.clues import AXIS_NAME, Options, is_axis_like, is_counter, require_room
from odin_fast.data.spectra import LazyArray, Spectra

SUFFIXES = (".npy", ".npz", ".mat", ".h5", ".hdf5", ".hdf", ".nxs")
_MOST_CHANNELS = 2**20
_SMALL = 2**20  # bytes; such a file is read at once, so a folder of thousands keeps none open


class Entry(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    open: Callable[[], Any]
    is_reversed: bool = False  # MATLAB writes its dimensions to HDF5 last first


def is_hdf5(path: Path) -> bool:
    import h5py

    return bool(h5py.is_hdf5(path))


def read(path: Path, options: Options) -> Spectra:
    from scipy.io.matlab import MatReadError

    suffix = path.suffix.lower()
    loaders = {".npy": _npy, ".npz": _npz}
    loader = loaders.get(suffix) or (_matlab if suffix == ".mat" and not is_hdf5(path) else _hdf5)
    try:
        return _assemble(dict(loader(path)), options)
    except PermissionError:
        raise
    except (
        OSError,
        EOFError,
        IndexError,
        TypeError,
        zipfile.BadZipFile,
        zlib.error,
        MatReadError,
    ) as error:
        raise ValueError(f"the file is damaged, or is not what its name says ({error})") from error


def _npy(path: Path) -> Iterator[tuple[str, Entry]]:
    with path.open("rb") as file:
        shape, dtype = _npy_header(file)
        missing = math.prod(shape) * dtype.itemsize + file.tell() - path.stat().st_size
    if missing > 0 and not dtype.hasobject:
        raise ValueError(
            f"it declares the shape {shape}, but {missing:,} bytes of that are missing"
        )
    mode: Any = "r" if path.stat().st_size > _SMALL else None
    yield "", Entry(shape, dtype, partial(np.load, path, mmap_mode=mode, allow_pickle=False))


def _npz(path: Path) -> Iterator[tuple[str, Entry]]:
    def load(name: str, size: int) -> Any:
        require_room(f"the array {name!r}", size)
        with np.load(path, allow_pickle=False) as package:
            return package[name]

    with zipfile.ZipFile(path) as package:
        for member in (name for name in package.namelist() if name.endswith(".npy")):
            with package.open(member) as file:
                shape, dtype = _npy_header(file)
            name = member.removesuffix(".npy")
            yield name, Entry(shape, dtype, partial(load, name, math.prod(shape) * dtype.itemsize))


def _npy_header(file: Any) -> tuple[tuple[int, ...], np.dtype[Any]]:
    is_first = np.lib.format.read_magic(file) == (1, 0)
    reader = (
        np.lib.format.read_array_header_1_0 if is_first else np.lib.format.read_array_header_2_0
    )
    shape, _, dtype = reader(file)
    return shape, dtype


def _hdf5(path: Path) -> Iterator[tuple[str, Entry]]:
    import h5py

    def load(dataset: Any) -> Any:
        if dataset.nbytes <= _SMALL:
            return (dataset.asstr(errors="replace") if dataset.dtype.kind in "OS" else dataset)[()]
        # Deflate reaches 1,032 to 1 at most, so beyond that the data was never written.
        if dataset.nbytes > 2000 * path.stat().st_size and not dataset.is_virtual:
            raise ValueError(
                f"{dataset.name} declares {dataset.shape}, far more than the file holds"
            )
        return dataset.asstr(errors="replace") if dataset.dtype.kind in "OS" else dataset

    file, names = h5py.File(path, "r", rdcc_nbytes=2**25), list[str]()
    file.visit(names.append)
    for name in names:
        dataset = file[name]
        if not isinstance(dataset, h5py.Dataset) or not dataset.shape or name.startswith("#"):
            continue
        matlab_class = dataset.attrs.get("MATLAB_class")
        if matlab_class not in (b"char", b"cell"):
            is_matlab = matlab_class is not None
            dtype = np.dtype(str) if h5py.check_string_dtype(dataset.dtype) else dataset.dtype
            shape = dataset.shape[::-1] if is_matlab else dataset.shape
            yield name, Entry(shape, dtype, partial(load, dataset), is_matlab)


def _matlab(path: Path) -> Iterator[tuple[str, Entry]]:
    from scipy.io import loadmat, whosmat

    def walk(name: str, value: Any) -> Iterator[tuple[str, Entry]]:
        if isinstance(value, np.ndarray) and value.dtype == object:
            is_text = all(isinstance(item, str) for item in value.flat)
            value = value.astype(str) if is_text else dict(enumerate(value.flat))
        if isinstance(value, dict):
            for field, inner in value.items():
                yield from walk(f"{name}/{field}".lstrip("/"), inner)
        elif isinstance(value, np.ndarray):
            yield name, Entry(value.shape, value.dtype, lambda: value)

    declared = sum(8 * math.prod(shape) for _, shape, _ in whosmat(path))
    require_room("its arrays", max(declared, path.stat().st_size))
    yield from walk("", loadmat(path, simplify_cells=True))


def _assemble(entries: dict[str, Entry], options: Options) -> Spectra:
    key = _choose(entries, options.key)
    entry = entries[key]
    shape = entry.shape if sum(size > 1 for size in entry.shape) > 1 else (math.prod(entry.shape),)
    nearby = {name: entries[name] for name in _companions(key, list(entries))}
    vectors = {name: math.prod(e.shape) for name, e in nearby.items() if _is_vector(e)}
    named = {name: size for name, size in vectors.items() if AXIS_NAME.search(_place(name)[1])}
    by_columns = shape[0] in named.values() and shape[-1] not in named.values()
    if options.layout:
        by_columns = options.layout == "columns"
    if len(shape) == 1 and not (options.layout and len(entry.shape) == 2):
        values = _whole(entry).reshape(1, -1)
    else:
        values = _as_rows(entry, channels_first=by_columns)
    count, width = values.shape
    if width > _MOST_CHANNELS:
        raise ValueError(f"it has {width:,} channels, and the limit is {_MOST_CHANNELS:,}")

    unnamed = [name for name in vectors if name not in named and count != width]
    axis_name, axis = "", None
    for name in (*named, *unnamed):
        if vectors[name] == width and nearby[name].dtype.kind in "fiu":
            found = _whole(nearby[name]).ravel().astype(np.float64)
            if (name in named or is_axis_like(found)) and (axis is None or is_counter(axis)):
                axis_name, axis = name, found
    labels = {}
    for name, other in nearby.items():
        columns = math.prod(other.shape) // count
        fits = (
            other.shape[:1] == (count,) or other.shape == shape[:-1] or vectors.get(name) == count
        )
        if name != axis_name and fits and 1 <= columns <= 3 and other.dtype.kind in "fiubU":
            for index, column in enumerate(_whole(other).reshape(count, columns).T):
                labels[f"{name} {index}" if columns > 1 else name] = column
    return Spectra(values, axis, labels)


def _place(name: str) -> tuple[str, str]:
    """An entry's group, with its slash, and its own name. A list's items count as the list."""
    group, slash, own = re.sub(r"/\d+$", "", name).rpartition("/")
    return group + slash, own


def _companions(key: str, names: list[str]) -> list[str]:
    """What lies beside or above an array: the nearest first, and then the most alike in name."""

    def words(name: str) -> set[str]:
        return set(re.findall(r"[a-z]+|\d+", _place(name)[1].lower()))

    around = [name for name in names if name != key and key.startswith(_place(name)[0])]
    return sorted(around, key=lambda n: (-len(_place(n)[0]), -len(words(n) & words(key))))


def _choose(entries: dict[str, Entry], key: str | None) -> str:
    numeric = {
        n: e for n, e in entries.items() if e.dtype.kind in "fiub" and e.shape and all(e.shape)
    }
    tables = {name: entry for name, entry in numeric.items() if not _is_vector(entry)}
    # Beside wider data, a table of two or three columns holds positions, and a map holds classes.
    found = [
        name
        for name, entry in tables.items()
        if not any(
            entry.shape == other.shape[:-1]
            or (entry.shape[:-1] == other.shape[:-1] and entry.shape[-1] <= 3 < other.shape[-1])
            for other in tables.values()
        )
    ] or [name for name in numeric if not AXIS_NAME.search(name)]
    if key is not None and key.strip("/") in numeric:
        return key.strip("/")
    if key is None and len(found) == 1:
        return found[0]
    listing = ", ".join(
        f"{name} {entries[name].shape} {entries[name].dtype}".strip()
        for name in list(found or entries)[:30]
    )
    if not found:
        raise ValueError(
            f"it holds no real numbers, and pickled objects are never loaded: {listing}"
        )
    problem = (
        "it holds several arrays" if key is None else f"it has no array of numbers named {key!r}"
    )
    raise ValueError(f"{problem}; choose one with key=: {listing}")


def _is_vector(entry: Entry) -> bool:
    return bool(entry.shape) and max(entry.shape) == math.prod(entry.shape)


def _whole(entry: Entry) -> NDArray[Any]:
    require_room("an array", math.prod(entry.shape) * entry.dtype.itemsize)
    array = np.array(entry.open()[()])
    return array.T if entry.is_reversed else array


def _as_rows(entry: Entry, *, channels_first: bool) -> Any:
    """Spectra by channels, without reading or copying. A cube's pixels go row by row."""
    stored = entry.open()
    order = list(range(len(entry.shape)))[:: -1 if entry.is_reversed else 1]
    order = order[1:] + order[:1] if channels_first else order
    *pixels, width = (stored.shape[dimension] for dimension in order)
    if isinstance(stored, np.ndarray):
        view = stored.transpose(order)
        if view.ndim == 2 or view.flags.c_contiguous or type(stored) is np.ndarray:
            return view.reshape(-1, width)
    line = math.prod(pixels[1:])
    require_room("one line of this cube", line * width * entry.dtype.itemsize)

    def read_rows(start: int, stop: int) -> NDArray[Any]:
        lines = slice(start // line, -(-stop // line))
        slab = stored[(slice(None),) * order[0] + (lines,)].transpose(order).reshape(-1, width)
        return np.asarray(slab[start % line : start % line + stop - start])

    return LazyArray(read_rows, (math.prod(pixels), width), entry.dtype.newbyteorder("="))
