"""Known variables, in whatever form they come, as columns of numbers."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from odin_fast.analysis.survey import Array
from odin_fast.data.reading.clues import is_counter

_MOST_CLASSES = 20
FEWEST_VALUES = 10


class Known(NamedTuple):
    columns: dict[str, Array]  # NaN where unknown
    left_out: dict[str, str]  # and why


def as_numbers(known: Any, count: int) -> Known:
    """Times become seconds, and each class becomes a column of 0 and 1."""
    table = pd.DataFrame({} if known is None else known)
    if table.shape[1] and len(table) != count:
        raise ValueError(f"there are {count:,} spectra, but {len(table):,} rows of variables")
    if table.columns.has_duplicates:
        raise ValueError(
            f"two variables are named {table.columns[table.columns.duplicated()][0]!r}"
        )
    result = Known({}, {})
    for label, column in table.infer_objects().items():
        name = label if isinstance(label, str) else f"variable {label}"
        if column.count() < FEWEST_VALUES:
            result.left_out[name] = f"it has fewer than {FEWEST_VALUES} values"
        elif column.nunique() < 2:
            result.left_out[name] = "it is constant"
        elif pd.api.types.is_numeric_dtype(column):
            values = column.to_numpy(np.float64, na_value=np.nan)
            if np.isinf(values).any():
                raise ValueError(f"{name!r} has infinity; use NaN where a value is unknown")
            if is_counter(values):
                result.left_out[name] = "it only counts the rows"
            else:
                result.columns[name] = values
        elif (seconds := _seconds(column)) is not None:
            result.columns[name] = seconds
        elif column.nunique() > min(_MOST_CLASSES, column.count() / 2):
            result.left_out[name] = "it is text with too many different values"
        else:
            codes, classes = pd.factorize(column)
            for code in range(len(classes) == 2, len(classes)):
                values = np.where(codes < 0, np.nan, codes == code)
                result.columns[f"{name} = {classes[code]}"] = values
    return result


def _seconds(column: pd.Series) -> Array | None:
    if pd.api.types.is_timedelta64_dtype(column):
        return np.asarray(column.dt.total_seconds(), np.float64)
    if isinstance(column.dtype, pd.CategoricalDtype):
        return None
    try:
        times = pd.to_datetime(column, format="ISO8601", utc=True)
    except (ValueError, TypeError):
        return None
    return np.asarray((times - times.min()).dt.total_seconds(), np.float64)
