"""A calibration's or a classifier's predictions beside the known values, and their figures."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import torch

from odin_fast.analysis.inputs import Fitted, subject
from odin_fast.estimators import base, labelled, samples
from odin_fast.estimators.classifier import (
    ODINClassifier,
    classes_for,
    classification_of,
    classified,
)
from odin_fast.estimators.regressor import (
    ODINRegressor,
    bounds,
    calibrations_of,
    factors_of,
    labels_for,
)
from odin_fast.model.calibration import Fate, Record, fingerprints, root_mean_square
from odin_fast.rows.source import Rows

Predictor = ODINRegressor | ODINClassifier
_SET_ASIDE = np.array(["", "gross label", "wild spectrum", "excluded"], object)  # by `Fate`


def validation(model: Fitted, X: Any = None, y: Any = None, *, level: float = 0.9) -> pd.DataFrame:
    """The usual figures of a calibration, with a row for each target and PLS's beside them.

    They are for `X` and its known values `y`; or without those, for the fit's own samples, each
    predicted without its fold. The columns are `n`, `rmsep`, `bias`, `sep`, `slope`, `r2`, `rpd`
    and `coverage` of the intervals at `level`; and `pls_rmsep` and so on. A classifier's are `n`,
    `accuracy` and `balanced_accuracy`. docs/calibration.md defines them.

    Example:
        >>> from odin_fast import ODINRegressor, analysis, data
        >>> today, tomorrow = data.simulate_nv(100), data.simulate_nv(50, seed=1)
        >>> model = ODINRegressor().fit(today.values, {"kelvin": today.temperature})
        >>> table = analysis.validation(model, tomorrow.values, tomorrow.temperature)
        >>> print(table.loc["kelvin", "rmsep"] < table.loc["kelvin", "pls_rmsep"])
        True
    """
    return validation_of(predictions(model, X, y, level=level))


def validation_of(table: pd.DataFrame) -> pd.DataFrame:
    """From the table of `predictions`."""
    is_out_of_fold = "fold" in table
    if table["measured"].isna().all():
        raise ValueError(
            "this model was transferred without labels, so its validation needs X and y"
            if is_out_of_fold
            else "a validation needs y, the known values of the spectra in X"
        )
    if not is_out_of_fold and (seen := table["was_fitted"] & table["measured"].notna()).any():
        warnings.warn(
            f"the fit saw {table.index[seen].nunique():,} of these samples, which "
            "flatters it; without X, the figures are cross-validated",
            stacklevel=3,
        )
    return figures_of(table)


def predictions(model: Fitted, X: Any = None, y: Any = None, *, level: float = 0.9) -> pd.DataFrame:
    """A row for each sample and target, under the sample's ID or else its row number.

    It has the `measured` and `predicted` values, the `residual`, the interval from `low` to `high`,
    and the prediction of `pls`. A classifier has a `probability`, and no residual or
    interval. Without `X`, these are the fit's own samples, each predicted without its `fold`, and
    `set_aside` says why any was left out. With `X`, `reason` says why any spectrum is unusual, and
    `was_fitted` marks those that the fit saw.

    Example:
        >>> from odin_fast import ODINRegressor, analysis, data
        >>> run = data.simulate_nv(60)
        >>> run.temperature[7] *= 10
        >>> table = analysis.predictions(ODINRegressor().fit(run.values, run.temperature))
        >>> table.query("set_aside != ''")["set_aside"].to_dict()
        {7: 'gross label'}
    """
    estimator, X = subject(model, X)
    if not isinstance(estimator, ODINRegressor | ODINClassifier):
        raise ValueError(f"a {type(estimator).__name__} predicts nothing; fit an ODINRegressor")
    if X is None and y is not None:
        raise ValueError("y needs its spectra, X")
    parts = _out_of_fold(estimator, level) if X is None else _of_rows(estimator, X, y, level)
    table = pd.concat(
        dict(zip(estimator.target_names_, parts, strict=True)), names=["target", "sample"]
    )
    if isinstance(estimator, ODINRegressor):
        table.insert(2, "residual", table["predicted"] - table["measured"])
    return table.reset_index("target")


def counted_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Those of `predictions` that have a label, and were not set aside."""
    return table[table["measured"].notna() & (table.get("set_aside", "") == "")]


def figures_of(table: pd.DataFrame) -> pd.DataFrame:
    of, rows = _errors if "residual" in table else _accuracies, {}
    for name, own in counted_rows(table).groupby("target", sort=False):
        ours, pls = (of(own[column], own["measured"]) for column in ("predicted", "pls"))
        if "residual" in table:
            ours["coverage"] = own["measured"].between(own["low"], own["high"]).mean()
        rows[name] = {"n": len(own)} | ours | {f"pls_{key}": value for key, value in pls.items()}
    return pd.DataFrame.from_dict(rows, "index").rename_axis("target")


def _errors(predicted: pd.Series, measured: pd.Series) -> dict[str, float]:
    residuals, centred = predicted - measured, measured - measured.mean()
    rmsep, sep = root_mean_square(torch.tensor(residuals.to_numpy())), np.float64(residuals.std())
    with np.errstate(all="ignore"):  # the labels may all be the same
        variance = np.square(centred).mean()
        return {
            "rmsep": rmsep,
            "bias": residuals.mean(),
            "sep": sep,
            "slope": 1 + (residuals * centred).mean() / variance,
            "r2": 1 - rmsep**2 / variance,
            "rpd": measured.std() / sep,
        }


def _accuracies(predicted: pd.Series, measured: pd.Series) -> dict[str, float]:
    is_right = pd.Series(predicted.to_numpy(object) == measured.to_numpy(object))
    by_class = is_right.groupby(measured.to_numpy(object)).mean()
    return {"accuracy": is_right.mean(), "balanced_accuracy": by_class.mean()}


def records_of(estimator: Predictor) -> list[Record]:
    if isinstance(estimator, ODINClassifier):
        return [classification_of(estimator).record]
    return [calibration.record for calibration in calibrations_of(estimator).values()]


def _out_of_fold(estimator: Predictor, level: float) -> list[pd.DataFrame]:
    tables = []
    for place, record in enumerate(records_of(estimator)):
        record = Record(*(column[record.rows.argsort(stable=True)] for column in record))
        measured, predicted, pls, doubt = (
            c.numpy() for c in (record.measured, record.predicted, record.by_pls, record.doubt)
        )
        if isinstance(estimator, ODINClassifier):
            measured, predicted, pls = (estimator.classes_[c] for c in (measured, predicted, pls))
            sureness = {"probability": 1 - doubt}
        else:
            widths = factors_of(estimator, level)[place] * doubt
            sureness = {"low": predicted - widths, "high": predicted + widths}
        folds = pd.array(record.folds.numpy(), "Int64")
        folds[(record.fates != Fate.KEPT).numpy() | (record.folds < 0).numpy()] = pd.NA
        columns = {"measured": measured, "predicted": predicted, **sureness, "pls": pls}
        columns |= {"fold": folds, "set_aside": _SET_ASIDE[record.fates.numpy()]}
        tables.append(pd.DataFrame(columns, labelled.ids_of(estimator, record)))
    return tables


def _of_rows(estimator: Predictor, X: Any, y: Any, level: float) -> list[pd.DataFrame]:
    rows = base.model_and_rows(estimator, X)[1]
    checked = labelled.checked(estimator, X, rows)
    if isinstance(estimator, ODINClassifier):
        result, pls = classified(estimator, checked), classification_of(estimator).pls
        measured = None if y is None else classes_for(estimator, X, y, rows)
        columns = [
            {
                "measured": measured,
                "predicted": result.classes,
                "probability": result.probabilities.max(1),
                "pls": estimator.classes_[_over(rows, pls.predict).argmax(1)],
            }
        ]
    else:
        known, (values, low, high) = (
            labels_for(estimator, X, y, rows),
            bounds(checked, factors_of(estimator, level)),
        )
        columns = [
            {
                "measured": known[:, j],
                "predicted": values[:, j],
                "low": low[:, j],
                "high": high[:, j],
            }
            | {"pls": _over(rows, calibration.pls.predict)[:, 0]}
            for j, calibration in enumerate(calibrations_of(estimator).values())
        ]
    ids, prints = samples.ids_of(X, y, rows, np.arange(len(rows))), _over(rows, fingerprints)
    reasons, seen = (
        checked.reasons(),
        (r.fingerprints[r.fates != Fate.EXCLUDED] for r in records_of(estimator)),
    )
    return [
        pd.DataFrame(own | {"reason": reasons, "was_fitted": np.isin(prints, fitted)}, ids)
        for own, fitted in zip(columns, seen, strict=True)
    ]


def _over(rows: Rows, function: Any) -> Any:
    return torch.cat([function(block) for block in rows.small_blocks()]).numpy()
