"""What each latent does to a spectrum, and how much of the data it accounts for."""

from typing import Any

import numpy as np
import pandas as pd
import torch

from odin_fast.analysis.inputs import Fitted, in_full, subject
from odin_fast.analysis.one_pass import (
    Survey,
    latent_index,
    latents_of,
    scan,
    spectra_table,
    stored,
)
from odin_fast.estimators.base import Estimator, chain_of, decode_into, model_of
from odin_fast.estimators.parameters import is_count
from odin_fast.model.limits import Cloud
from odin_fast.model.model import Model
from odin_fast.rows.source import Rows

_MODE_POINTS = 512


def modes(model: Fitted, X: Any = None, *, given: Any = None, weights: Any = None) -> pd.DataFrame:
    """How the spectrum changes with one standard deviation of each latent, like PCA's loadings.

    The table has a row for each latent and a column for each channel, in the data's units after
    preprocessing. It is the decoder's average slope over latents like the training rows', so it is
    the model's own, whatever `X` is. Only a file that lacks their spread needs `X`, to stand in.
    For how a data set's own channels go with the latents, see `cross_encode`.

    Example:
        >>> from odin_fast import LinearODIN, analysis, data
        >>> x = data.simulate_nv(100).values
        >>> table = analysis.modes(LinearODIN(2).fit(x))
        >>> print(table.shape, (table.loc["z1"] > 0).all())  # more laser raises every channel
        (2, 1340) True
    """
    model, X = subject(model, X)
    fitted = model_of(model)
    if fitted.limits is None and X is not None:
        latents = latents_of(*in_full(model, X, given, weights))
        return _modes_over(Cloud.of(torch.from_numpy(latents)), model)
    return _modes_over(stored(fitted.limits).cloud, model)


def modes_of(seen: Survey) -> pd.DataFrame:
    limits = seen.model.limits
    cloud = limits.cloud if limits else Cloud.of(torch.from_numpy(seen.latents))
    return _modes_over(cloud, seen.estimator)


def _modes_over(cloud: Cloud, estimator: Estimator) -> pd.DataFrame:
    """The paper's equation 7, on the decodings of points with just the cloud's mean and covariance.
    So it is exact for a linear decoder."""
    model, conditions = model_of(estimator), chain_of(estimator).conditions
    k, spread = model.n_components, np.sqrt(cloud.covariance.diagonal())
    count, unit = max(_MODE_POINTS, k), np.where(spread > 0, spread, np.inf)
    white = np.linalg.qr(np.random.default_rng(0).normal(size=(count, k)))[0] * count**0.5
    variances, axes = np.linalg.eigh(cloud.covariance / unit / unit[:, None])
    standard = torch.from_numpy(white @ (axes * variances.clip(min=0) ** 0.5) @ axes.T)
    total, mean = torch.zeros(k, model.n_features).double(), torch.tensor(cloud.mean)
    for points in standard.split(64):
        steps = points * torch.from_numpy(spread)
        usual = conditions and points.new_zeros(len(points), len(conditions.effects))
        total += points.T @ (model.decode(mean + steps, usual) - model.decode(mean - steps, usual))
    return spectra_table(estimator, total.numpy() / (2 * count), latent_index(k))


def sweep(
    model: Fitted,
    X: Any,
    latent: int | str,
    steps: int = 7,
    *,
    given: Any = None,
    weights: Any = None,
) -> pd.DataFrame:
    """The model's spectra, a row for each of `steps`, as one latent moves through its range.

    `latent` is a name such as "z1", or its column, 0. It goes from its 2nd to its 98th percentile
    in `X`, while the others stay at their means, and any given variables as in the most usual row.

    Example:
        >>> from odin_fast import LinearODIN, analysis, data
        >>> x = data.simulate_nv(100).values
        >>> table = analysis.sweep(LinearODIN(2).fit(x), x, "z1", steps=5)
        >>> table.shape, table.sum(axis=1).is_monotonic_increasing
        ((5, 1340), True)
    """
    model, X = subject(model, X)
    fitted, rows = in_full(model, X, given, weights)
    return sweep_of(model, rows, latents_of(fitted, rows), latent, steps)


def sweep_of(
    model: Estimator, rows: Rows, latents: Any, latent: int | str, steps: int = 7
) -> pd.DataFrame:
    names = list(latent_index(model.n_components_))
    latent = names.index(latent) if latent in names else latent
    if not isinstance(latent, int | np.integer) or latent not in range(len(names)):
        raise ValueError(f"latent must be from 0 to {len(names) - 1}, or its name, got {latent!r}")
    if not is_count(steps):
        raise ValueError(f"steps must be a positive integer, got {steps!r}")
    path = np.tile(latents.mean(0), (steps, 1))
    low, high = np.percentile(latents[:, latent], [2, 98])
    path[:, latent] = np.linspace(low, high, steps)
    index = pd.Index(path[:, latent], name=f"z{latent + 1}")
    decoded, held = torch.empty(steps, rows.width, dtype=torch.float64), None
    if (given := rows.given()) is not None:
        held = rows.take(rows.conditioned.codes)[given.norm(dim=1).argmin()].expand(steps, -1)
    decode_into(decoded, model_of(model), torch.from_numpy(path), chain_of(model).conditions, held)
    return spectra_table(model, decoded.numpy(), index)


def ablation(model: Fitted, X: Any, *, given: Any = None, weights: Any = None) -> pd.DataFrame:
    """How much each latent matters to rebuilding `X`.

    The table has the mean squared `error` with each latent in turn held at its mean over `X`, and
    its `increase` over the error with all of them.

    Example:
        >>> from odin_fast import LinearODIN, analysis, data
        >>> x = data.simulate_nv(100).values
        >>> analysis.ablation(LinearODIN(3).fit(x), x)["increase"].rank(ascending=False).to_dict()
        {'z1': 1.0, 'z2': 2.0, 'z3': 3.0}
    """
    model, X = subject(model, X)
    return ablation_of(*in_full(model, X, given, weights))


def ablation_of(fitted: Model, rows: Rows) -> pd.DataFrame:
    k = fitted.n_components
    mean = torch.stack([block.latents.sum(0) for block in fitted.with_latents(rows)]).sum(0) / len(
        rows
    )
    held, sums = torch.eye(k + 1, k, dtype=torch.bool), np.zeros(k + 1)
    for x, z, given in scan(fitted, rows):
        sums += [
            fitted.residuals(x, mean.where(one, z), given).square_().sum().item() for one in held
        ]
    errors = sums / (len(rows) * rows.width)
    return pd.DataFrame({"error": errors[:k], "increase": errors[:k] - errors[k]}, latent_index(k))


def prefix_errors(
    model: Fitted, X: Any = None, *, given: Any = None, weights: Any = None
) -> pd.DataFrame:
    """Compares the model with PCA, by the error of rebuilding from the first 1, 2, ... k latents.

    The table has the `model`'s mean squared error, that of `pca` on the same training rows, and
    their `ratio`. They are the fit's own, out of sample; or are measured on `X`, which should be
    new rows, as those that a model was fitted to flatter it.

    Example:
        >>> from odin_fast import ODIN, analysis, data
        >>> x = data.simulate_nv(300).values[:, ::10]
        >>> table = analysis.prefix_errors(ODIN(2, solver="ridge").fit(x))
        >>> print(table.shape, table.loc[2, "ratio"] < 1)
        (2, 3) True
    """
    model, X = subject(model, X)
    if X is None:
        ours = stored(getattr(model, "prefix_errors_", None))
        pca = getattr(model, "pca_prefix_errors_", ours)
        return _beside_pca(ours, pca)
    fitted, rows = in_full(model, X, given, weights)
    (centre, axes), k = stored(fitted.reference), fitted.n_components
    ours, pca = np.zeros((2, k))
    for x, z, given in scan(fitted, rows):
        ours += [fitted.residuals(x, z[:, : j + 1], given).square_().sum().item() for j in range(k)]
        centred = (fitted.as_decoded(x) - centre) / fitted.affine.scale
        scores = centred @ axes
        later = np.append(scores.square().sum(0).flip(0).cumsum(0).flip(0)[1:], 0)
        pca += later + (centred - scores @ axes.T).square_().sum().item()
    return _beside_pca(ours / (len(rows) * rows.width), pca / (len(rows) * rows.width))


def _beside_pca(ours: Any, pca: Any) -> pd.DataFrame:
    table = pd.DataFrame(
        {"model": ours, "pca": pca}, pd.RangeIndex(1, len(ours) + 1, name="latents")
    )
    return table.assign(ratio=table["model"] / table["pca"])
