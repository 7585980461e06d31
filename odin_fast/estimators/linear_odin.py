"""The linear model, whose optimum is PCA."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import check_is_fitted

from odin_fast.estimators import base, gaps, intake
from odin_fast.estimators.parameters import (
    chosen_scaling,
    is_count,
    is_number,
    least_latents,
    require_choice,
    require_of,
)
from odin_fast.estimators.principal import PrincipalEstimator, rescaling
from odin_fast.estimators.samples import groups_or_samples
from odin_fast.linear import pca, pca_check
from odin_fast.linear.scatter import Scatter, Standardised, with_fixed_signs
from odin_fast.model.limits import LEVEL
from odin_fast.preprocessing.completed import usable
from odin_fast.preprocessing.step import Step
from odin_fast.rows.splitter import MOST_SEARCHED, Arrangement, splitter_of

# A replicate that stays in the fit lowers a row's Q by about k / N of itself. With more rows
# than this for each component, finding replicates would cost a pass and change nothing.
_ROWS_A_LEAK = 500


class LinearODIN(PrincipalEstimator):
    """PCA, from a few passes over data of any size. It is the linear case of `ODIN`.

    Its latents are PCA's scores, and a prefix is the first so many of them. The shapes below are
    for k components and n channels.

    Args:
        n_components: how many; or a fraction of the variance to explain; or None for all; or
            `"auto"`, for as many as clearly lower the held-out error.
        preprocessing: steps from `odin_fast.preprocessing`, which every method then applies. The
            components and decodings are in the channels that they leave, on `preprocessed_axis_`.
        solver: `"krylov"` takes a handful of passes, or one if the channels are few. `"stiefel"`
            descends `functional.linear_loss` with orthonormal weights. `"adam"` is the ODIN paper's
            training, for comparison.
        whiten: give each latent unit variance. One that holds only rounding noise is set to 0.
        scaling: first divide each channel by its standard deviation (`"channel"`), the root of its
            mean (`"poisson"`), or its entry in an array of noise levels. The components, variances
            and errors are then those of the divided channels.
        tol: stop when each component is an eigenvector to within this fraction of its variance.
        max_iter: the most passes over the data in one solve; by default 100, 1,000 and 3,000 by
            solver. A fraction or `"auto"` for `n_components` may take several solves.
        limit_level: the share of ordinary spectra that should stay under each outlier limit.
        device: `"auto"`, `"cpu"` or a CUDA device.
        distributed: if torch has a process group, fit on the `X` of all its processes together.

    Attributes:
        components_: (k, n) orthonormal rows, the loadings. Each has its largest entry positive,
            unless `start_from` or an earlier batch of `partial_fit` settled its sign.
        scale_: (n,) what `scaling` divides by, or None.
        prefix_errors_: (k,) mean squared errors of up to 1,024 rows, as if left out of the fit.
        q_limit_, t2_limit_: the outlier limits, from those rows; see `analysis.outliers`.
        n_components_reason_: why `"auto"` chose as it did; otherwise None.
        set_aside_: rows that were hardly observed. PCA counts any blank or wild one, and warns.
        n_iter_: the passes over the data that the last fit took.

    `explained_variance_`, `explained_variance_ratio_`, `singular_values_`, `noise_variance_`,
    `mean_`, `n_components_` and `n_samples_` are as in scikit-learn's `PCA`.

    Example:
        >>> from odin_fast import LinearODIN, data
        >>> x = data.simulate_nv(200).values
        >>> model = LinearODIN(n_components=2).fit(x)
        >>> print(model.components_.shape, model.explained_variance_ratio_.round(2))
        (2, 1340) [0.74 0.25]
    """

    _takes_gaps = True

    def __init__(
        self,
        n_components: int | float | Literal["auto"] | None = None,
        *,
        preprocessing: Sequence[Step] | None = None,
        solver: Literal["krylov", "stiefel", "adam"] = "krylov",
        whiten: bool = False,
        scaling: Literal["channel", "poisson"] | ArrayLike | None = None,
        tol: float = 1e-5,
        max_iter: int | None = None,
        limit_level: float = LEVEL,
        device: str | torch.device = "auto",
        distributed: bool = True,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.n_components = n_components
        self.preprocessing = preprocessing
        self.solver = solver
        self.whiten = whiten
        self.scaling = scaling
        self.tol = tol
        self.max_iter = max_iter
        self.limit_level = limit_level
        self.device = device
        self.distributed = distributed
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: object = None,
        *,
        given: Any = None,
        weights: Any = None,
        groups: ArrayLike | None = None,
        arrangement: Arrangement = None,
        start_from: base.Estimator | None = None,
    ) -> Self:
        """Fits to an array, cube, memory map, DataFrame, HDF5 data set or `read(...)`.

        `X` is read a block at a time, so it may be larger than memory. `y` is ignored.

        Args:
            given, weights: as for `ODIN.fit`. Only the variables' linear effect is taken out.
            groups, arrangement: as for `ODIN.fit`. They change no component, only the held-out
                errors, the limits and an automatic `n_components`.
            start_from: an earlier model, whose signs are kept and whose axes start the solver.
        """
        self._check_parameters()
        start_from = copy.copy(start_from)  # it may be this one
        for attempt in gaps.attempts(given, weights):
            with attempt as extras, self._fitting(X, extras) as (rows, device, seed):
                wanted = self.n_components or min(rows.total, rows.width)
                base.check_enough_rows(rows, least_latents(wanted))
                earlier, is_usable = base.earlier_of(start_from, self), usable(rows)
                labels = groups_or_samples(groups, X, rows)
                searched = _ROWS_A_LEAK * int(wanted) if is_count(wanted) else MOST_SEARCHED
                splitter, kept = splitter_of(rows, labels, arrangement, device, searched), rows
                if not is_usable.all():
                    splitter, kept = splitter.among(is_usable), rows.where(is_usable)

                solved = self._fit_components(kept, splitter, device, seed, earlier)
                self.set_aside_ = intake.row_numbers(X, rows, np.flatnonzero(~is_usable))
                self._warn_of_spikes(kept, stacklevel=2)
                self._warn_of_odd_rows(X, rows, solved)
        return self

    def partial_fit(self, X: Any, y: object = None, *, weights: Any = None) -> Self:
        """Adds a batch, always by the Krylov solver.

        Earlier batches are remembered by their leading max(128, 2k) components. That is exact up to
        128 channels, and very nearly so for spectra. Of an earlier `fit`, only the components that
        its solver saw are remembered. The first batch settles `scale_`, and if it has gaps or
        `weights`, how all are completed. The errors and limits come from an even sample of all the
        rows so far. Prefer `fit` alone, which also streams.

        Example:
            >>> from odin_fast import LinearODIN, data
            >>> x = data.simulate_nv(200).values[:, ::20]
            >>> batched = LinearODIN(2).partial_fit(x[:100]).partial_fit(x[100:])
            >>> ratio = batched.explained_variance_ / LinearODIN(2).fit(x).explained_variance_
            >>> print(batched.n_samples_, ratio.round(3))
            200 [1. 1.]
        """
        self._check_parameters()
        is_fixed = self.n_components is None or is_count(self.n_components)
        require_of(self, "n_components", is_fixed, "a count for partial_fit")
        is_first = not self.__sklearn_is_fitted__()
        if not is_first and self._chain.conditions:
            raise ValueError("a fit with given variables cannot take more batches; use fit")
        for attempt in gaps.attempts(None, weights):
            with (
                attempt as extras,
                self._fitting(X, extras, reset=is_first) as (rows, device, seed),
            ):
                kept = rows.where(is_usable := usable(rows))
                self._add(Scatter(kept, device), seed, is_first)
                self.set_aside_ = intake.row_numbers(X, rows, np.flatnonzero(~is_usable))
                self._warn_of_spikes(kept, stacklevel=2)
        return self

    def score_samples(
        self, X: Any, *, given: Any = None, weights: Any = None
    ) -> NDArray[np.float64]:
        """Each row's log likelihood under probabilistic PCA (Tipping and Bishop 1999).

        That is a normal distribution, in which all that the components leave is white noise. A
        cube's masked pixels get NaN, and a row with gaps is judged as it is completed.
        """
        likelihoods = self._log_likelihoods(flat := intake.flattened(X), given, weights)
        return base.with_holes(X, flat, likelihoods[:, None])[:, 0]

    def score(self, X: Any, y: object = None, *, given: Any = None, weights: Any = None) -> float:
        """The mean of `score_samples`; higher is better. Use fresh rows to choose k by it."""
        return float(np.nanmean(self._log_likelihoods(X, given, weights)))

    def get_covariance(self) -> NDArray[np.float64]:
        """The channels' (n, n) covariance under probabilistic PCA, in the data's units."""
        return self._covariance_to_the(1)

    def get_precision(self) -> NDArray[np.float64]:
        """The inverse of `get_covariance`."""
        return self._covariance_to_the(-1)

    def _add(self, raw: Scatter, seed: int, is_first: bool) -> None:
        rows = raw.rows
        if is_first:
            k = int(self.n_components or min(rows.total, rows.width))
            base.check_enough_rows(rows, k)
            before, kept = pca.Summary.of_nothing(rows.width), np.empty((0, 1))
            scaling = chosen_scaling(self, self._chain)
        else:
            k, before, kept = self.n_components_, self._summary, self._kept
            is_same = self.n_components in (k, None)
            require_of(self, "n_components", is_same, "what it was when fitted")
            scaling = None if self.scale_ is None else torch.tensor(self.scale_)
        scatter = Standardised(raw, scaling)
        components = pca.update(before, scatter, k, self._solving(seed))
        checked = pca_check.with_batch(scatter, components.summary, k, before, kept)
        if is_first:
            like = with_fixed_signs(torch.from_numpy(components.summary.vectors[:, :k])).T.numpy()
            self.scale_ = None if self.scaling is None else scatter.scale.cpu().numpy()
            self.n_components_reason_ = None
        self._adopt(components, scatter, *checked, like if is_first else self.components_)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        require_choice(self, "solver", *pca.MOST_PASSES)
        require_choice(self, "whiten", False, True)
        require_of(self, "tol", is_number(self.tol, 1e-300), "positive")
        is_valid = self.max_iter is None or is_count(self.max_iter)
        require_of(self, "max_iter", is_valid, "a positive count or None")

    def _solving(self, seed: int) -> pca.Solving:
        return pca.Solving(self.solver, self.tol, self.max_iter, seed)

    def _whitens(self) -> bool:
        return self.whiten

    def _log_likelihoods(self, X: Any, given: Any, weights: Any) -> NDArray[np.float64]:
        (model, rows), (along, across) = (
            base.model_and_rows(self, X, given, weights),
            self._variances(),
        )
        outside, ones = rows.width - len(along), np.ones(len(along))
        plain = replace(model, codec=rescaling(ones, ones))
        distances = [
            z.numpy() ** 2 @ (1 / along) + bool(outside) * q.numpy() / across
            for z, q in plain.with_q(rows)
        ]
        volume = np.log(along).sum() + outside * np.log(across) + 2 * np.log(self._scale).sum()
        return np.asarray(
            -(np.concatenate(distances) + volume + rows.width * np.log(2 * np.pi)) / 2
        )

    def _covariance_to_the(self, power: int) -> NDArray[np.float64]:
        (along, across), axes = self._variances(), self._summary.vectors[:, : self.n_components_]
        across = across**power if len(along) < len(axes) else 0
        matrix = (axes * (along**power - across)) @ axes.T + across * np.eye(len(axes))
        return np.asarray(matrix * np.outer(self._scale**power, self._scale**power))

    def _variances(self) -> tuple[NDArray[np.float64], float]:
        """Along each component, and across all of them. None is below rounding, so that the
        covariance has an inverse even where the rows do not span their space."""
        check_is_fitted(self)
        across = max(self.noise_variance_, 1e-14 * float(self.explained_variance_[0]), 1e-300)
        return np.maximum(self.explained_variance_, across), across
