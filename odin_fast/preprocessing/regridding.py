"""The weights that carry values from one axis to another."""

import numpy as np
from scipy import ndimage, sparse

from odin_fast.preprocessing.step import Array, Channels, Stage

_SLACK = 0.1  # of a channel, which rounding an axis may cost
_WIDEST_GAP = 4  # in channels


def regridding(
    given: Array, wanted: Array, is_needed: Array | None = None, *, averages: bool
) -> Stage:
    """A position that is not needed may lie anywhere, and gets the nearest value."""
    known, firsts = np.unique(given, return_index=True)
    if len(known) < 2:
        raise ValueError("Resample needs at least 2 channels")
    steps, usual = np.diff(known), _usual(np.diff(known))
    below = (known.searchsorted(wanted, "right") - 1).clip(0, len(steps) - 1)
    share, is_bridged = (wanted - known[below]) / steps[below], steps <= _WIDEST_GAP * usual
    is_near = np.minimum(np.abs(share), np.abs(1 - share)) * steps[below] <= _SLACK * usual[below]
    is_covered = is_near | ((share > 0) & (share < 1) & is_bridged[below])
    lacking = wanted[~is_covered if is_needed is None else ~is_covered & is_needed]
    if len(lacking):
        raise ValueError(
            f"Resample does not extrapolate: the data's axis, from {known[0]:g} to {known[-1]:g}, "
            f"does not cover {len(lacking):,} of the channels needed, such as {lacking[0]:g}; "
            "fit with a Crop or Exclude that leaves them out"
        )
    share = share.clip(0, 1)
    # A channel that has no part in a value must not bring its NaN into it.
    parts = np.c_[below + (share == 1), below + (share > 0)]
    sources, weights = list(parts), list(np.c_[1 - share, share])
    if averages:
        lows, highs = _cells(wanted, known, is_bridged, usual[below])
        for j in np.flatnonzero(highs > lows):
            sources[j], weights[j] = _mean_between(known, lows[j], highs[j])
    sums = WeightedSums([firsts[own] for own in sources], weights)
    return Stage(sums, Channels(wanted, True), sums.sources)


def half_steps(positions: Array) -> Array:
    """(2, n): half the way to the next channel below each, and above; 0 at an end or a break."""
    order = positions.argsort(kind="stable")
    steps = np.diff(positions[order])
    # Against the widest of its neighbours, so that no step of an irregular axis is a break.
    steps[steps > _WIDEST_GAP * ndimage.rank_filter(steps, -2, 9, mode="wrap")] = 0
    return np.array([np.r_[0, steps], np.r_[steps, 0]])[:, order.argsort()] / 2


def _usual(steps: Array) -> Array:
    return np.asarray(ndimage.median_filter(steps, 9, mode="mirror"))


def _cells(wanted: Array, known: Array, is_bridged: Array, spacing: Array) -> tuple[Array, Array]:
    """The range that each new channel stands for. It is empty unless they lie farther apart than
    the data's `spacing`, as a mean would otherwise only blur."""
    halves, order = half_steps(wanted), wanted.argsort()
    halves = np.where(halves > 0, halves, halves[::-1])
    halves *= _usual(halves.sum(0)[order])[order.argsort()] > (1 + _SLACK) * spacing
    starts, stops = known[np.r_[True, ~is_bridged]], known[np.r_[~is_bridged, True]]
    stretch = (starts.searchsorted(wanted, "right") - 1).clip(0)
    room = np.array([wanted - starts[stretch], stops[stretch] - wanted]).clip(0)
    # Where the data ends, both sides give way, or the mean would be of another place.
    halves = np.where((halves > room).any(0), np.minimum(halves, room.min(0)), halves)
    return np.maximum(wanted - halves[0], known[0]), np.minimum(wanted + halves[1], known[-1])


def _mean_between(known: Array, low: float, high: float) -> tuple[Array, Array]:
    """The channels and weights that give the mean of the straight lines between them."""
    own = np.arange(known.searchsorted(low, "right") - 1, known.searchsorted(high) + 1)
    ends = known[own].clip(low, high)
    parts = np.diff(ends) / (high - low)
    middles = ((ends[:-1] + ends[1:]) / 2 - known[own[:-1]]) / np.diff(known[own])
    return own, np.append(parts * (1 - middles), 0) + np.append(0, parts * middles)


class WeightedSums:
    """Each new channel from a few of the old. `sources` and `weights` are padded to one length."""

    def __init__(self, sources: list[Array], weights: list[Array]) -> None:
        self._counts = counts = np.array([len(own) for own in sources])
        self._taken, self._edges = np.concatenate(sources), np.r_[0, counts.cumsum()]
        values, places = np.concatenate(weights), np.arange(counts.max())
        self._summing = sparse.csr_array((values, np.arange(len(values)), self._edges))
        padded = self._edges[:-1, None] + np.minimum(places, counts[:, None] - 1)
        self.sources, self.weights = (
            self._taken[padded],
            values[padded] * (places < counts[:, None]),
        )

    def __call__(self, rows: Array) -> Array:
        values = np.ascontiguousarray(rows.T)[self._taken]
        levels = np.nan_to_num(values[self._edges[:-1]], posinf=0, neginf=0)
        values -= levels.repeat(self._counts, 0)  # so that a flat stretch picks up no rounding
        return np.ascontiguousarray((levels + self._summing.astype(rows.dtype) @ values).T)
