"""Classes, judged on fresh simulated rows."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.utils.estimator_checks import check_estimator

from odin_fast import ODINClassifier, analysis, load
from tests.estimators.test_regressor import mixtures

pytestmark = pytest.mark.filterwarnings("ignore:the limits rest on")


def grades(count, seed):
    """They overlap, and no straight line picks out the middle one."""
    x, y = mixtures(count, seed, noise=0.4)
    return x, np.array(["low", "middle", "high"])[np.digitize(y, [6.7, 8.3])]


@pytest.fixture(scope="module")
def model():
    return ODINClassifier().fit(*grades(300, 0))


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks():
    check_estimator(ODINClassifier())


def test_ahead_of_pls_with_probabilities_that_hold(model):
    fresh, true = grades(3000, 1)
    result = model.classify(fresh)
    is_right, sureness = result.classes == true, result.probabilities.max(1)
    figures = analysis.validation(model, fresh, true).iloc[0]
    assert figures["accuracy"] == is_right.mean() == model.score(fresh, true) > 0.84
    assert figures["pls_accuracy"] < is_right.mean() - 0.05
    assert model.cv_accuracy_ == pytest.approx(is_right.mean(), abs=0.05)
    for third in np.array_split(sureness.argsort(), 3):
        assert sureness[third].mean() == pytest.approx(is_right[third].mean(), abs=0.07)
    assert result.is_unusual.mean() < 0.05


def test_a_kind_between_two_others_is_none_of_them():
    x, y = mixtures(1500, noise=0)
    x[:, :20] += 12 * (y - 7.5)[:, None]
    is_known, is_between = abs(y - 7.5) > 2.2, abs(y - 7.5) < 0.3
    result = ODINClassifier().fit(x[is_known], y[is_known] > 7.5).classify(x[is_between])
    assert np.mean(["far from every class" in reason for reason in result.reason]) > 0.5


def test_it_is_saved_and_exported(model, tmp_path):
    fresh = grades(20, 1)[0]
    model.save(tmp_path / "model")
    np.testing.assert_equal(*(tuple(m.classify(fresh)) for m in (model, load(tmp_path / "model"))))
    exported = model.to_module(torch.float64)(torch.tensor(fresh))
    np.testing.assert_allclose(exported, model.predict_proba(fresh))


def test_sorted_classes_with_a_rare_one_named_by_class_and_partly_known():
    x, _ = mixtures(104)
    names = np.repeat(["apple", "pear", "quince"], [50, 50, 4]).astype(object)
    x[names == "pear", 5] += 1
    x[names == "quince", 25] += 1
    frame = pd.DataFrame(x, [f"{name}_{j}" for j, name in enumerate(names)])
    names[[3, 60]] = None, ""
    model = ODINClassifier().fit(frame, names)
    assert (model.classes_.tolist(), model.cv_accuracy_) == (["apple", "pear", "quince"], 1)
    assert model.predict(frame.iloc[[3, 60]]).tolist() == ["apple", "pear"]
    assert model.predict_proba(frame).max() < 0.999
    with pytest.raises(ValueError, match="Unknown label type"):
        model.fit(x, x[:, 0])


def test_a_masked_image_of_numbered_classes():
    x, names = grades(60, 0)
    numbers = np.ma.masked_equal(np.unique(names, return_inverse=True)[1], 0)
    model = ODINClassifier().fit(x.reshape(6, 10, 40), numbers.reshape(6, 10))
    assert model.classes_.tolist() == [1, 2]
    has = ~numbers.mask
    assert model.score(x[has], numbers.data[has].astype(str)) == model.score(x, numbers) > 0.8
