"""The linear model, whose optimum is PCA."""

import warnings
from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from odin_fast.data.preprocessing import Projection
from odin_fast.estimators import base
from odin_fast.estimators.parameters import is_count, is_number, require_choice, require_of
from odin_fast.fitting import pca
from odin_fast.linear.scatter import Scatter, null_components, with_fixed_signs
from odin_fast.model import file
from odin_fast.model.codec import Codec, Rescale
from odin_fast.model.limits import Limits
from odin_fast.model.model import Model, Reference

_ATTRIBUTES = (
    *("components_", "explained_variance_", "explained_variance_ratio_", "singular_values_"),
    *("noise_variance_", "mean_", "n_samples_", "n_iter_"),
)
_SUMMARY_KEYS = "_summary_vectors", "_summary_values", "_centre", "_trace", "n_samples_"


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

    _summary: pca.Summary
    _spread: NDArray[np.float64]  # of each latent before whitening; 0 where it is only rounding
    _checked: NDArray[np.float64] | None
    _limits: Limits | None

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
        self._check_parameters()
        with self._fitting(X) as (rows, device, seed):
            how, wanted = self._solving(seed), self.n_components or min(rows.total, rows.width)
            base.check_enough_rows(rows, int(wanted))
            scatter = Scatter(rows, device)
            if self._wants_fraction():
                components = pca.solve_for_share(scatter, wanted, how)
            else:
                components = pca.solve(scatter, int(wanted), how)
            self._adopt(components, scatter, earlier=None)
        return self

    def partial_fit(self, X: Any, y: object = None) -> Self:
        """Adds a batch, always by the Krylov solver.

        Earlier batches are remembered by their leading max(128, 2k) components. That is exact up to
        128 channels, and very nearly so for spectra. Of an earlier `fit`, only the components that
        its solver saw are remembered. Prefer `fit` alone, which also streams.
        """
        self._check_parameters()
        require_of(self, "n_components", not self._wants_fraction(), "a count for partial_fit")
        is_first = not self.__sklearn_is_fitted__()
        with self._fitting(X, reset=is_first) as (rows, device, seed):
            if is_first:
                k = int(self.n_components or min(rows.total, rows.width))
                base.check_enough_rows(rows, k)
                before, checked = pca.Summary.of_nothing(rows.width), None
            else:
                k, before, checked = self.n_components_, self._summary, self._checked
                is_same = self.n_components in (k, None)
                require_of(self, "n_components", is_same, "what it was when fitted")
            scatter = Scatter(rows, device)
            self._adopt(pca.update(before, scatter, k, self._solving(seed)), scatter, checked)
        return self

    def _check_parameters(self) -> None:
        k = self.n_components
        is_valid = k is None or is_count(k) or self._wants_fraction()
        require_of(self, "n_components", is_valid, "a positive count, a fraction below 1, or None")
        require_choice(self, "solver", *pca.MOST_PASSES)
        require_choice(self, "whiten", False, True)
        require_of(self, "tol", is_number(self.tol, 1e-300), "positive")
        is_valid = self.max_iter is None or is_count(self.max_iter)
        require_of(self, "max_iter", is_valid, "a positive count or None")

    def _wants_fraction(self) -> bool:
        return is_number(self.n_components, 1e-300, 1)

    def _solving(self, seed: int) -> pca.Solving:
        return pca.Solving(self.solver, self.tol, self.max_iter, seed)

    def _adopt(
        self, components: pca.Components, scatter: Scatter, earlier: NDArray[np.float64] | None
    ) -> None:
        (summary, residuals), rows = components, scatter.rows
        k, count, dtype = len(residuals), summary.rows, np.float32 if rows.is_float32 else float
        values, most = summary.values[:k], min(count, rows.width)
        axes = with_fixed_signs(torch.from_numpy(summary.vectors[:, :k]))
        self.components_, self.mean_ = axes.T.numpy().astype(dtype, "C"), summary.mean.astype(dtype)
        self.explained_variance_ = variance = values / (count - 1)
        self.explained_variance_ratio_ = values / (summary.trace or 1)
        self.singular_values_ = np.sqrt(values)
        left_over = max(summary.trace - float(values.sum()), 0.0) / (count - 1)
        self.noise_variance_ = left_over / (most - k) if k < most else 0.0
        self.n_components_, self.n_samples_, self.n_iter_ = k, count, scatter.passes

        is_null = null_components(
            torch.tensor(variance), torch.tensor(summary.mean), scatter.epsilon
        )
        self._summary, self._spread = summary, np.where(is_null.numpy(), 0, np.sqrt(variance))
        self._checked = pca.cross_validate(scatter, summary, k, earlier)
        self._limits = limits = pca.limits_of(self._checked, summary, self._spread, rows.dtype)
        if self.whiten:
            whitened = limits.cloud._replace(covariance=np.sign(limits.cloud.covariance))
            self._limits = limits._replace(cloud=whitened)
        self.q_limit_, self.t2_limit_ = limits.q, limits.t2
        self.prefix_errors_ = pca.summed_errors(self._checked) / rows.width

        if residuals.max() > self.tol:
            unsettled = (np.flatnonzero(residuals > self.tol) + 1).tolist()
            warnings.warn(
                f"components {unsettled} had not converged after {scatter.passes} passes: the "
                f"largest residual is {residuals.max():.1e}, and tol is {self.tol:g}. They may lie "
                "in the noise floor; ask for fewer, or use solver='krylov' and a higher max_iter.",
                ConvergenceWarning,
                stacklevel=3,
            )

    def _model(self) -> Model:
        """Made on demand: as with scikit-learn's PCA, a user may turn a component over."""
        axes = torch.from_numpy(np.array(self.components_, np.float64, order="C")).T
        mean, spread = torch.tensor(self._summary.mean), torch.tensor(self._spread)
        ones = torch.ones_like(spread)
        gains = (torch.where(spread > 0, 1 / spread, 0), spread) if self.whiten else (ones, ones)
        codec = Codec(Rescale(gains[0]), Rescale(gains[1]), ones)
        projection = Projection(mean, torch.ones_like(mean), basis=axes)
        return Model(projection, codec, Reference(mean, axes), self._limits)

    def _contents(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        summary = dict(zip(_SUMMARY_KEYS, self._summary, strict=True))
        checked = {} if self._checked is None else {"_checked": self._checked}
        return {**base.own(self, *_ATTRIBUTES), **summary, "_spread": self._spread, **checked}, {}

    def _restore(self, saved: file.Saved) -> None:
        super()._restore(saved)
        attributes = saved.attributes
        self.__dict__.update(base.among(attributes, *_ATTRIBUTES))
        self._summary = pca.Summary(*(attributes[key] for key in _SUMMARY_KEYS))
        self._spread, self._checked = attributes["_spread"], attributes.get("_checked")
        self._limits = file.limits_from(attributes)
