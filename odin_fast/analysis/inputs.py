"""What an analysis is of: one of our models, and data that it takes."""

from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from odin_fast.estimators.base import Estimator, model_and_rows
from odin_fast.estimators.gaps import too_little_left
from odin_fast.estimators.intake import flattened
from odin_fast.model.model import Model
from odin_fast.rows.source import Rows
from odin_fast.rows.spectra import Spectra

Fitted: TypeAlias = Estimator | Pipeline


def subject(model: Fitted, X: Any) -> tuple[Estimator, Any]:
    """A pipeline's last step, with `X` through the others; and a cube as spectra."""
    X = flattened(X)
    while isinstance(model, Pipeline):
        if len(model) > 1 and X is not None:
            X = _through(model[:-1], X)
        model = model[-1]
    if not isinstance(model, Estimator):
        raise ValueError(
            f"the model must be this library's, or a Pipeline that ends in one, got {model!r}"
        )
    return model, X


def in_full(estimator: Estimator, X: Any, given: Any, weights: Any) -> tuple[Model, Rows]:
    """For an analysis that needs the latents of every row."""
    model, rows = model_and_rows(estimator, X, given, weights)
    if remark := too_little_left(X, rows):
        raise ValueError(f"{remark} to analyse; leave such rows out")
    return model, rows


def _through(steps: Pipeline, X: Any) -> Any:
    """The rows keep their labels, their index and their places in an image."""
    result = steps.transform(np.asarray(X.values) if isinstance(X, Spectra) else X)
    if isinstance(X, Spectra):
        return replace(X, values=result, axis=None, axis_unit=None)
    is_unnamed = isinstance(X, pd.DataFrame) and isinstance(result, np.ndarray)
    return pd.DataFrame(result, X.index) if is_unnamed else result
