"""The linear model, whose optimum is PCA."""

import warnings
from collections.abc import Callable
from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from odin_fast.data.rows import Rows
from odin_fast.estimators import base, limits
from odin_fast.linear import descent, krylov
from odin_fast.linear.scatter import (
    Scatter,
    Solution,
    null_components,
    random_basis,
    warm_start,
    with_fixed_signs,
)
from odin_fast.ops.backend import kernels

_MOST_PASSES = {"krylov": 100, "stiefel": 1000, "adam": 3000}
_SUMMARY_RANK = 128
_CHECKED_ROWS = 1024


class LinearODIN(base.Estimator):
    """Linear ODIN: ordered principal components, from a few passes over data of any size.

    Args:
        n_components: how many; or a fraction of the variance to explain; or None for all.
        solver: `"krylov"` takes a handful of passes. `"stiefel"` descends the ODIN loss on the
            manifold of orthonormal weights. `"adam"` is the paper's training, for comparison.
        whiten: give each latent unit variance. One that holds only rounding noise is set to 0.
        tol: stop when each component's residual is this fraction of its variance.
        max_iter: the most passes over the data; by default 100, 1,000 and 3,000 by solver.
        device: `"auto"`, `"cpu"` or a CUDA device.
        distributed: if torch has a process group, fit on all ranks' `X` together.

    Attributes:
        components_: (k, n) orthonormal rows, each with its largest entry positive.
        prefix_errors_: (k,) mean squared errors of up to 1,024 rows, each as if held out.
        q_limit_, t2_limit_: what 99% of those rows stay under; see `analysis.outliers`.
        n_iter_: the passes over the data that the last fit took.

    `explained_variance_`, `explained_variance_ratio_`, `singular_values_`, `noise_variance_`,
    `mean_`, `n_components_` and `n_samples_` are as in scikit-learn's `PCA`.
    """

    _saved_attributes = (
        *("components_", "explained_variance_", "explained_variance_ratio_", "singular_values_"),
        *("noise_variance_", "mean_", "n_samples_", "n_iter_"),
        *("_centre", "_spread", "_summary_vectors", "_summary_values", "_trace"),
        *("prefix_errors_", "_checked"),
    )

    def __init__(
        self,
        n_components: int | float | None = None,
        *,
        solver: Literal["krylov", "stiefel", "adam"] = "krylov",
        whiten: bool = False,
        tol: float = 1e-5,
        max_iter: int | None = None,
        device: str | torch.device = "auto",
        distributed: bool = True,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.n_components = n_components
        self.solver = solver
        self.whiten = whiten
        self.tol = tol
        self.max_iter = max_iter
        self.device = device
        self.distributed = distributed
        self.random_state = random_state

    def fit(self, X: Any, y: object = None) -> Self:
        """Fits to an array, memory map, DataFrame, HDF5 data set or `read(...)`, without a copy."""
        with base.unchanged_on_failure(self):
            scatter, generator = self._prepare(X, reset=True)
            rows = scatter.rows
            most = min(rows.total, rows.width)
            k = min(8, most) if self._wants_fraction() else int(self.n_components or most)
            base.check_enough_rows(rows, k)
            solution = self._solve(scatter, k, generator)
            while self._count(solution, scatter.trace, most) > k:
                k = min(2 * k, most)
                solution = self._solve(scatter, k, generator)
            self._adopt(solution, scatter, rows.total, scatter.mean, scatter.trace)
        return self

    def partial_fit(self, X: Any, y: object = None) -> Self:
        """Adds a batch, always by the Krylov solver.

        Earlier batches are remembered by their leading max(128, 2k) components. That is exact up to
        128 channels, and very nearly so for spectra. Of an earlier `fit`, only the components that
        its solver saw are remembered. Prefer `fit` alone, which also streams.
        """
        is_first = not self.__sklearn_is_fitted__()
        with base.unchanged_on_failure(self):
            scatter, generator = self._prepare(X, reset=is_first)
            self._require("n_components", not self._wants_fraction(), "a count for partial_fit")
            n, added = scatter.rows.width, scatter.rows.total
            k = int(self.n_components or (min(added, n) if is_first else self.n_components_))
            if is_first:
                base.check_enough_rows(scatter.rows, k)
                self._summary_vectors, self._summary_values = np.zeros((n, 0)), np.zeros(0)
                self.n_samples_, self._centre, self._trace = 0, np.zeros(n), 0.0
            else:
                self._require("n_components", k == self.n_components_, "what it was when fitted")
            vectors, values, old_mean = map(
                torch.tensor, (self._summary_vectors, self._summary_values, self._centre)
            )
            count = self.n_samples_ + added
            between = self.n_samples_ * added / count

            def merged(block: Tensor) -> Tensor:
                product = scatter(block) + vectors @ (values[:, None] * (vectors.T @ block))
                shift = scatter.mean - old_mean
                return product + between * shift[:, None] * (shift @ block)

            size = min(n, max(_SUMMARY_RANK, 2 * k))
            start = torch.cat([vectors, random_basis(n, size, generator)], 1)[:, :size]
            stopping = self._stopping(scatter, "krylov")
            solution = krylov.solve(
                merged, torch.linalg.qr(start).Q, k, whole_block=True, **stopping
            )
            shift = scatter.mean - old_mean
            trace = self._trace + scatter.trace + between * float(shift @ shift)
            self._adopt(solution, scatter, count, old_mean + shift * (added / count), trace)
        return self

    def _prepare(self, X: Any, *, reset: bool) -> tuple[Scatter, torch.Generator]:
        k = self.n_components
        is_valid = k is None or base.is_count(k) or self._wants_fraction()
        self._require("n_components", is_valid, "a positive count, a fraction below 1, or None")
        self._require_choice("solver", *_MOST_PASSES)
        self._require_choice("whiten", False, True)
        self._require("tol", base.is_number(self.tol, 1e-300), "positive")
        is_valid = self.max_iter is None or base.is_count(self.max_iter)
        self._require("max_iter", is_valid, "a positive count or None")
        group, device = self._group(), self._device()
        rows: Rows = self._rows(X, group, reset=reset)
        return Scatter(rows, device), torch.Generator().manual_seed(self._seed(group))

    def _wants_fraction(self) -> bool:
        return base.is_number(self.n_components, 1e-300, 1)

    def _stopping(self, scatter: Scatter, solver: str) -> dict[str, Any]:
        most = self.max_iter or _MOST_PASSES[solver]
        return {"epsilon": scatter.epsilon, "tol": self.tol, "max_passes": most}

    def _solve(self, scatter: Scatter, k: int, generator: torch.Generator) -> Solution:
        n, stopping = scatter.rows.width, self._stopping(scatter, self.solver)
        if self.solver == "adam":
            return descent.unconstrained(scatter, random_basis(n, k, generator), **stopping)
        start = warm_start(scatter.of_sample, n, krylov.block_size(k, n), generator)
        if self.solver == "stiefel":
            return descent.on_manifold(scatter, start[:, :k], **stopping)
        return krylov.solve(scatter, start, k, **stopping)

    def _count(self, solution: Solution, trace: float, most: int) -> int:
        """How many components are wanted; one more than were solved for, if those are too few."""
        solved = len(solution.residuals)
        if not self._wants_fraction() or trace == 0:
            return solved
        short = solution.values[:solved].cumsum(0) <= (self.n_components or 0) * trace
        return min(int(short.sum()) + 1, most)

    def _adopt(
        self, solution: Solution, scatter: Scatter, count: int, mean: Tensor, trace: float
    ) -> None:
        most = min(count, len(mean))
        k, dtype = self._count(solution, trace, most), base.result_dtype(scatter.rows)
        values, kept = solution.values[:k], max(_SUMMARY_RANK, 2 * k)
        variance = values / (count - 1)
        self.components_ = with_fixed_signs(solution.vectors[:, :k]).T.numpy().astype(dtype, "C")
        self.explained_variance_ = variance.numpy()
        self.explained_variance_ratio_ = (values / (trace or 1)).numpy()
        self.singular_values_ = values.sqrt().numpy()
        left_over = max(trace - float(values.sum()), 0.0) / (count - 1)
        self.noise_variance_ = left_over / (most - k) if k < most else 0.0
        self.mean_, self._centre, self._trace = mean.numpy().astype(dtype), mean.numpy(), trace
        is_null = null_components(variance, mean, scatter.epsilon)
        self._spread = variance.sqrt().masked_fill(is_null, 0).numpy()
        self._summary_vectors = solution.vectors[:, :kept].numpy().copy()
        self._summary_values = solution.values[:kept].numpy().copy()
        self.n_components_, self.n_samples_, self.n_iter_ = k, count, scatter.passes
        self._cross_validate(scatter.rows, solution.vectors[:, :k], values)

        residuals = solution.residuals[:k]
        if residuals.max() > self.tol:
            unsettled = (residuals > self.tol).nonzero().flatten().add(1).tolist()
            warnings.warn(
                f"components {unsettled} had not converged after {scatter.passes} passes: the "
                f"largest residual is {residuals.max():.1e}, and tol is {self.tol:g}. They may lie "
                "in the noise floor; ask for fewer, or use solver='krylov' and a higher max_iter.",
                ConvergenceWarning,
                stacklevel=3,
            )

    def _cross_validate(self, rows: Rows, axes: Tensor, values: Tensor) -> None:
        self._latent_mean, variances = np.zeros(len(values)), np.diag(self._spread**2)
        self._latent_covariance = np.sign(variances) if self.whiten else variances
        centred = rows.sample(_CHECKED_ROWS).sub_(torch.tensor(self._centre))
        floor = limits.rounding_floor(self._centre, self._trace / self.n_samples_, rows.dtype)
        z, q = limits.held_out_of_pca(centred, axes, values, self.n_samples_)
        checked = np.column_stack([z, q])
        if rows.total < self.n_samples_:  # earlier batches of `partial_fit` make up the number
            checked = np.vstack([getattr(self, "_checked", checked[:0]), checked])[-_CHECKED_ROWS:]
        self._checked, z, q = checked, torch.tensor(checked[:, :-1]), torch.tensor(checked[:, -1])
        self.q_limit_ = max(limits.limit(q), floor)
        self.t2_limit_ = limits.limit(limits.t_squared(z, self._latent_mean, variances))
        later = torch.nn.functional.pad(z.square().mean(0).flip(0).cumsum(0).flip(0)[1:], (0, 1))
        self.prefix_errors_ = ((q.mean() + later) / rows.width).numpy()

    @property
    def _pca_axes(self) -> NDArray[np.float64]:
        return np.array(self.components_.T, np.float64)

    def _gains(self) -> Tensor:
        spread = torch.tensor(self._spread)
        return torch.where(spread > 0, 1 / spread, 0) if self.whiten else torch.ones_like(spread)

    def _encoder(self, device: torch.device) -> Callable[[Tensor], Tensor]:
        weight, mean = (torch.tensor(a, device=device) for a in (self._pca_axes, self._centre))
        gains = self._gains().to(device)

        def encode(x: Tensor) -> Tensor:
            centre = mean.to(x.dtype)
            sweep = kernels(device).sweep(
                x, None, weight.to(x.dtype), centre, with_rw=True, subtract=False
            )
            assert sweep.rw is not None
            return (sweep.rw + (centre - mean) @ weight) * gains  # with what rounding left out

        return encode

    def _differentiable_latents(self, x: Tensor) -> Tensor:
        return (x - torch.tensor(self._centre)) @ torch.tensor(self._pca_axes) * self._gains()

    def _decode(self, latents: Tensor) -> Tensor:
        k = latents.shape[1]
        if self.whiten:
            latents = latents * torch.tensor(self._spread[:k])
        return latents @ torch.tensor(self.components_[:k]).double() + torch.tensor(self._centre)
