"""Statistics that stay honest when neighbouring rows are near copies of each other."""

import numpy as np

from odin_fast.analysis.survey import Array

_FOLDS = 5
_GAP = 0.02
_BLOCKS = 20
# Far above the usual 2: differencing correlates neighbours, and many pairs are tested.
_QUICK_T, _SLOW_T = 8.0, 6.0


def held_out_errors(features: Array, values: Array, widths: list[int]) -> Array:
    """The mean squared error of regressing `values` on the first so many features.

    Each fifth of the rows is predicted from the others, less a gap of 2% on each side.
    """
    count, spread = len(values), features.std(0)
    standard = (features - features.mean(0)) / np.where(spread > 0, spread, 1)
    table = np.column_stack([np.ones(count), standard, values - values.mean()])
    whole, gap, squares = table.T @ table, int(_GAP * count), np.zeros(len(widths))
    for fold in range(_FOLDS):
        start, stop = count * fold // _FOLDS, count * (fold + 1) // _FOLDS
        near = table[max(start - gap, 0) : stop + gap]
        products = whole - near.T @ near
        for place, width in enumerate(np.add(widths, 1)):
            slopes = np.linalg.lstsq(products[:width, :width], products[:width, -1], 1e-12)[0]
            misses = table[start:stop, -1] - table[start:stop, :width] @ slopes
            squares[place] += misses @ misses
    return squares / count


def cosine(first: Array, second: Array) -> float:
    size = np.linalg.norm(first) * np.linalg.norm(second)
    return float(np.clip(first @ second / size, -1, 1)) if size > 0 else 0.0


def correlation(first: Array, second: Array) -> float:
    return cosine(first - first.mean(), second - second.mean())


def shared_changes(first: Array, second: Array) -> str:
    """Whether two series move together beyond chance: in their "quick" changes from row to row,
    only in their "slow" ones from block to block, or in "none".

    Two unrelated random walks often correlate strongly, but their changes do not.
    """
    sign = np.sign(correlation(first, second))
    if sign * _t(np.diff(first, 2), np.diff(second, 2)) >= _QUICK_T:
        return "quick"
    blocks = min(_BLOCKS, len(first))
    steps = (np.diff([b.mean() for b in np.array_split(s, blocks)]) for s in (first, second))
    return "slow" if sign * _t(*steps) >= _SLOW_T else "none"


def trend_share(values: Array, times: Array) -> float:
    """The share of the variance that a cubic in time explains, beyond what chance would give it."""
    misses = values - np.polynomial.Polynomial.fit(times, values, 3)(times)
    return float(1 - misses.var(ddof=4) / values.var(ddof=1))


def _t(first: Array, second: Array) -> float:
    r = cosine(first, second)
    return float(r * np.sqrt((len(first) - 1) / max(1 - r * r, 1e-12)))
