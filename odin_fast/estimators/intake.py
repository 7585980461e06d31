"""Takes data in: checks it, flattens a cube, and preprocesses it. Nothing is read in full."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data
from torch import Tensor

from odin_fast.data.group import Group
from odin_fast.data.host import on_host
from odin_fast.data.image import image_of
from odin_fast.data.reading.entry import Entry
from odin_fast.data.reading.numbers import numbers_in
from odin_fast.data.reading.room import memory
from odin_fast.data.rows import Rows
from odin_fast.data.spectra import LazyArray, Spectra, only_rows, unmasked
from odin_fast.data.weights import Weights, weights_for
from odin_fast.estimators.parameters import is_count
from odin_fast.fitting.prepare import USUAL_K
from odin_fast.preprocessing import FillGaps, completed
from odin_fast.preprocessing.chain import Chain, checked_steps, count_local
from odin_fast.preprocessing.conditions import Conditioned, Conditions
from odin_fast.preprocessing.given import first_codes, later_codes
from odin_fast.preprocessing.running import preprocessed
from odin_fast.preprocessing.step import Channels, Step

_ALWAYS_KEPT = 2**28  # bytes of preprocessed rows


class Extras(NamedTuple):
    """What may come with the spectra."""

    given: Any = None
    weights: Any = None
    expects_gaps: bool = False  # or else one may raise a `NonFiniteError`, which spares the search


NO_EXTRAS = Extras()


def values_of(X: Any) -> Any:
    return X.values if isinstance(X, Spectra) else X


def flattened(X: Any) -> Any:
    """An image's pixels as spectra, less those that are wholly masked or NaN. Else `X` itself."""
    if getattr(X, "ndim", 0) == 3:
        if 0 in X.shape:
            raise ValueError(f"a cube must be height by width by channels, got {tuple(X.shape)}")
        X = on_host(X)
        cube = unmasked(getattr(X, "values", X))
        X = Spectra(
            Entry(cube.shape, cube.dtype, lambda: cube).as_rows(2), image_shape=cube.shape[:2]
        )
        may_have_holes = cube.dtype.kind == "f" and np.isnan(cube[..., 0]).any()
    elif isinstance(X, Spectra) and X.image_shape and len(X) == np.prod(X.image_shape):
        # What is on disk is searched only if its file says that values may be missing.
        may_have_holes = getattr(X.values, "_has_fill_values", False) or (
            type(X.values) is np.ndarray and np.isnan(X.values[:, 0]).any()
        )
    else:
        return X
    if not may_have_holes:
        return X
    is_hole = np.concatenate([block.isnan().all(1) for block in Rows.of(X.values).blocks()])
    if is_hole.all():
        raise ValueError("every pixel of the image is masked or NaN")
    return only_rows(X, ~is_hole) if is_hole.any() else X


def first_rows(
    estimator: Any, X: Any, group: Group, extras: Extras = NO_EXTRAS
) -> tuple[Chain, Rows]:
    """For a new fit, which learns the chain and notes what the input was like."""
    X, steps = flattened(X), checked_steps(estimator.preprocessing)
    may_complete = estimator._takes_gaps and not _fills_gaps(steps)
    raw = _checked(estimator, values_of(X), steps, group, reset=True, takes_gaps=may_complete)
    estimator.axis_, estimator.axis_unit_ = _axis_of(X, steps), getattr(X, "axis_unit", None)
    raw, channels = _with_image(X, raw), channels_of(estimator)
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
    axis, takes_gaps = _axis_of(X, chain.steps), completion is not None
    reset = None if chain.difference_from(axis) else False
    raw = _checked(estimator, values_of(X), chain.steps, group, reset=reset, takes_gaps=takes_gaps)
    raw, weights = _with_image(X, raw), _weights(extras, X, raw, chain.steps, takes_gaps)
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


def row_numbers(X: Any, rows: Rows, places: NDArray[np.int64]) -> NDArray[np.int64]:
    """From places among `rows` to the rows of `transform(X)`, which has one for each hole too."""
    has_holes = rows.image is not None and (
        np.ndim(X) == 3 if hasattr(X, "ndim") else len(X) > len(rows)
    )
    return rows.image.pixels[places] if has_holes and rows.image else places


def channels_of(estimator: Any) -> Channels:
    if estimator.axis_ is None:
        return Channels(np.arange(float(estimator.n_features_in_)), is_axis=False)
    return Channels(np.asarray(estimator.axis_, np.float64), is_axis=True)


def _checked(
    estimator: Any,
    values: Any,
    steps: tuple[Step, ...],
    group: Group,
    *,
    reset: bool | None,
    takes_gaps: bool,
) -> Rows:
    """The first pass over the rows finds any NaN. With no `reset`, the width may be any."""
    if isinstance(values, Tensor):
        values = values.detach()
    if np.ma.is_masked(values) and not (takes_gaps or _fills_gaps(steps)):
        raise ValueError("X has masked values; leave out their rows, or preprocess with FillGaps")
    values = unmasked(values)
    is_lazy = isinstance(values, LazyArray | Tensor) or type(values).__module__.startswith("h5py")
    if is_lazy and (values.ndim != 2 or 0 in values.shape[group.size > 1 :]):
        raise ValueError(f"X must be spectra by channels, got shape {tuple(values.shape)}")
    if is_lazy and "complex" in str(values.dtype):
        raise ValueError("Complex data not supported")
    checks = {"ensure_all_finite": False, "ensure_min_samples": int(group.size == 1)}
    is_plain = type(values) is np.ndarray and values.dtype.kind == "f" and values.ndim == 2
    is_ready = is_lazy or (is_plain and values.size > 0)
    if reset is not None:
        values = validate_data(estimator, values, reset=reset, skip_check_array=is_ready, **checks)
    elif not is_ready:
        values = check_array(values, **checks)
    return Rows.of(values, group)


def _with_image(X: Any, raw: Rows) -> Rows:
    image = image_of(X if isinstance(X, Spectra) else Spectra(raw), raw.group)
    return replace(raw, image=image) if image else raw


def _weights(
    extras: Extras, X: Any, raw: Rows, steps: Sequence[Step], takes_gaps: bool
) -> Weights | None:
    is_weighted = raw.group.any(extras.weights is not None)
    if is_weighted and _fills_gaps(steps):
        raise ValueError("weights fill the gaps themselves, so fit without FillGaps")
    if is_weighted and not takes_gaps:
        raise ValueError(
            "this model takes no weights; an ODIN or a LinearODIN does, if this release fitted it"
        )
    with raw.group.failing_together("weights"):
        if is_weighted and extras.weights is None:
            raise ValueError("another rank was given weights, so this one needs them too")
        return weights_for(extras.weights, X, raw.source.shape)


def _fills_gaps(steps: Sequence[Step]) -> bool:
    return any(isinstance(step, FillGaps) for step in steps)


def _may_have_gaps(raw: Rows) -> bool:
    """Only what is in memory is worth a look, and there a NaN shows in the largest value."""
    is_at_hand = isinstance(raw.source, np.ndarray | Tensor) and not _is_on_disk(raw.source)
    return len(raw) > 0 and not (is_at_hand and (largest := raw.source.max()) == largest)


def shows_its_spectra(estimator: Any, steps: Sequence[Step], given: object) -> bool:
    """Whether the fit's own PCA is of the rows as a completion would get them, and so gives one."""
    is_plain = estimator.scaling is None and not getattr(estimator, "remove_mean", False)
    return (
        is_plain and given is None and count_local(steps) == len(steps) and not _fills_gaps(steps)
    )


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
    if not _is_on_disk(values_of(X)):
        most = memory() / 4 / rows.group.size if is_for_fit else _ALWAYS_KEPT
    is_kept = len(rows) * rows.width * rows.dtype.itemsize <= most
    return replace(rows, source=rows.source[:]) if is_kept else rows


def _is_on_disk(values: Any) -> bool:
    return isinstance(values, LazyArray | np.memmap) or type(values).__module__.startswith("h5py")


def _axis_of(X: Any, steps: tuple[Step, ...]) -> NDArray[np.float64] | None:
    """A DataFrame's column labels are its axis, if they are numbers other than 0, 1, 2, ...

    For steps that need one, numbers that were left as text will do.
    """
    if isinstance(X, Spectra):
        return X.axis
    if not hasattr(X, "columns"):
        return None
    columns = np.asarray(X.columns)
    if (
        steps
        and columns.dtype.kind in "OUT"
        and np.isfinite(numbers := numbers_in(map(str, columns))).all()
    ):
        columns = numbers
    if columns.dtype.kind not in "fiu" or np.array_equal(columns, np.arange(len(columns))):
        return None
    return columns.astype(np.float64)
