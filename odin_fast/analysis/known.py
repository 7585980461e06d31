"""Known variables, in whatever form they come, as columns of numbers."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from odin_fast.analysis.one_pass import Array
from odin_fast.io.known import are_class_numbers, as_classes, lined_up, numbers_of
from odin_fast.io.reading.clues import any_word
from odin_fast.io.reading.identifiers import is_id_name
from odin_fast.io.reading.variables import own_variables
from odin_fast.rows.spectra import Spectra

_MOST_CLASSES = 50  # text with more values is names or notes
_COUNT_NAME = any_word(r"id ids index no nr number sample scan frame row spectrum file label")
_QUANTITY = any_word(r"temp\w* conc\w* power pressure voltage current field dose angle depth ph")
_FEWEST_VALUES = 10  # two for each fold


class Known(NamedTuple):
    columns: dict[str, Array]  # NaN where unknown
    left_out: dict[str, str]  # and why
    classes: dict[str, list[str]]  # the columns that a variable of several classes became


def as_numbers(known: Any, X: Any, count: int) -> Known:
    """Times become seconds, and each class becomes a column of 0 and 1."""
    result = Known({}, {}, {})
    if known is None:
        known = own_variables(X) if isinstance(X, Spectra) else {}
    for name, column in lined_up(known, X, count, "known").items():
        if _is_a_position(column, X):
            continue
        if are_class_numbers(name, column, X) and _has_few_values(column):
            column = pd.Series(as_classes(column))
        converted = _converted(name, column)
        if is_id_name(name) and (isinstance(converted, str) or name in converted):
            continue  # nobody expects a sample's name or number to be a cause
        if isinstance(converted, str):
            result.left_out[name] = converted
        else:
            result.columns.update(converted)
            if len(converted) > 1:
                result.classes[name] = list(converted)
    return result


def _is_a_position(column: pd.Series, X: Any) -> bool:
    """A map's x and y are drawn, and are no causes."""
    positions = getattr(X, "positions", None)
    return positions is not None and any(np.array_equal(column, p) for p in positions.T)


def _has_few_values(column: pd.Series) -> bool:
    """Two need not be taken as classes: as a number they give the same."""
    return bool(2 < column.nunique() <= min(_MOST_CLASSES, column.count() / 5))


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
    if (values := numbers_of(column, from_first=True)) is not None:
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
