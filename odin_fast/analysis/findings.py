"""What a report says, in plain words."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from odin_fast.analysis.judging import DEPENDENT, FOLLOWS, NOISE, UNEXPLAINED
from odin_fast.estimators.base import Estimator
from odin_fast.estimators.limits import FALSE_ALARMS
from odin_fast.estimators.linear_odin import LinearODIN

_REAL_GAIN = 0.1
_FAR = 4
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


def on_pca(model: Estimator, errors: pd.DataFrame) -> Finding:
    if isinstance(model, LinearODIN):
        return Finding("note", "This model is PCA.", "Its latents are the principal components.")
    ratios = errors["ratio"].replace(np.inf, np.nan).fillna(1)
    best, worst = ratios.idxmin(), ratios.idxmax()
    worse = f" With {_latents(worst)} its error is {_short(ratios[worst])} times PCA's."
    worse *= bool(ratios[worst] > 1 + _REAL_GAIN)
    if ratios[best] > 1 - _REAL_GAIN:
        headline = "PCA does better." if worse else "PCA does as well."
        detail = (
            f"However many latents are used, the model gains under {_REAL_GAIN:.0%} in held-out "
            f"error, so the simpler model would serve.{worse}"
        )
        return Finding("warning", headline, detail)
    detail = f"With {_latents(best)} its held-out error is {1 - ratios[best]:.0%} lower."
    headline = "The model beats PCA only in part." if worse else "The model beats PCA."
    if abs(ratios.iloc[-1] - 1) < _REAL_GAIN:
        detail += f" With all {len(ratios)}, PCA does as well."
    return Finding("note", headline, detail + worse)


def on_variables(links: pd.DataFrame, left_out: dict[str, str]) -> list[Finding]:
    findings = []
    if not len(links):
        detail = "Give a table of them, such as temperatures, to see which latents follow them."
        findings.append(Finding("note", "No known variables were used.", detail))
    for name in links.index.unique("variable"):
        own = links.loc[name]
        enough = int(np.argmax(own["error"] <= 1.1 * own["error"].min()))
        error, r2, confounded = own.iloc[enough][["error", "r2", "confounded"]]
        headline = f"The latents do not predict {name}."
        detail = (
            f"A linear regression on them reaches R² = {own['r2'].max():.2f} on held-out blocks."
        )
        if np.isnan(r2):
            headline = f"A prediction of {name} cannot be tested."
            detail = "Nearly all of its variation lies in one stretch of the rows."
        elif r2 >= 0.5:
            headline = f"With {_latents(enough + 1)}, {name} is predicted to ±{_short(error)}."
            detail = f"That is the RMS error on held-out blocks, in its own units (R² = {r2:.2f})."
        if confounded:
            detail += (
                " It is confounded with time: it goes with the order of the rows. To separate it "
                "from drift, measure in random order, or up and then down."
            )
        findings.append(Finding("warning" if confounded else "note", headline, detail))
    if left_out:
        detail = " ".join(f"{name}: {reason}." for name, reason in left_out.items())
        findings.append(Finding("note", "Some columns were left out.", detail))
    return findings


def on_outliers(outliers: pd.DataFrame | None) -> Finding:
    if outliers is None:
        detail = "The model was saved without limits; fit it again to get them."
        return Finding("note", "Outliers were not checked.", detail)
    q, t2 = outliers["q_high"].mean(), outliers["t2_high"].mean()
    detail = (
        f"{q:.1%} fit the model badly (Q), and {t2:.1%} have extreme latents (T²). Of spectra "
        f"like the training rows, about {FALSE_ALARMS:.0%} would do each."
    )
    if max(q, t2) > 3 * FALSE_ALARMS + 3 * (FALSE_ALARMS / len(outliers)) ** 0.5:
        return Finding("warning", "Many spectra are unlike those that the model knows.", detail)
    is_far = [outliers[s] > _FAR * outliers.attrs[f"{s}_limit"] for s in ("q", "t2")]
    if far := int((is_far[0] | is_far[1]).sum()):
        headline = f"{far:,} of the spectra {'is' if far == 1 else 'are'} far from the model."
        return Finding("warning", headline, f"That is over {_FAR} times a limit. In all, {detail}")
    return Finding("note", "The spectra are like those that the model knows.", detail)


def _short(value: float) -> str:
    """Two digits, with no exponent unless it is very large or small."""
    return f"{float(f'{value:.2g}'):,g}"


def _latents(count: int) -> str:
    return f"{count} latent{'s' * (count != 1)}"
