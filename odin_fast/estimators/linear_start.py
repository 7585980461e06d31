"""The linear optimum in the network's units: where ODIN starts, and what it is measured against."""

from typing import NamedTuple

import torch
from torch import Tensor

from odin_fast.data.preprocessing import Preprocessing, Scaling, channel_scales
from odin_fast.data.rows import Rows
from odin_fast.linear import krylov
from odin_fast.linear.scatter import (
    Scatter,
    null_components,
    preprocessed,
    warm_start,
    with_fixed_signs,
)
from odin_fast.nn.corrected import LinearPath

_LARGEST_SUBSPACE = 256


class LinearStart(NamedTuple):
    preprocessing: Preprocessing
    centre: Tensor  # of the standardised data; 0 unless centring is off
    leading: Tensor  # (n, r >= k) axes in the standardised data: the subspace's, if there is one
    variances: Tensor  # along them
    errors: Tensor  # (k + 1,) a row's mean squared distance from its first 0, 1, ... k components
    is_null: Tensor  # (k,)

    @property
    def axes(self) -> Tensor:
        return self.leading[:, : len(self.is_null)]

    def configure(self, path: LinearPath) -> None:
        """Sets the path to PCA with unit-variance latents, and sizes the corrections to it."""
        k, in_subspace = self.axes.shape[1], self.preprocessing.basis is not None
        spread = self.variances[:k].sqrt().masked_fill(self.is_null, 0)
        inverse = torch.where(self.is_null, 0, 1 / spread)
        path.spread.copy_(spread)
        path.inverse_spread.copy_(inverse)
        # A change to latent j may only be as large as the error that is left to gain after it.
        path.latent_gain.copy_((self.errors[1:].sqrt() * inverse).clamp(max=1))
        with torch.no_grad():
            path.weight.copy_(torch.eye(*path.weight.shape) if in_subspace else self.axes)
        if in_subspace:
            # Leading inputs get unit variance. Later ones stay smaller: they are mostly noise.
            sizes = self.variances.clamp(min=self.variances[k - 1].clamp(min=1e-12)).sqrt()
            path.input_scale.copy_(1 / sizes)
            path.output_gain.copy_(self.variances.clamp(max=self.errors[1]).sqrt())
        else:
            path.output_gain.fill_(float(self.errors[1] / len(self.axes)) ** 0.5)


def fit_linear_start(
    rows: Rows,
    k: int,
    *,
    subspace: int | str | None,
    scaling: Scaling,
    remove_mean: bool,
    raw: bool,
    wide: bool,
    device: torch.device,
    seed: int,
) -> LinearStart:
    """`raw` leaves the data as it is, for a decoder that ends in a sigmoid. `wide` finds as many
    leading axes as a subspace would have, even without one."""
    n, scatter = rows.width, Scatter(rows, device)
    scale, trace = torch.ones(n, dtype=torch.float64), None
    if scaling or remove_mean:
        scatter(scale[:, None])  # for the mean
        scale, trace = channel_scales(rows, scatter.mean, scaling, remove_mean)

    def solve(rank: int) -> tuple[Tensor, Tensor]:
        size, generator = max(rank, krylov.block_size(k, n)), torch.Generator().manual_seed(seed)
        start = warm_start(preprocessed(scatter.of_sample, scale, remove_mean), n, size, generator)
        solution = krylov.solve(
            preprocessed(scatter, scale, remove_mean),
            start,
            k,
            epsilon=scatter.epsilon,
            tol=1e-3,
            max_passes=20,
            whole_block=size > krylov.block_size(k, n),
        )
        return with_fixed_signs(solution.vectors[:, :rank]), solution.values[:rank]

    usual = max(32, 2 * k) if subspace or wide else k
    vectors, values = solve(min(n, subspace if isinstance(subspace, int) else usual))
    trace = scatter.trace if trace is None else trace
    while subspace == "auto" and _leaves_out_structure(values, trace, k, n):
        vectors, values = solve(min(n, 2 * len(values)))

    preprocessing = Preprocessing(n, len(values) if subspace else None, remove_mean)
    mean = scatter.mean - scatter.mean.mean() * remove_mean
    if not raw:
        preprocessing.mean, preprocessing.scale = mean, scale
        preprocessing.unit.fill_((trace / (rows.total * preprocessing.width)) ** 0.5 or 1)
    if subspace:
        preprocessing.basis = vectors
    per_row = rows.total * preprocessing.unit**2
    errors = (trace - torch.nn.functional.pad(values[:k].cumsum(0), (1, 0))).clamp(min=0) / per_row
    is_null = null_components(values[:k] / rows.total, scatter.mean / scale, scatter.epsilon)
    centre = mean if raw else torch.zeros_like(mean)
    return LinearStart(preprocessing, centre, vectors, values / per_row, errors, is_null)


def _leaves_out_structure(values: Tensor, trace: float, k: int, n: int) -> bool:
    """Whether much of PCA's error lies outside the subspace, and is not just a flat noise floor."""
    rank, outside = len(values), trace - float(values.sum())
    if rank >= min(n, _LARGEST_SUBSPACE):
        return False
    is_much = outside > 0.25 * (trace - float(values[:k].sum())) and outside > 1e-6 * trace
    return is_much and float(values[-1]) > 5 * outside / (n - rank)
