"""The model that predicts variables from spectra."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from odin_fast.estimators import base, intake
from odin_fast.estimators.parameters import is_number
from odin_fast.estimators.principal import PrincipalEstimator
from odin_fast.fitting import targets
from odin_fast.fitting.calibration import Calibrated, calibrated
from odin_fast.fitting.regression import evenly
from odin_fast.io import archive
from odin_fast.model import file
from odin_fast.model.calibration import Calibration
from odin_fast.model.limits import LEVEL, warn_if_rough
from odin_fast.preprocessing.step import Step
from odin_fast.rows.source import CPU, Rows
from odin_fast.rows.splitter import Arrangement, Splitter, splitter_of

_MOST_ROWS, _MOST_VALUES = 4096, 2**26
_FEWEST_LABELS = 3
_ATTRIBUTES = "cv_errors_", "pls_errors_", "target_names_", "_is_one_target"


class Prediction(NamedTuple):
    values: NDArray[np.float64]
    """What `predict` gives."""
    low: NDArray[np.float64]
    high: NDArray[np.float64]
    is_unusual: NDArray[np.bool_]
    """(N,): the spectrum is over the limit of Q or of T², or unlike those that one of the targets
    had labels for, so its intervals may not hold."""


class ODINRegressor(RegressorMixin, PrincipalEstimator):
    """Predicts one or more variables, such as a temperature or a concentration, from spectra.

    Each prediction blends PLS, ridge regression and smooth functions of the leading linear latents.
    Cross-validation sets the blend, so there is nothing to tune.

    Args:
        n_components: the linear latents of the labelled rows, which `transform` gives and by which
            a spectrum is judged unusual. They do not limit the prediction.

    `LinearODIN` describes the other options and attributes.

    Attributes:
        cv_errors_: each target's root mean squared error out of fold, in its own units.
        pls_errors_: that of PLS on the same folds, with its best number of components.
        target_names_: the columns of `y`, if they had names, or else `y1`, `y2`, ...

    Example:
        >>> from odin_fast import ODINRegressor
        >>> from odin_fast.data import simulate_nv
        >>> today, tomorrow = simulate_nv(100), simulate_nv(50, seed=1)
        >>> model = ODINRegressor().fit(today.values, today.temperature)
        >>> round(model.score(tomorrow.values, tomorrow.temperature), 2)
        1.0
    """

    _calibrations: list[Calibration]

    def __init__(
        self,
        n_components: int | float | Literal["auto"] = "auto",
        *,
        preprocessing: Sequence[Step] | None = None,
        scaling: Literal["channel", "poisson"] | ArrayLike | None = None,
        limit_level: float = LEVEL,
        device: str | torch.device = "auto",
        distributed: bool = True,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.n_components = n_components
        self.preprocessing = preprocessing
        self.scaling = scaling
        self.limit_level = limit_level
        self.device = device
        self.distributed = distributed
        self.random_state = random_state

    def fit(
        self, X: Any, y: Any, *, groups: ArrayLike | None = None, arrangement: Arrangement = None
    ) -> Self:
        """Each target is calibrated on up to 4,096 of the rows that have it.

        Args:
            y: a column for each target, as an array, DataFrame or dict, with NaN where unknown.
            groups, arrangement: as for `ODIN.fit`. They say what the errors are to hold for.
        """
        self._check_parameters()
        if y is None:
            raise ValueError("ODINRegressor requires y to be passed, but the target y is None")
        with self._fitting(X) as (rows, device, seed):
            known, self.target_names_, self._is_one_target = targets.named_variables(y, rows)
            base.check_enough_rows(rows, 1)
            labels = None if groups is None else targets.groups(groups, rows)
            splitter = splitter_of(rows, labels, arrangement, device)
            known = rows.group.concatenate(known)
            columns = dict(zip(self.target_names_, known.T, strict=True))
            used = {name: _used(name, column, rows, splitter) for name, column in columns.items()}
            # A spectrum is usual only if it is like those that the calibrations saw.
            has = known.isfinite().any(1).numpy()
            solved = self._fit_components(
                rows.where(has), splitter.among(has), device, seed, earlier=None
            )
            self._warn_of_odd_rows(X, rows, solved)
            fits = [self._calibrated(columns[n], used[n], rows, splitter) for n in columns]
            self._calibrations = [fit.calibration for fit in fits]
            self.cv_errors_ = np.array([fit.calibration.error() for fit in fits])
            self.pls_errors_ = np.array([fit.pls_error for fit in fits])
        return self

    def predict(self, X: Any) -> NDArray[np.float64]:
        """(N,) for a `y` of one dimension, and otherwise (N, targets)."""
        return self._shaped(self._table(X))

    def predict_interval(self, X: Any, level: float = 0.9) -> Prediction:
        """The predictions, with bounds that hold that share of the true values of spectra like the
        training ones, and a flag on each spectrum that is not.

        Example:
            >>> from odin_fast import ODINRegressor
            >>> from odin_fast.data import simulate_nv
            >>> today, hot = simulate_nv(300, kelvin=(243, 283)), simulate_nv(5, kelvin=(330, 343))
            >>> model = ODINRegressor().fit(today.values[:, ::8], today.temperature)
            >>> model.predict_interval(hot.values[:, ::8]).is_unusual.tolist()
            [True, True, True, True, True]
        """
        half_widths, table = half_widths_of(self, level), self._table(X)
        low, high = (self._shaped(table + side * np.append(half_widths, 0)) for side in (-1, 1))
        warn_if_rough(base.model_of(self).limits)
        return Prediction(self._shaped(table), low, high, table[:, -1] == 1)

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """R², averaged over the targets, each on the rows that have it."""
        rows = base.model_and_rows(self, X)[1]
        predicted = np.concatenate(list(predictions(self, rows)))[:, :-1]
        table, names, _ = targets.named_variables(y, rows)
        if set(names) == set(self.target_names_):
            table = table[:, [names.index(name) for name in self.target_names_]]
        known = targets.variables(table, rows, predicted.shape[1]).numpy()
        weights = (
            np.ones(len(known))
            if sample_weight is None
            else np.asarray(rows.by_spectrum(sample_weight))
        )
        scores = [
            r2_score(true[has], ours[has], sample_weight=weights[has])
            for true, ours, has in zip(known.T, predicted.T, np.isfinite(known.T), strict=True)
            if has.any()
        ]
        return float(np.mean(scores))

    def to_module(self, dtype: torch.dtype = torch.float32) -> Any:
        """Not supported: the module would give latents, and not predictions."""
        raise ValueError("an ODINRegressor cannot be exported; use save and load")

    def _calibrated(
        self, column: Tensor, is_used: NDArray[np.bool_], rows: Rows, splitter: Splitter
    ) -> Calibrated:
        among = splitter.among(is_used)
        x = rows.group.concatenate(rows.where(is_used).gathered(CPU, torch.float64))
        order = among.places.argsort(kind="stable")
        y = column[np.flatnonzero(is_used)[order]]
        return calibrated(x[order], torch.tensor(self._scale), y, among.runs()[order])

    def _table(self, X: Any) -> NDArray[np.float64]:
        rows = base.model_and_rows(self, flat := intake.flattened(X))[1]
        return base.with_holes(X, flat, np.concatenate(list(predictions(self, rows))))

    def _shaped(self, table: NDArray[np.float64]) -> NDArray[np.float64]:
        return (table[:, 0] if self._is_one_target else table[:, :-1]).copy()

    def _contents(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        attributes, tensors = super()._contents()
        for place, calibration in enumerate(self._calibrations):
            tensors |= archive.with_prefix(
                f"target.{place}.", file.calibration_tensors(calibration)
            )
        return attributes | base.own(self, *_ATTRIBUTES), tensors

    def _restore(self, saved: file.Saved) -> None:
        super()._restore(saved)
        self.__dict__.update(base.among(saved.attributes, *_ATTRIBUTES))
        self._calibrations = [
            file.calibration_from(archive.under_prefix(f"target.{place}.", saved.network))
            for place in range(len(self.target_names_))
        ]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _used(name: str, column: Tensor, rows: Rows, splitter: Splitter) -> NDArray[np.bool_]:
    """The rows that one target is calibrated on."""
    labelled = np.flatnonzero(column.isfinite())
    in_line = labelled[splitter.places[labelled].argsort(kind="stable")]
    most = min(_MOST_ROWS, _MOST_VALUES // rows.width + 64)
    is_used = np.isin(np.arange(len(column)), in_line[evenly(len(in_line), most)])
    if (places := splitter.among(is_used).n_places) < 2 or len(labelled) < _FEWEST_LABELS:
        raise ValueError(
            f"{name!r} has {len(labelled)} labels in {places} groups, and needs "
            f"{_FEWEST_LABELS} in 2 at the least"
        )
    return is_used


def calibrations_of(regressor: ODINRegressor) -> dict[str, Calibration]:
    check_is_fitted(regressor)
    return dict(zip(regressor.target_names_, regressor._calibrations, strict=True))


def half_widths_of(regressor: ODINRegressor, level: float) -> NDArray[np.float64]:
    if not is_number(level, 1e-300, 1):
        raise ValueError(f"level must be between 0 and 1, got {level!r}")
    return np.array([c.half_width(level) for c in calibrations_of(regressor).values()])


def predictions(regressor: ODINRegressor, rows: Rows) -> Iterator[NDArray[np.float64]]:
    """In blocks: a column for each target, and then 1 for an unusual spectrum."""
    model, calibrations = base.model_of(regressor), calibrations_of(regressor).values()
    assert model.limits is not None
    # The model's limits are those of the rows with any label, and a target may have had fewer.
    range_checks = [
        c.range_check(model.n_components, model.limits.level)
        for c in calibrations
        if len(calibrations) > 1 and len(c.measured) < regressor.n_samples_
    ]
    for block in model.with_latents(rows):
        for x, z, given in block.pieces():
            is_unusual = model.residuals(x, z, given).square_().sum(1) > model.limits.q
            is_unusual |= model.limits.cloud.t_squared(z) > model.limits.t2
            for is_beyond in range_checks:
                is_unusual |= is_beyond(x)
            yield torch.stack([*(c.predict(x) for c in calibrations), is_unusual], 1).numpy()
