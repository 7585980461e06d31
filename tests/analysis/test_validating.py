"""A calibration's figures, its report and its commands."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import linregress
from sklearn.cross_decomposition import PLSRegression
from sklearn.metrics import r2_score

from odin_fast import LinearODIN, ODINRegressor, analysis, load
from tests.analysis.test_reporting import Page
from tests.estimators.test_classifier import grades
from tests.estimators.test_regressor import error, mixtures
from tests.estimators.test_transfer import first, second
from tests.test_cli import run  # noqa: F401

# ruff: noqa: F811
pytestmark = pytest.mark.filterwarnings("ignore:the limits rest on")


@pytest.fixture(scope="module")
def model():
    x, y = mixtures(60)
    return ODINRegressor().fit(x, {"<b>fat": y})


def test_the_figures_are_the_usual_ones(model):
    x, y = mixtures(100, 1)
    y = 1.05 * y - 0.3
    row, result = analysis.validation(model, x, y).loc["<b>fat"], model.predict_interval(x)
    values = result.values[:, 0]
    sep = np.std(values - y, ddof=1)
    wanted = {
        "n": 100,
        "rmsep": error(values, y),
        "bias": np.mean(values - y),
        "sep": sep,
        "slope": linregress(y, values).slope,
        "r2": r2_score(y, values),
        "rpd": y.std(ddof=1) / sep,
        "coverage": np.mean((result.low[:, 0] <= y) & (y <= result.high[:, 0])),
    }
    assert row[list(wanted)].to_dict() == pytest.approx(wanted)
    fits = [PLSRegression(k, scale=False).fit(*mixtures(60)) for k in range(1, 8)]
    assert pytest.approx(row["pls_rmsep"]) in [error(fit.predict(x), y) for fit in fits]


def test_without_spectra_they_are_cross_validated_and_the_fits_own_are_known_again(model):
    row = analysis.validation(model).iloc[0]
    assert [row["rmsep"], row["pls_rmsep"]] == pytest.approx(
        [*model.cv_errors_, *model.pls_errors_]
    )
    with pytest.warns(UserWarning, match="fit saw 60 of these samples"):
        assert analysis.validation(model, *mixtures(60))["rmsep"].iloc[0] < row["rmsep"]
    with pytest.raises(ValueError, match="needs y"):
        analysis.validation(model, mixtures(5)[0])
    with pytest.raises(ValueError, match="predicts nothing"):
        analysis.validation(LinearODIN(1).fit(mixtures(5)[0]))


def test_the_report_states_only_figures_from_outside_the_fit(model, tmp_path):
    (x, y), (fresh, true) = mixtures(60), mixtures(30, 1)
    figures = analysis.report(
        model, np.r_[x, fresh], tmp_path / "page.html", {"<b>fat": np.r_[y, true]}
    )
    pd.testing.assert_frame_equal(figures, analysis.validation(model, fresh, true))
    page = Page(tmp_path / "page.html")
    assert "b" not in {tag for tag, _ in page.tags}
    for claim in (
        f"On 30 new spectra, <b>fat is predicted with an error of {figures['rmsep'].iloc[0]:.3g}",
        f"In cross-validation, <b>fat is predicted with an error of {model.cv_errors_[0]:.3g}",
        "fitted to 60 spectra and cross-validated in 20 folds",
        "Which channels the prediction depends on",
    ):
        assert claim in page.text
    assert "PCA" not in page.text


def test_a_calibration_from_a_shell(run, tmp_path):
    (x, y), (few, known), (fresh, true) = first(60, 0), first(10, 1), first(40, 2)
    y[5] = -999
    for name, table in {"a": x, "few": few, "new": second(few), "later": second(fresh)}.items():
        table.to_csv(f"{name}.csv", index_label="sample")
    ids = [*x.index, *few.index, *fresh.index]
    labels = pd.Series(np.r_[y, known, true], ids, name="=fat").sample(frac=1, random_state=0)
    labels.to_csv("meta.csv", index_label="sample")
    said = run("fit a.csv --meta meta.csv --predict =fat --exclude S0009 -o model")
    assert "set aside sample S0005" in said
    assert "rpd" in run("validate model -o samples.csv")
    table = pd.read_csv("samples.csv", index_col="sample")
    assert table["set_aside"].dropna().to_dict() == {"S0005": "gross label", "S0009": "excluded"}
    assert set(table["target"]) == {"'=fat"}

    assert "On 1 new spectrum" in run("report model a.csv --meta meta.csv -o page.html")  # S0009
    assert "40 of the 40 spectra" in run("report model later.csv --meta meta.csv -o page.html")
    run("transfer model new.csv --original few.csv -o moved")
    assert "80% intervals" in run("predict moved later.csv --level 0.8 -o out.csv")
    table, wanted = (
        pd.read_csv("out.csv", index_col=0),
        load("moved").predict_interval(second(fresh), 0.8),
    )
    assert list(table) == ["'=fat", "'=fat_low", "'=fat_high", "unusual", "times_limit", "reason"]
    np.testing.assert_allclose(table.iloc[:, :4], np.c_[tuple(wanted)])
    assert error(table["'=fat"], true) < 0.2
    assert "should be about" in run("report moved later.csv -o page.html")
    assert "with their =fat" in run("transfer model new.csv --meta meta.csv -o moved")
    assert "40 spectra" in run("validate moved later.csv --meta meta.csv")
    assert "is also an input" in run("transfer model new.csv --meta meta.csv -o model", 1)
    assert "no variable '=fat'" in run("transfer model new.csv -o moved", 1)
    run("fit a.csv -k 2 --linear -o linear")
    assert "predicts nothing" in run("predict linear a.csv -o out.csv", 1)
    assert "--epochs does not apply" in run("fit a.csv --predict a --epochs 1 -o m", 1)


def test_classes_from_a_shell(run, tmp_path):
    for name, (x, kinds) in {"a": grades(60, 0), "b": grades(20, 1)}.items():
        np.save(f"{name}.npy", x)
        numbers = np.unique(kinds, return_inverse=True)[1]
        pd.DataFrame({"kind": kinds, "number": numbers}).to_csv(f"{name}.csv", index=False)
    assert "PLS-DA" in run("fit a.npy --meta a.csv --predict kind -o model")
    run("predict model b.npy -o out.csv")
    table = pd.read_csv("out.csv")
    assert list(table) == [
        "p_high",
        "p_low",
        "p_middle",
        "unusual",
        "times_limit",
        "kind",
        "reason",
    ]
    assert table["kind"].tolist() == load("model").predict(x).tolist()
    run("fit a.npy --meta a.csv --predict number --classes number -o numbered")
    accuracy = f"{np.mean(table['kind'] == kinds):.1%}"
    assert accuracy in run("report numbered b.npy --meta b.csv -o page.html")
    assert "The confusion matrix (new samples)" in Page(tmp_path / "page.html").text
    assert "a model of their own" in run(
        "fit a.npy --meta a.csv --predict kind --predict number -o m", 1
    )
