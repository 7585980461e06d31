"""What the models on PCA's latents share."""

import warnings
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from odin_fast.estimators import base, intake
from odin_fast.estimators.parameters import (
    chosen_scaling,
    is_auto,
    is_count,
    is_fraction,
    least_latents,
    require_level,
    require_of,
)
from odin_fast.fitting import counting, limits, wild
from odin_fast.fitting.earlier import signs_like
from odin_fast.linear import pca, pca_check
from odin_fast.linear.scatter import Scatter, Standardised, null_components, with_fixed_signs
from odin_fast.model import file
from odin_fast.model.codec import Codec, Rescale
from odin_fast.model.limits import Cloud, Limits
from odin_fast.model.model import Model, Reference
from odin_fast.preprocessing.completed import usable
from odin_fast.preprocessing.conditions import fresh_growth
from odin_fast.rows.affine import Projection
from odin_fast.rows.source import Rows
from odin_fast.rows.splitter import Splitter

_ATTRIBUTES = (
    *("components_", "explained_variance_", "explained_variance_ratio_", "singular_values_"),
    *("noise_variance_", "mean_", "n_samples_", "n_iter_"),
)
_SUMMARY_KEYS = "_summary_vectors", "_summary_values", "_centre", "_trace", "n_samples_"
# Looking for odd rows adds a pass to the solver's three. So more values than this are searched only
# if the solver met a row that is farther out than so many standard deviations.
_ALWAYS_SEARCHED, _TOO_NEAR_TO_STEER = 2**23, 7


class PrincipalEstimator(base.Estimator):
    n_components: Any
    scaling: Any

    scale_: NDArray[np.float64] | None
    _summary: pca.Summary  # of the rows after `scaling`
    _spread: NDArray[np.float64]  # of each latent before whitening; 0 where it is only rounding
    _kept: NDArray[np.float64]  # a sample of the rows so far, as `pca_check` keeps it
    _limits: Limits | None

    def _fit_components(
        self,
        rows: Rows,
        splitter: Splitter,
        device: torch.device,
        seed: int,
        earlier: Model | None,
    ) -> Scatter:
        wanted = self.n_components or min(rows.total, rows.width)
        base.check_enough_rows(rows, least_latents(wanted))
        raw = Scatter(rows, device, is_watched=not _is_always_searched(rows))
        scatter = Standardised(raw, chosen_scaling(self, self._chain))
        reference = earlier.reference if earlier else None
        how = self._solving(seed)._replace(near=reference.axes if reference else None)
        self.n_components_reason_ = None
        if is_auto(wanted):
            wanted, self.n_components_reason_, _ = counting.by_held_out_error(
                scatter, splitter, seed
            )
        if is_fraction(wanted):
            components = pca.solve_for_share(scatter, float(wanted), how)
        else:
            components = pca.solve(scatter, int(wanted), how)

        summary, k = components.summary, len(components.residuals)
        axes = with_fixed_signs(torch.from_numpy(summary.vectors[:, :k]))
        if earlier:
            axes *= signs_like(earlier, rows, lambda x, _: x / scatter.scale.cpu() @ axes)
        self.scale_ = None if self.scaling is None else scatter.scale.cpu().numpy()
        checked, kept = pca_check.of_all_rows(scatter, splitter, summary, k)
        checked *= fresh_growth(rows) ** np.r_[[0.5] * k, 1]  # the last column is squared
        self._adopt(components, scatter, checked, kept, signed_like=axes.T.numpy())
        return raw

    def _warn_of_odd_rows(self, X: Any, rows: Rows, solved: Scatter) -> None:
        """PCA stays that of all the rows, but the user should know what may be steering it."""
        if not rows.group.any(_is_always_searched(rows) or solved.farthest > _TOO_NEAR_TO_STEER):
            return
        is_usable = usable(rows)
        if len(odd := wild.odd_rows(rows.where(is_usable), self._model().affine.to(solved.device))):
            odd = intake.row_numbers(X, rows, np.flatnonzero(is_usable)[odd])
            warnings.warn(
                f"{wild.described(odd)}. PCA counts every row, so leave out any that is a fault",
                stacklevel=3,
            )

    @property
    def _scale(self) -> NDArray[np.float64]:
        return np.ones(len(self.mean_)) if self.scale_ is None else self.scale_

    def _check_parameters(self) -> None:
        k = self.n_components
        is_valid = k is None or is_count(k) or is_fraction(k) or is_auto(k)
        require_of(self, "n_components", is_valid, "a positive count, a fraction, 'auto' or None")
        require_level(self)

    def _solving(self, seed: int) -> pca.Solving:
        return pca.Solving("krylov", tol=1e-3, max_passes=None, seed=seed)

    def _whitens(self) -> bool:
        return False

    def _adopt(
        self,
        components: pca.Components,
        scatter: Standardised,
        checked: NDArray[np.float64],
        kept: NDArray[np.float64],
        signed_like: NDArray[Any],
    ) -> None:
        (summary, residuals), rows = components, scatter.rows
        k, count, dtype = len(residuals), summary.rows, np.float32 if rows.is_float32 else float
        values, most = summary.values[:k], min(count, rows.width)
        axes, scale = summary.vectors[:, :k].T, scatter.scale.cpu().numpy()
        signs = np.where((axes * signed_like).sum(1) < 0, -1, 1)
        self.components_ = (signs[:, None] * axes).astype(dtype, "C")
        self.mean_ = (summary.mean * scale).astype(dtype)
        self.explained_variance_ = variance = values / (count - 1)
        self.explained_variance_ratio_ = values / (summary.trace or 1)
        self.singular_values_ = np.sqrt(values)
        left_over = max(summary.trace - float(values.sum()), 0.0) / (count - 1)
        self.noise_variance_ = left_over / (most - k) if k < most else 0.0
        self.n_components_, self.n_samples_, self.n_iter_ = k, count, scatter.raw.passes

        is_null = null_components(
            torch.tensor(variance), torch.tensor(summary.mean), scatter.epsilon
        )
        self._summary, self._spread = summary, np.where(is_null.numpy(), 0, np.sqrt(variance))
        self._kept, self.set_aside_ = kept, np.empty(0, np.int64)
        self._limits = found = limits.of_pca(
            checked, summary, self._spread, rows.dtype, float(self.limit_level)
        )
        self.q_limit_, self.t2_limit_ = found.q, found.t2
        vectors, variances, mean = map(torch.from_numpy, summary[:3])
        self._expect(mean, vectors, variances, summary.trace)
        self.prefix_errors_ = pca_check.summed_errors(checked) / rows.width

        resolved, how = int((~is_null).sum()), self._solving(seed=0)
        is_exact = how.solver == "krylov" and resolved < k
        if is_exact and pca_check.is_more_than_rounding(kept, summary, resolved, scatter.epsilon):
            warnings.warn(
                f"components {resolved + 1} to {k} have under 1e-14 of the first's variance, which "
                "is too little to resolve, so they may be wrong. If the channels differ that much "
                "in size, use scaling='channel'.",
                ConvergenceWarning,
                stacklevel=4,
            )
        if residuals.max() > how.tol:
            unsettled = (np.flatnonzero(residuals > how.tol) + 1).tolist()
            warnings.warn(
                f"components {unsettled} had not converged after {self.n_iter_} passes: the "
                f"largest residual is {residuals.max():.1e}, and tol is {how.tol:g}. They may lie "
                "in the noise floor; ask for fewer, or use solver='krylov' and a higher max_iter.",
                ConvergenceWarning,
                stacklevel=4,
            )

    def _model(self) -> Model:
        """Made on demand: as with scikit-learn's PCA, a user may turn a component over."""
        axes = torch.from_numpy(np.array(self.components_, np.float64, order="C")).T
        mean, scale = torch.tensor(self._summary.mean * self._scale), torch.tensor(self._scale)
        spread = self._spread if self._whitens() else np.ones_like(self._spread)
        inverse = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
        projection, codec = Projection(mean, scale, basis=axes), rescaling(inverse, spread)
        found = _at_spread(self._limits, np.sign(spread) if self._whitens() else self._spread)
        return Model(projection, codec, Reference(mean, axes), found)

    def _contents(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        summary = dict(zip(_SUMMARY_KEYS, self._summary, strict=True))
        attributes = {**base.own(self, *_ATTRIBUTES), **summary, "_spread": self._spread}
        scale = {} if self.scale_ is None else {"scale_": self.scale_}
        return {**attributes, **scale, "_checked": self._kept}, {}

    def _restore(self, saved: file.Saved) -> None:
        super()._restore(saved)
        attributes = saved.attributes
        self.__dict__.update(base.among(attributes, *_ATTRIBUTES))
        self._summary = pca.Summary(*(attributes[key] for key in _SUMMARY_KEYS))
        self._spread, self.scale_ = attributes["_spread"], attributes.get("scale_")
        self._kept = attributes["_checked"]
        self._limits = _at_spread(file.limits_from(attributes), self._spread)


def _is_always_searched(rows: Rows) -> bool:
    return rows.total * rows.width <= _ALWAYS_SEARCHED


def _at_spread(found: Limits | None, spread: NDArray[np.float64]) -> Limits | None:
    return found and found._replace(cloud=Cloud.of_components(spread))


def rescaling(encoding: NDArray[np.float64], decoding: NDArray[np.float64]) -> Codec:
    signs = torch.ones(len(encoding), dtype=torch.float64)
    return Codec(Rescale(torch.tensor(encoding)), Rescale(torch.tensor(decoding)), signs)
