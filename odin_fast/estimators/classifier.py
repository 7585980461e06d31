"""The model that tells kinds of sample apart."""

from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d
from torch import Tensor, nn

from odin_fast.estimators import base, intake, samples
from odin_fast.estimators.labelled import Checked, LabelledEstimator, outputs_for
from odin_fast.estimators.parameters import require_real
from odin_fast.fitting.calibration import classifying
from odin_fast.model import calibration_file, file
from odin_fast.model.calibration import Classification, Fate
from odin_fast.model.exported_calibration import Predicting
from odin_fast.model.limits import warn_if_rough
from odin_fast.rows.host import on_host
from odin_fast.rows.source import Rows
from odin_fast.rows.splitter import Arrangement, Numbers

_MOST_CLASSES = 100
_ATTRIBUTES = "cv_accuracy_", "pls_accuracy_", "target_names_"


class Classified(NamedTuple):
    classes: NDArray[Any]
    """What `predict` gives."""
    probabilities: NDArray[np.float64]
    """What `predict_proba` gives."""
    is_unusual: NDArray[np.bool_]
    """(N,): the spectrum is over a limit, and so may be of none of the classes."""
    reason: NDArray[Any]
    """(N,) text: each limit that it is over, and by how much. Otherwise it is empty."""
    times_limit: NDArray[np.float64]
    """(N,): the highest of its statistics, over that one's limit."""


class ODINClassifier(ClassifierMixin, LabelledEstimator):
    """Tells which of some classes a spectrum is of, how surely, and whether it may be of none.

    It is `ODINRegressor`'s blend, fitted to a 0 or 1 for each class, and takes the same options.
    The probabilities are calibrated on predictions out of fold.

    Attributes:
        classes_: the names, sorted.
        cv_accuracy_: the share of the training rows that it gets right out of fold.
        pls_accuracy_: that of PLS discriminant analysis on the same folds.
        target_names_: holds the name of `y`, or else `y1`.

    Example:
        >>> import numpy as np
        >>> from odin_fast import ODINClassifier, data
        >>> cold, warm = (data.simulate_nv(40, kelvin=k).values for k in [(250, 270), (290, 310)])
        >>> model = ODINClassifier().fit(np.r_[cold, warm], ["cold"] * 40 + ["warm"] * 40)
        >>> model.predict(data.simulate_nv(2, seed=1, kelvin=(260, 300)).values).tolist()
        ['cold', 'warm']
    """

    _classification: Classification

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        groups: ArrayLike | None = None,
        arrangement: Arrangement = None,
        exclude: Any = None,
    ) -> Self:
        """As `ODINRegressor.fit`. `y` is one column of names or whole numbers, with None, NaN or
        empty text where the class is unknown."""
        self._check_arguments(y)
        with self._fitting(X) as fitting:
            y, rows = samples.paired(y, X), fitting[0]
            with rows.group.failing_together("y"):
                column = _names_in(y, rows)
            self.target_names_ = [column.name if isinstance(column.name, str) else "y1"]
            self.classes_ = _classes_of(column.dropna(), rows)
            codes = torch.tensor(pd.Index(self.classes_).get_indexer(column)).double()
            known = rows.group.concatenate(codes.where(codes >= 0, torch.nan))[:, None]
            pool = self._screened(X, y, known, fitting, groups, arrangement, exclude)
            splitter = pool.splitter.stratified(known[:, 0].nan_to_num(-1).long().numpy())
            labelled = self._labelled(pool._replace(splitter=splitter), known[:, 0])
            if len(labelled.y[labelled.fates == Fate.KEPT].unique()) < 2:
                raise ValueError("only one class is left to fit")
            fit = classifying(labelled, len(self.classes_))
            (record,) = self._noted(pool, [fit.record])
            self._classification, kept = fit._replace(record=record), record.kept()
            self.cv_accuracy_, self.pls_accuracy_ = (
                float((guess == kept.measured).double().mean())
                for guess in (kept.predicted, kept.by_pls)
            )
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """The likeliest class of each spectrum. A cube's masked pixels get None."""
        return self._likeliest(self.predict_proba(X))

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """(N, classes), in the order of `classes_`. They take it that a spectrum is of one."""
        return self._plain(X, self._probabilities)

    def classify(self, X: Any) -> Classified:
        """The classes and their probabilities, with a flag for "none of these".

        Example:
            >>> from odin_fast import ODINClassifier, data
            >>> run = data.simulate_nv(300, kelvin=(243, 283))
            >>> model = ODINClassifier().fit(run.values[:, ::8], run.temperature > 263)
            >>> model.classify(data.simulate_nv(2, kelvin=(330, 343)).values[:, ::8]).is_unusual
            array([ True,  True])
        """
        result = classified(self, self._checked(X))
        warn_if_rough(base.model_of(self).limits)
        return result

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy, on the rows whose class is known."""
        rows = base.model_and_rows(self, flat := intake.flattened(X))[1]
        true = classes_for(self, flat, y, rows)
        has, weights = pd.notna(true), samples.paired(sample_weight, flat, "sample_weight")
        predicted = self._likeliest(outputs_for(rows, self._probabilities))
        is_right = true[has] == predicted.astype(object)[has]
        weights = None if weights is None else np.asarray(rows.by_spectrum(weights))[has]
        return float(accuracy_score(is_right, np.ones_like(is_right), sample_weight=weights))

    def to_module(self, dtype: torch.dtype = torch.float32) -> nn.Module:  # type: ignore[override]
        """A copy as a plain `nn.Module` on the CPU, which gives `predict_proba` of raw rows."""
        blends = [classification_of(self).blend]
        return Predicting(self._chain, blends, nn.Softmax(1), require_real(dtype))

    def _probabilities(self, x: Tensor) -> Tensor:
        return self._classification.blend.predict(x).softmax(1)

    def _likeliest(self, probabilities: NDArray[np.float64]) -> NDArray[Any]:
        names, is_hole = self.classes_[probabilities.argmax(1)], np.isnan(probabilities[:, 0])
        return np.where(is_hole, np.array(None), names) if is_hole.any() else names

    def _replicates(self, by_id: Numbers, known: Tensor) -> Numbers | None:
        """IDs such as apple_1 and apple_2 name a class, and not a sample."""
        count = pd.Series(by_id).groupby(known[:, 0].numpy()).transform("nunique").to_numpy()
        return super()._replicates(np.where(count > 1, by_id, -1 - np.arange(len(by_id))), known)

    def _checks(self) -> list[str]:
        return ["it is far from every class"]

    def _outputs(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        neighbourhood = self._classification.neighbourhood
        ratios = (neighbourhood.distances(x) / neighbourhood.limit).square()
        return self._probabilities(x), [ratios]

    def _contents(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        attributes, tensors = super()._contents()
        attributes |= base.own(self, *_ATTRIBUTES) | {"classes_": self.classes_.tolist()}
        return attributes, tensors | calibration_file.tensors(self._classification)

    def _restore(self, saved: file.Saved) -> None:
        super()._restore(saved)
        self.__dict__.update(base.among(saved.attributes, *_ATTRIBUTES))
        self.classes_ = np.array(saved.attributes["classes_"])
        self._classification = calibration_file.parts(Classification, saved.network)


def _names_in(y: Any, rows: Rows) -> pd.Series:
    """Each row's class, which may be missing."""
    y = rows.by_spectrum(on_host(y))
    if isinstance(y, dict | pd.DataFrame):
        if (table := pd.DataFrame(y)).shape[1] != 1:
            raise ValueError(f"y must be one column of classes, got {list(table)}")
        y = table.iloc[:, 0]
    if np.ma.is_masked(y):
        y = np.where(y.mask, np.array(None), y.data)
    elif not isinstance(y, pd.Series | pd.Categorical):
        y = column_or_1d(np.array(y, object) if isinstance(y, list | tuple) else y, warn=True)
    if len(column := pd.Series(y)) != len(rows):
        raise ValueError(f"there are {len(rows):,} spectra, but {len(column):,} classes in y")
    if isinstance(getattr(column.dtype, "categories", None), pd.IntervalIndex):
        column = column.cat.rename_categories(str)
    return column.mask(column.isin([""])).reset_index(drop=True)


def classes_for(classifier: ODINClassifier, X: Any, y: Any, rows: Rows) -> NDArray[Any]:
    """As the classifier spells them, since a file does not say whether 7 is a number or a name."""
    own = {
        key: c for c in classifier.classes_.tolist() for key in (str(c), str(samples.as_name(c)))
    }
    column = _names_in(samples.paired(y, X), rows).astype(object)
    return np.array([own.get(str(samples.as_name(c)), c) for c in column], object)


def _classes_of(column: pd.Series, rows: Rows) -> NDArray[Any]:
    names = samples.of_all_ranks(column.drop_duplicates().tolist(), rows.group)
    if len({isinstance(name, str) for name in names}) > 1:
        raise ValueError("y mixes names and numbers; give the classes as one or the other")
    classes = np.unique(np.array(names))
    check_classification_targets(
        np.tile(classes, 3)
    )  # which takes all-different ones for a mistake
    if not 2 <= len(classes) <= _MOST_CLASSES:
        raise ValueError(
            f"y must have from 2 to {_MOST_CLASSES} classes, but it has {len(classes):,} "
            f"class{'es' * (len(classes) != 1)}"
        )
    return classes


def classification_of(classifier: ODINClassifier) -> Classification:
    check_is_fitted(classifier)
    return classifier._classification


def classified(classifier: ODINClassifier, checked: Checked) -> Classified:
    times_limit, classes = checked.times_limit(), classifier._likeliest(checked.outputs)
    return Classified(classes, checked.outputs, times_limit > 1, checked.reasons(), times_limit)
