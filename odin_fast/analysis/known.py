"""Known variables, in whatever form they come, as columns of numbers."""

import contextlib
import functools
import os
from collections.abc import Container
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from odin_fast.analysis.survey import Array
from odin_fast.data.host import on_host
from odin_fast.data.image import image_of
from odin_fast.data.reading.clues import any_word
from odin_fast.data.reading.identifiers import is_id_name
from odin_fast.data.reading.variables import own_variables
from odin_fast.data.spectra import Spectra

_MOST_CLASSES = 50
_COUNT_NAME = any_word(r"id ids index no nr number sample scan frame row spectrum file label")
_QUANTITY = any_word(r"temp\w* conc\w* power pressure voltage current field dose angle depth ph")
_CLASS_NAME = any_word(r"gt class classes labels? category type kind group digit")
_CLASS_NAME_IN_A_FILE = any_word(r"y target")  # in a program, these often name a quantity
_FEWEST_VALUES = 10


class Known(NamedTuple):
    columns: dict[str, Array]  # NaN where unknown
    left_out: dict[str, str]  # and why
    classes: dict[str, list[str]]  # the columns that a variable of several classes became


def as_numbers(known: Any, X: Any, count: int, quantities: Container[str] = ()) -> Known:
    """Times become seconds, and each class becomes a column of 0 and 1."""
    result = Known({}, {}, {})
    for label, column in _lined_up(known, X, count).infer_objects().items():
        name = label if isinstance(label, str) else f"variable {label}"
        if _is_a_position(column, X):
            continue
        if name not in quantities and _are_class_numbers(name, column, X):
            column = pd.Series(as_classes(column))
        converted = _converted(name, column)
        if isinstance(converted, str):
            # Nobody expects a sample's name to be a cause.
            if not (is_id_name(name) and _numbers(column) is None):
                result.left_out[name] = converted
        else:
            result.columns.update(converted)
            if len(converted) > 1:
                result.classes[name] = list(converted)
    return result


def _lined_up(known: Any, X: Any, count: int) -> pd.DataFrame:
    if isinstance(known, str | os.PathLike):
        raise ValueError("known must be a table and not a path; read it with pandas first")
    if known is None:
        known = own_variables(X) if isinstance(X, Spectra) else {}
    image = image_of(X) if isinstance(X, Spectra) else None
    table = pd.DataFrame(image.by_spectrum(known) if image else on_host(known))
    if table.columns.has_duplicates:
        repeated = table.columns[table.columns.duplicated()][0]
        raise ValueError(f"two variables are named {repeated!r}")
    if isinstance(X, pd.DataFrame) and not table.empty and not table.index.equals(X.index):
        is_numbered = [index.equals(pd.RangeIndex(len(index))) for index in (X.index, table.index)]
        is_by_position = is_numbered[1] and len(table) == count
        if not is_by_position and table.index.is_unique and X.index.isin(table.index).all():
            return table.loc[X.index]
        if not any(is_numbered):
            raise ValueError("X and known are indexed differently; give them the same index")
    if table.shape[1] and len(table) != count:
        raise ValueError(f"there are {count:,} spectra, but {len(table):,} rows of variables")
    return table


def _is_a_position(column: pd.Series, X: Any) -> bool:
    """A map's x and y are drawn, and are no causes."""
    positions = getattr(X, "positions", None)
    return positions is not None and any(np.array_equal(column, p) for p in positions.T)


def as_classes(column: Any) -> Any:
    """Class numbers read as floats are named 7, and not 7.0."""
    values = pd.Series(column)
    is_whole = values.dtype.kind == "f" and (values.dropna() % 1 == 0).all()
    return pd.Categorical(values.astype("Int64") if is_whole else values)


def _are_class_numbers(name: str, column: pd.Series, X: Any) -> bool:
    word, is_own = name.rpartition("/")[2], isinstance(X, Spectra) and name in X.labels
    is_named = _CLASS_NAME.fullmatch(word) or (is_own and _CLASS_NAME_IN_A_FILE.fullmatch(word))
    if column.dtype.kind not in "fiu" or not is_named:
        return False
    return bool((column.dropna() % 1 == 0).all()) and 2 < column.nunique() <= min(
        _MOST_CLASSES, column.count() / 5
    )


def _counts_rows(name: str, values: Array) -> bool:
    """A temperature may well rise by one a row, so the name or the first value must agree."""
    if not (np.diff(values) == 1).all():
        return False
    return bool(_COUNT_NAME.search(name) or (values[0] in (0, 1) and not _QUANTITY.search(name)))


def _converted(name: str, column: pd.Series) -> dict[str, Array] | str:
    """Columns of numbers, or the reason that there are none."""
    if column.count() < _FEWEST_VALUES:
        return f"it has fewer than {_FEWEST_VALUES} values"
    if column.nunique() < 2:
        return "it is constant"
    if (values := _numbers(column)) is not None:
        if np.isinf(values).any():
            raise ValueError(f"{name!r} has infinity; use NaN where a value is unknown")
        values = np.where(np.isfinite(values), values, np.nan)  # R's NA would signal in arithmetic
        return "it only counts the rows" if _counts_rows(name, values) else {name: values}
    codes, classes = pd.factorize(column.astype("string"), sort=True)
    if len(classes) > min(_MOST_CLASSES, column.count() / 2):
        text = column[column.notna() & pd.to_numeric(column, errors="coerce").isna()]
        example = str(next(iter(text), classes[0]))[:40]
        return (
            f"{example!r} is no number, nor a time such as 2026-01-31 14:00, and there are too "
            "many different values for classes"
        )
    return {
        f"{name} = {classes[code]}": np.where(codes < 0, np.nan, codes == code)
        for code in range(len(classes) == 2, len(classes))
    }


def _numbers(column: pd.Series) -> Array | None:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return None
    if column.dtype.kind not in "mM":
        with contextlib.suppress(ValueError, TypeError):
            return np.asarray(pd.to_numeric(column).to_numpy(np.float64, na_value=np.nan))
        if column.astype("string").str.fullmatch(r"[^\W\d]+ ?\d+").any():
            return None  # pandas would take the name S5 for five seconds
    as_dates = functools.partial(pd.to_datetime, format="ISO8601", utc=True)
    for as_times in (as_dates, pd.to_timedelta):
        with contextlib.suppress(ValueError, TypeError):
            times = as_times(column)
            return np.asarray((times - times.min()).dt.total_seconds(), np.float64)
    return None
