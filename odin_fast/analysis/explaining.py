"""How much of a latent a polynomial in other things predicts, on held-out blocks."""

from typing import NamedTuple

import numpy as np

from odin_fast.analysis import blocked
from odin_fast.analysis.one_pass import Array, spreads, standardised
from odin_fast.linear.polynomial import monomials
from odin_fast.rows.source import evenly

_MOST_ROWS, _FEWEST_ROWS = 20_000, 20
_MOST_BENT = 6  # columns; a cubic in more has too many terms to fit
_BLUR = 0.07  # standard deviations
_MORE_THAN_A_TRACE = 0.03  # of a latent's variance


class Joint(NamedTuple):
    r2: float = np.nan
    changes: str = "none"
    names: tuple[str, ...] = ()  # the variables that matter, the most important first


def r2_from_latents(latents: Array, earlier: list[int], j: int) -> float:
    z = _sampled(latents)
    if not earlier or spreads(z)[j] == 0:
        return np.nan
    # Every latent leaks a trace of the others. Beside a two-level latent, a polynomial could
    # magnify that trace into a perfect prediction; a little noise hides it.
    blur = _BLUR * np.random.default_rng(0).standard_normal((len(z), len(earlier)))
    return _r2(_terms(standardised(z[:, earlier]) + blur), z[:, j])


def beneath_the_bend(
    latents: Array, earlier: list[int], j: int, known: dict[str, Array], times: Array
) -> dict[str, float]:
    """The correlations of what the earlier latents leave of one, with each variable whose ups and
    downs it shares."""
    z, found = _sampled(latents), {}
    left = z[:, j] - _fitted(_terms(standardised(z[:, earlier])), z[:, j])
    if left.var() < _MORE_THAN_A_TRACE * z[:, j].var():
        return {}
    for name, column in known.items():
        rows = np.isfinite(values := _sampled(column))
        pair = left[rows], values[rows]
        if (
            rows.sum() >= _FEWEST_ROWS
            and blocked.shared_changes(*pair, _sampled(times)[rows]) == "quick"
        ):
            found[name] = blocked.correlation(*pair)
    return found


def from_variables(latent: Array, known: dict[str, Array], times: Array) -> Joint:
    """Adds variables one at a time, while each raises R² by 0.05."""
    latent, known = _sampled(latent), {n: _sampled(known[n]) for n in list(known)[:_MOST_BENT]}

    def problem(names: tuple[str, ...]) -> tuple[Array, Array]:
        columns = np.column_stack([known[name] for name in names])
        rows = np.isfinite(columns).all(1)
        enough = rows.sum() >= _FEWEST_ROWS
        return _terms(standardised(columns[rows])) if enough else columns[:0], latent[rows]

    chosen: tuple[str, ...] = ()
    best = 0.0
    while rest := [name for name in known if name not in chosen]:
        scores = np.nan_to_num([_r2(*problem((*chosen, name))) for name in rest])
        if scores.max() < best + 0.05:
            break
        chosen, best = (*chosen, rest[scores.argmax()]), scores.max()
    if not chosen:
        return Joint()
    terms, values = problem(chosen)
    times = _sampled(times)[np.isfinite([known[name] for name in chosen]).all(0)]
    return Joint(best, blocked.shared_changes(values, _fitted(terms, values), times), chosen)


def shares_explained(latents: Array, columns: list[Array]) -> Array:
    """Of each latent's variance, by a straight line in one variable, or by its classes' means."""
    table = np.column_stack([_sampled(column) for column in columns])
    rows = np.isfinite(table).all(1)
    if not rows.any():
        return np.zeros(latents.shape[1])
    return np.asarray(_fitted(table[rows], standardised(_sampled(latents)[rows])).var(0))


def _fitted(terms: Array, values: Array) -> Array:
    """By least squares on all the rows, about the means."""
    terms = terms - terms.mean(0)
    return np.asarray(terms @ np.linalg.lstsq(terms, values - values.mean(0), rcond=None)[0])


def _sampled(values: Array) -> Array:
    return values[evenly(len(values), _MOST_ROWS)]


def _terms(columns: Array) -> Array:
    bent = columns[:, :_MOST_BENT]
    products = [bent[:, list(term)].prod(1) for term in monomials(bent.shape[1], len(columns))]
    return np.column_stack([*products, columns[:, _MOST_BENT:]])


def _r2(terms: Array, values: Array) -> float:
    if not len(terms) or values.var() == 0:
        return np.nan
    return float(1 - blocked.held_out_errors(terms, values, [terms.shape[1]])[0] / values.var())
