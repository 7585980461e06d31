"""How a call finds out that its rows have gaps, and what it then says."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from odin_fast.estimators.chaining import Extras
from odin_fast.estimators.intake import row_numbers
from odin_fast.preprocessing.completed import usable
from odin_fast.rows.source import NonFiniteError, Rows, named


def attempts(given: Any, weights: Any) -> Iterator[contextlib.AbstractContextManager[Extras]]:
    """One that takes the rows to be whole; and if it meets a NaN, one that completes them.

    A fit's first pass finds any NaN, so whole rows pay for no search.
    """
    has_failed = False

    @contextlib.contextmanager
    def trusting() -> Iterator[Extras]:
        nonlocal has_failed
        try:
            yield Extras(given, weights)
        except NonFiniteError:
            has_failed = True

    if weights is None:
        yield trusting()
    if weights is not None or has_failed:
        yield contextlib.nullcontext(Extras(given, weights, expects_gaps=True))


def filled_in(rows: Rows) -> str:
    """A sentence on the values that were missing, if any were."""
    if rows.completed is None or not (missing := rows.completed.missing())[0]:
        return ""
    (values, spectra), unused = missing, rows.completed.unused_channels
    share = values / (rows.total * rows.completed.shape[1])
    return (
        f"{values:,} value{'s were' if values > 1 else ' was'} missing ({100 * share:.2g}%), in "
        f"{spectra:,} of the {rows.total:,} spectra, and filled in from the rest of each."
        + f" The fit saw no value of {unused:,} of the channels, so they follow their neighbours."
        * bool(unused)
    )


def warn_of_fit(X: Any, rows: Rows, stacklevel: int) -> None:
    if sentence := filled_in(rows):
        warnings.warn(sentence, stacklevel=stacklevel + 1)
    if len(faint := np.flatnonzero(~usable(rows))):
        warnings.warn(
            f"too little is observed of {named(row_numbers(X, rows, faint))}, so the fit went on "
            "without; see set_aside_",
            stacklevel=stacklevel + 1,
        )


def too_little_left(X: Any, rows: Rows) -> str:
    """Names any rows that get no latents."""
    if rows.completed is None or not len(lacking := np.flatnonzero(rows.completed.all_lacking())):
        return ""
    return f"too little is left of {named(row_numbers(X, rows, lacking))}"


def warn_of_lacking(X: Any, rows: Rows, stacklevel: int) -> None:
    if remark := too_little_left(X, rows):
        warnings.warn(f"{remark}, so the results there are NaN", stacklevel=stacklevel + 1)
