"""Takes data in: checks it, and flattens a cube. Nothing is read in full."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data
from torch import Tensor

from odin_fast.io.reading.entry import Entry
from odin_fast.io.reading.numbers import numbers_in
from odin_fast.preprocessing.step import Channels, Step
from odin_fast.rows.group import Group
from odin_fast.rows.host import on_host
from odin_fast.rows.image import image_of
from odin_fast.rows.sliced import Sliced, streamed
from odin_fast.rows.source import Rows
from odin_fast.rows.spectra import LazyArray, Spectra, only_rows, unmasked


def values_of(X: Any) -> Any:
    return X.values if isinstance(X, Spectra) else X


def flattened(X: Any) -> Any:
    """An image's pixels as spectra, less those that are wholly masked or NaN. Else `X` itself."""
    if len(getattr(X, "shape", ())) == 3:
        if 0 in X.shape:
            raise ValueError(f"a cube must be height by width by channels, got {tuple(X.shape)}")
        X = on_host(X)
        cube = unmasked(streamed(X))
        X = Spectra(
            Entry(cube.shape, cube.dtype, lambda: cube).as_rows(2), image_shape=cube.shape[:2]
        )
        may_have_holes = cube.dtype.kind == "f" and np.isnan(cube[:, :, :1]).any()
    elif isinstance(X, Spectra) and X.image_shape and len(X) == np.prod(X.image_shape):
        # What is on disk is searched only if its file says that values may be missing.
        may_have_holes = getattr(X.values, "_has_fill_values", False) or (
            type(X.values) is np.ndarray and np.isnan(X.values[:, 0]).any()
        )
    else:
        return X
    if not may_have_holes:
        return X
    is_hole = np.concatenate([block.isnan().all(1) for block in Rows.of(X.values).blocks()])
    if is_hole.all():
        raise ValueError("every pixel of the image is masked or NaN")
    return only_rows(X, ~is_hole) if is_hole.any() else X


def row_numbers(X: Any, rows: Rows, places: NDArray[np.int64]) -> NDArray[np.int64]:
    """From places among `rows` to the rows of `transform(X)`, which has one for each hole too."""
    has_holes = rows.image is not None and (
        len(X.shape) == 3 if hasattr(X, "shape") else len(X) > len(rows)
    )
    return rows.image.pixels[places] if has_holes and rows.image else places


def channels_of(estimator: Any) -> Channels:
    if estimator.axis_ is None:
        return Channels(np.arange(float(estimator.n_features_in_)), is_axis=False)
    return Channels(np.asarray(estimator.axis_, np.float64), is_axis=True)


def checked(
    estimator: Any,
    X: Any,
    group: Group,
    *,
    reset: bool | None,
    takes_gaps: bool,
) -> Rows:
    """The first pass over the rows finds any NaN. With no `reset`, the width may be any."""
    values = streamed(values_of(X))
    if isinstance(values, Tensor):
        values = values.detach()
    if np.ma.is_masked(values) and not takes_gaps:
        raise ValueError("X has masked values; leave out their rows, or preprocess with FillGaps")
    values = unmasked(values)
    is_lazy = isinstance(values, LazyArray | Sliced | Tensor)
    if is_lazy and (values.ndim != 2 or 0 in values.shape[group.size > 1 :]):
        raise ValueError(f"X must be spectra by channels, got shape {tuple(values.shape)}")
    if is_lazy and "complex" in str(values.dtype):
        raise ValueError("Complex data not supported")
    checks = {"ensure_all_finite": False, "ensure_min_samples": int(group.size == 1)}
    is_plain = type(values) is np.ndarray and values.dtype.kind == "f" and values.ndim == 2
    is_ready = is_lazy or (is_plain and values.size > 0)
    if reset is not None:
        values = validate_data(estimator, values, reset=reset, skip_check_array=is_ready, **checks)
    elif not is_ready:
        values = check_array(values, **checks)
    raw = Rows.of(values, group)
    image = image_of(X if isinstance(X, Spectra) else Spectra(raw), group)
    return replace(raw, image=image) if image else raw


def axis_of(X: Any, steps: tuple[Step, ...]) -> NDArray[np.float64] | None:
    """A DataFrame's column labels are its axis, if they are numbers other than 0, 1, 2, ...

    For steps that need one, numbers that were left as text will do.
    """
    if isinstance(X, Spectra):
        return X.axis
    if not hasattr(X, "columns"):
        return None
    columns = np.asarray(X.columns)
    if (
        steps
        and columns.dtype.kind in "OUT"
        and np.isfinite(numbers := numbers_in(map(str, columns))).all()
    ):
        columns = numbers
    if columns.dtype.kind not in "fiu" or np.array_equal(columns, np.arange(len(columns))):
        return None
    return columns.astype(np.float64)
