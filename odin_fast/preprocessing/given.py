"""A user's given variables as *codes*: a number as it is, and a class by its place in a list."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from odin_fast.io.known import are_class_numbers, as_classes, lined_up, name_of, numbers_of
from odin_fast.io.reading.paths import listed
from odin_fast.io.reading.variables import own_variables
from odin_fast.rows.group import Group
from odin_fast.rows.host import on_host
from odin_fast.rows.source import Rows
from odin_fast.rows.spectra import Spectra

_MOST_CLASSES = 100
# Each level's own effect takes one row's worth of every other cause, so at most 2% of those.
_MOST_LEVELS, _ROWS_A_LEVEL = 20, 50


class Variable(NamedTuple):
    name: str
    classes: Sequence[str] | None  # or None for a number
    levels: Sequence[float] = ()  # of a number: its ends in the fit, or all if it took only a few


class Coded(NamedTuple):
    variables: Sequence[Variable]  # the same on every rank
    codes: Tensor  # (N, v) of this rank's rows


def first_codes(given: Any, X: Any, rows: Rows) -> Coded:
    """For a fit, which finds what the variables are."""
    group, variables = rows.group, []
    with group.failing_together("given variables"):
        table = _table(given, X, len(rows))
    if not table.shape[1]:
        raise ValueError("given has no variable; leave it out")
    if any(names != list(table) for names in _of_all_ranks(list(table), group)):
        raise ValueError("the ranks' given variables differ in their names")
    for name, column in table.items():
        numbers = numbers_of(column, from_first=False)
        are_classes = numbers is None or are_class_numbers(name, pd.Series(numbers), X)
        if group.any(are_classes and len(rows) > 0):
            own = _words_first(_as_text(column).dropna().unique())[: _MOST_CLASSES + 1]
            variables.append(Variable(name, sorted(set().union(*_of_all_ranks(own, group)))))
        else:
            values = group.concatenate(torch.tensor([] if numbers is None else numbers).double())
            variables.append(Variable(name, None, _levels(values)))
    with group.failing_together("given variables"):
        for variable in variables:
            _check_classes(variable, rows.total)
        codes = _coded(variables, table, rows.origin)
    for variable in variables:
        if len(variable.classes or variable.levels) < 2:
            raise ValueError(f"the given {variable.name!r} is the same in every row; leave it out")
    return Coded(tuple(variables), codes)


def later_codes(
    variables: Sequence[Variable], given: Any, X: Any, count: int, is_hole: Any = False
) -> Tensor:
    """What is not in `given` may be among the labels that `read` found. A hole needs nothing."""
    names = [variable.name for variable in variables]
    if isinstance(given, pd.Series) and set(names) <= set(given.index):  # one row of a table
        given = given.to_dict()
    table = _table({} if given is None else given, X, count)
    is_unnamed = list(table) == [name_of(j) for j in range(len(names))]
    if is_unnamed or (len(names) == table.shape[1] == 1 and names == [name_of(0)]):
        table = table.set_axis(names, axis=1)
    table = table.assign(**labels_of(X, [name for name in names if name not in table]))
    if absent := [name for name in names if name not in table]:
        raise ValueError(
            f"the model was fitted with {absent[0]!r} given, so it needs that for these spectra "
            f"too, as in given={{{absent[0]!r}: ...}}"
        )
    if np.any(is_hole) and not np.all(is_hole):
        table = table.iloc[np.where(is_hole, np.argmin(is_hole), np.arange(count))]
    for name, classes, _ in variables:
        if name == "file" and classes and isinstance(X, Spectra):
            table = table.assign(file=table[name].replace(_renamed_files(X, table[name], classes)))
    return _coded(variables, table, 0)


def labels_of(X: Any, names: Iterable[str]) -> dict[str, Any]:
    """Those that it has. A file that was read alone has its `file`, as it would beside others."""
    if not isinstance(X, Spectra):
        return {}
    labels = ({"file": np.full(len(X), X.files[0].name, object)} if X.files else {}) | X.labels
    return own_variables(replace(X, labels={n: labels[n] for n in names if n in labels}))


def _renamed_files(X: Spectra, labels: pd.Series, classes: Sequence[str]) -> dict[str, str]:
    """How much of its path a file's label has depends on the files that were read with it."""
    paths = [f"/{file.absolute().as_posix()}" for file in X.files]
    return {
        label: name
        for label in set(map(str, labels.unique())) - set(classes)
        for path in paths
        for name in classes
        if path.endswith(f"/{label}") and path.endswith(f"/{name}")
    }


def _levels(values: Tensor) -> list[float]:
    """Numbers that take a few values may stand for classes, so each value gets its own effect."""
    levels: list[float] = values.unique().tolist()
    is_few = len(levels) <= min(_MOST_LEVELS, 2 + len(values) // _ROWS_A_LEVEL)
    return levels if is_few else [levels[0], levels[-1]]


def _table(given: Any, X: Any, count: int) -> pd.DataFrame:
    """Names stand for labels of `X`, and a single value in a dict for all the rows."""
    names = [given] if isinstance(given, str) else given
    if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names):
        labels = labels_of(X, dict.fromkeys(names))
        absent = [name for name in names if name not in labels]
        if absent and (isinstance(given, str) or len(names) != count):
            raise ValueError(
                f"given must have a value for each of the {count:,} spectra, or name their labels, "
                f"but {absent[0]!r} is not among those: "
                + (listed([*map(repr, getattr(X, "labels", ()))]) or "none")
            )
        given = given if absent else labels
    given = on_host(given)
    if isinstance(given, dict):
        given = {name: _for_each_row(values, count) for name, values in given.items()}
    elif not isinstance(given, pd.DataFrame):
        given = _for_each_row(given, count)
    table = lined_up(given, X, count, "given")
    return table.reset_index(drop=True).reindex(range(count))


def _for_each_row(values: Any, count: int) -> Any:
    """From one value, or from an image of them."""
    if np.ndim(values) == 0:
        return pd.Series([values]).repeat(count).array
    return np.ravel(values) if np.ndim(values) == 2 and np.size(values) == count else values


def _coded(variables: Sequence[Variable], table: pd.DataFrame, first_row: int) -> Tensor:
    columns = []
    for name, classes, _ in variables:
        column = table[name]
        if classes is None:
            values = numbers_of(column.astype(object).infer_objects(), from_first=False)
            if values is None:
                text = column[pd.to_numeric(column, errors="coerce").isna() & column.notna()]
                raise ValueError(f"the given {name!r} must be a number, got {text.iloc[0]!r}")
        else:
            text = _as_text(column)
            values = np.where(text.isna(), np.nan, pd.Index(classes).get_indexer(text))
            for row in np.flatnonzero(values < 0)[:1]:
                raise ValueError(
                    f"the fit never saw the class {text.iloc[row]!r} of {name!r}; it knows "
                    f"{listed([*map(repr, classes)], 20)}"
                )
        for row in np.flatnonzero(~np.isfinite(values))[:1]:
            fault = "missing" if np.isnan(values[row]) else "infinite"
            raise ValueError(
                f"the given {name!r} is {fault} at row {first_row + row} (counting from 0); fill "
                "it in, or leave out the row"
            )
        columns.append(values)
    return torch.from_numpy(np.column_stack(columns).astype(np.float64))


def _as_text(column: pd.Series) -> pd.Series:
    return pd.Series(as_classes(column)).astype("string").replace("", pd.NA)


def _words_first(texts: Any) -> list[str]:
    """One stray word among numbers is what makes them classes."""
    texts = pd.Series(texts, dtype=object)
    return list(texts[pd.to_numeric(texts, errors="coerce").notna().argsort(kind="stable")])


def _check_classes(variable: Variable, count: int) -> None:
    """With hardly more rows than classes, their means would leave nothing."""
    if len(classes := variable.classes or ()) > (most := min(_MOST_CLASSES, max(count // 2, 2))):
        raise ValueError(
            f"the given {variable.name!r} has values such as {_words_first(classes)[0]!r}, so it "
            f"is taken as classes; but {count:,} spectra allow at most {most}, and it has more"
        )


def _of_all_ranks(texts: list[str], group: Group) -> list[list[str]]:
    own = torch.frombuffer(bytearray(f"{json.dumps(texts)}\n".encode()), dtype=torch.uint8)
    return [*map(json.loads, group.concatenate(own).numpy().tobytes().splitlines())]
