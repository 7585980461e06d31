"""Finds a table's row for each spectrum by when it was taken, or else where."""

import itertools
import re

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.spatial import KDTree

from odin_fast.io.known import numbers_of
from odin_fast.io.reading.identifiers import Texts
from odin_fast.io.reading.numbers import numbers_in

_TIME, _X, _Y = (
    re.compile(rf"^(?:.*/)?#?\s*(?:{name})((?:[\s_(\[/].*)?)$")  # and any unit
    for name in ("t|(?i:time|timestamp|date_?time|date)", "[xX]", "[yY]")
)
_LARGEST = 1e150  # whose square is still a number


def shared_coordinates(labels: Texts, table: Texts) -> dict[str, str]:
    """The table's name for each of the labels that give the time, or else x and y."""

    def shared(pattern: re.Pattern[str]) -> list[tuple[str, str]]:
        ours, theirs = ([n for n in names if pattern.fullmatch(n)] for names in (labels, table))
        ours.sort(key=lambda name: -len(set(labels[name])))  # the time of day before the date
        return [
            (own, name)
            for own, name in itertools.product(ours, theirs)
            if _form(pattern, own, labels) == _form(pattern, name, table)
        ][:1]

    place = shared(_X) + shared(_Y)
    return dict(shared(_TIME) or (place if len(place) == 2 else []))


def nearest_rows(
    ours: list[list[str]], theirs: list[list[str]]
) -> tuple[NDArray[np.intp], float] | None:
    """With the tolerance, which is half the usual distance between spectra. A row and a spectrum
    must be each other's nearest, or the row is -1. None if the coordinates tell nothing apart."""
    spectra, table = (np.column_stack([*map(_as_numbers, side)]) for side in (ours, theirs))
    known = np.flatnonzero((np.abs(table) < _LARGEST).all(1))
    is_usable = len(known) and len(spectra) > 1 and (np.abs(spectra) < _LARGEST).all()
    if not is_usable or any(len(np.unique(p, axis=0)) < len(p) for p in (spectra, table[known])):
        return None
    tree = KDTree(spectra)
    tolerance = float(np.median(tree.query(spectra, 2)[0][:, 1])) / 2
    distances, rows = KDTree(table[known]).query(spectra)
    is_mutual = tree.query(table[known])[1][rows] == np.arange(len(spectra))
    return np.where(is_mutual & (distances <= tolerance), known[rows], -1), tolerance


def _form(pattern: re.Pattern[str], name: str, columns: Texts) -> list[object]:
    """Its unit, and whether it has dates, times of day and time zones."""
    first, unit = next(filter(None, columns[name]), ""), pattern.findall(name)[0]
    parts = (bool(re.search(part, first)) for part in (r"\d-\d", ":", ":.*[Z+-]"))
    return [re.sub(r"[\W_]", "", unit), *parts]


def _as_numbers(column: list[str]) -> NDArray[np.float64]:
    if np.isfinite(numbers := numbers_in(column)).any():
        return numbers
    seconds = numbers_of(pd.Series([cell or None for cell in column]), from_first=False)
    return numbers if seconds is None else seconds
