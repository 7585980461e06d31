"""What a report says, in plain words."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from odin_fast.analysis.judging import DEPENDENT, FOLLOWS, NOISE, UNEXPLAINED
from odin_fast.estimators.base import Estimator
from odin_fast.estimators.limits import FALSE_ALARMS
from odin_fast.estimators.linear_odin import LinearODIN

_REAL_GAIN = 0.1
_HEADLINES = {
    UNEXPLAINED: "is stable but unexplained: a candidate dark variable",
    DEPENDENT: "is a function of earlier latents",
    NOISE: "is noise",
}


class Finding(NamedTuple):
    kind: str  # a verdict, "note" or "warning"
    headline: str
    detail: str


def on_latents(verdicts: pd.DataFrame, anchored: list[int]) -> list[Finding]:
    findings = []
    for j, row in enumerate(verdicts.itertuples()):
        headline = f"follows {row.variable}" if row.verdict == FOLLOWS else _HEADLINES[row.verdict]
        if row.verdict == NOISE and row.over_noise > 1:
            headline = "does not repeat, so treat it as noise"
        detail = row.reason
        if j in anchored:
            headline = headline if row.verdict == FOLLOWS else "was anchored to a variable"
            detail = (
                "It was trained to." if row.verdict != FOLLOWS else f"{detail} It was trained to."
            )
        findings.append(Finding(row.verdict, f"Latent {j + 1} {headline}.", detail))
    return findings


def on_pca(model: Estimator, errors: pd.DataFrame) -> Finding:
    if isinstance(model, LinearODIN):
        return Finding("note", "This model is PCA.", "Its latents are the principal components.")
    ratios = errors["ratio"].replace(np.inf, np.nan).fillna(1)
    best, worst = ratios.idxmin(), ratios.idxmax()
    worse = f" With {_latents(worst)} its error is {ratios[worst]:.2g} times PCA's."
    worse *= bool(ratios[worst] > 1 + _REAL_GAIN)
    if ratios[best] > 1 - _REAL_GAIN:
        headline = "PCA does better." if worse else "PCA does as well."
        detail = (
            f"With no number of latents is the model's held-out error {_REAL_GAIN:.0%} below "
            f"PCA's, so the simpler model would serve.{worse}"
        )
        return Finding("warning", headline, detail)
    detail = f"With {_latents(best)} its held-out error is {1 - ratios[best]:.0%} lower."
    if abs(ratios.iloc[-1] - 1) < _REAL_GAIN:
        detail += f" With all {len(ratios)}, PCA does as well."
    return Finding("note", "The model beats PCA.", detail + worse)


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
        if r2 >= 0.5:
            headline = f"With {_latents(enough + 1)}, {name} is predicted to ±{error:.2g}."
            detail = f"That is the RMS error on held-out blocks, in its own units (R² = {r2:.2f})."
        if confounded:
            detail += (
                " It is confounded with time: it changed steadily during the run. To separate it "
                "from drift, measure it up and then down, or in random order."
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
    if far := int((outliers["q"] > 3 * outliers.attrs["q_limit"]).sum()):
        headline = f"{far:,} of the spectra {'is' if far == 1 else 'are'} far from the model."
        return Finding("warning", headline, f"Their Q is over three times the limit. {detail}")
    return Finding("note", "The spectra are like those that the model knows.", detail)


def _latents(count: int) -> str:
    return f"{count} latent{'s' * (count != 1)}"
