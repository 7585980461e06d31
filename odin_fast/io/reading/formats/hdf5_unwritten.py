"""HDF5 data sets that have room for more than was ever written to them."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray


def is_partly_written(dataset: Any) -> bool:
    if dataset.chunks is None:
        return not (dataset.is_virtual or dataset.external or dataset.id.get_storage_size())
    return bool(dataset.id.get_num_chunks() < math.prod(_chunk_counts(dataset)))


def _chunk_counts(dataset: Any) -> list[int]:
    sizes = zip(dataset.shape, dataset.chunks or dataset.shape, strict=True)
    return [-(-size // max(chunk, 1)) for size, chunk in sizes]


class PartlyWritten:
    """Has NaN where a run stopped before it wrote a chunk. HDF5 would make up zeros."""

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

    def __getitem__(self, key: tuple[slice, ...]) -> NDArray[Any]:
        parts = zip((*key, *[slice(None)] * len(self.shape)), self.shape, self._chunk, strict=False)
        chunks = np.ix_(*(np.arange(*part.indices(size)) // chunk for part, size, chunk in parts))
        return np.where(self._is_written[chunks], self._dataset[key].astype(self.dtype), np.nan)
