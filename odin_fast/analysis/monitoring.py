"""Checks new spectra against a fitted model."""

import warnings
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from odin_fast.analysis.reconstructing import modes_of
from odin_fast.analysis.subject import Fitted, subject
from odin_fast.analysis.survey import (
    Array,
    latent_index,
    row_index,
    scan,
    spectra_table,
    stored,
    survey,
)
from odin_fast.data.rows import Rows
from odin_fast.estimators.base import Estimator, model_and_rows, model_of
from odin_fast.model.model import Model

_PATH_STEPS = 16


class CrossEncoding(NamedTuple):
    latents: pd.DataFrame
    """Each latent's `shift` and `spread` in its standard deviations over the training rows, and
    the `share` of the new data's variance that it adds."""
    modes: pd.DataFrame
    outliers: pd.DataFrame


def outliers(model: Fitted, X: Any) -> pd.DataFrame:
    """For each spectrum: `q`, the squared distance from its decoding; `t2`, Hotelling's T² of its
    latents; and `q_high` and `t2_high`, whether each is over the model's limit.

    A high Q is something that the model has not seen. A high T² is an extreme amount of something
    that it has. Of spectra like the training rows, about 1% pass each limit, or
    whatever share the model's `limit_level` leaves.
    """
    model, X = subject(model, X)
    tables = [table for _, table in checked_blocks(*model_and_rows(model, X))]
    table = pd.concat(tables, ignore_index=True)
    return table.set_axis(row_index(X, len(table)))


def checked_blocks(model: Model, rows: Rows) -> Iterator[tuple[Array, pd.DataFrame]]:
    if caution := stored(model.limits).caution():
        warnings.warn(caution, stacklevel=3)
    for z, q in model.with_q(rows):
        yield z.numpy(), outliers_of(model, z.numpy(), q.numpy())


def outliers_of(model: Model, latents: Array, q: Array) -> pd.DataFrame:
    limits = stored(model.limits)
    t2 = limits.cloud.t_squared(torch.tensor(latents)).numpy()
    table = pd.DataFrame({"q": q, "t2": t2, "q_high": q > limits.q, "t2_high": t2 > limits.t2})
    table.attrs.update(q_limit=limits.q, t2_limit=limits.t2, level=limits.level)
    return table


def contributions(model: Fitted, X: Any, statistic: Literal["q", "t2"] = "q") -> pd.DataFrame:
    """(N, n): each channel's part in each spectrum's Q or T². Pass the few rows of interest.

    Q's parts are the squared residuals. T²'s are its gradient integrated from the mean spectrum;
    they may be negative, and for a non-linear model they sum to T² only roughly.
    """
    model, X = subject(model, X)
    if statistic not in ("q", "t2"):
        raise ValueError(f"statistic must be 'q' or 't2', got {statistic!r}")
    fitted, rows = model_and_rows(model, X)
    return contributions_of(model, fitted, rows, row_index(X, len(rows)), statistic)


def contributions_of(
    estimator: Estimator, fitted: Model, rows: Rows, index: pd.Index, statistic: str
) -> pd.DataFrame:
    parts = [
        fitted.residuals(x, z).square_() if statistic == "q" else _t2_parts(fitted, x)
        for x, z in scan(fitted, rows)
    ]
    return spectra_table(estimator, torch.cat(parts).numpy(), index)


def cross_encode(model: Fitted, X: Any) -> CrossEncoding:
    """Passes one data set through another's model, as in the ODIN paper's section 4.3.

    A latent whose `spread` is near 0 finds nothing of its own in `X`. Where most of `X` is
    `q_high`, it holds something for which the model has no latent.
    """
    model, X = subject(model, X)
    cloud = stored(model_of(model).limits).cloud
    spread = np.sqrt(cloud.covariance.diagonal())
    seen, unit = survey(model, X, with_q=True), np.where(spread, spread, np.nan)
    columns = {
        "shift": (seen.latents.mean(0) - cloud.mean) / unit,
        "spread": seen.latents.std(0) / unit,
        "share": seen.shares(),
    }
    latents = pd.DataFrame(columns, latent_index(len(spread)))
    table = outliers_of(seen.model, seen.latents, seen.q).set_axis(row_index(X, len(seen.q)))
    return CrossEncoding(latents, modes_of(seen), table)


@torch.enable_grad()
def _t2_parts(model: Model, x: Tensor) -> Tensor:
    centre, cloud = stored(model.reference).centre, stored(model.limits).cloud
    change, slope = model.as_decoded(x) - centre, torch.zeros_like(x)
    for step in range(_PATH_STEPS):
        point = (centre + change * ((step + 0.5) / _PATH_STEPS)).requires_grad_()
        total = cloud.t_squared(model.encode(point)).sum()
        slope += torch.autograd.grad(total, point)[0]
    return change * slope / _PATH_STEPS
