"""Other libraries' arrays, such as h5py's or zarr's, which are read only as they are sliced."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

from odin_fast.rows.spectra import LazyArray, unmasked


class Sliced:
    """It needs only a shape and slices, and gives NumPy arrays with NaN for what is masked."""

    def __init__(self, array: Any) -> None:
        self._array, self.shape, self.ndim = array, tuple(array.shape), len(array.shape)
        # netCDF unpacks as it reads, so its slices have another type than it declares.
        first = np.asanyarray(array[(slice(0, 1),) * self.ndim])
        is_masked = isinstance(first, np.ma.MaskedArray)
        self.dtype = np.result_type(first.dtype, np.float32 if is_masked else first.dtype)

    def __len__(self) -> int:
        return int(self.shape[0])

    def __getitem__(self, key: Any) -> NDArray[Any]:
        return np.asarray(unmasked(np.asanyarray(self._array[key])), self.dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[:], dtype)


def streamed(values: Any) -> Any:
    """Another library's matrix or cube as `Sliced`. All else is left."""
    is_foreign = (
        not isinstance(values, np.ndarray | LazyArray | Sliced)
        and isinstance(getattr(values, "dtype", None), np.dtype)
        and values.dtype.kind in "fiubc"
        and len(getattr(values, "shape", ())) > 1
        and hasattr(values, "__getitem__")
        and not issparse(values)
    )
    return Sliced(values) if is_foreign else values


def is_on_disk(values: Any) -> bool:
    return isinstance(streamed(values), np.memmap | LazyArray | Sliced)
