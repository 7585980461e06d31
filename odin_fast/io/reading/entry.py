"""An array in a file, with what the file declares about it. Nothing is read until it is needed."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from odin_fast.io.reading.room import require_room
from odin_fast.rows.spectra import LazyArray, mapped

SMALL = 2**20  # bytes; such a file is read at once, so a folder of thousands keeps none open
BEST_COMPRESSION = 2000  # deflate reaches 1,032 to 1 at most


class Dimension(NamedTuple):
    name: str = ""
    values: Any = None  # float64 positions, if the file has them
    unit: str | None = None
    entry: str = ""  # the array that holds them
    is_spectral: bool = False  # in so many words


class Packing(NamedTuple):
    """How stored numbers stand for real ones."""

    missing: Sequence[float] = ()
    scale: float = 1
    offset: float = 0
    is_unsigned: bool = False  # whatever their type says

    def unpack(self, stored: NDArray[Any]) -> NDArray[Any]:
        real = np.result_type(stored.dtype, np.float64 if self.offset else np.float32)
        numbers = stored.view(stored.dtype.str.replace("i", "u")) if self.is_unsigned else stored
        is_scaled = self.scale != 1 or self.offset != 0
        values = (
            numbers.astype(np.float64) * self.scale + self.offset if is_scaled else numbers
        ).astype(real)
        # A fill value written in decimals is rounded as the data were.
        with np.errstate(over="ignore"):
            missing = np.array(self.missing, real if stored.dtype.kind == "f" else None)
        values[np.isin(stored, missing)] = np.nan
        return values

    def applied_to(self, values: Any) -> Any:
        values = values if self == Packing() else mapped(values, self.unpack)
        if self.missing and isinstance(values, LazyArray):
            values._has_fill_values = True
        return values


class Entry(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    open: Callable[[], Any]
    is_reversed: bool = False  # MATLAB writes its dimensions to HDF5 last first
    packing: Packing = Packing()
    unit: str | None = None
    is_signal: bool = False
    link_to: str | None = None  # the entry that this is another name for
    dimensions: Callable[[], list[Dimension]] = list  # empty if none is declared
    files: Callable[[], tuple[Path, ...]] = tuple  # others that hold its data

    def size(self) -> int:
        return math.prod(self.shape)

    def is_vector(self) -> bool:
        return bool(self.shape) and max(self.shape) == self.size()

    def whole(self) -> NDArray[Any]:
        require_room("an array", self.size() * self.dtype.itemsize)
        return self._read(())

    def corner(self, size: int) -> NDArray[Any]:
        """The first so many along each dimension, or the last if the size is negative."""
        return self._read((slice(size) if size > 0 else slice(size, None),) * len(self.shape))

    def _read(self, key: tuple[slice, ...]) -> NDArray[Any]:
        array: NDArray[Any] = self.packing.applied_to(np.array(self.open()[key]))
        return array.T if self.is_reversed else array

    def as_rows(self, channels: int) -> Any:
        """Spectra by the dimension `channels`, without reading or copying. Pixels go row by row."""
        if self.is_vector():
            return self.whole().reshape(-1, self.shape[channels])
        order = list(range(len(self.shape)))[:: -1 if self.is_reversed else 1]
        order.append(order.pop(channels))
        return self.packing.applied_to(_flattened(self.open(), order, self.dtype))


def _flattened(stored: Any, order: list[int], dtype: np.dtype[Any]) -> Any:
    *pixels, width = (stored.shape[dimension] for dimension in order)
    if isinstance(stored, np.ndarray):
        view = stored.transpose(order)
        if view.ndim == 2 or view.flags.c_contiguous or type(stored) is np.ndarray:
            return view.reshape(-1, width)
    outer = next(i for i, size in enumerate(pixels) if size > 1)
    line = math.prod(pixels[outer + 1 :])
    require_room("one line of this cube", line * width * dtype.itemsize)

    def read_rows(start: int, stop: int) -> NDArray[Any]:
        lines = slice(start // line, -(-stop // line))
        slab = stored[(slice(None),) * order[outer] + (lines,)].transpose(order).reshape(-1, width)
        return np.asarray(slab[start % line : start % line + stop - start])

    return LazyArray(read_rows, (math.prod(pixels), width), dtype.newbyteorder("="))
