"""`fit`'s `y` and `groups`, checked and turned into numbers. In `y`, NaN means unlabelled."""

import hashlib
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from odin_fast.rows.group import Group
from odin_fast.rows.host import on_host
from odin_fast.rows.source import Rows
from odin_fast.rows.spectra import unmasked

_MOST_CLASSES = 10_000


def variables(y: Any, rows: Rows, count: int) -> Tensor:
    """With a count of 0, `y` is ignored."""
    if not count:
        return torch.empty(len(rows), 0, dtype=torch.float64)
    with rows.group.failing_together("y or groups"):
        table = _table(y, rows, count, "anchors")
        try:
            values = torch.tensor(table.to_numpy(np.float64, na_value=np.nan).copy())
        except (TypeError, ValueError) as error:
            raise ValueError(f"y must hold numbers, with NaN where unknown: {error}") from error
        if values.isinf().any():
            raise ValueError("y has infinity; use NaN where a value is unknown")
    return values


def named_variables(y: Any, rows: Rows) -> tuple[Tensor, list[str], bool]:
    """As many as `y` has, with their names, and whether it is a lone column."""
    y = on_host(y)
    is_named = isinstance(y, dict | pd.DataFrame | pd.Series)
    given = rows.by_spectrum(y if is_named else np.asarray(unmasked(y)))
    if not is_named and (given.ndim not in (1, 2) or given.dtype.kind == "c"):
        raise ValueError(f"y must be real, with a row for each spectrum, got shape {given.shape}")
    table = pd.DataFrame(given)
    names = [n if isinstance(n, str) else f"y{j + 1}" for j, n in enumerate(table.columns)]
    if not names or len(set(names)) < len(names):
        raise ValueError(f"y must have one or more columns with different names, got {names}")
    return variables(table, rows, len(names)), names, np.ndim(given) == 1


def classes(y: Any, rows: Rows) -> Tensor:
    """Each row's class, numbered alike on all ranks; or its 0 or 1 for each of several labels."""
    shape = (len(rows), len(y)) if isinstance(y, dict) else np.shape(rows.by_spectrum(y))
    count = max(own for (own,) in rows.group.gather(shape[1] if len(shape) == 2 else 1))
    if count > 1:
        return _labels(y, rows, count)
    with rows.group.failing_together("y or groups"):
        codes, names = pd.factorize(_table(y, rows, 1, "classification_weight").iloc[:, 0])
        if len(names) > max(50, len(rows) / 2):
            raise ValueError(f"y must hold classes, but it has {len(names):,} different values")
    most = max(count for (count,) in rows.group.gather(len(names)))
    if most > _MOST_CLASSES:
        raise ValueError(f"y has {most:,} classes, and the limit is {_MOST_CLASSES:,}")
    keys = [_key(name) for name in names]
    known = np.setdiff1d(rows.group.gather(*keys, *[-1] * (most - len(keys))), [-1])
    if len(known) < 2:
        raise ValueError(f"the class loss needs at least 2 classes, but y has {len(known)}")
    return torch.tensor(np.append(known.searchsorted(keys), np.nan)[codes, None])


def _labels(y: Any, rows: Rows, count: int) -> Tensor:
    values = variables(y, rows, count)
    with rows.group.failing_together("y or groups"):
        if len(others := values[(values != 0) & (values != 1) & values.isfinite()]):
            raise ValueError(
                f"y has {count} columns, so each is a label that must be 0, 1 or NaN, but it "
                f"holds {float(others[0]):g}; give classes as one column"
            )
    return values


def groups(labels: Any, rows: Rows) -> NDArray[np.int64]:
    """A number for the group of each of all the ranks' rows. One with no label is on its own."""
    with rows.group.failing_together("y or groups"):
        given = rows.by_spectrum(labels)
        if np.shape(given) not in ((len(rows),), (len(rows), 1)):
            raise ValueError(
                f"groups must have a label for each of the {len(rows):,} spectra, got shape "
                f"{np.shape(given)}"
            )
        codes, names = pd.factorize(np.asarray(given, object).ravel())
    keys = np.array([*map(_key, names), 0], np.int64)[codes]
    keys = np.where(codes < 0, -1 - rows.first - np.arange(len(rows)), keys)
    everyones = rows.group.concatenate(torch.from_numpy(keys)).numpy()
    if (everyones == everyones[0]).all():
        raise ValueError("groups has only one label, so no group can be held out; leave it out")
    return everyones


def count_classes(classes: Tensor, group: Group) -> int:
    if classes.shape[1] > 1:
        return classes.shape[1]
    largest = int(classes.nan_to_num().max()) if len(classes) else 0
    return 1 + max(index for (index,) in group.gather(largest))


def labelled_shares(targets: Tensor, rows: Rows) -> Tensor:
    counts = rows.group.sum(rows.take(targets).isfinite().sum(0))
    if counts.min() < 2:
        raise ValueError(
            f"column {int(counts.argmin())} of y has {int(counts.min())} labels outside the "
            "validation rows, and needs at least 2; label more, or lower validation_fraction"
        )
    return counts.double() / rows.total


def _table(y: Any, rows: Rows, count: int, option: str) -> pd.DataFrame:
    if y is None:
        raise ValueError(f"{option} is set, so fit needs y: use fit(X, y)")
    if np.isscalar(y):
        raise ValueError(f"y must have a row for each spectrum, got {y!r}")
    table = pd.DataFrame(rows.by_spectrum(y))
    if len(table) == len(rows) == 0:
        return pd.DataFrame(np.empty((0, count)))
    if table.shape != (len(rows), count):
        raise ValueError(f"y must have shape ({len(rows)}, {count}), got {table.shape}")
    return table


def _key(name: object) -> int:
    """A number for the name, so that ranks can compare classes without exchanging objects."""
    text = str(name).removesuffix(".0") if isinstance(name, float | np.floating) else str(name)
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:7])
