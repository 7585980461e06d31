"""Finds the column of a long table that goes through the axis again and again."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from odin_fast.errors import Option, OptionError
from odin_fast.io.reading import clues
from odin_fast.io.reading.clues import BOOKKEEPING, LABEL_NAME, is_axis_like, is_counter

# In a table of more columns of numbers than these, only the first may be the axis.
_MOST_UNNAMED, _MOST_NAMED = 5, 16
_SETTING = re.compile(rf"{LABEL_NAME.pattern}|^#?[xyz]\b", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Column:
    place: int
    name: str
    values: NDArray[Any]  # numbers, or else text
    is_given: bool  # as a label, by the user

    @cached_property
    def codes(self) -> NDArray[np.signedinteger]:
        """The values, numbered as they first appear."""
        import pandas as pd

        codes, distinct = pd.factorize(self.values, use_na_sentinel=False)
        return np.asarray(codes, np.min_scalar_type(-len(distinct) - 1))

    @cached_property
    def distinct(self) -> NDArray[Any]:
        highest = np.maximum.accumulate(self.codes)
        return self.values[np.r_[True, highest[1:] > highest[:-1]]]

    @property
    def is_text(self) -> bool:
        return self.values.dtype == object

    @property
    def is_label(self) -> bool:
        is_named = LABEL_NAME.search(self.name) or BOOKKEEPING.fullmatch(self.name)
        return self.is_given or self.is_text or bool(is_named)

    def cycles(self) -> bool:
        return bool((self.codes[len(self.distinct) :] == self.codes[: -len(self.distinct)]).all())

    def is_in_runs(self) -> bool:
        return bool((np.diff(self.codes) >= 0).all())


def repeated_axis(columns: list[Column]) -> Column | None:
    numeric = [column for column in columns if not column.is_text]
    is_narrow = len(numeric) <= _MOST_UNNAMED
    usable = [
        c
        for c in numeric[: 1 if len(numeric) > _MOST_NAMED else None]
        if not c.is_given and np.isfinite(c.values[0])
    ]
    repeated = [c for c in usable if 1 < len(c.distinct) <= 0.6 * len(c.codes)]
    named = [
        c for c in usable if clues.names_the_axis(c.name) and not BOOKKEEPING.fullmatch(c.name)
    ]
    if sure := [c for c in named if c in repeated and clues.surely_names_the_axis(c.name)]:
        return max(sure, key=lambda column: len(column.distinct))

    repeated = [c for c in repeated if len(c.distinct) > 3 and is_axis_like(c.distinct)]
    first = [c for c in numeric[:1] if not (is_narrow or _SETTING.search(c.name))]
    found = [column for column in named + first if column in repeated and column.cycles()]
    if axis := found[0] if found else _by_pattern(columns, repeated) if is_narrow else None:
        return axis
    for column in usable if is_narrow else named:
        is_sweep = clues.one_way_share(column.values) > (0.75 if column in named else 0.9)
        if is_sweep and not column.is_label and clues.restart_of(column.values):
            raise ValueError(
                f"its column {column.name or column.place!r} starts again with other values, so "
                "its spectra do not share one axis; resample them onto one"
            )
    return None


def _by_pattern(columns: list[Column], repeated: list[Column]) -> Column | None:
    """The axis cycles while the labels come in runs; or, once sorted by it, the reverse."""
    cycling = [column for column in repeated if column.cycles()]
    plain = [c for c in cycling if not is_counter(c.distinct) and not LABEL_NAME.search(c.name)]
    in_runs = [
        c for c in repeated if not c.is_label and c.is_in_runs() and not is_counter(c.distinct)
    ]
    if plain and (not in_runs or in_runs[0].values[0] == 0 or _shape_follows(plain[0], columns)):
        return plain[0]
    for column in in_runs:
        spectra = len(column.codes) / len(column.distinct)
        if any(c.is_label and len(c.distinct) == spectra and c.cycles() for c in columns):
            return column
    if cycling and in_runs:
        raise OptionError(
            f"it is a long table, and either column {cycling[0].place} or {in_runs[0].place}, "
            "counting from 0, may be its axis; name the other with ",
            Option("labels"),
        )
    first = next(column for column in columns if not column.is_text)
    goes_to_and_fro = not first.is_in_runs() and np.abs(np.diff(first.codes)).max() == 1
    return first if goes_to_and_fro and first in repeated else next(iter(cycling), None)


def _shape_follows(axis: Column, columns: list[Column]) -> bool:
    signal = max((c for c in columns if not c.is_text), key=lambda column: len(column.distinct))
    width = len(axis.distinct)
    whole = signal.values[: len(signal.values) // width * width]
    return clues.shape_runs_down(whole.reshape(-1, width).T)
