"""Statistics that stay honest when neighbouring rows are near copies of each other."""

import itertools

import numpy as np
from scipy.signal import fftconvolve

from odin_fast.analysis.one_pass import Array
from odin_fast.rows.splitter import Numbers, Splitter

_FOLDS = 5
_GAP = 0.02  # of the rows, on each side of a fold, as its neighbours nearly copy it
_BLOCKS, _QUICK_BLOCKS = 20, (60, 200, 1000)
# In standard errors. Far above the usual 2: many pairs are tested, and differencing correlates
# neighbours.
_PLAIN_T, _QUICK_T, _SLOW_T = 4.0, 8.0, 6.0
_MOST_VALUES = 2**15  # more are averaged, which bounds the time
_FEWEST_INDEPENDENT = 12  # values; two drifts amount to about 5, however many rows they have


def held_out_errors(
    features: Array, values: Array, widths: list[int], places: Numbers | None = None
) -> Array:
    """The mean squared error of regressing `values` on the first so many features.

    Each fifth of the rows is predicted from the others, less a gap of 2% on each side. If
    those others hardly vary, as with classes in sorted order, the errors are NaN. Rows
    that share one of the sorted `places` stay together.
    """
    count, spread = len(values), features.std(0)
    standard = (features - features.mean(0)) / np.where(spread > 0, spread, 1)
    table = np.column_stack([np.ones(count), standard, values - values.mean()])
    whole, gap, squares = table.T @ table, int(_GAP * count), np.zeros(len(widths))
    # Whole stretches, as a slow variable could be interpolated across a short one.
    splitter = (
        Splitter.in_order(count)
        if places is None
        else Splitter(np.unique(places, return_inverse=True)[1])
    )
    edges = splitter.runs(_FOLDS).searchsorted(np.arange(_FOLDS + 1))
    for start, stop in itertools.pairwise(edges):
        if start == stop:
            continue
        near = table[max(start - gap, 0) : stop + gap]
        products = whole - near.T @ near
        if products[-1, -1] - products[0, -1] ** 2 / products[0, 0] < 0.05 * whole[-1, -1]:
            return np.full(len(widths), np.nan)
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


def shared_changes(first: Array, second: Array, times: Array) -> str:
    """Whether two series move together beyond chance: in their "quick" ups and downs, only in
    their "slow" course, or in "none".

    Two unrelated random walks often correlate strongly, but their changes do not. They are taken
    in the order of the `times`, as any other would give two drifts the same jumps.
    """
    first, second = (series[times.argsort(kind="stable")] for series in (first, second))
    sign, count = np.sign(correlation(first, second)), len(first)
    if _is_beyond_chance(*(_means(s, 1 + count // _MOST_VALUES) for s in (first, second))):
        return "quick"
    for size in {1, *(max(1, count // blocks) for blocks in _QUICK_BLOCKS)}:
        if sign * _t(*(np.diff(_means(s, size), 2) for s in (first, second))) >= _QUICK_T:
            return "quick"
    steps = (np.diff(_means(s, max(1, count // _BLOCKS))) for s in (first, second))
    return "slow" if sign * _t(*steps) >= _SLOW_T else "none"


def step_row(values: Array) -> int | None:
    """Where a series jumps to another level, if that is a quarter of its variance."""
    size = max(5, len(values) // 100)
    levels = np.median(values[: len(values) // size * size].reshape(-1, size), 1)
    jumps = np.abs(levels[2:] - levels[:-2])
    if len(jumps) < 4 or jumps.max() <= max(values.std(), 8 * np.median(jumps)):
        return None
    place = int(jumps.argmax())
    # A steep rise that levels off is still moving just before or after.
    beside = [other for other in (place - 2, place + 2) if 0 <= other < len(jumps)]
    if jumps[beside].max() > jumps[place] / 3:
        return None
    start = place * size
    near = values[start : start + 3 * size]
    row = start + 1 + int(np.abs(np.cumsum(near - near.mean())).argmax())
    step = (np.arange(len(values)) >= row).astype(np.float64)
    return row if abs(correlation(values, step)) >= 0.5 else None


def episode(values: Array) -> tuple[int, int] | None:
    """The first and last row of a short stretch that holds nearly all of a series' variation."""
    squares = np.square(values - np.median(values))
    first, last = np.cumsum(squares).searchsorted(np.array([0.02, 0.98]) * squares.sum()).tolist()
    return (first, last) if 3 <= last - first < len(values) / 4 else None


def trend_share(values: Array, times: Array) -> float:
    """The share of the variance that a cubic in time explains, beyond what chance would give it."""
    misses = values - np.polynomial.Polynomial.fit(times, values, 3)(times)
    return float(1 - misses.var(ddof=4) / values.var(ddof=1))


def _is_beyond_chance(first: Array, second: Array) -> bool:
    """Their correlation, on as many independent values as their memory leaves (Bartlett 1935)."""
    centred = [series - series.mean() for series in (first, second)]
    ours, theirs = (fftconvolve(s, s[::-1]) / (s @ s or 1) for s in centred)
    memory = max(float(ours @ theirs), 1)
    t = _t(*centred) / memory**0.5
    return bool(len(first) / memory >= _FEWEST_INDEPENDENT and abs(t) >= _PLAIN_T)


def _means(values: Array, size: int) -> Array:
    return np.asarray(values[: len(values) // size * size].reshape(-1, size).mean(1))


def _t(first: Array, second: Array) -> float:
    r = cosine(first, second)
    return float(r * np.sqrt((len(first) - 1) / max(1 - r * r, 1e-12)))
