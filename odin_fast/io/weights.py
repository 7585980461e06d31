"""A user's weights, in any shape that broadcasts against the spectra."""

from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from odin_fast.io.known import lined_up
from odin_fast.io.reading.entry import Entry
from odin_fast.io.reading.identifiers import is_sample_name
from odin_fast.rows.host import on_host
from odin_fast.rows.sliced import is_on_disk, streamed
from odin_fast.rows.source import Rows
from odin_fast.rows.spectra import (
    Spectra,
    axis_difference,
    joined,
    mapped,
    stretches,
    unmasked,
)

# Only what was observed; also each row's noise; or each value's.
Says = Literal["gaps", "rows", "values"]
_LOOKED_AT = 64  # rows


class Weights(NamedTuple):
    rows: Rows  # one for each spectrum
    says: Says
    level: float  # the mean of those above 0, in a sample


def weights_for(given: Any, X: Any, raw: Rows) -> Weights:
    with raw.group.failing_together("weights"):
        if given is None:
            raise ValueError("another rank was given weights, so this one needs them too")
        rows = replace(raw, source=by_spectrum(given, X, raw.source.shape))
    some = rows.sample(_LOOKED_AT)
    some = some.where(some > 0, torch.nan)
    level, varies = (
        float(some.nanmean()),
        bool(((some.nanmedian(1, True).values - some).abs() > 0).any()),
    )
    is_mask = not raw.group.any(rows.source.dtype.kind != "b")
    return Weights(rows, "gaps" if is_mask else "values" if varies else "rows", level)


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
        if values.size == n == count and np.ptp(values[:].astype(float)):
            raise ValueError(
                f"the {n} weights could be for the {n} spectra or the {n} channels; give them the "
                f"shape ({n}, 1) or (1, {n})"
            )
        values = np.reshape(values, (1, -1) if values.size in (1, n) else (-1, 1))
    if values.ndim != 2 or len(values) not in (1, count, read) or values.shape[1] not in (1, n):
        raise ValueError(
            f"weights must have one number for each value, spectrum or channel of the {count:,} x "
            f"{n:,} data, got shape {as_given}"
        )
    if len(values) == 1:
        return np.broadcast_to(np.asarray(values[:]), shape)
    if len(values) != count:
        values = joined(stretches(values, np.isin(np.arange(read), X.row_numbers())))
    if values.shape[1] == n:
        return values
    return mapped(values, lambda column: np.broadcast_to(column, (len(column), n)))


def _sliceable(given: Any, X: Any) -> Any:
    if isinstance(given, Spectra):
        if isinstance(X, Spectra):
            _require_alike(given, X)
        given = np.ravel(given.values[:]) if 1 in given.values.shape else given.values
    if isinstance(given, pd.DataFrame | pd.Series) and isinstance(X, pd.DataFrame):
        given = _matched(given, X)
    if isinstance(given, Tensor):
        given = on_host(given)
    values = streamed(given) if is_on_disk(given) else np.asarray(unmasked(given))
    if values.dtype.kind not in "fiub":
        raise ValueError(f"weights must be real numbers, got {values.dtype}")
    return values


def _matched(given: pd.DataFrame | pd.Series, X: pd.DataFrame) -> pd.DataFrame:
    """By index and by column, as far as they are the data's."""
    table = given.to_frame() if isinstance(given, pd.Series) else given
    if table.shape[1] == 1 and len(table) != len(X) and table.index.isin(X.columns).all():
        table = table.T
    if table.columns.is_unique and X.columns.isin(table.columns).all():
        table = table[X.columns]
    if len(table) == 1 or (table.shape[1] == 1 and len(table) == X.shape[1] != len(X)):
        return table if len(table) == 1 else table.T
    return lined_up(table.set_axis(range(table.shape[1]), axis=1), X, len(X), "weights")


def _require_alike(weights: Spectra, X: Spectra) -> None:
    if weights.values.shape[1] == X.values.shape[1] and (
        difference := axis_difference(X.axis, weights.axis)
    ):
        raise ValueError(f"the weights' axis differs from the data's: {difference}")
    if len(weights) not in (len(X), X._rows_read):
        return
    own = slice(None) if len(weights) == len(X) else X.row_numbers()
    for name in filter(is_sample_name, X.labels.keys() & weights.labels.keys()):
        ours, theirs = X.labels[name].astype(str), weights.labels[name][own].astype(str)
        for row in np.flatnonzero(ours != theirs)[:1]:
            raise ValueError(
                f"the weights must be in the order of the data, but in row {row} (counting from 0) "
                f"their {name!r} is {str(theirs[row])!r}, and the data's is {str(ours[row])!r}"
            )
