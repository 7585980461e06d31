"""The samples' IDs: what they are, how tables are paired by them, and which are replicates."""

import json
import re
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from odin_fast.fitting import targets
from odin_fast.io.reading.identifiers import is_sample_name, loosely
from odin_fast.rows.group import Group
from odin_fast.rows.source import Rows
from odin_fast.rows.spectra import Spectra
from odin_fast.rows.splitter import FEWEST_GROUPS, Numbers

Name = int | str
# What is left of Y001_2.csv, Y001-b, Y001 (2) or Y001rep2 without its counter.
_STEM = re.compile(
    r"(?i)(.+?)(?:(?:[\W_]+|(?<!\d))\d+\)?|(?:[\W_]+|(?<=\d))[a-z])(?:\.[a-z]\w{1,3})?"
)
_MOST_REPLICATES = 6  # on average, in a column with no name; more rows to a value make it a class
_MOST_LISTED = 10


def own_ids(X: Any) -> pd.Index | None:
    """A DataFrame's index. Or among the labels of what was read: a sample's name, or else text that
    no two rows share, or a first column with no name."""
    if isinstance(X, pd.DataFrame | pd.Series):
        return None if X.index.equals(pd.RangeIndex(len(X))) else X.index
    labels = X.labels if isinstance(X, Spectra) else {}
    for name in sorted(labels, key=lambda name: not is_sample_name(name)):
        ids, repeats = pd.Index(labels[name], name=name), _MOST_REPLICATES if name == "label" else 1
        is_text = pd.api.types.is_string_dtype(ids)
        if is_sample_name(name) or (is_text and repeats * ids.nunique() >= len(ids)):
            return ids
    return None


def as_name(name: Any) -> Name:
    """One file's 7 is another's 7.0. One that is missing is empty."""
    if isinstance(name, np.datetime64 | pd.Timestamp):
        return str(pd.Timestamp(name)).removesuffix(" 00:00:00")
    if pd.api.types.is_scalar(name) and pd.isna(name):
        return ""
    is_number = isinstance(name, int | float | np.integer | np.floating)
    return int(name) if is_number and float(name).is_integer() else str(name)


def paired(table: Any, X: Any, argument: str = "y") -> Any:
    """Anything of pandas's in the order of the spectra, by their IDs, with NaN for those that it
    lacks. All else is left, as is a table of their length where one side has only row numbers."""
    if isinstance(table, dict):
        columns = {name: paired(column, X, argument) for name, column in table.items()}
        return {name: c.array if isinstance(c, pd.Series) else c for name, c in columns.items()}
    ours = X.index if isinstance(X, pd.DataFrame) else own_ids(X)
    if not isinstance(table, pd.Series | pd.DataFrame) or ours is None or ours.equals(table.index):
        return table
    is_as_long = len(ours) == len(table)
    if is_as_long and own_ids(table) is None:
        if isinstance(X, pd.DataFrame) and ours.is_unique and ours.isin(table.index).all():
            raise ValueError(
                f"the spectra's index has {argument}'s row numbers in another order; to pair by "
                f"them pass {argument}.loc[X.index], and to pair in order {argument}.to_numpy()"
            )
        return table
    if is_as_long and own_ids(X) is None and not _texts(ours).isin(_texts(table.index)).all():
        return table
    places = _places(ours, table)
    if (places < 0).all():
        remark = f"the spectra and {argument} share no ID (as {ours[0]!r} and {table.index[0]!r})"
        if not is_as_long or (isinstance(X, pd.DataFrame) and argument != "original"):
            raise ValueError(f"{remark}; give them the same ones, or pass an array in their order")
        warnings.warn(f"{remark}, so they are paired in order", stacklevel=3)
        return table
    if (places < 0).any() and (unused := ~table.index.isin(table.index[places[places >= 0]])).any():
        warnings.warn(
            f"{argument} has no row for {listed(ours[places < 0], 3)}, and there is no spectrum of "
            f"{listed(table.index[unused], 3)}; see whether they are spelled alike",
            stacklevel=3,
        )
    return table.reset_index(drop=True).reindex(places).set_axis(ours)


def _places(ours: pd.Index, table: pd.Series | pd.DataFrame) -> Numbers:
    """Each of our IDs' row in the table, or -1. One that is not there as it is spelled may be so
    without letter case or a file's suffix. If none is, ours may have replicates' counters."""
    wanted, given = list(_texts(ours)), list(_texts(table.index))
    if wanted == given:
        return np.arange(len(given))
    contents = pd.util.hash_pandas_object(table, index=False).tolist()
    places = np.full(len(wanted), -1)

    def look_up(own: Callable[[str], str], their: Callable[[str], str]) -> None:
        rows: dict[str, dict[int, int]] = {}
        for place, name in enumerate(given):
            rows.setdefault(their(name), {})[contents[place]] = place
        for row in np.flatnonzero(places < 0):
            found = rows.get(own(wanted[row]), {}) if wanted[row] else {}
            if len(found) > 1:
                raise ValueError(f"there are different rows for {wanted[row]!r} to pair it with")
            places[row] = next(iter(found.values()), -1)

    look_up(str, str)
    if (places < 0).any():
        look_up(loosely, loosely)
    if (places < 0).all():
        look_up(lambda name: loosely(_stem(name)), loosely)
    return places


def _texts(ids: Iterable[Any]) -> pd.Index:
    return pd.Index([str(as_name(name)) for name in ids], dtype=object)


def groups_of(groups: Any, X: Any, rows: Rows) -> Numbers | None:
    return None if groups is None else targets.groups(paired(groups, X, "groups"), rows)


def samples_of(X: Any, rows: Rows) -> Numbers | None:
    """A number for each of all the ranks' rows, if some have one ID. A few IDs name kinds."""
    ids = own_ids(X) if rows.image is None else None
    if rows.group.any(ids is None) or (ids is not None and rows.group.size == 1 and ids.is_unique):
        return None
    names = np.array(ids_of(X, None, rows, np.arange(rows.total)), object)
    samples = _numbered(names)
    return samples if FEWEST_GROUPS <= len(np.unique(samples)) < len(samples) else None


def groups_or_samples(groups: Any, X: Any, rows: Rows) -> Numbers | None:
    return samples_of(X, rows) if groups is None else groups_of(groups, X, rows)


def ids_of(X: Any, y: Any, rows: Rows, numbers: Numbers) -> list[Name]:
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


def replicates_among(ids: list[Name], labels: NDArray[np.float64]) -> Numbers:
    """A number for each row's sample. Rows are of one sample if they have one ID, or IDs that
    differ only by a counter and all the same labels."""
    names = np.array(ids, object)
    stems = np.array([_stem(name) if isinstance(name, str) else name for name in ids], object)
    values = pd.DataFrame(labels).groupby(pd.factorize(stems)[0]).transform("nunique")
    return _numbered(np.where((values <= 1).all(axis=1), stems, names))


def _numbered(names: NDArray[Any]) -> Numbers:
    """A row with no name is on its own."""
    return np.where(names == "", -1 - np.arange(len(names)), pd.factorize(names)[0])


def _stem(name: str) -> str:
    return match[1] if (match := _STEM.fullmatch(name)) else name


def are_among(ids: list[Name], wanted: Any) -> NDArray[np.bool_]:
    """`wanted` has IDs, or a flag for each row."""
    wanted = [] if wanted is None else wanted if pd.api.types.is_list_like(wanted) else [wanted]
    if len(wanted) == len(ids) and (flags := np.asarray(wanted)).dtype == bool:
        return flags
    if any(isinstance(name, bool | np.bool_) for name in wanted):
        raise ValueError(f"exclude has {len(wanted):,} flags, but there are {len(ids):,} spectra")
    texts, chosen = _texts(ids), _texts(wanted)
    if len(unknown := chosen.difference(texts)):
        raise ValueError(
            f"there is no sample {unknown[0]!r} to exclude; the IDs are {listed(ids, most=5)}"
        )
    return np.asarray(texts.isin(chosen))


def listed(ids: Iterable[Any], most: int = _MOST_LISTED) -> str:
    names = list(dict.fromkeys(map(str, ids)))
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)
