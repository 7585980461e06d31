"""Variables that were recorded beside the spectra, in whatever form they come."""

import contextlib
import functools
import os
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from odin_fast.io.reading.clues import any_word
from odin_fast.rows.host import on_host
from odin_fast.rows.image import image_of
from odin_fast.rows.spectra import Spectra

_CLASS_NAME = any_word(r"gt class classes labels? category type kind group digit instrument batch")
_CLASS_NAME_IN_A_FILE = any_word(r"y target")  # in a program, these often name a quantity


def lined_up(variables: Any, X: Any, count: int, argument: str) -> pd.DataFrame:
    """With a row for each of the spectra, and a name for each column."""
    if isinstance(variables, str | os.PathLike):
        raise ValueError(f"{argument} must be a table and not a path; read it with pandas first")
    image = image_of(X) if isinstance(X, Spectra) else None
    table = pd.DataFrame(image.by_spectrum(variables) if image else on_host(variables))
    table = table.infer_objects().rename(columns=name_of)
    if table.columns.has_duplicates:
        repeated = table.columns[table.columns.duplicated()][0]
        raise ValueError(f"two variables are named {repeated!r}")
    if isinstance(X, pd.DataFrame) and not table.empty and not table.index.equals(X.index):
        is_numbered = [index.equals(pd.RangeIndex(len(index))) for index in (X.index, table.index)]
        is_by_position = is_numbered[1] and len(table) == count
        if not is_by_position and table.index.is_unique and X.index.isin(table.index).all():
            return table.loc[X.index]
        if not any(is_numbered):
            raise ValueError(f"X and {argument} are indexed differently; give them the same index")
    if table.shape[1] and len(table) != count:
        raise ValueError(f"there are {count:,} spectra, but {len(table):,} rows of variables")
    return table


def name_of(label: object) -> str:
    return label if isinstance(label, str) else f"variable {label}"


def as_classes(column: Any) -> Any:
    """Class numbers read as floats are named 7, and not 7.0."""
    values = pd.Series(column)
    is_whole = values.dtype.kind == "f" and (values.dropna() % 1 == 0).all()
    return pd.Categorical(values.astype("Int64") if is_whole else values)


def are_class_numbers(name: str, column: pd.Series, X: Any) -> bool:
    """Whole numbers, under a name such as `batch`."""
    word, is_own = name.rpartition("/")[2], isinstance(X, Spectra) and name in X.labels
    is_named = _CLASS_NAME.fullmatch(word) or (is_own and _CLASS_NAME_IN_A_FILE.fullmatch(word))
    return bool(column.dtype.kind in "fiu" and is_named and (column.dropna() % 1 == 0).all())


def numbers_of(column: pd.Series, *, from_first: bool) -> NDArray[np.float64] | None:
    """None for classes. Times become seconds: from the earliest, or else since 1970."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return None
    if column.dtype.kind not in "mM":
        with contextlib.suppress(ValueError, TypeError):
            return np.asarray(pd.to_numeric(column).to_numpy(np.float64, na_value=np.nan))
        if column.astype("string").str.fullmatch(r"[^\W\d]+ ?\d+|[\d,. ]+").any():
            return None  # pandas would take the name S5 for five seconds, and 1,5 for a time too
    as_dates = functools.partial(pd.to_datetime, format="ISO8601", utc=True)
    for as_times, zero in (as_dates, pd.Timestamp(0, tz="UTC")), (pd.to_timedelta, pd.Timedelta(0)):
        with contextlib.suppress(ValueError, TypeError):
            times = as_times(column)
            origin = times.min() if from_first else zero
            return np.asarray((times - origin).dt.total_seconds(), np.float64)
    return None
