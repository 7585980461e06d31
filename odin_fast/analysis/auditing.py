"""The report on a calibration or a classifier: how good it is, and which samples to check."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.signal import find_peaks

from odin_fast import __version__
from odin_fast.analysis import page, plots
from odin_fast.analysis.one_pass import spectra_table
from odin_fast.analysis.page import Finding, Picture, new_axes, picture, short
from odin_fast.analysis.validating import (
    Predictor,
    counted_rows,
    figures_of,
    predictions,
    records_of,
)
from odin_fast.estimators import labelled
from odin_fast.estimators.base import chain_of
from odin_fast.estimators.classifier import ODINClassifier, classification_of
from odin_fast.estimators.regressor import calibrations_of
from odin_fast.estimators.samples import listed
from odin_fast.io.files import PathLike
from odin_fast.rows.source import evenly

_LEVEL = 0.9
_MOST_LISTED, _MOST_DRAWN, _MOST_CLASSES_DRAWN = 10, 5000, 12
_FRESH = "new samples"
_DOTS: dict[str, Any] = {"markersize": 4, "rasterized": True}
_DASHED: dict[str, Any] = {"color": "black", "linestyle": "--", "linewidth": 0.8}
_HEADINGS = {"rmsep": "RMSEP", "sep": "SEP", "r2": "R²", "rpd": "RPD"}


class Table(NamedTuple):
    caption: str
    headings: list[str]
    rows: list[list[str]]


class Section(NamedTuple):
    """On one target."""

    name: str
    findings: list[Finding]
    tables: list[Table]
    pictures: list[Picture]
    method: str


def audit(model: Predictor, X: Any, y: Any, path: PathLike, title: str) -> pd.DataFrame:
    """Returns the figures: of any new samples in `X` that have labels, or else out of fold."""
    own = predictions(model, level=_LEVEL)
    given = None if X is None else predictions(model, X, y, level=_LEVEL)
    own_name = (
        "the transfer's standards" if labelled.history_of(model).standards else "cross-validation"
    )
    sections, figures = [], []
    for place, name in enumerate(model.target_names_):
        tables = {own_name: own[own["target"] == name]}
        if given is not None:
            tables[_FRESH] = given[(given["target"] == name) & ~given["was_fitted"]]
        sections.append(_section(model, place, tables))
        figures += [each for table in tables.values() if len(each := figures_of(table))][-1:]
    leading = [] if given is None else [_on_the_data(given[given["target"] == name])]
    is_classes = isinstance(model, ODINClassifier)
    page.write(
        path,
        "calibration.html",
        title=title,
        leading=leading,
        sections=sections,
        is_classes=is_classes,
    )
    result = pd.concat(figures) if figures else pd.DataFrame()
    findings = [*leading, *(finding for section in sections for finding in section.findings)]
    result.attrs["headlines"] = [finding.headline for finding in findings]
    return result


def _section(model: Predictor, place: int, tables: dict[str, pd.DataFrame]) -> Section:
    name, (own, *_) = model.target_names_[place], tables.values()
    figures = {rows: each.iloc[0] for rows, t in tables.items() if len(each := figures_of(t))}
    counted = {rows: counted_rows(tables[rows]) for rows in figures}
    findings = [_on_figures(name, rows, each) for rows, each in reversed(figures.items())]
    slopes = _slopes(model, place)
    shown = [_figures_table(figures)] if figures else []
    if isinstance(model, ODINClassifier):
        shown += [_confusion(rows, table, model.classes_) for rows, table in counted.items()]
        pictures = [_reliability(counted)]
    else:
        pictures = list(_of_residuals(name, counted)) if counted else []
        if not figures:
            detail = "The transfer had no labels, so that is from how well the instruments agree."
            headline = f"The error in {name} should be about {short(model.cv_errors_[place])}."
            findings.append(Finding("note", headline, detail))
    shown += [table for rows, each in tables.items() if (table := _to_check(rows, each)).rows]
    pictures.append(_of_slopes(name, slopes))
    return Section(
        name, [*findings, *_on_set_aside(own)], shown, pictures, _method(model, place, own)
    )


def _on_the_data(table: pd.DataFrame) -> Finding:
    """Its flags are those of `predict`."""
    flagged, seen = table.index[table["reason"] != ""], int(table["was_fitted"].sum())
    detail = f"They are {listed(flagged)}. " * bool(len(flagged))
    if is_many := len(flagged) > 0.2 * len(table):
        detail += "With so many, the intervals may not hold; a transfer may be needed. "
    if seen:
        detail += f"The fit saw {seen:,} of the spectra, so those are not counted as new."
    headline = f"{len(flagged):,} of the {len(table):,} spectra given here are flagged as unusual."
    return Finding("warning" if is_many else "note", headline, detail)


def _on_figures(name: str, rows: str, figures: pd.Series) -> Finding:
    where = {
        _FRESH: f"On {figures['n']:,.0f} new {'spectra' if figures['n'] > 1 else 'spectrum'}",
        "cross-validation": "In cross-validation",
    }
    start = where.get(rows, f"On {rows}, each left out in turn")
    if "accuracy" in figures:
        headline = f"{start}, {name} is right for {figures['accuracy']:.1%}."
        return Finding("note", headline, f"PLS-DA is right for {figures['pls_accuracy']:.1%}.")
    detail = f"PLS has {short(figures['pls_rmsep'], 3)}. " * bool(np.isfinite(figures["pls_rmsep"]))
    if rows == _FRESH:
        detail += f"{figures['coverage']:.0%} of the measured values lie in their 90% intervals."
    if is_useless := figures["n"] > 1 and figures["r2"] <= 0:
        detail += " The mean of those measured values would do as well or better."
    headline = f"{start}, {name} is predicted with an error of {short(figures['rmsep'], 3)}."
    return Finding("warning" if is_useless else "note", headline, detail)


def _on_set_aside(own: pd.DataFrame) -> Iterator[Finding]:
    for why, table in own[own["set_aside"] != ""].groupby("set_aside"):
        what = "Excluded" if why == "excluded" else f"Set aside for a {why}"
        detail = "The fit and its figures are without them."
        yield Finding(
            "note" if why == "excluded" else "warning", f"{what}: {listed(table.index)}.", detail
        )


def _figures_table(figures: dict[str, pd.Series]) -> Table:
    keys = [key for key in next(iter(figures.values())).index[1:] if not key.startswith("pls_")]
    rows = [
        [
            name,
            method,
            f"{each['n']:,.0f}",
            *(_cell(each.get(prefix + key, np.nan)) for key in keys),
        ]
        for name, each in figures.items()
        for method, prefix in (("ODIN", ""), ("PLS", "pls_"))
    ]
    headings = [_HEADINGS.get(key, key.replace("_", " ").capitalize()) for key in keys]
    return Table("The figures, with PLS on the same rows.", ["On", "Method", "n", *headings], rows)


def _confusion(rows: str, table: pd.DataFrame, classes: Any) -> Table:
    counts = pd.crosstab(table["measured"].to_numpy(object), table["predicted"].to_numpy(object))
    counts = counts.reindex(columns=classes, fill_value=0)
    cells = [[str(name), *(f"{n:,}" for n in row)] for name, row in counts.iterrows()]
    caption = f"The confusion matrix ({rows}). Rows are true classes, and columns predictions."
    return Table(caption, ["", *map(str, classes)], cells)


def _to_check(rows: str, table: pd.DataFrame) -> Table:
    """Those that were set aside or flagged, and the worst misses."""
    notes = table["set_aside" if "set_aside" in table else "reason"].to_numpy(object)
    if "residual" in table:
        columns, miss = ["measured", "predicted", "low", "high"], "outside its 90% interval"
        sizes = (table["residual"].abs() / (table["high"] - table["predicted"]) - 1).to_numpy()
    else:
        columns, miss = ["measured", "predicted", "probability"], "wrong"
        is_wrong = table["measured"].notna() & (table["measured"] != table["predicted"])
        sizes = (table["probability"] * is_wrong).to_numpy()
    worst = np.argsort(-np.nan_to_num(sizes), kind="stable")
    noted, missed = worst[notes[worst] != ""], worst[(notes[worst] == "") & (sizes[worst] > 0)]
    cells = [
        [str(table.index[row]), *map(_cell, table[columns].iloc[row]), notes[row] or miss]
        for row in [*noted[:_MOST_LISTED], *missed[: _MOST_LISTED // 2]]
    ]
    headings = ["Sample", *(column.capitalize() for column in columns), "Why"]
    return Table(f"The first samples to check ({rows}).", headings, cells)


def _cell(value: Any) -> str:
    return (
        "\N{EN DASH}"
        if pd.isna(value)
        else short(value, 4)
        if isinstance(value, float)
        else str(value)
    )


def _of_residuals(name: str, counted: dict[str, pd.DataFrame]) -> Iterator[Picture]:
    (text,), against, residuals = plots.plain_text([name]), new_axes(3.6), new_axes(3.6)
    for rows, whole in counted.items():
        table = whole.iloc[evenly(len(whole), _MOST_DRAWN)]
        against.plot(table["measured"], table["predicted"], ".", label=rows, **_DOTS)
        (dots,) = residuals.plot(table["predicted"], table["residual"], ".", label=rows, **_DOTS)
        half = table["high"] - table["predicted"]
        residuals.vlines(
            table["predicted"], -half, half, dots.get_color(), alpha=0.12, rasterized=True
        )
    against.axline((table["measured"].mean(),) * 2, slope=1, **_DASHED)
    residuals.axhline(0, **_DASHED)
    against.set(xlabel=f"measured {text}", ylabel=f"predicted {text}")
    residuals.set(xlabel=f"predicted {text}", ylabel="predicted less measured")
    against.legend()
    yield picture(
        against, f"Predicted against measured {name}, by fits that did not see the sample."
    )
    yield picture(
        residuals, "The residuals. Each pale bar is the width of that sample's 90% interval."
    )


def _reliability(counted: dict[str, pd.DataFrame]) -> Picture:
    ax = new_axes(3.2)
    for rows, table in counted.items():
        table = table.assign(right=table["measured"] == table["predicted"]).sort_values(
            "probability"
        )
        fifths = table[["probability", "right"]].groupby(np.arange(len(table)) * 5 // len(table))
        ax.plot(*fifths.mean().to_numpy().T, "o-", label=rows)
    ax.axline((1, 1), slope=1, **_DASHED)
    ax.set(xlabel="stated probability", ylabel="share that is right")
    ax.legend()
    return picture(
        ax, "Whether the probabilities hold, in fifths of the spectra from the least sure."
    )


def _slopes(model: Predictor, place: int) -> pd.DataFrame:
    if isinstance(model, ODINClassifier):
        slopes, names = classification_of(model).blend.mean_slopes(), list(model.classes_)
    else:
        name = model.target_names_[place]
        slopes, names = calibrations_of(model)[name].blend.mean_slopes(), [name]
    return spectra_table(model, slopes.T.numpy(), pd.Index(names))


def _of_slopes(name: str, slopes: pd.DataFrame) -> Picture:
    sizes = np.pad(slopes.abs().max().to_numpy(), 1)
    peaks = find_peaks(sizes, distance=max(len(sizes) // 50, 1))[0]
    strongest = slopes.columns[peaks[np.argsort(-sizes[peaks])][:3] - 1]
    places = ", ".join(f"{c:.5g}" if isinstance(c, float) else str(c) for c in strongest)
    drawn = slopes.iloc[:_MOST_CLASSES_DRAWN]
    what = name if len(slopes) == 1 else "each class's score"
    return picture(
        plots.modes(drawn, ax=new_axes(2.2 + 0.4 * len(drawn))),
        f"Which channels the prediction depends on: how {what} changes with each, on average over "
        "the training spectra."
        + f" It is steepest at {places} {slopes.attrs.get('axis_unit', '')}".rstrip() * bool(places)
        + "." * bool(places),
    )


def _method(model: Predictor, place: int, own: pd.DataFrame) -> str:
    """A sentence or two for a paper."""
    name, history, chain = model.target_names_[place], labelled.history_of(model), chain_of(model)
    positions, is_axis = chain.channels()
    span = f", from {positions[0]:.5g} to {positions[-1]:.5g} {model.axis_unit_ or ''}".rstrip()
    record = records_of(model)[place].kept()
    text = (
        f"{name} was predicted from {len(positions):,} channels{span * is_axis}"
        + f", after {', '.join(map(repr, chain.steps))}" * bool(chain.steps)
        + f", with the {type(model).__name__} of odin_fast {__version__}: a blend of partial least "
        "squares, ridge and kernel ridge regressions, weighted by cross-validation."
    )
    if history.standards:
        counts = " and then ".join(f"{count:,}" for count in history.standards)
        return f"{text} It was transferred to this instrument with {counts} standards."
    folds = f" in {record.folds.unique().numel()} folds" * bool((record.folds >= 0).all())
    together = {"given": "the given groups", "ids": "replicates, known by their IDs,"}
    text += f" It was fitted to {len(record.rows):,} spectra and cross-validated{folds}"
    text += f", with {together[history.grouping]} kept together." if history.grouping else "."
    counts = own.loc[own["set_aside"] != "", "set_aside"].value_counts()
    left_out = ", ".join(f"{count:,} ({why})" for why, count in counts.items())
    return text + f" Left out were {left_out}." * bool(left_out)
