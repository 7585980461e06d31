"""HDF5 data sets that have room for more than was ever written to them."""

import functools
import math
from typing import Any

import numpy as np
from h5py import h5s
from numpy.typing import NDArray


def is_partly_written(dataset: Any) -> bool:
    if dataset.is_virtual:
        sizes = _mapped_slabs(dataset)[:, 2:].prod((1, 2), dtype=np.float64)
        return bool(sizes.sum() != dataset.size)
    if dataset.chunks is None:
        return not (dataset.external or dataset.id.get_storage_size())
    return bool(dataset.id.get_num_chunks() < math.prod(_chunk_counts(dataset)))


def _mapped_slabs(dataset: Any) -> NDArray[np.int64]:
    """Of each part that has a source: its start, stride, count and block, by dimension."""
    layout, ones = dataset.id.get_create_plist(), np.ones(dataset.ndim, np.int64)
    slabs: list[Any] = []
    for space in map(layout.get_virtual_vspace, range(layout.get_virtual_count())):
        if space.get_select_type() != h5s.SEL_HYPERSLABS:
            slabs.append((0 * ones, ones, ones, dataset.shape))
        elif space.is_regular_hyperslab():  # whose count or block may be unlimited
            slabs.append(
                [[*map(min, part, dataset.shape)] for part in space.get_regular_hyperslab()]
            )
        else:
            blocks = space.get_select_hyper_blocklist().astype(np.int64)
            slabs += [(first, ones, ones, last - first + 1) for first, last in blocks]
    return np.array(slabs, np.int64).reshape(-1, 4, dataset.ndim)


def _chunk_counts(dataset: Any) -> list[int]:
    sizes = zip(dataset.shape, dataset.chunks or dataset.shape, strict=True)
    return [-(-size // max(chunk, 1)) for size, chunk in sizes]


class PartlyWritten:
    """Has NaN where a chunk was never written, or no source is mapped. HDF5 would make up zeros."""

    def __init__(self, dataset: Any) -> None:
        self._dataset, self._chunk = dataset, dataset.chunks or dataset.shape
        self.shape, self.dtype = dataset.shape, np.result_type(dataset.dtype, np.float32)

    @functools.cached_property
    def _is_written(self) -> NDArray[np.bool_]:
        is_written = np.zeros(_chunk_counts(self._dataset), bool)

        def note(chunk: Any) -> None:
            is_written[*np.floor_divide(chunk.chunk_offset, self._chunk)] = True

        if self._dataset.chunks:
            self._dataset.id.chunk_iter(note)
        return is_written

    @functools.cached_property
    def _slabs(self) -> NDArray[np.int64]:
        return _mapped_slabs(self._dataset)

    def _is_mapped(self, places: list[NDArray[np.int64]]) -> NDArray[np.bool_]:
        is_mapped = np.zeros([*map(len, places)], bool)
        start, stride, count, block = self._slabs.transpose(1, 0, 2)
        lowest, highest = np.array([p[[0, -1]] for p in places]).T
        is_near = (start <= highest) & (start + stride * (count - 1) + block > lowest)
        for slab in self._slabs[is_near.all(1)]:
            is_mapped[np.ix_(*map(_is_within, places, slab.T))] = True
        return is_mapped

    def __getitem__(self, key: tuple[slice, ...]) -> NDArray[Any]:
        values: NDArray[Any] = self._dataset[key].astype(self.dtype)
        parts = zip((*key, *[slice(None)] * len(self.shape)), self.shape, strict=False)
        places = [np.arange(*part.indices(size)) for part, size in parts]
        if self._dataset.is_virtual and values.size:
            values[~self._is_mapped(places)] = np.nan
        else:
            values[~self._is_written[np.ix_(*map(np.floor_divide, places, self._chunk))]] = np.nan
        return values


def _is_within(places: NDArray[np.int64], slab: NDArray[np.int64]) -> NDArray[np.bool_]:
    start, stride, count, block = slab
    repeat, offset = np.divmod(places - start, max(stride, block))
    return np.asarray((repeat >= 0) & (repeat < count) & (offset < block))
