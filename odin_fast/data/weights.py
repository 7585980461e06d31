"""A user's weights, in any shape that broadcasts against the spectra. Nothing is read."""

from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from odin_fast.data.host import on_host
from odin_fast.data.reading.entry import Entry
from odin_fast.data.rows import Rows
from odin_fast.data.spectra import LazyArray, Spectra, axis_difference, joined, mapped, unmasked


class Weights(NamedTuple):
    rows: Rows  # one for each spectrum
    is_mask: bool  # which says what was observed, and nothing of the noise


def weights_for(given: Any, X: Any, shape: tuple[int, int]) -> Weights | None:
    if given is None:
        return None
    values = by_spectrum(given, X, shape)
    return Weights(Rows.of(values), values.dtype.kind == "b")


def by_spectrum(given: Any, X: Any, shape: tuple[int, int]) -> Any:
    """Of this shape, to be sliced by rows. They may also be for all of an image's pixels, or for
    all the rows that `X` had before some were dropped."""
    values, (count, n) = _sliceable(given, X), shape
    read = (X._rows_read if isinstance(X, Spectra) else None) or count
    image, as_given = getattr(X, "image_shape", None), tuple(values.shape)
    if image and values.ndim == 3 and as_given[:2] == image:
        cube = values
        values = Entry(cube.shape, cube.dtype, lambda: cube).as_rows(2)
    elif image and as_given == image and as_given not in ((read, n), (1, n)):
        values = np.reshape(values, (-1, 1))
    elif values.ndim == 3 and as_given[:2] == (1, 1):
        values = values[0]
    elif values.ndim < 2:
        values = np.reshape(values, (1, -1) if values.size in (1, n) else (-1, 1))
    if values.ndim != 2 or len(values) not in (1, count, read) or values.shape[1] not in (1, n):
        raise ValueError(
            f"weights must have one number for each value, spectrum or channel of the {count:,} x "
            f"{n:,} data, got shape {as_given}"
        )
    if len(values) == 1:
        return np.broadcast_to(np.asarray(values[:]), shape)
    if len(values) != count:
        kept = np.isin(np.arange(read), X.row_numbers())
        runs = np.flatnonzero(np.diff(kept, prepend=False, append=False)).reshape(-1, 2)
        values = joined([(values, start, stop) for start, stop in runs.tolist()])
    if values.shape[1] == n:
        return values
    return mapped(values, lambda column: np.broadcast_to(column, (len(column), n)))


def _sliceable(given: Any, X: Any) -> Any:
    if isinstance(given, Spectra):
        axis = getattr(X, "axis", None)
        is_alike = axis is not None and given.values.shape[1] == len(axis)
        if is_alike and (difference := axis_difference(axis, given.axis)):
            raise ValueError(f"the weights' axis differs from the data's: {difference}")
        given = given.values
    if isinstance(given, Tensor):
        given = on_host(given)
    is_lazy = isinstance(given, LazyArray | np.memmap) or type(given).__module__.startswith("h5py")
    values = given if is_lazy else np.asarray(unmasked(given))
    if values.dtype.kind not in "fiub":
        raise ValueError(f"weights must be real numbers, got {values.dtype}")
    return values
