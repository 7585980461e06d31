"""What a report says, in plain words."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from odin_fast.analysis import dark, noise
from odin_fast.analysis.explaining import shares_explained
from odin_fast.analysis.known import Known
from odin_fast.analysis.latent_verdicts import (
    DEPENDENT,
    DETERMINED,
    FOLLOWS,
    NOISE,
    UNEXPLAINED,
    drifting_with,
)
from odin_fast.analysis.one_pass import Array, Survey, standardised
from odin_fast.analysis.order import Order
from odin_fast.analysis.page import Finding, short
from odin_fast.estimators.base import Estimator, chain_of
from odin_fast.estimators.gaps import filled_in
from odin_fast.estimators.principal import PrincipalEstimator
from odin_fast.preprocessing.running import repairs
from odin_fast.rows.source import Rows, evenly

_REAL_GAIN = 0.1  # of the error; less is not worth a harder model
_FAR = 4  # times a limit
_MOST_TOLD = 12  # latents whose reasons are given
WORST = 3  # spectra that are named
_TOLD_APART = 0.9  # an area under the ROC curve
BARELY, _PREDICTED = 0.2, 0.5  # held-out R²
_HEADLINES = {  # of one latent, and of several
    UNEXPLAINED: ("is stable, and unexplained", "are stable, and unexplained"),
    DEPENDENT: ("is a function of earlier latents", "are functions of earlier latents"),
    NOISE: ("is noise", "are noise"),
}
_OF_QUANTITIES = (
    "The latents predict {}.",
    "The latents predict {} only in part.",
    "A linear regression on the latents fails to predict {}.",
    "A prediction of {} cannot be tested.",
)
_METHOD = "The figures are a linear regression's, on held-out blocks of rows."


def on_latents(verdicts: pd.DataFrame) -> list[Finding]:
    """One for all the latents of which the same is said."""
    alike = defaultdict(list)
    for number, row in enumerate(verdicts.itertuples(), 1):
        alike[row.verdict, *_headlines(row)].append(number)
    findings = []
    for (verdict, one, several), numbers in alike.items():
        reasons = {n: verdicts["reason"].iloc[n - 1] for n in numbers[:_MOST_TOLD]}
        if numbers[1:]:
            found = f"Latents {_spans(numbers)} {several}.", _merged(reasons)
        else:
            found = f"Latent {numbers[0]} {one}.", reasons[numbers[0]]
        findings.append(Finding(verdict, *found))
    return findings


def _headlines(row: Any) -> tuple[str, str]:
    if row.verdict == FOLLOWS:
        return f"follows {row.variable}", f"follow {row.variable}"
    if row.verdict == NOISE and row.over_noise > noise.CLEAR:
        return "does not repeat, so do not rely on it", "do not repeat, so do not rely on them"
    if row.verdict == NOISE and row.over_noise > 1:
        return "is mostly noise", "are mostly noise"
    if row.verdict == DEPENDENT and not row.r2_from_earlier >= DETERMINED:
        return "probably only mends an earlier bend", "probably only mend an earlier bend"
    if row.variable:
        return (
            f"is stable, and may follow {row.variable}",
            f"are stable, and may follow {row.variable}",
        )
    return _HEADLINES[row.verdict]


def _merged(reasons: dict[int, str]) -> str:
    """Each sentence once, with the latents that it is true of."""
    owners, sentences = defaultdict(list), []
    for number, reason in reasons.items():
        for sentence in re.split(r"(?<=\.) (?=Its? |But )", reason):
            owners[sentence].append(number)
    for sentence, numbers in owners.items():
        names = _spans(numbers, "z")
        if sentence.startswith("It "):
            sentences.append("Each of " * bool(numbers[1:]) + names + sentence.removeprefix("It"))
        else:
            sentences.append(f"{names}: {sentence}")
    return " ".join(sentences)


def _spans(numbers: list[int], prefix: str = "") -> str:
    """Such as "2, 3 and 5 to 9"."""
    parts = []
    for span in np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1):
        names = [f"{prefix}{number}" for number in span]
        parts += [f"{names[0]} to {names[-1]}"] if names[2:] else names
    return _and(parts)


def _and(parts: Iterable[str]) -> str:
    *others, last = parts
    return f"{', '.join(others)} and {last}" if others else last


def on_rows(order: Order) -> str:
    """How they were taken, for the tests and the names."""
    sentence = {
        "series": "Neighbouring rows are held out together, in case they are alike.",
        "unordered": "The order of the rows is taken to mean nothing.",
        "image": "Rows are an image's pixels, and blocks of them are tiles.",
    }[order.kind]
    sentence += " Groups and replicates stay together." * order.has_groups
    return f"{sentence} Rows and columns count from 0."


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


def on_pca(model: Estimator, errors: pd.DataFrame | None) -> Finding:
    if isinstance(model, PrincipalEstimator):
        return Finding(
            "note",
            "This model is PCA.",
            "Its latents are the principal components of the rows that it was fitted to.",
        )
    if errors is None:
        detail = "The fit held no rows out. Give new ones to analysis.prefix_errors."
        return Finding("note", "The model was not compared with PCA.", detail)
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
    rows = "rows that the fit held out"
    if ratios[best] > 1 - _REAL_GAIN:
        headline = "PCA does better." if worse else "PCA does as well."
        detail = (
            f"However many latents are used, the model gains under {_REAL_GAIN:.0%} in mean "
            f"squared error on {rows}, so the simpler model would serve.{worse}"
        )
        return Finding("warning", headline, detail)
    headline = "The model beats PCA only in part." if worse else "The model beats PCA."
    detail = (
        f"The gain is greatest with {_latents(best)}: on {rows}, the mean squared error is "
        f"{1 - ratios[best]:.0%} lower than PCA's."
    )
    if (last := len(ratios)) != best and not (worse and worst == last):
        gain = 1 - ratios[last]
        outcome = f"it is {gain:.0%} lower" if gain >= _REAL_GAIN else "PCA does as well"
        detail += f" With all {last}, {outcome}."
    return Finding("warning" if worse else "note", headline, detail + worse)


def on_variables(seen: Survey, links: pd.DataFrame, known: Known) -> list[Finding]:
    grouped = {column for columns in known.classes.values() for column in columns}
    names = [name for name in dark.causes_among(known.columns, seen) if name not in grouped]
    findings = _on_quantities({name: links.loc[name] for name in names}, seen.order)
    for name, columns in known.classes.items():
        members = {c.removeprefix(f"{name} = "): known.columns[c] for c in columns}
        findings.append(_on_classes(name, members, seen.latents))
    if known.left_out:
        detail = " ".join(f"{name}: {reason}." for name, reason in known.left_out.items())
        findings.append(Finding("warning", f"Left out: {', '.join(known.left_out)}.", detail))
    if not known.columns:
        detail = "Give a table of them, such as temperatures, to see which latents follow them."
        findings.append(Finding("note", "No known variables were used.", detail))
    return findings


def _on_quantities(links: dict[str, pd.DataFrame], order: Order) -> list[Finding]:
    """One for all those that are predicted about as well."""
    alike: dict[str, dict[str, str]] = {headline: {} for headline in _OF_QUANTITIES}
    well, in_part, badly, untested = alike.values()
    drifting = []
    for name, own in links.items():
        enough = int(np.argmax(own["error"] <= 1.05 * own["error"].min()))
        error, r2, is_confounded = own.iloc[enough][["error", "r2", "confounded"]]
        figures = f"{name}: RMS error {short(error)} from {_latents(enough + 1)} (R² = {r2:.2f})."
        if np.isnan(r2):
            untested[name] = f"{name}: nearly all of its variation lies in one block."
        elif r2 < BARELY:
            excuse = f", but it {drifting_with(order)}, so the end blocks lie beyond the rest"
            badly[name] = f"{name}: R² = {r2:.2f}{excuse * bool(is_confounded)}."
        else:
            (well if r2 >= _PREDICTED else in_part)[name] = figures
        drifting += [name] * bool(is_confounded and r2 >= BARELY)
    findings = [
        Finding("note", headline.format(_and(told)), " ".join([*told.values(), _METHOD]))
        for headline, told in alike.items()
        if told
    ]
    if drifting:
        subject = drifting[0] if len(drifting) == 1 else f"Each of {_and(drifting)}"
        detail = "Anything else that changed as steadily would look the same in the spectra."
        if is_assumed := order.clock is None and order.kind == "series":
            detail = f"That matters if they are in the order of measurement. {detail}"
        headline = f"{subject} {drifting_with(order)}."
        findings.append(Finding("note" if is_assumed else "warning", headline, detail))
    return findings


def _on_classes(name: str, members: dict[str, Array], latents: Array) -> Finding:
    areas = pd.Series({kind: _best_area(column, latents) for kind, column in members.items()})
    told = areas[areas >= _TOLD_APART].sort_values(ascending=False)
    headline = f"The latents pick out {len(told)} of the {len(areas)} classes of {name}."
    shares = shares_explained(latents, list(members.values()))
    detail = (
        f"The classes account for {shares.max():.0%} of the variance of z{shares.argmax() + 1}. "
        f"To be picked out takes an AUC of {_TOLD_APART} on this data: the chance that a member "
        "scores above a spectrum from the other classes, on one latent or a linear mix of them."
    )
    listing = ", ".join(f"{kind} ({area:.2f})" for kind, area in told.items())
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


def on_dark_variables(
    seen: Survey, hidden: dark.DarkVariables | None, known: dict[str, Array]
) -> Finding:
    if hidden is None:
        return Finding(
            "note", "Dark variables were not sought.", f"That takes {dark.FEWEST_ROWS} spectra."
        )
    causes = (
        "the known variables"
        if dark.causes_among(known, seen)
        else _and(f"z{j + 1}" for j in dark.strong_latents(seen))
    )
    meaning = (
        f"A dark variable is a pattern that is left once the straight and curved effects of "
        f"{causes} are regressed out, and is neither noise nor a function of those."
    )
    if not (count := len(hidden.modes)):
        caveat = "The search misses one that does not stand out from the rest of what is left."
        return Finding(
            "note", "The search found no sign of a dark variable.", f"{meaning} {caveat}"
        )
    headline = f"The search found {count} dark variable{'s' * (count > 1)}"
    headline += ", and stops there." if count == dark.MOST else "."
    unit = f" {hidden.modes.attrs.get('axis_unit', '')}".rstrip()
    with_latents = hidden.scores.T @ standardised(seen.latents) / len(seen.latents)
    for (name, mode), own in zip(hidden.modes.iterrows(), np.abs(with_latents), strict=True):
        peak = mode.abs().idxmax()
        place = f"{peak:.4g}{unit}" if isinstance(peak, float) else f"channel {peak}"
        like = f"z{own.argmax() + 1} (|r| = {own.max():.2f})"
        meaning += f" {name} is largest at {place}, and the latent most like it is {like}."
    return Finding("dark", headline, meaning)


def excess_of(outliers: pd.DataFrame) -> pd.DataFrame:
    """The flagged rows' Q and T², in times their limits, the worst first."""
    flagged = outliers[outliers["q_high"] | outliers["t2_high"]]
    excess = pd.DataFrame({s: flagged[s] / outliers.attrs[f"{s}_limit"] for s in ("q", "t2")})
    return excess.loc[excess.max(axis=1).sort_values(ascending=False, kind="stable").index]


def on_outliers(seen: Survey, outliers: pd.DataFrame | None) -> Finding:
    """An alarm, if so many are flagged that the model may not suit the data."""
    if outliers is None:
        detail = "The model was saved without limits; fit it again to get them."
        return Finding("note", "Outliers were not checked.", detail)
    excess, count, usual = excess_of(outliers), len(outliers), 1 - outliers.attrs["level"]
    q, t2 = outliers["q_high"].sum(), outliers["t2_high"].sum()
    detail = "None is over a limit."
    if len(excess):
        detail = (
            f"Over a limit: {len(excess):,} of the {count:,}, with {q:,} for a bad fit (Q) and "
            f"{t2:,} for extreme latents (T²). The worst: "
            f"{_and(map(seen.name_of, excess.index[:WORST]))}."
        )
    detail += (
        f" Up to about {100 * usual:.2g}% of new spectra like the training rows would be over "
        "each limit, and usually fewer of those rows themselves."
    )
    # Three times the usual share, beyond three standard errors: the limits are estimates too.
    if max(q, t2) / count > 3 * usual + 3 * (usual / count) ** 0.5:
        share = len(excess) / count
        headline = (
            f"{'Most' if share > 0.5 else 'Many'} spectra are unlike those that the model knows: "
            f"{share:.0%} are outliers."
        )
        return Finding("alarm", headline, f"{detail} The latents may mean something else in them.")
    if far := int((excess.max(axis=1) > _FAR).sum()):
        headline = f"{far:,} of the spectra {'are' if far > 1 else 'is'} far from the model."
        return Finding("warning", headline, f"That is over {_FAR} times a limit. {detail}")
    return Finding("note", "The spectra are like those that the model knows.", detail)


def on_limits(seen: Survey) -> list[Finding]:
    caution = seen.model.limits and seen.model.limits.caution()
    return [Finding("warning", "The outlier limits are rough.", f"Here {caution}.")] * bool(caution)


def _latents(count: int) -> str:
    return f"{count} latent{'s' * (count != 1)}"
