"""What a spectrum is called in a sentence or a legend."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from odin_fast.analysis.order import Order, columns_beside
from odin_fast.estimators.samples import as_name, own_ids
from odin_fast.rows.spectra import Spectra

Namer = Callable[[int], str]


def row_index(X: Any, count: int) -> pd.Index:
    """A DataFrame's own index; or positions, as they were before any bad rows were dropped."""
    if isinstance(X, pd.DataFrame):
        return X.index
    return pd.Index(X.row_numbers()) if isinstance(X, Spectra) else pd.RangeIndex(count)


def namer_of(X: Any, known: Any, order: Order) -> Namer:
    """By its ID; or else by where or when it was measured; or else by its row, from 0."""
    count = len(order.rows)
    numbers = X.row_numbers() if isinstance(X, Spectra) else range(count)
    ids = own_ids(X) if isinstance(X, pd.DataFrame) else None
    if ids is None:
        labels = {name: c.to_numpy() for name, c in columns_beside(X, known, count).items()}
        ids = own_ids(Spectra(X, labels=labels))
    if ids is not None and ids.name in order.time_names:
        ids = None
    positions, keys = getattr(X, "positions", None), order.clock if ids is None else ids
    is_shared = np.zeros(count, bool) if keys is None else keys.duplicated(keep=False)

    def name(row: int) -> str:
        if ids is None and positions is not None:
            return "(x = {:g}, y = {:g})".format(*positions[row])
        if ids is None and order.pixels is not None:
            return "pixel (row {}, column {})".format(*order.pixels[row])
        if keys is None or pd.isna(key := keys[row]):
            return f"row {numbers[row]}"
        if ids is None:
            form = "" if not isinstance(key, float) else "g" if abs(key) < 1e4 else ".13g"
            text = f"{keys.name} = {key:{form}}"
        else:
            text = own if isinstance(own := as_name(key), str) else f"{ids.name or 'sample'} {own}"
        return text + f" (row {numbers[row]})" * bool(is_shared[row])

    return name
