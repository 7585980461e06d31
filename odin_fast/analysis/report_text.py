"""What a report says, in plain words."""

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from odin_fast.analysis import dark
from odin_fast.analysis.known import Known
from odin_fast.analysis.latent_verdicts import DEPENDENT, FOLLOWS, NOISE, UNEXPLAINED
from odin_fast.analysis.one_pass import Array, Survey
from odin_fast.analysis.page import Finding, short
from odin_fast.estimators.base import Estimator, chain_of
from odin_fast.estimators.gaps import filled_in
from odin_fast.estimators.principal import PrincipalEstimator
from odin_fast.model.model import Model
from odin_fast.preprocessing.running import repairs
from odin_fast.rows.source import Rows, evenly

_REAL_GAIN = 0.1
_FAR = 4
_MOST_TOLD = 12  # latents
WORST = 3  # spectra that are named
_TOLD_APART = 0.9  # an area under the ROC curve
BARELY, _PREDICTED = 0.2, 0.5  # held-out R²
_HEADLINES = {
    UNEXPLAINED: "is stable, and unexplained",
    DEPENDENT: "is a function of earlier latents",
    NOISE: "is noise",
}


def on_latents(verdicts: pd.DataFrame) -> list[Finding]:
    findings = []
    for number, row in enumerate(verdicts[:_MOST_TOLD].itertuples(), 1):
        headline = f"follows {row.variable}" if row.verdict == FOLLOWS else _HEADLINES[row.verdict]
        if row.verdict == NOISE and row.over_noise > 1:
            headline = "does not repeat, so do not rely on it"
        elif row.verdict == UNEXPLAINED and row.variable:
            headline = f"is stable, and may follow {row.variable}"
        findings.append(Finding(row.verdict, f"Latent {number} {headline}.", row.reason))
    if len(later := verdicts["verdict"][_MOST_TOLD:]):
        counts = ", ".join(f"{count} {verdict}" for verdict, count in later.value_counts().items())
        findings.append(
            Finding("note", f"The later latents' verdicts: {counts}.", "The evidence lists them.")
        )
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


def on_gaps(rows: Rows) -> list[Finding]:
    findings = []
    if sentence := filled_in(rows):
        findings.append(Finding("note", "The spectra have gaps.", sentence))
    if rows.completed is not None and rows.completed.observed.says != "gaps":
        detail = (
            "Each value counts by its weight, and errors and Q are as if all had the usual noise. "
            "PCA is compared with on the same terms."
        )
        findings.append(Finding("note", "The spectra are weighted.", detail))
    return findings


def on_given(seen: Survey) -> list[Finding]:
    if (given := seen.rows.given()) is None:
        return []
    conditions = seen.rows.conditioned.conditions
    effects = seen.model.as_decoded(conditions.effects) / seen.model.affine.scale
    taken = float((given.T.cov(correction=0) * (effects @ effects.T)).sum())
    names = " and ".join(
        v.name + f" ({len(v.classes or ())} classes)" * bool(v.classes)
        for v in conditions.variables
    )
    share = taken / (taken + seen.variances.sum() or 1)
    detail = (
        f"The linear effect, about {share:.0%} of this data's variance, is taken out of every "
        "spectrum, share and error on this page, and PCA is compared with on the same terms. The "
        "latents are meant to say nothing of what was given."
    )
    return [Finding("note", f"The model was given {names}.", detail)]


def on_pca(model: Estimator, errors: pd.DataFrame) -> Finding:
    if isinstance(model, PrincipalEstimator):
        return Finding(
            "note",
            "This model is PCA.",
            "Its latents are the principal components of the rows that it was fitted to.",
        )
    ratios = errors["ratio"].replace(np.inf, np.nan).fillna(1)
    if len(getattr(model, "anchor_errors_", ())):
        detail = (
            f"Anchors trade that for latents with a meaning: with all {len(ratios)} the error is "
            f"{short(ratios.iloc[-1])} times PCA's. The model has seen the anchored variables' "
            "labels, so on its training data their predictions below are optimistic."
        )
        return Finding(
            "note", "This model is anchored, and need not decode as well as PCA.", detail
        )
    best, worst = ratios.idxmin(), ratios.idxmax()
    worse = f" With {_latents(worst)} its error is {short(ratios[worst])} times PCA's."
    worse *= bool(ratios[worst] > 1 + _REAL_GAIN)
    if ratios[best] > 1 - _REAL_GAIN:
        headline = "PCA does better." if worse else "PCA does as well."
        detail = (
            f"However many latents are used, the model gains under {_REAL_GAIN:.0%} in error on "
            f"{errors.attrs['rows']}, so the simpler model would serve.{worse}"
        )
        return Finding("warning", headline, detail)
    gain = 1 - ratios[best]
    detail = f"With {_latents(best)} its error on {errors.attrs['rows']} is {gain:.0%} lower."
    headline = "The model beats PCA only in part." if worse else "The model beats PCA."
    if abs(ratios.iloc[-1] - 1) < _REAL_GAIN:
        detail += f" With all {len(ratios)}, PCA does as well."
    caveat = " Rows that a model was fitted to flatter it."
    return Finding("warning" if worse else "note", headline, detail + worse + caveat)


def on_variables(seen: Survey, links: pd.DataFrame, known: Known) -> list[Finding]:
    findings = []
    if not known.columns:
        detail = "Give a table of them, such as temperatures, to see which latents follow them."
        findings.append(Finding("note", "No known variables were used.", detail))
    grouped = {column for columns in known.classes.values() for column in columns}
    findings += [
        _on_variable(n, links.loc[n], seen.order.course) for n in known.columns if n not in grouped
    ]
    for name, columns in known.classes.items():
        members = {c.removeprefix(f"{name} = "): known.columns[c] for c in columns}
        findings.append(_on_classes(name, members, seen.latents))
    if known.left_out:
        detail = " ".join(f"{name}: {reason}." for name, reason in known.left_out.items())
        findings.append(Finding("warning", f"Left out: {', '.join(known.left_out)}.", detail))
    return findings


def _on_classes(name: str, members: dict[str, Array], latents: Array) -> Finding:
    areas = pd.Series({label: _best_area(column, latents) for label, column in members.items()})
    told = areas[areas >= _TOLD_APART].sort_values(ascending=False)
    headline = f"The latents pick out {len(told)} of the {len(areas)} classes of {name}."
    detail = (
        f"That takes an AUC of {_TOLD_APART} on this data: the chance that a member scores above "
        "a spectrum from the other classes, on one latent or on a linear mix of them."
    )
    listing = ", ".join(f"{label} ({area:.2f})" for label, area in told.items())
    detail += f" They are {listing}." * bool(len(told))
    if untested := int(areas.isna().sum()):
        detail += f" {untested} had too few spectra to test."
    return Finding("note", headline, detail)


def _best_area(is_member: Array, latents: Array) -> float:
    """A mix is fitted only to a class with five members for each of its weights."""
    rows = np.flatnonzero(np.isfinite(is_member))
    rows = rows[evenly(len(rows), 50_000)]
    inside, scores = is_member[rows] == 1, latents[rows] - latents[rows].mean(0)
    count, others = int(inside.sum()), int((~inside).sum())
    if min(count, others) < 5:
        return np.nan
    if min(count, others) >= 5 * scores.shape[1]:
        scores = np.c_[scores, scores @ np.linalg.lstsq(scores, inside, rcond=None)[0]]
    areas = (rankdata(scores, axis=0)[inside].mean(0) - (count + 1) / 2) / others
    return float(np.maximum(areas, 1 - areas).max())


def on_dark_variables(seen: Survey, hidden: dark.DarkVariables | None, known: list[str]) -> Finding:
    if hidden is None:
        return Finding(
            "note", "Dark variables were not sought.", f"That takes {dark.FEWEST_ROWS} spectra."
        )
    causes = (
        "the known variables"
        if known
        else f"the {_latents(len(dark.strong_latents(seen)))} with most of the variance"
    )
    meaning = (
        f"A dark variable is a pattern that is left once the straight and curved effects of "
        f"{causes} are regressed out, and is neither noise nor a function of those."
    )
    if not (count := len(hidden.modes)):
        return Finding("note", "There is no sign of a dark variable.", meaning)
    headline = f"There {'is 1 dark variable' if count == 1 else f'are {count} dark variables'}."
    if count == dark.MOST:
        headline = f"There are at least {count} dark variables."
        meaning += " The search stops there: real samples differ in many ways that nobody measures."
    total, scale = seen.variances.sum(), seen.model.affine.scale.numpy()
    for name, mode in hidden.modes.iterrows():
        share, peak = np.square(mode / scale).sum() / total, mode.abs().idxmax()
        place = f"{peak:g}" if isinstance(peak, float) else f"channel {peak}"
        meaning += f" {name} has {100 * share:.2g}% of the variance, and peaks at {place}."
    return Finding("dark", headline, meaning)


def _on_variable(name: str, links: pd.DataFrame, course: str) -> Finding:
    enough = int(np.argmax(links["error"] <= 1.05 * links["error"].min()))
    error, r2, confounded = links.iloc[enough][["error", "r2", "confounded"]]
    headline = f"With {_latents(enough + 1)}, {name} is predicted to ±{short(error)}."
    detail = f"That is a linear regression's RMS error on held-out blocks (R² = {r2:.2f})."
    if np.isnan(r2):
        headline = f"A prediction of {name} cannot be tested."
        detail = "Nearly all of its variation lies in one stretch of the rows."
    elif r2 < BARELY:
        headline = f"The latents do not predict {name}."
        detail = f"A linear regression on them has R² = {max(r2, 0):.2f} on held-out blocks."
    elif r2 < _PREDICTED:
        headline = f"The latents predict {name} only in part, to ±{short(error)}."
    if is_suspect := confounded and r2 >= BARELY:
        headline = f"{headline[:-1]}, but it is confounded with {course}."
    if confounded and course == "time":
        detail += (
            " It goes with the order of the rows, and so would "
            "anything that drifted. Only another order of measurement can separate them."
        )
    return Finding("warning" if is_suspect else "note", headline, detail)


def on_outliers(model: Model, outliers: pd.DataFrame | None) -> list[Finding]:
    if outliers is None or model.limits is None:
        detail = "The model was saved without limits; fit it again to get them."
        return [Finding("note", "Outliers were not checked.", detail)]
    q, t2 = outliers["q_high"].mean(), outliers["t2_high"].mean()
    usual = 1 - outliers.attrs["level"]
    detail = (
        f"{q:.1%} fit the model badly (Q), and {t2:.1%} have extreme latents (T²). Of spectra "
        f"like the training rows, up to about {100 * usual:.2g}% would do each."
    )
    excess = pd.DataFrame({s: outliers[s] / outliers.attrs[f"{s}_limit"] for s in ("q", "t2")})
    for statistic, label in ("q", "Q"), ("t2", "T²"):
        worst = excess[statistic][excess[statistic] > 1].nlargest(WORST)
        listing = ", ".join(f"row {row} ({short(times)})" for row, times in worst.items())
        detail += f" The worst in {label}, in times its limit: {listing}." * bool(len(worst))
    far = outliers.index[excess.max(axis=1) > _FAR]
    found = Finding("note", "The spectra are like those that the model knows.", detail)
    if max(q, t2) > 3 * usual + 3 * (usual / len(outliers)) ** 0.5:
        found = Finding("warning", "Many spectra are unlike those that the model knows.", detail)
    elif len(far):
        headline = (
            f"{len(far):,} of the spectra {'are' if far[1:].size else 'is'} far from the model."
        )
        rows = ", ".join(map(str, far[:8])) + ", …" * (len(far) > 8)
        found = Finding(
            "warning", headline, f"Over {_FAR} times a limit: row {rows}. In all, {detail}"
        )
    caution = model.limits.caution()
    return [
        found,
        *[Finding("warning", "The outlier limits are rough.", f"Here {caution}.")] * bool(caution),
    ]


def _latents(count: int) -> str:
    return f"{count} latent{'s' * (count != 1)}"
