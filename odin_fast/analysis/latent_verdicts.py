"""A verdict on each latent."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from odin_fast.analysis import blocked, explaining, noise
from odin_fast.analysis.associating import association_of, usable
from odin_fast.analysis.inputs import Fitted, subject
from odin_fast.analysis.one_pass import Array, Survey, latent_index, survey
from odin_fast.analysis.order import Declared, Order
from odin_fast.analysis.row_names import Namer
from odin_fast.rows.splitter import Arrangement

FOLLOWS, UNEXPLAINED, DEPENDENT, NOISE = "follows", "unexplained", "dependent", "noise"
_STRONG, _WORTH_NOTING = 0.7, 0.3  # correlations: half of a latent's variance, and a tenth
THE_MEAN = "each spectrum's mean"
_ONLY, _CLOSE = 0.97, 0.9  # correlations: with that mean, and with a variable that is its cause
DETERMINED = 0.8  # held-out R²
# Of a solved latent's coordinate, what earlier ones leave. Where it only mends their bend that was
# under 0.005 in simulations. For stars' metal content, beneath their temperature, it is 0.04.
_LEAST_NEW = 0.015
_SMOOTH, _GRAINY = 0.8, 0.5  # correlations between neighbours: how much of a latent they share
_REFITS_AGREE = 0.8  # a cosine
_FEWEST_ROWS = 20


class _Evidence(NamedTuple):
    values: Array  # along the line
    pattern: Array
    links: pd.DataFrame  # by variable, the strongest first
    r2_from_earlier: float
    beneath: dict[str, float]  # if that is high, as `beneath_the_bend` gives it
    new_share: float  # of its coordinate, in a solved model; or 1
    over_noise: float
    recurs: bool
    smoothness: float  # its correlation between neighbours on the line
    are_neighbours_alike: bool  # as an earlier latent shows
    refits: float
    anchor_error: float  # NaN for a free latent
    with_mean: float  # its correlation with the spectra's means, if it has their shape; or 0
    order: Order
    name_of: Namer

    @property
    def is_grainy(self) -> bool:
        return self.are_neighbours_alike and self.smoothness < _GRAINY


def verdicts(
    model: Fitted,
    X: Any,
    known: Any = None,
    *,
    given: Any = None,
    weights: Any = None,
    stability: pd.DataFrame | None = None,
    groups: Any = None,
    arrangement: Arrangement = None,
) -> pd.DataFrame:
    """Says what each latent is: a table of its `verdict`, and the `reason` in plain words.

    - `"follows"`: it goes with the known `variable`, beyond what chance or shared drift would give;
      or what earlier latents leave of it does; or it only follows each spectrum's mean.
    - `"dependent"`: it is mostly a function of earlier latents, as PCA's are where spectra bend; or
      what little is left of such a bend. A weak cause may lie beneath: see `dark_variables`.
    - `"noise"`: it is no stronger than the channels' own noise, or its pattern does not recur.
    - `"unexplained"`: it is stable, and none of these. It may still be a curved effect or a mixture
      of other causes, which `dark_variables` can tell. A `variable` here is one that it correlates
      with strongly, but not beyond doubt.

    The evidence is in `r2_from_earlier`, `over_noise` (under 1 is noise), `recurrence` (between
    the halves of the data; under `by_chance` is noise) and `share` (of the variance).

    Args:
        known: as for `association`; by default the labels that `read` found.
        stability: what `stability` gave. Refits must then agree too, for a pattern to recur.
        groups, arrangement: as for `ODIN.fit`. No verdict on unordered rows depends on their order.

    Example:
        >>> from odin_fast import LinearODIN, analysis, data
        >>> run = data.simulate_nv(200)
        >>> model, known = LinearODIN(2).fit(run.values), {"laser": run.intensity}
        >>> analysis.verdicts(model, run.values, known)["verdict"].to_dict()
        {'z1': 'follows', 'z2': 'unexplained'}
    """
    model, X = subject(model, X)
    seen = survey(model, X, given, weights, Declared(known, groups, arrangement))
    columns = usable(known, X, len(seen.latents))
    links = association_of(seen.latents, columns, seen.order)
    return verdicts_of(seen, columns, links, stability)


def verdicts_of(
    seen: Survey,
    known: dict[str, Array],
    links: pd.DataFrame,
    stability: pd.DataFrame | None,
) -> pd.DataFrame:
    (count, k), model = seen.latents.shape, seen.estimator
    if count < _FEWEST_ROWS:
        raise ValueError(f"a verdict needs at least {_FEWEST_ROWS} spectra, got {count}")
    over_noise, recurrence = noise.over_noise_floor(seen), noise.recurrence(seen)
    by_chance, patterns = noise.chance_recurrence(seen), seen.innovations
    refits = np.ones(k) if stability is None else stability.drop(columns="group").min(axis=1).array
    anchor_errors = np.full(k, np.nan)
    if (anchors := getattr(model, "anchors", None)) is not None:
        anchor_errors[list(anchors)] = model.anchor_errors_

    solved = seen.model.codec.innovations
    new_shares = np.ones(k) if solved is None else solved.new_shares().numpy()

    line, modes = seen.order.rows, seen.modes() * seen.model.affine.scale.numpy()
    latents, known = seen.latents[line], {name: values[line] for name, values in known.items()}
    smoothness = [blocked.correlation(z[1:], z[:-1]) for z in latents.T.copy()]
    records: list[tuple[str, str, str, float]] = []
    for j, label in enumerate(latent_index(k)):
        earlier = [i for i, (verdict, *_) in enumerate(records) if verdict != NOISE]
        own = links[links.index.get_level_values("latent") == label].droplevel("latent")
        r2 = explaining.r2_from_latents(latents, earlier, j)
        evidence = _Evidence(
            latents[:, j].copy(),
            patterns[j],
            own.iloc[np.argsort(-own["correlation"].abs().to_numpy(), kind="stable")],
            r2,
            explaining.beneath_the_bend(latents, earlier, j, known, seen.order.times)
            if r2 >= DETERMINED
            else {},
            float(new_shares[j]),
            over_noise[j],
            recurrence[j] >= by_chance,
            smoothness[j],
            max(smoothness[:j], default=0) >= _SMOOTH,
            refits[j],
            anchor_errors[j],
            _with_the_mean(seen, j, modes[j]),
            seen.order,
            seen.name_of,
        )
        records.append((*_judged(evidence, known), evidence.r2_from_earlier))
    table = pd.DataFrame(
        records, latent_index(k), ["verdict", "variable", "reason", "r2_from_earlier"]
    )
    return table.assign(
        over_noise=over_noise, recurrence=recurrence, by_chance=by_chance, share=seen.shares()
    )


def _with_the_mean(seen: Survey, j: int, mode: Array) -> float:
    """Any latent moves the mean a little. This one must be an offset or a gain."""
    flat, gain = (abs(blocked.cosine(mode, shape)) for shape in (np.ones_like(mode), seen.mean))
    if flat < 0.5 or max(flat, gain) < 0.9:
        return 0
    return blocked.correlation(seen.latents[:, j], seen.row_means)


def _judged(evidence: _Evidence, known: dict[str, Array]) -> tuple[str, str, str]:
    """The verdict, the variable and the reason."""
    links, event = evidence.links, _event(evidence)
    doubt = _doubt(evidence, event)
    # Aimless drift can mimic a slow variable, but not its ups and downs.
    convincing = ("quick",) if doubt else ("quick", "slow")
    real = links[links["changes"].isin(convincing)]
    anchored = ""
    if evidence.anchor_error < evidence.values.std():
        anchored = f" It was trained to, and the fit put its error at {evidence.anchor_error:.3g}."

    is_the_mean = abs(evidence.with_mean) >= _ONLY and not (event or doubt or anchored)
    if len(strong := real[real["correlation"].abs() >= (_CLOSE if is_the_mean else _STRONG)]):
        return FOLLOWS, strong.index[0], _following(strong, evidence.order) + anchored
    if anchored:
        return FOLLOWS, "its anchor", anchored.strip()
    if evidence.r2_from_earlier >= DETERMINED:
        return _bend(evidence)
    strongest_first = {name: known[name] for name in links.index}
    joint = explaining.from_variables(evidence.values, strongest_first, evidence.order.times)
    if joint.r2 >= DETERMINED and joint.changes in convincing:
        reason = (
            f"It is a {'mixture' if joint.names[1:] else 'curved function'} of "
            f"{' and '.join(joint.names)} (R² = {joint.r2:.2f} on held-out blocks)."
        )
        return FOLLOWS, joint.names[0], reason
    if doubt:
        return NOISE, "", doubt
    if evidence.new_share < _LEAST_NEW:
        reason = f"Earlier latents predict {1 - evidence.new_share:.1%} of what varies along it"
        return DEPENDENT, "", f"{reason}, so it probably only mends their bend."
    if is_the_mean:
        return FOLLOWS, THE_MEAN, _following_the_mean(evidence, real)
    return UNEXPLAINED, *_unexplained(evidence, real, event)


def _bend(evidence: _Evidence) -> tuple[str, str, str]:
    """A strong cause's bend may make up most of a latent that also carries a weak cause."""
    reason = f"Earlier latents predict it (R² = {evidence.r2_from_earlier:.2f} on held-out blocks)"
    name, r = max(evidence.beneath.items(), key=lambda link: abs(link[1]), default=("", 0))
    if abs(r) >= _STRONG:
        return (
            FOLLOWS,
            name,
            f"{reason}, but what they leave has a correlation of {r:.2f} with {name}.",
        )
    return DEPENDENT, "", f"{reason}, so it mostly adds detail to their effect."


def _event(evidence: _Evidence) -> str:
    """Something that happens once, and so cannot recur."""
    order, in_time = evidence.order, evidence.order.times.argsort(kind="stable")
    values, rows = evidence.values[in_time], order.rows[in_time]
    if order.kind == "unordered":
        return ""
    if stretch := blocked.episode(values):
        where = "between {} and {}".format(*map(evidence.name_of, rows[list(stretch)]))
        return f"lies almost wholly {'in one patch' if order.kind == 'image' else where}"
    step = blocked.step_row(values) if order.kind == "series" else None
    return "" if step is None else f"jumps to another level near {evidence.name_of(rows[step])}"


def _doubt(evidence: _Evidence, event: str) -> str:
    squares = np.square(evidence.values - evidence.values.mean())
    # Among a few spectra, the largest has much of the variance by chance.
    if squares.max() > max(0.5, 15 / len(squares)) * squares.sum():
        name = evidence.name_of(evidence.order.rows[squares.argmax()])
        return f"It is mostly one spectrum, {name}, with {squares.max() / squares.sum():.0%} of it."
    if evidence.over_noise <= 1:
        return "It is no stronger than independent noise in the channels would be."
    if evidence.over_noise <= noise.CLEAR and evidence.is_grainy:
        return "It is hardly stronger than independent noise, and neighbours share little of it."
    if not evidence.recurs and not event:
        return (
            "Its pattern does not recur in both halves of the data: it is too weak, aimless drift, "
            "or something that happened only once."
        )
    if evidence.refits < _REFITS_AGREE:
        return f"Fitting again gives another pattern (agreement {evidence.refits:.2f})."
    return ""


def drifting_with(order: Order) -> str:
    is_measured = order.clock is not None or order.kind == "image"
    return f"{'is confounded' if is_measured else 'goes'} with {order.course}"


def _following(strong: pd.DataFrame, order: Order) -> str:
    (name, link), *others = strong.iterrows()
    reason = f"Its correlation with {name} is {link['correlation']:.2f}."
    if others:
        reason += f" It also goes with {', '.join(str(other) for other, _ in others)}."
    if link["confounded"] and link["changes"] == "slow":
        reason += (
            f" But {name} {drifting_with(order)}, so anything else that changed as steadily would "
            "look the same."
        )
    return reason


def _following_the_mean(evidence: _Evidence, real: pd.DataFrame) -> str:
    reason = (
        f"Its correlation with that is {evidence.with_mean:.3f}, so it is an overall offset or "
        "gain, which SNV would take out."
    )
    for name, r in real["correlation"][:1].items():
        reason += f" It also goes with {name} (r = {r:.2f})." * bool(abs(r) >= _WORTH_NOTING)
    return reason


def _unexplained(evidence: _Evidence, real: pd.DataFrame, event: str) -> tuple[str, str]:
    order, energy = evidence.order, np.sort(np.square(evidence.pattern))
    is_clear = evidence.over_noise > noise.CLEAR
    reason = (
        f"It stands {'well' if is_clear else 'only just'} above the noise, and "
        f"{event or 'recurs in both halves of the data'}."
    )
    if order.kind == "image" and evidence.is_grainy:
        reason = (
            "It is more than independent noise, but its map is grainy, and may be largely noise: "
            f"neighbouring pixels correlate at only {evidence.smoothness:.2f}."
        )
    if len(energy) > 10 and energy[-2:].sum() > 0.9 * energy.sum():
        reason += " It lies in one or two channels: a sharp line, its noise, or a bad pixel."
    if order.clock is not None and is_clear and evidence.smoothness >= _SMOOTH and not event:
        reason += " It changes smoothly with time."
    for name, r in evidence.links["correlation"][:1].items():
        if abs(r) >= _STRONG and name not in real.index and name not in order.time_names:
            doubt = "but chance or shared drift could give that"
            return name, f"{reason} It correlates with {name} (r = {r:.2f}), {doubt}."
    for name, r in real["correlation"][:1].items():
        if abs(r) >= _WORTH_NOTING:
            reason += f" It goes in part with {name} (r = {r:.2f})."
    return "", reason
