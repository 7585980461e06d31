"""Takes checked rows through a chain: completed, preprocessed, and less what was given."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from odin_fast.estimators.intake import (
    axis_of,
    channels_of,
    checked,
    flattened,
    values_of,
)
from odin_fast.estimators.parameters import is_count
from odin_fast.fitting.prepare import USUAL_K
from odin_fast.io.reading.room import memory
from odin_fast.io.weights import Weights, weights_for
from odin_fast.preprocessing import FillGaps, completed
from odin_fast.preprocessing.chain import Chain, checked_steps, count_local
from odin_fast.preprocessing.completed import Beside
from odin_fast.preprocessing.completion import Completion
from odin_fast.preprocessing.conditions import Conditioned, Conditions
from odin_fast.preprocessing.given import Coded, first_codes, later_codes
from odin_fast.preprocessing.running import preprocessed
from odin_fast.preprocessing.step import Step
from odin_fast.rows.group import Group
from odin_fast.rows.sliced import is_on_disk
from odin_fast.rows.source import Rows

_ALWAYS_KEPT = 2**28  # bytes of prepared rows
_FAR_LOWER = 0.01  # than the fit's weights, which is ten times the noise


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
    given = None if extras.given is None else first_codes(extras.given, X, raw)
    beside = Beside(_weights(extras, X, raw, steps, may_complete), given)
    if is_completed := may_complete and bool(beside.weights or extras.expects_gaps):
        chain = completed.chain_for(steps, channels, raw, beside, k, estimator.scaling)
    else:
        chain = Chain.fitted(steps, channels, raw)
    if may_complete and not is_completed and not shows_its_spectra(estimator, steps, given):
        chain = completed.ready_for_gaps(chain, raw, beside, k, estimator.scaling)
    rows = _prepared(X, raw, chain, None, beside, k if is_completed else None, is_for_fit=True)
    if given is None:
        return chain, rows
    conditioned = Conditioned.fitted(rows, given.codes, given.variables, completed.usable(rows))
    return chain._replace(conditions=conditioned.conditions), _kept(X, conditioned.as_rows(), True)


def later_rows(
    estimator: Any,
    chain: Chain,
    X: Any,
    group: Group,
    extras: Extras = NO_EXTRAS,
    *,
    is_for_fit: bool = False,
    is_conditioned: bool = True,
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
    k, given = estimator.n_components_ if is_completed else None, None
    if is_conditioned or is_completed or extras.given is not None:
        given = coded(conditions, extras.given, X, len(raw))
    if completion and completion.typical:
        weights = _on_the_fits_scale(weights, completion)
    rows = _prepared(X, raw, chain, axis, Beside(weights, given), k, is_for_fit=is_for_fit)
    if conditions is None or given is None or not is_conditioned:
        return rows
    return _kept(X, Conditioned(rows, given.codes, conditions).as_rows(), is_for_fit)


def coded(
    conditions: Conditions | None, given: Any, X: Any, count: int, is_hole: Any = False
) -> Coded | None:
    if conditions is None:
        if given is not None:
            raise ValueError("the model was fitted with no given variables, so it takes none")
        return None
    codes = later_codes(conditions.variables, given, X, count, is_hole)
    conditions.warn_if_new(codes)
    return Coded(conditions.variables, codes)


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
    return weights_for(extras.weights, X, raw)


def _on_the_fits_scale(weights: Weights | None, how: Completion) -> Weights | None:
    """Ones and zeros, where the fit had a weight for each value, are only a mask."""
    if weights is None and how.usual is not None:
        message = (
            "the fit had weights, and these spectra have none, so each channel gets its usual one"
        )
        warnings.warn(message, stacklevel=2)
    if weights is None or weights.says == "gaps":
        return weights
    if weights.says == "rows" and weights.level == 1 and how.usual is not None:
        return weights._replace(says="gaps")
    if weights.level < _FAR_LOWER * how.typical:
        warnings.warn(
            f"these weights are about {weights.level:.2g}, and the fit's were {how.typical:.2g}; "
            "unless the spectra are that much noisier, give them on the fit's scale",
            stacklevel=2,
        )
    return weights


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
    beside: Beside,
    k: int | None,
    *,
    is_for_fit: bool,
) -> Rows:
    """Preprocessed; and with a `k`, completed for so many latents."""
    if k is None:
        rows = preprocessed(raw, chain.plan(axis))
    else:
        rows = completed.through(chain, axis, raw, beside, k)
    return raw if rows is raw else _kept(X, rows, is_for_fit)


def _kept(X: Any, rows: Rows, is_for_fit: bool) -> Rows:
    """Worked out once if they are small enough, and otherwise on every pass. A fit makes several
    passes, so it trades memory for time; but what is on disk stays there."""
    most: float = _ALWAYS_KEPT * (is_for_fit or rows.preprocessed is not None)
    if not is_on_disk(values_of(X)):
        most = memory() / 4 / rows.group.size if is_for_fit else _ALWAYS_KEPT
    is_kept = len(rows) * rows.width * rows.dtype.itemsize <= most
    return replace(rows, source=rows.source[:]) if is_kept else rows
