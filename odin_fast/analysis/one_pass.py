"""One pass over the data, which leaves what most of the analysis needs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from odin_fast.analysis.inputs import in_full
from odin_fast.analysis.order import Declared, Order, order_of
from odin_fast.analysis.row_names import Namer, namer_of
from odin_fast.estimators.base import Estimator, chain_of, scores_of
from odin_fast.model.model import Encoded, Model
from odin_fast.nn import Conv
from odin_fast.rows.source import Rows

Array = NDArray[np.float64]
_Part = TypeVar("_Part")


@dataclass(frozen=True)
class Survey:
    """Channels are in the units in which the model counts its errors: after any `scaling`."""

    estimator: Estimator
    model: Model
    rows: Rows
    latents: Array  # (N, k)
    covariances: Array  # (k, n), of the latents with the channels
    variances: Array  # (n,), of the channels
    q: Array  # (N,), if asked for
    mean: Array  # (n,), in the data's units
    row_means: Array  # (N,)
    X: Any
    declared: Declared

    @cached_property
    def order(self) -> Order:
        return order_of(self.X, self.rows, self.latents, self.declared)

    @cached_property
    def name_of(self) -> Namer:
        return namer_of(self.X, self.declared.known, self.order)

    def modes(self) -> Array:
        """Each channel's regression on each latent in this data: the ODIN paper's equation 7."""
        spread = spreads(self.latents)[:, None]
        return np.divide(
            self.covariances, spread, np.zeros_like(self.covariances), where=spread > 0
        )

    @cached_property
    def innovations(self) -> Array:
        """The modes of what each latent adds to those before it. Their squares are its gain."""
        standard, patterns = standardised(self.latents), self.modes()
        left = standard.T @ standard / len(standard)
        for j in range(len(left)):
            size = np.sqrt(left[j, j]) if left[j, j] > 1e-10 else np.inf
            patterns[j] /= size
            overlap = left[j + 1 :, j] / size
            patterns[j + 1 :] -= overlap[:, None] * patterns[j]
            left[j + 1 :, j + 1 :] -= overlap[:, None] * overlap
        return patterns

    def shares(self) -> Array:
        """The share of the data's variance that each latent adds, by linear regression."""
        return np.asarray(np.square(self.innovations).sum(1) / (self.variances.sum() or 1))


def survey(
    estimator: Estimator,
    X: Any,
    given: Any,
    weights: Any,
    declared: Declared | None = None,
    *,
    with_q: bool = False,
) -> Survey:
    model, rows = in_full(estimator, X, given, weights)
    if len(rows) < 2:
        raise ValueError(f"this needs at least 2 spectra, got {len(rows)}")
    k, n = model.n_components, rows.width
    products, squares = torch.zeros(k + 1, n).double(), torch.zeros(n).double()
    latents, q = np.empty((len(rows), k)), np.empty(len(rows) * with_q)
    done, origin, row_means = 0, None, np.empty(len(rows))
    for x, z, given in scan(model, rows):
        here, done = slice(done, done + len(x)), done + len(x)
        latents[here] = z.numpy()
        if with_q:
            q[here] = model.residuals(x, z, given).square_().sum(1).numpy()
        row_means[here] = x.mean(1).numpy()
        x = model.as_decoded(x)
        origin = origin or (x.mean(0), z.mean(0))  # sums about a nearby point do not cancel
        x = x.sub_(origin[0])
        products.addmm_(torch.nn.functional.pad(z - origin[1], (0, 1), value=1).T, x)
        squares += x.square_().sum(0)
    assert origin is not None
    means, scale = products.numpy() / done, model.affine.scale.numpy()
    covariances = means[:-1] - (latents.mean(0) - origin[1].numpy())[:, None] * means[-1]
    variances = np.maximum(squares.numpy() / done - means[-1] ** 2, 0)
    statistics = covariances / scale, variances / scale**2, q, origin[0].numpy() + means[-1]
    return Survey(
        estimator, model, rows, latents, *statistics, row_means, X, declared or Declared()
    )


def latents_of(model: Model, rows: Rows) -> Array:
    return np.concatenate(list(scores_of(model, rows)), dtype=np.float64)


def scan(model: Model, rows: Rows) -> Iterator[Encoded]:
    for block in model.with_latents(rows):
        yield from block.pieces()


def spreads(latents: Array) -> Array:
    """Standard deviations; 0 where only rounding varies."""
    spread = latents.std(0)
    return np.where(spread > 1e-12 * np.abs(latents.mean(0)), spread, 0)


def standardised(columns: Array) -> Array:
    spread = spreads(columns)
    return np.asarray((columns - columns.mean(0)) / np.where(spread > 0, spread, np.inf))


def latent_index(count: int) -> pd.Index:
    return pd.Index([f"z{j + 1}" for j in range(count)], name="latent")


def spectra_table(model: Estimator, values: Array, index: pd.Index) -> pd.DataFrame:
    """Rows of channels, under the spectral axis if there is one."""
    positions, is_axis = chain_of(model).channels()
    if is_axis:
        columns = pd.Index(positions, name="spectral axis")
    else:
        names = getattr(model, "feature_names_in_", np.arange(model.n_features_in_))
        columns = pd.Index(names[positions.astype(int)], name="channel")
    table = pd.DataFrame(values, index, columns)
    if is_axis and model.axis_unit_:
        table.attrs["axis_unit"] = model.axis_unit_
    if isinstance(network := getattr(model, "network", None), Conv):
        table.attrs["image_shape"] = network.image_shape
    return table


def stored(part: _Part | None) -> _Part:
    if part is None:
        raise ValueError(
            "this model was saved before fits kept their held-out statistics; fit it again"
        )
    return part
