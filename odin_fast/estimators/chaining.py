"""Takes checked rows through a chain: completed, preprocessed, and less what was given."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from odin_fast.data.group import Group
from odin_fast.data.reading.room import memory
from odin_fast.data.rows import Rows
from odin_fast.data.weights import Weights, weights_for
from odin_fast.estimators.intake import (
    axis_of,
    channels_of,
    checked,
    flattened,
    is_on_disk,
    values_of,
)
from odin_fast.estimators.parameters import is_count
from odin_fast.fitting.prepare import USUAL_K
from odin_fast.preprocessing import FillGaps, completed
from odin_fast.preprocessing.chain import Chain, checked_steps, count_local
from odin_fast.preprocessing.conditions import Conditioned, Conditions
from odin_fast.preprocessing.given import first_codes, later_codes
from odin_fast.preprocessing.running import preprocessed
from odin_fast.preprocessing.step import Step

_ALWAYS_KEPT = 2**28  # bytes of prepared rows


class Extras(NamedTuple):
    """What may come with the spectra."""

    given: Any = None
    weights: Any = None
    expects_gaps: bool = False  # or else one may raise a `NonFiniteError`, which spares the search


NO_EXTRAS = Extras()


def first_rows(
    estimator: Any, X: Any, group: Group, extras: Extras = NO_EXTRAS
) -> tuple[Chain, Rows]:
    """For a new fit, which learns the chain and notes what the input was like."""
    X, steps = flattened(X), checked_steps(estimator.preprocessing)
    may_complete = estimator._takes_gaps and not _fills_gaps(steps)
    raw = checked(estimator, X, group, reset=True, takes_gaps=may_complete or _fills_gaps(steps))
    estimator.axis_, estimator.axis_unit_ = axis_of(X, steps), getattr(X, "axis_unit", None)
    channels = channels_of(estimator)
    k = int(wanted) if is_count(wanted := estimator.n_components) else USUAL_K
    weights = _weights(extras, X, raw, steps, may_complete)
    if is_completed := may_complete and bool(weights or extras.expects_gaps):
        chain = completed.chain_for(steps, channels, raw, weights, k)
    else:
        chain = Chain.fitted(steps, channels, raw)
    if may_complete and not is_completed and not shows_its_spectra(estimator, steps, extras.given):
        chain = completed.ready_for_gaps(chain, raw, k)
    rows = _prepared(X, raw, chain, None, weights, k if is_completed else None, is_for_fit=True)
    if extras.given is None:
        return chain, rows
    variables, codes = first_codes(extras.given, X, rows)
    conditioned = Conditioned.fitted(rows, codes, variables, completed.usable(rows))
    return chain._replace(conditions=conditioned.conditions), _kept(X, conditioned.as_rows(), True)


def later_rows(
    estimator: Any,
    chain: Chain,
    X: Any,
    group: Group,
    extras: Extras = NO_EXTRAS,
    *,
    is_for_fit: bool = False,
) -> Rows:
    X, completion, conditions = flattened(X), chain.completion, chain.conditions
    axis, completes = axis_of(X, chain.steps), completion is not None
    reset = None if chain.difference_from(axis) else False
    raw = checked(
        estimator, X, group, reset=reset, takes_gaps=completes or _fills_gaps(chain.steps)
    )
    weights = _weights(extras, X, raw, chain.steps, completes)
    is_completed = completion is not None and (
        weights is not None
        or completion.was_needed
        or (extras.expects_gaps and group.any(_may_have_gaps(raw)))
    )
    k = estimator.n_components_ if is_completed else None
    rows = _prepared(X, raw, chain, axis, weights, k, is_for_fit=is_for_fit)
    codes = codes_of(conditions, extras.given, X, len(rows))
    if conditions is None or codes is None:
        return rows
    return _kept(X, Conditioned(rows, codes, conditions).as_rows(), is_for_fit)


def codes_of(conditions: Conditions | None, given: Any, X: Any, count: int) -> Tensor | None:
    if conditions is None and given is not None:
        raise ValueError("the model was fitted with no given variables, so it takes none")
    return None if conditions is None else later_codes(conditions.variables, given, X, count)


def shows_its_spectra(estimator: Any, steps: Sequence[Step], given: object) -> bool:
    """Whether the fit's own PCA is of the rows as a completion would get them, and so gives one."""
    is_plain = estimator.scaling is None and not getattr(estimator, "remove_mean", False)
    return (
        is_plain and given is None and count_local(steps) == len(steps) and not _fills_gaps(steps)
    )


def _weights(
    extras: Extras, X: Any, raw: Rows, steps: Sequence[Step], completes: bool
) -> Weights | None:
    if not raw.group.any(extras.weights is not None):
        return None
    if _fills_gaps(steps):
        raise ValueError("weights fill the gaps themselves, so fit without FillGaps")
    if not completes:
        raise ValueError(
            "this model takes no weights; an ODIN or a LinearODIN does, if this release fitted it"
        )
    with raw.group.failing_together("weights"):
        if extras.weights is None:
            raise ValueError("another rank was given weights, so this one needs them too")
        return weights_for(extras.weights, X, raw.source.shape)


def _fills_gaps(steps: Sequence[Step]) -> bool:
    return any(isinstance(step, FillGaps) for step in steps)


def _may_have_gaps(raw: Rows) -> bool:
    """Only what is in memory is worth a look, and there a NaN shows in the largest value."""
    is_at_hand = isinstance(raw.source, np.ndarray | Tensor) and not is_on_disk(raw.source)
    return len(raw) > 0 and not (is_at_hand and (largest := raw.source.max()) == largest)


def _prepared(
    X: Any,
    raw: Rows,
    chain: Chain,
    axis: Any,
    weights: Weights | None,
    k: int | None,
    *,
    is_for_fit: bool,
) -> Rows:
    """Preprocessed; and with a `k`, completed for so many latents."""
    if k is None:
        rows = preprocessed(raw, chain.plan(axis))
    else:
        rows = completed.through(chain, axis, raw, weights, k)
    return raw if rows is raw else _kept(X, rows, is_for_fit)


def _kept(X: Any, rows: Rows, is_for_fit: bool) -> Rows:
    """Worked out once if they are small enough, and otherwise on every pass. A fit makes several
    passes, so it trades memory for time; but what is on disk stays there."""
    most: float = _ALWAYS_KEPT * (is_for_fit or rows.preprocessed is not None)
    if not is_on_disk(values_of(X)):
        most = memory() / 4 / rows.group.size if is_for_fit else _ALWAYS_KEPT
    is_kept = len(rows) * rows.width * rows.dtype.itemsize <= most
    return replace(rows, source=rows.source[:]) if is_kept else rows
