"""The samples' IDs: what they are, how labels are paired by them, and which are replicates."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from odin_fast.fitting import targets
from odin_fast.io.known import lined_up
from odin_fast.io.reading.identifiers import is_sample_name
from odin_fast.rows.group import Group
from odin_fast.rows.source import Rows
from odin_fast.rows.spectra import Spectra
from odin_fast.rows.splitter import Numbers

# What is left of Y001_2.csv, Y001-b, Y001 (2) or Y001rep2 without its counter.
_STEM = r"(?i)^(.+?)(?:[\W_]*\d+\)?|(?:[\W_]+|(?<=\d))[a-z])(?:\.[a-z]\w{1,3})?$"
_MOST_LISTED = 10


def own_ids(X: Any) -> pd.Index | None:
    """A DataFrame's index; or among the labels of what was read, a sample's name or else any text
    that no two rows share."""
    if isinstance(X, pd.DataFrame | pd.Series):
        return None if X.index.equals(pd.RangeIndex(len(X))) else X.index
    labels = X.labels if isinstance(X, Spectra) else {}
    for name in sorted(labels, key=lambda name: not is_sample_name(name)):
        ids = pd.Index(labels[name], name=name)
        if is_sample_name(name) or (ids.is_unique and pd.api.types.is_string_dtype(ids)):
            return ids
    return None


def paired(table: Any, X: Any, argument: str = "y") -> Any:
    """Anything of pandas's in the order of the spectra, by their IDs. All else is left."""
    if isinstance(table, dict):
        return {name: _values(paired(column, X, argument)) for name, column in table.items()}
    if (theirs := own_ids(table)) is None or not isinstance(X, pd.DataFrame | Spectra):
        return table
    ours = own_ids(X)
    if isinstance(X, pd.DataFrame) and (ours is None or ours.equals(theirs)):
        return table.iloc[
            lined_up(pd.Series(range(len(table)), theirs), X, len(X), argument).iloc[:, 0]
        ]
    if ours is None:
        return table
    if ours.dtype != theirs.dtype:  # one file's 7 is the other's "7"
        ours, theirs = _as_text(ours), _as_text(theirs)
    if ours.equals(theirs):
        return table
    if theirs.is_unique and ours.isin(theirs).any():
        return table.set_axis(theirs).reindex(ours)  # a sample that it lacks has no label
    if isinstance(X, Spectra) and not ours.isin(theirs).any():
        return table
    raise ValueError(f"X and {argument} are indexed differently; give them the same index")


def groups_of(groups: Any, X: Any, rows: Rows) -> Numbers | None:
    return None if groups is None else targets.groups(paired(groups, X, "groups"), rows)


def _values(column: Any) -> Any:
    return column.array if isinstance(column, pd.Series) else column


def _as_text(ids: pd.Index) -> pd.Index:
    return pd.Index([str(as_name(name)) for name in ids])


def as_name(name: Any) -> int | str:
    is_whole = isinstance(name, int | float | np.number) and float(name).is_integer()
    return int(name) if is_whole else str(name)


def ids_of(X: Any, y: Any, rows: Rows, numbers: Numbers) -> list[int | str]:
    """Of all the ranks' rows. Where there are none, these are the rows' `numbers`."""
    ids = own_ids(X)
    ids = own_ids(y) if ids is None and rows.image is None else ids
    if rows.group.any(ids is None):
        if isinstance(X, Spectra):
            numbers = rows.group.concatenate(torch.tensor(X.row_numbers())).numpy()
        return list(numbers.tolist())
    assert ids is not None
    return of_all_ranks([as_name(name) for name in ids], rows.group)


def of_all_ranks(own: list[Any], group: Group) -> list[Any]:
    if group.size == 1:
        return own
    sent = torch.tensor(list(json.dumps(own).encode() + b"\n"), dtype=torch.uint8)
    lines = group.concatenate(sent).numpy().tobytes().splitlines()
    return [item for line in lines for item in json.loads(line)]


def replicates_among(ids: list[int | str], labels: NDArray[np.float64]) -> Numbers:
    """A number for each row's sample. Rows are of one sample if they have one ID, or IDs that
    differ only by a counter and all the same labels."""
    names = pd.Series(ids, dtype=object)
    is_text = [isinstance(name, str) for name in ids]
    stems = names[is_text].astype("string").str.extract(_STEM)[0].dropna()
    is_alike = (pd.DataFrame(labels).loc[stems.index].groupby(stems).transform("nunique") <= 1).all(
        axis=1
    )
    names[stems.index[is_alike]] = stems[is_alike].astype(object)
    is_blank = names.isin(["", "nan", "None", "<NA>"]).to_numpy()
    return np.where(is_blank, -1 - np.arange(len(ids)), pd.factorize(names)[0])


def are_among(ids: list[int | str], wanted: Any) -> NDArray[np.bool_]:
    wanted = [] if wanted is None else [wanted] if np.isscalar(wanted) else list(wanted)
    texts, chosen = pd.Index(map(str, ids)), _as_text(pd.Index(wanted, dtype=object))
    if len(unknown := chosen.difference(texts)):
        raise ValueError(
            f"there is no sample {unknown[0]!r} to exclude; the IDs are {listed(ids, most=5)}"
        )
    return np.asarray(texts.isin(chosen))


def listed(ids: Iterable[int | str], most: int = _MOST_LISTED) -> str:
    names = list(dict.fromkeys(map(str, ids)))
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)
