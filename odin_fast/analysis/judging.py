"""A verdict on each latent."""

from typing import Any

import numpy as np
import pandas as pd

from odin_fast.analysis import blocked, noise
from odin_fast.analysis.associating import association_of, usable
from odin_fast.analysis.survey import Array, Survey, latent_index, spreads, survey
from odin_fast.estimators.base import Estimator
from odin_fast.linear.polynomial import monomials

FOLLOWS, UNEXPLAINED, DEPENDENT, NOISE = "follows", "unexplained", "dependent", "noise"
_STRONG, _WORTH_NOTING = 0.7, 0.3  # correlations
_DETERMINED = 0.8  # held-out R²
_REFITS_AGREE = 0.8
_FEWEST_ROWS = 20
_MOST_BENT, _MOST_ROWS = 6, 20_000


def verdicts(
    model: Estimator, X: Any, known: Any = None, *, stability: pd.DataFrame | None = None
) -> pd.DataFrame:
    """Each latent's `verdict`, the first of these that holds, and its `reason` in plain words.

    - `"follows"`: it goes with the known `variable`, beyond what chance or shared drift would give.
    - `"dependent"`: it is a function of earlier latents, so it is a bend and no new cause.
    - `"noise"`: it is no stronger than the channels' own noise, or its pattern does not recur.
    - `"unexplained"`: it is stable, and none of these: a candidate dark variable.

    The evidence is in `correlation`, `r2_from_earlier`, `over_noise` (under 1 is noise),
    `recurrence` (between the halves of the run; under `by_chance` is noise) and `share` (of the variance, added linearly).

    Args:
        known: as for `association`.
        stability: what `stability` gave. Refits must then agree too, for a pattern to recur.
    """
    seen = survey(model, model._new_rows(X))
    links = association_of(seen.latents, usable(known, len(seen.latents)))
    return verdicts_of(seen, links, stability)


def verdicts_of(seen: Survey, links: pd.DataFrame, stability: pd.DataFrame | None) -> pd.DataFrame:
    count, k = seen.latents.shape
    if count < _FEWEST_ROWS:
        raise ValueError(f"a verdict needs at least {_FEWEST_ROWS} spectra, got {count}")
    table = pd.DataFrame(
        {
            "share": seen.shares(),
            "over_noise": noise.over_noise_floor(seen),
            "recurrence": noise.recurrence(seen),
            "by_chance": noise.chance_recurrence(seen),
            "refits": 1.0 if stability is None else stability.drop(columns="group").min(axis=1),
        },
        latent_index(k),
    )
    records: list[dict[str, Any]] = []
    for j, (label, evidence) in enumerate(table.iterrows()):
        earlier = [i for i, record in enumerate(records) if record["verdict"] != NOISE]
        own = links[links.index.get_level_values("latent") == label].droplevel("latent")
        own = own.iloc[np.argsort(-own["correlation"].abs().to_numpy(), kind="stable")]
        records.append(_judged(evidence, own, _r2_from(seen.latents, earlier, j)))
    return pd.DataFrame(records, table.index).join(table.drop(columns="refits"))


def _judged(evidence: pd.Series, links: pd.DataFrame, r2: float) -> dict[str, Any]:
    doubt = _doubt(evidence)
    # Aimless drift can mimic a slow variable, but not its quick changes.
    real = links[(links["changes"] == "quick") | ((links["changes"] == "slow") & (not doubt))]
    strong = real[real["correlation"].abs() >= _STRONG]
    variable, correlation = None, np.nan
    if len(strong):
        variable, correlation = strong.index[0], strong["correlation"].iloc[0]
        verdict, reason = FOLLOWS, _following(strong)
    elif r2 >= _DETERMINED:
        verdict = DEPENDENT
        reason = (
            f"Earlier latents predict it (R² = {r2:.2f} on held-out blocks), so it describes a "
            "bend in their effect and not a new cause."
        )
    elif doubt:
        verdict, reason = NOISE, doubt
    else:
        verdict = UNEXPLAINED
        reason = (
            "Its pattern stands above the noise and recurs in both halves of the data, but no "
            f"known variable accounts for it. {_hints(links, real)}"
        ).strip()
    return {
        "verdict": verdict,
        "variable": variable,
        "reason": reason,
        "correlation": correlation,
        "r2_from_earlier": r2,
    }


def _doubt(evidence: pd.Series) -> str:
    if evidence["over_noise"] <= 1:
        return "It is no stronger than independent noise in the channels would be."
    if evidence["recurrence"] < evidence["by_chance"]:
        return (
            "Its pattern does not recur in both halves of the data: it is too weak, aimless drift, "
            "or something that happened only once."
        )
    if evidence["refits"] < _REFITS_AGREE:
        return f"Fitting again gives another pattern (agreement {evidence['refits']:.2f})."
    return ""


def _following(strong: pd.DataFrame) -> str:
    (name, link), *others = strong.iterrows()
    reason = f"Its correlation with {name} is {link['correlation']:.2f}."
    if others:
        reason += f" It also goes with {', '.join(str(other) for other, _ in others)}."
    if link["confounded"] and link["changes"] == "slow":
        reason += (
            f" But {name} is confounded with time, so anything else that changed as steadily "
            "would look the same."
        )
    return reason


def _hints(links: pd.DataFrame, real: pd.DataFrame) -> str:
    if not len(links) or abs(r := links["correlation"].iloc[0]) < _WORTH_NOTING:
        return ""
    if (name := links.index[0]) in real.index:
        return f"It goes in part with {name} (r = {r:.2f})."
    return f"It correlates with {name} (r = {r:.2f}), but chance or shared drift could give that."


def _r2_from(latents: Array, earlier: list[int], j: int) -> float:
    z = latents[:: len(latents) // _MOST_ROWS + 1]
    spread = spreads(z)
    if not earlier or spread[j] == 0:
        return np.nan
    z = (z - z.mean(0)) / np.where(spread > 0, spread, 1)
    bent = z[:, earlier[:_MOST_BENT]]
    terms = [bent[:, list(term)].prod(1) for term in monomials(bent.shape[1], len(z))]
    features = np.column_stack([*terms, z[:, earlier[_MOST_BENT:]]])
    return float(1 - blocked.held_out_errors(features, z[:, j], [features.shape[1]])[0])
