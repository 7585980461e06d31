"""How the latents go with variables that were measured beside the spectra."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from odin_fast.analysis import blocked
from odin_fast.analysis.inputs import Fitted, in_full, subject
from odin_fast.analysis.known import as_numbers
from odin_fast.analysis.one_pass import Array, latent_index, latents_of, spreads
from odin_fast.analysis.order import Declared, Order, order_of
from odin_fast.rows.splitter import Arrangement

_CONFOUNDED = 0.5  # of a variable's variance, so that it mostly drifts
_COLUMNS = "variable", "latent", "correlation", "changes", "error", "r2", "confounded"


def association(
    model: Fitted,
    X: Any,
    known: Any,
    *,
    given: Any = None,
    weights: Any = None,
    groups: Any = None,
    arrangement: Arrangement = None,
) -> pd.DataFrame:
    """How each latent goes with each variable that you measured: a table, with a row a pair.

    Errors are validated on blocks, which are stretches of neighbouring rows. These are the ODIN
    paper's figures 6 and 7.

    Args:
        known: a DataFrame, dict or array with a row for each spectrum, and NaN where unknown.
            Times count in seconds, and each class of a text or categorical column as 0 or 1.
        groups, arrangement: as for `ODIN.fit`. They say which rows the blocks keep together.

    Columns:
        correlation: of the variable with this latent.
        changes: `"quick"` if their ups and downs agree, `"slow"` if only their course through
            the rows does, and `"none"` if chance, or two unrelated drifts, are not ruled out.
        error, r2: of a linear regression on the latents up to this one, in the variable's units.
            They are validated on contiguous blocks with a gap, so r2 can be negative.
            They are NaN if one block holds nearly all of the variable's variation.
        confounded: a smooth trend explains half of the variable, so anything else that drifted
            will seem to go with it. The trend is in the times that were read, or else in the
            order of the rows. It is never said of those times themselves.

    Example:
        >>> from odin_fast import LinearODIN, analysis, data
        >>> run = data.simulate_nv(200)
        >>> model = LinearODIN(2).fit(run.values)
        >>> table = analysis.association(model, run.values, {"laser": run.intensity})
        >>> (table.loc["laser", "correlation"] > 0.9).to_dict()
        {'z1': True, 'z2': False}
    """
    model, X = subject(model, X)
    fitted, rows = in_full(model, X, given, weights)
    latents = latents_of(fitted, rows)
    columns = usable(known, X, len(latents))
    if not columns:
        raise ValueError("known has no variable that can be used")
    order = order_of(X, rows, latents, Declared(known, groups, arrangement))
    return association_of(latents, columns, order)


def usable(known: Any, X: Any, count: int) -> dict[str, Array]:
    columns, left_out, _ = as_numbers(known, X, count)
    for name, reason in left_out.items():
        warnings.warn(f"{name!r} was left out: {reason}", stacklevel=3)
    return columns


def association_of(latents: Array, columns: dict[str, Array], order: Order) -> pd.DataFrame:
    records, k, times = [], latents.shape[1], order.times
    latents = (latents * (spreads(latents) > 0))[order.rows]
    for name, column in columns.items():
        rows = np.flatnonzero(np.isfinite(column[order.rows]))
        z, values, places = latents[rows], column[order.rows][rows], order.places[rows]
        errors = blocked.held_out_errors(z, values, list(range(1, k + 1)), places)
        trend = blocked.trend_share(values, times[rows])
        confounded = (
            order.kind != "unordered" and trend >= _CONFOUNDED and name not in order.time_names
        )
        for label, own, error in zip(latent_index(k), z.T.copy(), errors, strict=True):
            link = (
                blocked.correlation(own, values),
                blocked.shared_changes(*_once(own, values, times[rows], places)),
            )
            records.append((name, label, *link, error**0.5, 1 - error / values.var(), confounded))
    return pd.DataFrame(records, columns=_COLUMNS).set_index(["variable", "latent"])


def _once(latent: Array, values: Array, times: Array, places: Any) -> tuple[Array, Array, Array]:
    """A variable that each group has once is not measured anew by each replicate. A class
    is compared along the line, where a sample on one instrument is beside itself on the next."""
    _, starts, sizes = np.unique(places, return_index=True, return_counts=True)
    if len(starts) < 3 or not np.array_equal(np.repeat(values[starts], sizes), values):
        return latent, values, times if len(np.unique(values)) > 2 else places
    return np.add.reduceat(latent, starts) / sizes, values[starts], times[starts]
