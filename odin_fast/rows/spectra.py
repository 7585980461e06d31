"""A data set with its spectral axis and row labels, and the lazy array behind large ones."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray


class LazyArray:
    """An (N, n) array that is read only as it is sliced by rows. `np.asarray` reads all of it."""

    ndim = 2
    _has_fill_values = False  # which it reads as NaN

    def __init__(
        self, read: Callable[[int, int], NDArray[Any]], shape: tuple[int, int], dtype: DTypeLike
    ) -> None:
        self._read, self.shape, self.dtype = read, shape, np.dtype(dtype)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        rows, *rest = key if isinstance(key, tuple) else (key,)
        if isinstance(rows, slice) and rows.step in (None, 1):
            start, stop, _ = rows.indices(len(self))
            if start >= stop:
                return np.empty((0, self.shape[1]), self.dtype)[:, *rest]
            return np.asarray(self._read(start, stop), self.dtype)[:, *rest]
        chosen = np.arange(len(self))[rows]
        if chosen.ndim == 0:
            return self[chosen : chosen + 1][0, *rest]
        return np.concatenate([self[:0], *(self[row : row + 1] for row in chosen)])[:, *rest]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[:], dtype)

    def __repr__(self) -> str:
        return f"LazyArray(shape={self.shape}, dtype={self.dtype})"


def joined(parts: Sequence[tuple[Any, int, int]]) -> LazyArray:
    """Rows `start` to `stop` of each (array, start, stop), end to end and without reading them."""
    edges = np.cumsum([0, *(stop - start for _, start, stop in parts)])

    def read(first: int, last: int) -> NDArray[Any]:
        pieces = []
        for index in range(edges.searchsorted(first, "right") - 1, edges.searchsorted(last)):
            array, start, stop = parts[index]
            shift = start - int(edges[index])
            pieces.append(array[max(first + shift, start) : min(last + shift, stop)])
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    dtype = np.result_type(*{array.dtype for array, _, _ in parts})
    return LazyArray(read, (int(edges[-1]), parts[0][0].shape[1]), dtype)


def unmasked(values: Any) -> Any:
    """With NaN for what is masked."""
    if isinstance(values, list | tuple) and any(map(np.ma.is_masked, values)):
        values = np.ma.stack(values)
    if not np.ma.is_masked(values):
        return values.data if isinstance(values, np.ma.MaskedArray) else values
    return values.astype(np.result_type(values.dtype, np.float32)).filled(np.nan)


def rows_from(values: Any, start: int, stop: int | None = None) -> Any:
    """A slice of rows that reads nothing."""
    stop = len(values) if stop is None else stop
    return joined([(values, start, stop)]) if isinstance(values, LazyArray) else values[start:stop]


def mapped(values: Any, change: Callable[[NDArray[Any]], NDArray[Any]]) -> Any:
    """Changes each row: at once if they are in memory, and otherwise as they are read."""
    if type(values) is np.ndarray:
        return change(values)
    empty = change(np.asarray(values[:0]))
    shape = len(values), empty.shape[1]
    lazy = LazyArray(
        lambda a, b: change(np.asarray(values[a:b])), shape, empty.dtype.newbyteorder("=")
    )
    lazy._has_fill_values = getattr(values, "_has_fill_values", False)
    return lazy


@dataclass(frozen=True, eq=False)
class Spectra:
    """What `read` returns: N spectra of n channels. Every model takes it in place of an array.

    It has the `values`, their `axis` and `axis_unit`, each spectrum's `labels`, an image's
    `image_shape` or a map's `positions`, and the `files`. What a file does not say is None.

    Example:
        >>> import odin_fast, numpy as np
        >>> np.savez("scan.npz", cube=np.ones((4, 5, 3)), wavelength=[400, 410, 420])
        >>> scan = odin_fast.read("scan.npz")
        >>> print(scan.values.shape, scan.image_shape, scan.axis)
        (20, 3) (4, 5) [400. 410. 420.]
    """

    values: Any
    """(N, n): an array, a memory map, or a `LazyArray` over the files."""
    axis: NDArray[np.float64] | None = None
    """(n,) wavelengths or wavenumbers, if the file has them."""
    labels: dict[str, NDArray[Any]] = field(default_factory=dict)
    """Named columns with one entry a spectrum: IDs, times, classes."""
    _rows_read: int | None = None  # before bad rows were dropped
    _: KW_ONLY
    axis_unit: str | None = None
    """Such as `"nm"` or `"cm-1"`, if the file says."""
    image_shape: tuple[int, int] | None = None
    """(height, width), if the spectra are an image's pixels, row by row. Where some were
    dropped, `row_numbers()` says which pixels are left."""
    positions: NDArray[np.float64] | None = None
    """(N, 2): each spectrum's x and y, if it is a map."""
    files: tuple[Path, ...] = ()
    """All that it was read from, with any that they point to."""
    _numbers: NDArray[np.intp] | None = None  # of its rows, among those that were read
    _dropped_labels: dict[str, NDArray[Any]] = field(default_factory=dict)
    _headings: str | None = None  # the label that a table's headings of columns became, or ""
    _quantity: str = ""  # such as "absorbance", if the file says
    _georeference: dict[Any, Any] | None = None  # ENVI's fields by name, or TIFF's tags by number

    def __len__(self) -> int:
        return len(self.values)

    def row_numbers(self) -> NDArray[np.intp]:
        """Each spectrum's place among those that were read, before any were dropped."""
        return np.arange(len(self)) if self._numbers is None else self._numbers

    def shard(self, rank: int, ranks: int) -> "Spectra":
        """Part `rank`, from 0, of `ranks` contiguous, near-equal parts. Nothing is read."""
        if not 0 <= rank < ranks:
            raise ValueError(f"rank must be from 0 to {ranks - 1}, got {rank}")
        start, stop = (len(self) * edge // ranks for edge in (rank, rank + 1))
        labels = {name: column[start:stop] for name, column in self.labels.items()}
        return Spectra(
            rows_from(self.values, start, stop),
            self.axis,
            labels,
            axis_unit=self.axis_unit,
            files=self.files,
            image_shape=self.image_shape,
            _numbers=self.row_numbers()[start:stop],
            positions=None if self.positions is None else self.positions[start:stop],
        )

    def __repr__(self) -> str:
        axis = "no axis" if self.axis is None else f"axis {self.axis[0]:g} to {self.axis[-1]:g}"
        axis += f" {self.axis_unit}" if self.axis_unit else ""
        image = ", {} x {} pixels".format(*self.image_shape) if self.image_shape else ""
        labels = f", labels {', '.join(self.labels)}" if self.labels else ""
        return f"{len(self):,} spectra x {self.values.shape[1]:,} channels, {axis}{image}{labels}"


def only_rows(spectra: Spectra, is_kept: NDArray[np.bool_]) -> Spectra:
    numbers, before = spectra.row_numbers()[is_kept], spectra._dropped_labels
    dropped = {name: column[~is_kept] for name, column in spectra.labels.items()}
    return replace(
        spectra,
        values=taken(stretches(spectra.values, is_kept)),
        labels={"row": numbers} | {name: c[is_kept] for name, c in spectra.labels.items()},
        positions=None if spectra.positions is None else spectra.positions[is_kept],
        _rows_read=spectra._rows_read or len(is_kept),
        _numbers=numbers,
        _dropped_labels=dropped | {n: np.concatenate([c, dropped[n]]) for n, c in before.items()},
    )


def stretches(array: Any, is_kept: NDArray[np.bool_]) -> list[tuple[Any, int, int]]:
    """The kept rows, as parts to be joined."""
    edges = np.flatnonzero(np.diff(is_kept, prepend=False, append=False))
    return [(array, start, stop) for start, stop in edges.reshape(-1, 2).tolist()]


def taken(parts: Sequence[tuple[Any, int, int]]) -> Any:
    """As `joined`, but what was in memory stays an array."""
    values = joined(parts)
    return values[:] if all(type(array) is np.ndarray for array, _, _ in parts) else values


def with_image_shape(spectra: Spectra, shape: tuple[int, int]) -> Spectra:
    remark = "; a table must spell out NaN in its holes, as rows of empty cells are passed over"
    count = spectra._rows_read or len(spectra)
    require_pixels(shape, count, remark if count < shape[0] * shape[1] else "")
    return replace(spectra, image_shape=shape)


def require_pixels(shape: Any, count: int, remark: str = "") -> None:
    if min(shape) < 1 or shape[0] * shape[1] != count:
        raise ValueError(
            f"an image of {shape[0]} x {shape[1]} has {shape[0] * shape[1]:,} pixels, but there "
            f"are {count:,} spectra{remark}"
        )


def axis_difference(
    axis: NDArray[np.float64] | None, other: NDArray[np.float64] | None
) -> str | None:
    """Where two axes of one length part by more than a tenth of a channel. Printing rounds less."""
    if axis is None or other is None:
        return None
    spacing = np.median(np.abs(np.diff(axis))) if len(axis) > 1 else 0.0
    apart = np.flatnonzero(~(np.abs(axis - other) <= 0.1 * spacing))
    if not len(apart):
        return None
    return f"channel {apart[0]} is at {other[apart[0]]:.8g}, not {axis[apart[0]]:.8g}"
