"""What a report says, in plain words."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from odin_fast.analysis.judging import DEPENDENT, FOLLOWS, NOISE, UNEXPLAINED
from odin_fast.analysis.known import Known
from odin_fast.data.rows import Rows
from odin_fast.estimators.base import Estimator, chain_of
from odin_fast.estimators.linear_odin import LinearODIN
from odin_fast.preprocessing.running import repairs

_REAL_GAIN = 0.1
_FAR = 4
BARELY, _PREDICTED = 0.2, 0.5  # held-out R²
_HEADLINES = {
    UNEXPLAINED: "is stable but unexplained: a candidate dark variable",
    DEPENDENT: "is a function of earlier latents",
    NOISE: "is noise",
}


class Finding(NamedTuple):
    kind: str  # a verdict, "note" or "warning"
    headline: str
    detail: str


def on_latents(verdicts: pd.DataFrame) -> list[Finding]:
    findings = []
    for number, row in enumerate(verdicts.itertuples(), 1):
        headline = f"follows {row.variable}" if row.verdict == FOLLOWS else _HEADLINES[row.verdict]
        if row.verdict == NOISE and row.over_noise > 1:
            headline = "does not repeat, so do not rely on it"
        elif row.verdict == UNEXPLAINED and row.variable:
            headline = f"is stable, and may follow {row.variable}"
        findings.append(Finding(row.verdict, f"Latent {number} {headline}.", row.reason))
    return findings


def on_preprocessing(model: Estimator, rows: Rows) -> list[Finding]:
    """After a pass over `rows`."""
    if not (steps := chain_of(model).steps):
        return []
    detail = (
        f"The steps were {', '.join(map(repr, steps))}. Modes, errors and Q are in the "
        f"{rows.width:,} channels that they leave. {repairs(rows.preprocessed.counts())}"
    )
    return [Finding("note", "The spectra were preprocessed.", detail.strip())]


def on_pca(model: Estimator, errors: pd.DataFrame) -> Finding:
    if isinstance(model, LinearODIN):
        return Finding("note", "This model is PCA.", "Its latents are the principal components.")
    ratios = errors["ratio"].replace(np.inf, np.nan).fillna(1)
    if len(getattr(model, "anchor_errors_", ())):
        detail = (
            f"Anchors trade that for latents with a meaning: with all {len(ratios)} the error is "
            f"{_short(ratios.iloc[-1])} times PCA's. The model has seen the anchored variables' "
            "labels, so on its training data their predictions below are optimistic."
        )
        return Finding(
            "note", "This model is anchored, and need not decode as well as PCA.", detail
        )
    best, worst = ratios.idxmin(), ratios.idxmax()
    worse = f" With {_latents(worst)} its error is {_short(ratios[worst])} times PCA's."
    worse *= bool(ratios[worst] > 1 + _REAL_GAIN)
    if ratios[best] > 1 - _REAL_GAIN:
        headline = "PCA does better." if worse else "PCA does as well."
        detail = (
            f"However many latents are used, the model gains under {_REAL_GAIN:.0%} in held-out "
            f"error, so the simpler model would serve.{worse}"
        )
        detail += " More epochs may help." * bool(ratios.iloc[-1] > 1 + _REAL_GAIN)
        return Finding("warning", headline, detail)
    detail = f"With {_latents(best)} its held-out error is {1 - ratios[best]:.0%} lower."
    headline = "The model beats PCA only in part." if worse else "The model beats PCA."
    if abs(ratios.iloc[-1] - 1) < _REAL_GAIN:
        detail += f" With all {len(ratios)}, PCA does as well."
    return Finding("note", headline, detail + worse)


def on_variables(links: pd.DataFrame, known: Known) -> list[Finding]:
    findings = []
    if not len(links):
        detail = "Give a table of them, such as temperatures, to see which latents follow them."
        findings.append(Finding("note", "No known variables were used.", detail))
    grouped = {column for columns in known.classes.values() for column in columns}
    findings += [_on_variable(n, links.loc[n]) for n in known.columns if n not in grouped]
    for name, columns in known.classes.items():
        best = pd.Series({c.removeprefix(f"{name} = "): links["r2"][c].max() for c in columns})
        told = best[best >= _PREDICTED].sort_values(ascending=False)
        headline = f"The latents pick out {len(told)} of the {len(best)} classes of {name}."
        detail = f"That takes R² = {_PREDICTED} in a linear regression on held-out blocks."
        detail += f" They are {', '.join(told.index)}." * bool(len(told))
        if untested := int(best.isna().sum()):
            detail += f" {untested} cannot be tested, as their rows lie together."
        findings.append(Finding("note", headline, detail))
    if known.left_out:
        detail = " ".join(f"{name}: {reason}." for name, reason in known.left_out.items())
        findings.append(Finding("warning", f"Left out: {', '.join(known.left_out)}.", detail))
    return findings


def _on_variable(name: str, links: pd.DataFrame) -> Finding:
    enough = int(np.argmax(links["error"] <= 1.05 * links["error"].min()))
    error, r2, confounded = links.iloc[enough][["error", "r2", "confounded"]]
    headline = f"With {_latents(enough + 1)}, {name} is predicted to ±{_short(error)}."
    detail = f"That is the RMS error on held-out blocks, in its own units (R² = {r2:.2f})."
    if np.isnan(r2):
        headline = f"A prediction of {name} cannot be tested."
        detail = "Nearly all of its variation lies in one stretch of the rows."
    elif r2 < BARELY:
        headline = f"The latents do not predict {name}."
        detail = f"A linear regression on them has R² = {r2:.2f} on held-out blocks."
    elif r2 < _PREDICTED:
        headline = f"The latents predict {name} only in part, to ±{_short(error)}."
    if is_suspect := confounded and r2 >= BARELY:
        headline = f"{headline[:-1]}, but it is confounded with time."
    if confounded:
        detail += (
            " It goes with the order of the rows, and so would "
            "anything that drifted. Only another order of measurement can separate them."
        )
    return Finding("warning" if is_suspect else "note", headline, detail)


def on_outliers(outliers: pd.DataFrame | None) -> Finding:
    if outliers is None:
        detail = "The model was saved without limits; fit it again to get them."
        return Finding("note", "Outliers were not checked.", detail)
    q, t2 = outliers["q_high"].mean(), outliers["t2_high"].mean()
    usual = 1 - outliers.attrs["level"]
    detail = (
        f"{q:.1%} fit the model badly (Q), and {t2:.1%} have extreme latents (T²). Of spectra "
        f"like the training rows, about {100 * usual:.2g}% would do each."
    )
    if max(q, t2) > 3 * usual + 3 * (usual / len(outliers)) ** 0.5:
        return Finding("warning", "Many spectra are unlike those that the model knows.", detail)
    is_far = [outliers[s] > _FAR * outliers.attrs[f"{s}_limit"] for s in ("q", "t2")]
    if len(far := outliers.index[is_far[0] | is_far[1]]):
        headline = (
            f"{len(far):,} of the spectra {'are' if far[1:].size else 'is'} far from the model."
        )
        rows = ", ".join(map(str, far[:8])) + ", …" * (len(far) > 8)
        return Finding(
            "warning", headline, f"Over {_FAR} times a limit: row {rows}. In all, {detail}"
        )
    return Finding("note", "The spectra are like those that the model knows.", detail)


def _short(value: float) -> str:
    """Two digits, with no exponent unless it is very large or small."""
    return f"{float(f'{value:.2g}'):,g}"


def _latents(count: int) -> str:
    return f"{count} latent{'s' * (count != 1)}"
