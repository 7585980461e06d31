"""A calibration's predictions beside the measured values."""

from typing import NamedTuple

import numpy as np

from odin_fast.analysis.survey import Array, Survey
from odin_fast.estimators.regressor import ODINRegressor, calibrations_of, predictions

OUT_OF_FOLD = "the fit's own spectra, each out of fold"


class Comparison(NamedTuple):
    name: str
    measured: Array
    predicted: Array
    rows: str

    def error(self) -> float:
        return float(np.sqrt(np.mean((self.measured - self.predicted) ** 2)))


def comparisons(seen: Survey, known: dict[str, Array]) -> list[Comparison]:
    """Out of fold, and on the rows in hand where their values are known."""
    if not isinstance(seen.estimator, ODINRegressor):
        return []
    found, predicted = [], None
    for place, (name, calibration) in enumerate(calibrations_of(seen.estimator).items()):
        measured = calibration.measured.numpy()
        found.append(Comparison(name, measured, calibration.predicted.numpy(), OUT_OF_FOLD))
        if name in known:
            if predicted is None:
                predicted = np.concatenate(list(predictions(seen.estimator, seen.rows)))
            has, rows = (
                np.isfinite(known[name]),
                "the spectra given here, which flatters any that it was fitted to",
            )
            found.append(Comparison(name, known[name][has], predicted[has, place], rows))
    return found
