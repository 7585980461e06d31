"""Sets a copy of a calibration up for another instrument: its axis, its standards, its limits."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.utils.validation import validate_data
from torch import Tensor

from odin_fast.estimators import base, intake, samples
from odin_fast.estimators.labelled import FEWEST_SAMPLES, LabelledEstimator, Pool
from odin_fast.fitting.limits import limit
from odin_fast.fitting.transfer import Standards
from odin_fast.model.model import Model
from odin_fast.preprocessing import Resample
from odin_fast.preprocessing.chain import Chain, channels_read
from odin_fast.preprocessing.resample import AVERAGES
from odin_fast.preprocessing.step import Channels
from odin_fast.rows.source import CPU, Rows
from odin_fast.rows.splitter import Splitter

_MOST_STANDARDS = 1000
_MOST_LACKING = 0.25  # of the channels that the model reads


def take_axis(moved: LabelledEstimator, new: Any) -> None:
    """Its chain gets a first step, from the new axis to the one that it knows."""
    chain, axis = moved._chain, intake.axis_of(new, (Resample(),))
    if axis is None or not chain.given.is_axis:
        if (width := np.shape(intake.values_of(new))[-1]) != moved.n_features_in_:
            raise ValueError(
                f"the new spectra have {width} channels and the model has {moved.n_features_in_}, "
                "so both need their axis, as `read` or a DataFrame's columns give it"
            )
        return
    if not chain.difference_from(axis):
        return
    positions, step = chain.given.positions, float(np.median(np.abs(np.diff(axis))))
    needed = positions[channels_read(chain.plan(), len(positions))]
    if lacking := int(((needed < axis.min() - step) | (needed > axis.max() + step)).sum()):
        remark = (
            f"the new axis, from {axis.min():g} to {axis.max():g}, lacks {lacking:,} of the "
            f"{len(needed):,} channels that the model reads"
        )
        advice = "fit again with a Crop to the range that both have"
        if lacking > _MOST_LACKING * len(needed):
            raise ValueError(f"{remark}; {advice}")
        warnings.warn(f"{remark}, which get its end values; better, {advice}", stacklevel=3)
    steps = Resample(positions, holds_ends=True), *chain.steps
    moved._chain = Chain(Channels(axis, True), steps, (AVERAGES, *chain.learned))
    moved.axis_, moved.axis_unit_ = axis, getattr(new, "axis_unit", None) or moved.axis_unit_
    validate_data(moved, intake.values_of(new), skip_check_array=True)  # its width and names


def standards_of(
    model: LabelledEstimator, new: Any, rows: Rows, original: Any, known: NDArray[np.float64]
) -> tuple[Pool, list[Standards]]:
    """One for each target."""
    if len(rows) > _MOST_STANDARDS:
        raise ValueError(f"a transfer takes up to {_MOST_STANDARDS:,} standards, got {len(rows):,}")
    numbers = np.arange(len(rows))
    ids = samples.ids_of(new, None, rows, numbers)
    splitter = Splitter.in_order(len(rows)).grouped(samples.replicates_among(ids, known))
    if splitter.n_places == 1:  # std_1, std_2, ... need not be one sample
        splitter = Splitter.in_order(len(rows)).grouped(pd.factorize(pd.Series(ids))[0])
    before = (
        None if original is None else _paired(model, new, len(rows), intake.flattened(original))
    )
    for name, column in zip(model.target_names_, known.T, strict=True):
        counts = np.isfinite(column) | (before is not None)
        if (count := splitter.among(counts).n_places) < FEWEST_SAMPLES:
            raise ValueError(
                f"a transfer needs at least {FEWEST_SAMPLES} standards with their `original` "
                f"spectra or with {name!r}, got {count}"
            )
    x, pool = _gathered(rows), Pool(rows, splitter, ids, numbers, np.zeros(len(rows), np.int8))
    return pool, [Standards(x, before, y, splitter.runs()) for y in torch.tensor(known).T]


def _paired(model: LabelledEstimator, new: Any, count: int, original: Any) -> Tensor:
    """By their IDs if the two share any, and otherwise in order."""
    x = _gathered(base.model_and_rows(model, original)[1])
    ids, theirs = samples.own_ids(new), samples.own_ids(original)
    if ids is not None and theirs is not None and not (theirs.is_unique or theirs.equals(ids)):
        means = pd.DataFrame(x.numpy()).groupby(theirs.to_numpy()).mean()  # of its replicates
        x, theirs = torch.tensor(means.to_numpy()), means.index
    places = samples.paired(pd.Series(range(len(x)), theirs), new, "original")
    if len(places) != count:
        raise ValueError(f"there are {count:,} new spectra, but {len(x):,} original ones")
    if places.isna().any():
        raise ValueError(
            f"there is no original spectrum of {samples.listed(places.index[places.isna()])}"
        )
    return x[places.to_numpy(np.int64, copy=True)]


def _gathered(rows: Rows) -> Tensor:
    if not (x := rows.gathered(CPU, torch.float64)).isfinite().all():
        raise rows.refuse_non_finite()
    return x


def move_components(moved: LabelledEstimator, standards: Standards, gain: float) -> None:
    """They keep their axes, about the new mean. Each limit grows as the standards' mean does."""
    model, level = base.model_of(moved), float(moved.limit_level)
    centre, width = model.affine.mean, model.n_features
    standards = standards._replace(new=gain * standards.new)
    after = _statistics(model, standards.shifted_back(centre))
    usual = torch.tensor([moved.prefix_errors_[-1] * width, moved.n_components_]).double()
    if standards.original is not None:  # which shows how odd these samples are anyway
        usual[1] = _statistics(model, standards.original)[1].mean().clamp(min=usual[1])
    growth = (after.mean(1) / usual.clamp(min=1e-300)).clamp(min=1).tolist()
    moved.q_limit_ = max(moved.q_limit_ * growth[0], limit(after[0].numpy(), level))
    moved.t2_limit_ *= growth[1]
    moved.prefix_errors_ = moved.prefix_errors_ + moved.prefix_errors_[-1] * (growth[0] - 1)
    assert moved._limits is not None
    moved._limits = moved._limits._replace(q=moved.q_limit_, t2=moved.t2_limit_)
    mean, moved.scale_ = (centre + standards.shift(centre)).numpy() / gain, moved._scale / gain
    moved.mean_ = mean.astype(moved.mean_.dtype)
    moved._summary = moved._summary._replace(mean=mean / moved._scale)
    moved._history = moved._history._replace(
        standards=[*moved._history.standards, len(standards.y)]
    )


def _statistics(model: Model, x: Tensor) -> Tensor:
    """(2, N): Q and T²."""
    assert model.limits is not None
    q = model.residuals(x, z := model.encode(x), None).square().sum(1)
    return torch.stack([q, model.limits.cloud.t_squared(z)])
