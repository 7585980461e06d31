"""The model that predicts variables from spectra."""

import copy
import warnings
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from odin_fast.estimators import base, intake, samples, transferring
from odin_fast.estimators.labelled import Checked, LabelledEstimator, Pool, outputs_for
from odin_fast.estimators.parameters import is_number, require_real
from odin_fast.fitting import targets
from odin_fast.fitting.calibration import calibrated
from odin_fast.fitting.transfer import transferred
from odin_fast.io import archive
from odin_fast.model import calibration_file, file
from odin_fast.model.calibration import Calibration, Fate, root_mean_square
from odin_fast.model.exported_calibration import Predicting
from odin_fast.model.limits import warn_if_rough
from odin_fast.rows.source import Rows
from odin_fast.rows.splitter import Arrangement

_ATTRIBUTES = "cv_errors_", "pls_errors_", "target_names_", "_is_one_target"


class _Bounds(NamedTuple):
    values: NDArray[np.float64]
    """What `predict` gives."""
    low: NDArray[np.float64]
    high: NDArray[np.float64]
    is_unusual: NDArray[np.bool_]
    """(N,): the spectrum is over a limit, so its intervals may not hold."""


class Prediction(_Bounds):
    """It unpacks into `values, low, high, is_unusual`."""

    reason: NDArray[Any]
    """(N,) text: each limit that the spectrum is over, and by how much. Otherwise it is empty."""
    times_limit: NDArray[np.float64]
    """(N,): the highest of its statistics, over that one's limit. Above 1 it is unusual."""


class ODINRegressor(RegressorMixin, LabelledEstimator):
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
        set_aside_: the rows with a wild spectrum, or a gross label for any target.
            `analysis.predictions` gives their IDs, and why.

    Example:
        >>> from odin_fast import ODINRegressor
        >>> from odin_fast.data import simulate_nv
        >>> today, tomorrow = simulate_nv(100), simulate_nv(50, seed=1)
        >>> model = ODINRegressor().fit(today.values, today.temperature)
        >>> round(model.score(tomorrow.values, tomorrow.temperature), 2)
        1.0
    """

    _calibrations: list[Calibration]

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        groups: ArrayLike | None = None,
        arrangement: Arrangement = None,
        exclude: Any = None,
    ) -> Self:
        """Each target is calibrated on up to 4,096 of the rows that have it.

        Args:
            y: a column for each target, as an array, DataFrame or dict, with NaN where unknown.
                One that has an index is paired with the spectra by their IDs.
            groups, arrangement: as for `ODIN.fit`. They say what the errors are to hold for. By
                default, spectra that have one ID are one group.
            exclude: the IDs of samples to leave out; or, if they have none, their row numbers. A
                flag for each row will do too.
        """
        self._check_arguments(y)
        with self._fitting(X) as fitting:
            y, rows = samples.paired(y, X), fitting[0]
            known, self.target_names_, self._is_one_target = targets.named_variables(y, rows)
            known = rows.group.concatenate(known)
            pool = self._screened(X, y, known, fitting, groups, arrangement, exclude)
            fits = [self._calibrated(pool, column) for column in known.T]
            self._take(pool, fits)
        return self

    def predict(self, X: Any) -> NDArray[np.float64]:
        """(N,) for a `y` of one dimension, and otherwise (N, targets)."""
        return self._shaped(self._plain(X, self._predicted))

    def predict_interval(self, X: Any, level: float = 0.9) -> Prediction:
        """The predictions, with bounds that hold that share of the true values of spectra like the
        training ones; and a flag on each spectrum that is not, with its `reason`.

        Example:
            >>> from odin_fast import ODINRegressor
            >>> from odin_fast.data import simulate_nv
            >>> today, hot = simulate_nv(300, kelvin=(243, 283)), simulate_nv(5, kelvin=(330, 343))
            >>> model = ODINRegressor().fit(today.values[:, ::8], today.temperature)
            >>> result = model.predict_interval(hot.values[:, ::8])
            >>> print(result.is_unusual.all(), "above its labels' range" in result.reason[0])
            True True
        """
        factors, checked = factors_of(self, level), self._checked(X)
        warn_if_rough(base.model_of(self).limits)
        times_limit = checked.times_limit()
        values, low, high = map(self._shaped, bounds(checked, factors))
        result = Prediction(values, low, high, times_limit > 1)
        result.reason, result.times_limit = checked.reasons(), times_limit
        return result

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """R², averaged over the targets, each on the rows that have it."""
        rows = base.model_and_rows(self, flat := intake.flattened(X))[1]
        known = labels_for(self, flat, y, rows)
        predicted = outputs_for(rows, self._predicted)
        weights = (
            np.ones(len(known))
            if sample_weight is None
            else np.asarray(rows.by_spectrum(samples.paired(sample_weight, flat, "sample_weight")))
        )
        scores = [
            r2_score(true[has], ours[has], sample_weight=weights[has])
            for true, ours, has in zip(known.T, predicted.T, np.isfinite(known.T), strict=True)
            if has.any()
        ]
        return float(np.mean(scores))

    def transfer(self, new_spectra: Any, *, original: Any = None, y: Any = None) -> Self:
        """A new model for a second instrument or season, from a few standards measured on it.

        Ten will often do. Its intervals and its limits are for the new instrument.

        Args:
            new_spectra: the standards. They may have another axis, if both have one.
            original: the same samples as this model's own instrument measured them.
            y: their known values, as for `fit`. Either this or `original` is enough.

        Example:
            >>> from odin_fast import ODINRegressor
            >>> from odin_fast.data import simulate_nv
            >>> run, few, later = simulate_nv(100), simulate_nv(10, seed=1), simulate_nv(50, seed=2)
            >>> model = ODINRegressor().fit(run.values, run.temperature)
            >>> moved = model.transfer(1.1 * few.values + 500, original=few.values)
            >>> round(moved.score(1.1 * later.values + 500, later.temperature), 2)
            1.0
        """
        calibrations, moved = calibrations_of(self), copy.deepcopy(self)
        if original is None and y is None:
            raise ValueError("a transfer needs the standards' `original` spectra, or their `y`")
        transferring.take_axis(moved, new := intake.flattened(new_spectra))
        rows = base.model_and_rows(moved, new)[1]
        known = labels_for(self, new, y, rows)
        pool, each = transferring.standards_of(self, new, rows, original, known)
        gain = each[0].gain(base.model_of(self).affine.mean)
        if not any(s.span(c, gain) for c, s in zip(calibrations.values(), each, strict=True)):
            raise ValueError("the standards are too much alike; choose some that span the range")
        fits = [transferred(c, s, gain) for c, s in zip(calibrations.values(), each, strict=True)]
        is_kept = torch.stack([fit.record.fates == Fate.KEPT for fit in fits]).all(0)
        transferring.move_components(moved, each[0].where(is_kept), gain)
        moved._take(pool, fits)
        # A few standards' own misses say little, so the error grows as the intervals do.
        for j, (before, fit) in enumerate(zip(calibrations.values(), fits, strict=True)):
            growth = fit.spread.slopes.sum() / before.spread.slopes.sum()
            moved.cv_errors_[j] = self.cv_errors_[j] * float(growth.nan_to_num(1))
        return moved

    def to_module(self, dtype: torch.dtype = torch.float32) -> nn.Module:  # type: ignore[override]
        """A copy as a plain `nn.Module` on the CPU, which gives `predict` of (N, n) raw rows.

        Example:
            >>> import torch
            >>> from odin_fast import ODINRegressor, data
            >>> run = data.simulate_nv(50)
            >>> model = ODINRegressor().fit(run.values, run.temperature)
            >>> kelvin = model.to_module()(torch.tensor(run.values))
            >>> print(abs(kelvin.numpy() - model.predict(run.values)).max() < 1e-3)
            True
        """
        blends = [calibration.blend for calibration in calibrations_of(self).values()]
        last = nn.Flatten(0) if self._is_one_target else nn.Identity()
        return Predicting(self._chain, blends, last, require_real(dtype))

    def _predicted(self, x: Tensor) -> Tensor:
        return torch.cat([calibration.blend.predict(x) for calibration in self._calibrations], 1)

    def _calibrated(self, pool: Pool, column: Tensor) -> Calibration:
        fit = calibrated(self._labelled(pool, column))
        if column[pool.fates == Fate.KEPT].isfinite().sum() < self.n_samples_:
            return fit
        # Q and T² are by these very rows, and a third check would only flag more usual spectra.
        unlimited = fit.neighbourhood._replace(limit=column.new_tensor(torch.inf))
        return fit._replace(neighbourhood=unlimited)

    def _take(self, pool: Pool, fits: list[Calibration]) -> None:
        records = self._noted(pool, [fit.record for fit in fits])
        self._calibrations = [f._replace(record=r) for f, r in zip(fits, records, strict=True)]
        kept = [record.kept() for record in records]
        self.cv_errors_ = np.array([root_mean_square(r.predicted - r.measured) for r in kept])
        self.pls_errors_ = np.array([root_mean_square(r.by_pls - r.measured) for r in kept])

    def _checks(self) -> list[str]:
        checks = []
        for name in self.target_names_:
            checks += [f"{name} is {side} its labels' range" for side in ("above", "below")]
            checks += [f"it is far from the spectra that have {name}"]
        return checks

    def _outputs(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        outputs, ratios = [], []
        for calibration in self._calibrations:
            predicted, scales, distances = calibration.with_scales(x)
            outputs += [predicted, scales]
            ratios += [beyond := calibration.beyond_span(predicted), -beyond]
            ratios.append((distances / calibration.neighbourhood.limit).square())
        return torch.stack(outputs, 1), ratios

    def _shaped(self, table: NDArray[np.float64]) -> NDArray[np.float64]:
        return (table[:, 0] if self._is_one_target else table).copy()

    def _contents(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        attributes, tensors = super()._contents()
        for place, calibration in enumerate(self._calibrations):
            tensors |= archive.with_prefix(
                f"target.{place}.", calibration_file.tensors(calibration)
            )
        return attributes | base.own(self, *_ATTRIBUTES), tensors

    def _restore(self, saved: file.Saved) -> None:
        super()._restore(saved)
        self.__dict__.update(base.among(saved.attributes, *_ATTRIBUTES))
        self._calibrations = [
            calibration_file.parts(Calibration, archive.under_prefix(f"target.{j}.", saved.network))
            for j in range(len(self.target_names_))
        ]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def calibrations_of(regressor: ODINRegressor) -> dict[str, Calibration]:
    check_is_fitted(regressor)
    return dict(zip(regressor.target_names_, regressor._calibrations, strict=True))


def factors_of(regressor: ODINRegressor, level: float) -> NDArray[np.float64]:
    """From each target's scales to the half-widths of its intervals."""
    if not is_number(level, 1e-300, 1):
        raise ValueError(f"level must be between 0 and 1, got {level!r}")
    return np.array([c.spread.factor(level) for c in calibrations_of(regressor).values()])


def bounds(checked: Checked, factors: NDArray[np.float64]) -> list[NDArray[np.float64]]:
    """The predictions and the two ends of their intervals, each as (N, targets)."""
    values, scales = checked.outputs[:, ::2], checked.outputs[:, 1::2]
    return [values + side * factors * scales for side in (0, -1, 1)]


def labels_for(regressor: ODINRegressor, X: Any, y: Any, rows: Rows) -> NDArray[np.float64]:
    """(N, targets). Columns that bear any of the targets' names go by those."""
    if y is None:
        return np.full((len(rows), len(regressor.target_names_)), np.nan)
    table, names, _ = targets.named_variables(samples.paired(y, X), rows)
    columns = {name.casefold(): column for name, column in zip(names, table.numpy().T, strict=True)}
    wanted, numbered = regressor.target_names_, [f"y{j + 1}" for j in range(len(names))]
    if names != numbered and any(name.casefold() in columns for name in wanted):
        columns |= dict(zip(names, table.numpy().T, strict=True))  # which may differ only in case
        unknown = np.full(len(table), np.nan)
        return np.column_stack([columns.get(n, columns.get(n.casefold(), unknown)) for n in wanted])
    if len(names) != len(wanted):
        raise ValueError(f"y must have a column for each of {wanted}, got {names}")
    if numbered not in (names, wanted):
        warnings.warn(f"y has {names}, which is taken for the model's {wanted}", stacklevel=3)
    return table.numpy()
