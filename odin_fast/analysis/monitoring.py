"""Checks new spectra against a fitted model."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from odin_fast.analysis.inputs import Fitted, in_full, subject
from odin_fast.analysis.one_pass import (
    Array,
    latent_index,
    scan,
    spectra_table,
    stored,
    survey,
)
from odin_fast.analysis.row_names import row_index
from odin_fast.estimators.base import Estimator, model_and_rows, model_of
from odin_fast.estimators.gaps import warn_of_lacking
from odin_fast.model.limits import warn_if_rough
from odin_fast.model.model import Model
from odin_fast.rows.source import Rows

_PATH_STEPS = 16


class CrossEncoding(NamedTuple):
    latents: pd.DataFrame
    """Each latent's `shift` and `spread` in its standard deviations over the training rows, and
    the `share` of the new data's variance that it adds."""
    modes: pd.DataFrame
    """How the new data's channels go with each latent: the paper's equation 7, `Z'X`, centred."""
    outliers: pd.DataFrame


def outliers(model: Fitted, X: Any, *, given: Any = None, weights: Any = None) -> pd.DataFrame:
    """Checks each spectrum against the model, by two distances.

    `q` is its squared distance from the model's reconstruction of it. `t2`, Hotelling's T², is its
    latents' squared Mahalanobis distance from the training rows'. `q_high` and `t2_high` say
    whether each is over the model's limit.

    A high Q is something that the model has not seen. A high T² is an extreme amount of something
    that it has. Of spectra like the training rows, about 1% exceed each limit, or whatever share
    the model's `limit_level` leaves.

    Example:
        >>> from odin_fast import LinearODIN, analysis, data
        >>> model = LinearODIN(3).fit(data.simulate_nv(400).values)
        >>> new = data.simulate_nv(3, seed=1, kelvin=(290, 300)).values
        >>> new[1, 500] += 20_000
        >>> analysis.outliers(model, new)["q_high"].tolist()
        [False, True, False]
    """
    model, X = subject(model, X)
    fitted, rows = model_and_rows(model, X, given, weights)
    table = pd.concat([table for _, table in checked_blocks(fitted, rows)], ignore_index=True)
    warn_of_lacking(X, rows, stacklevel=2)
    return table.set_axis(row_index(X, len(table)))


def checked_blocks(model: Model, rows: Rows) -> Iterator[tuple[Array, pd.DataFrame]]:
    warn_if_rough(stored(model.limits))
    for z, q in model.with_q(rows):
        yield z.numpy(), outliers_of(model, z.numpy(), q.numpy())


def outliers_of(model: Model, latents: Array, q: Array) -> pd.DataFrame:
    limits = stored(model.limits)
    t2 = limits.cloud.t_squared(torch.tensor(latents)).numpy()
    table = pd.DataFrame({"q": q, "t2": t2, "q_high": q > limits.q, "t2_high": t2 > limits.t2})
    table.attrs.update(q_limit=limits.q, t2_limit=limits.t2, level=limits.level)
    return table


def contributions(
    model: Fitted,
    X: Any,
    statistic: Literal["q", "t2"] = "q",
    *,
    given: Any = None,
    weights: Any = None,
) -> pd.DataFrame:
    """Which channels make each spectrum an outlier: their parts in the Q or T² of `outliers`.

    The table has a row for each spectrum, so pass the few of interest.

    Q's parts are the squared residuals. T²'s are its gradient integrated from the mean spectrum;
    they may be negative, and for a non-linear model they sum to T² only roughly.

    Example:
        >>> from odin_fast import LinearODIN, analysis, data
        >>> x = data.simulate_nv(100).values
        >>> model = LinearODIN(3).fit(x)
        >>> x[0, 500] += 20_000
        >>> analysis.contributions(model, x[:1]).idxmax(axis=1).tolist()
        [500]
    """
    model, X = subject(model, X)
    if statistic not in ("q", "t2"):
        raise ValueError(f"statistic must be 'q' or 't2', got {statistic!r}")
    fitted, rows = in_full(model, X, given, weights)
    return contributions_of(model, fitted, rows, row_index(X, len(rows)), statistic)


def contributions_of(
    estimator: Estimator, fitted: Model, rows: Rows, index: pd.Index, statistic: str
) -> pd.DataFrame:
    parts = [
        fitted.residuals(x, z, given).square_() if statistic == "q" else _t2_parts(fitted, x, given)
        for x, z, given in scan(fitted, rows)
    ]
    return spectra_table(estimator, torch.cat(parts).numpy(), index)


def cross_encode(model: Fitted, X: Any, *, given: Any = None, weights: Any = None) -> CrossEncoding:
    """Passes one data set through another's model, as in the ODIN paper's section 4.3.

    It returns three tables: `latents`, and the `modes` and `outliers` of `X`. The first has each
    latent's `shift` and `spread`, in its standard deviations over the training rows, and the
    `share` of the variance of `X` that it adds. A latent whose `spread` is near 0 finds nothing of
    its own in `X`. Where most of `X` is `q_high`, it holds something that the model lacks.

    Example:
        >>> from odin_fast import LinearODIN, analysis, data
        >>> model = LinearODIN(2).fit(data.simulate_nv(200).values)
        >>> steady = data.simulate_nv(100, seed=1, kelvin=(293, 293)).values
        >>> (analysis.cross_encode(model, steady).latents["spread"] > 0.5).to_dict()
        {'z1': True, 'z2': False}
    """
    model, X = subject(model, X)
    cloud = stored(model_of(model).limits).cloud
    spread = np.sqrt(cloud.covariance.diagonal())
    seen, unit = survey(model, X, given, weights, with_q=True), np.where(spread, spread, np.nan)
    columns = {
        "shift": (seen.latents.mean(0) - cloud.mean) / unit,
        "spread": seen.latents.std(0) / unit,
        "share": seen.shares(),
    }
    latents = pd.DataFrame(columns, latent_index(len(spread)))
    table = outliers_of(seen.model, seen.latents, seen.q).set_axis(row_index(X, len(seen.q)))
    modes = spectra_table(model, seen.modes() * seen.model.affine.scale.numpy(), latents.index)
    return CrossEncoding(latents, modes, table)


@torch.enable_grad()
def _t2_parts(model: Model, x: Tensor, given: Tensor | None) -> Tensor:
    centre, cloud = stored(model.reference).centre, stored(model.limits).cloud
    change, slope = model.as_decoded(x) - centre, torch.zeros_like(x)
    for step in range(_PATH_STEPS):
        point = (centre + change * ((step + 0.5) / _PATH_STEPS)).requires_grad_()
        total = cloud.t_squared(model.encode(point, given)).sum()
        slope += torch.autograd.grad(total, point)[0]
    return change * slope / _PATH_STEPS
