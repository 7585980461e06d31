"""Chooses the number of latents from held-out errors, and says why.

A latent counts if it takes a worthwhile share off the error that is left, as did those just before
it; or if it stands apart from all later ones, as the last one above a floor of noise does.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from odin_fast.linear import pca, pca_check
from odin_fast.linear.pca import Array
from odin_fast.linear.scatter import Standardised
from odin_fast.rows.splitter import Splitter

_FIRST_TRIED, _MOST_TRIED = 32, 128
_WORTHWHILE = 0.1
_APART, FEWEST_LATER = 3.0, 3
# Of a coordinate's variance, what must be new. In simulations a cause has over 0.15 of it, and the
# misfit of the earlier latents' bend under 0.03.
LEAST_NEW = 0.06
_ROUNDING = 1e-11  # of the variance


class Count(NamedTuple):
    k: int
    reason: str
    errors: Array  # of a row, from 0 latents up to all that were tried


def by_held_out_error(scatter: Standardised, splitter: Splitter, seed: int) -> Count:
    width, tried = scatter.rows.width, _FIRST_TRIED
    most = max(min(_MOST_TRIED, width, scatter.rows.total // 2), 1)
    while True:
        tried = min(tried, most)
        # Components in the noise converge slowly, and need not: any of them gains as little.
        summary = pca.solve(scatter, tried, pca.Solving("krylov", 1e-3, 10, seed)).summary
        checked = pca_check.of_all_rows(scatter, splitter, summary, tried)[0]
        errors = pca_check.summed_errors(np.c_[np.zeros(len(checked)), checked])
        count = _count(errors, width)
        # Many components of like strength each take little, and may end beyond those tried.
        is_flat = errors[count.k] > 0.5 * errors[0] > errors[-1] / (1 - tried / (width + 1))
        if tried == most or not is_flat:
            return count
        tried *= 2


def with_bends(linear: Count, solved: Array, errors: Array, new_shares: Array, width: int) -> Count:
    """Up to the last of the solve's latents that counts, and is not just the misfit of a bend.

    It goes by the solve's own errors. In the stated `errors`, noise gains next to nothing, and one
    such latent would stand apart from the rest by chance.
    """
    is_worthwhile, is_apart = _counting(solved, width)
    counted = np.flatnonzero(((is_worthwhile | is_apart) & (new_shares > LEAST_NEW))[: linear.k])
    k, last = int(counted.max(initial=0)) + 1, min(linear.k, len(new_shares))
    if k == linear.k:
        return linear
    reason = (
        f"PCA would need {linear.k}, but each latent past {k} only mends a bend, or gains little. "
        f"The cross-validated error is {_percent(errors[k] / errors[0])} of the variance, and "
        f"{_percent(errors[last] / errors[0])} with {last}."
    )
    return Count(k, reason, errors)


def _counting(errors: Array, width: int) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Which latents are worthwhile, and which stand apart."""
    gains, left, tried = -np.diff(errors), errors[:-1], len(errors) - 1
    is_real, is_apart = left > _ROUNDING * errors[0], np.zeros(tried, bool)
    of_noise = 1 / (width - np.arange(tried))  # even a direction of white noise takes its share
    least = np.minimum(2 * of_noise, (1 + of_noise) / 2).clip(min=_WORTHWHILE)
    for j in range(tried - (1 if tried == width else FEWEST_LATER)):
        is_apart[j] = gains[j] > _APART * gains[j + 1 :].max()
    return is_real & (gains > least * left), is_real & is_apart


def _count(errors: Array, width: int) -> Count:
    (is_worthwhile, is_apart), tried = _counting(errors, width), len(errors) - 1
    is_real = errors[:-1] > _ROUNDING * errors[0]
    shares = np.divide(-np.diff(errors), errors[:-1], out=np.zeros(tried), where=is_real)
    misses = ~np.r_[is_worthwhile, False, False]
    in_a_row = int(np.flatnonzero(misses[:-1] & misses[1:])[0])  # bar single misses
    k = max(in_a_row, int(np.flatnonzero(is_apart).max(initial=-1)) + 1)
    if k == 0:
        reason = (
            f"None of the first {tried} latents stands out. Together they take "
            f"{_percent(1 - errors[-1] / errors[0] if errors[0] else 0)} off the held-out error, "
            f"and as many directions of white noise would take {_percent(tried / width)}."
        )
        return Count(1, reason, errors)
    reason = f"Latent {k} takes {_percent(shares[k - 1])} off the held-out error"
    if k == tried:
        reason += ", and no more were tried"
    elif not is_real[k]:
        reason += ", and only rounding is left"
    elif k > in_a_row:
        reason += f", over {_APART:g} times what any of the next {tried - k} takes"
    elif k + 1 == width:
        reason += ", and one more would be all the channels"
    else:
        reason += f", and the next only {_percent(shares[k])} of what is left"
    return Count(k, f"{reason}.", errors)


def _percent(share: float) -> str:
    return f"{float(f'{100 * share:.3g}'):g}%"
