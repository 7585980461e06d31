"""Tells real narrow lines that move between spectra from cosmic rays' spikes.

Spikes fall evenly along the axis, and have nothing under them. A line keeps to a part of the axis,
or else shows by its foot that it is wider than a spike.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.special import xlogy

from odin_fast.preprocessing.step import Array

MARGIN = 4  # on how high a real line has stood
_WIDEST = 2 / 3  # of the axis: the rest shows how thickly spikes fall
_NOISE = 2  # what noise seldom adds to a foot or to two neighbours, in its own units
_CROWDING = 4  # times the rest of the axis: a spike is missed on a band, so they fall less evenly
_EVIDENCE = 12  # a log likelihood ratio that evenly spread spikes do not reach
_MOST_ENDS = 256  # that are tried for a range


class Peaks(NamedTuple):
    """Narrow ones, with a value for each in every array."""

    row: Array
    channel: Array
    height: Array  # above the running median, in units of the noise
    breadth: Array  # the two neighbours' heights as a share of that, which is 0 for one channel
    foot: Array  # how far the median itself curves up to it, in units of the noise

    def where(self, is_kept: Array) -> "Peaks":
        return Peaks(*(values[is_kept] for values in self))


class Line(NamedTuple):
    first: float  # the channels that it moves between
    last: float
    height: float
    breadth: float

    def explains(self, peaks: Peaks) -> Array:
        """A line's breadth changes as it crosses a channel, but not by half."""
        is_near = (self.first <= peaks.channel) & (peaks.channel <= self.last)
        is_broad = peaks.breadth + _NOISE / peaks.height >= self.breadth / 2
        return np.asarray(is_near & is_broad & (peaks.height <= MARGIN * self.height))


def lines_among(peaks: Peaks, shape: tuple[int, ...], sharing: int) -> list[Line]:
    """In spectra of this shape. Each line is in `sharing` of them at the least."""
    (count, n), lines = shape, []
    counts = np.bincount(peaks.channel, minlength=n)
    stays = (counts >= sharing) & (counts > _CROWDING * ndimage.median_filter(counts, 11))
    peaks = peaks.where(~ndimage.binary_dilation(stays)[peaks.channel])
    footed = peaks.where(peaks.foot > _NOISE)
    if len(np.unique(footed.row)) > count / 2:
        lines.append(_line_of(footed, 0, n, sharing))
        peaks = peaks.where(~lines[0].explains(peaks))
    while ends := _crowded(peaks.channel, n):
        first, last = ends
        is_inside = (first <= peaks.channel) & (peaks.channel <= last)
        own, peaks = peaks.where(is_inside), peaks.where(~is_inside)
        beyond = (last - first + 1) / 4  # other spectra may take it a little farther
        # Peaks of one channel look just like spikes, so it takes most of the spectra to keep them.
        is_broad = np.median(own.breadth * own.height) > _NOISE
        if len(np.unique(own.row)) >= (sharing if is_broad else count // 2 + 1):
            lines.append(_line_of(own, first - beyond, last + beyond, sharing))
            peaks = peaks.where(~lines[-1].explains(peaks))
    return lines


def _line_of(peaks: Peaks, first: float, last: float, sharing: int) -> Line:
    return Line(first, last, np.sort(peaks.height)[-sharing], float(np.median(peaks.breadth)))


def _crowded(channels: Array, n: int) -> tuple[int, int] | None:
    """The range in which these crowd beyond doubt, if any, by Kulldorff's scan statistic."""
    if not (total := len(channels)):
        return None
    channels = np.sort(channels)
    ends = np.unique(np.quantile(channels, np.linspace(0, 1, _MOST_ENDS), method="nearest"))
    firsts, lasts = (ends[places] for places in np.triu_indices(len(ends)))
    inside = channels.searchsorted(lasts, "right") - channels.searchsorted(firsts)
    outside, share = total - inside, (lasts - firsts + 1) / (n + 1)
    within, without = inside / share / total, outside / (1 - share) / total
    evidence = xlogy(inside, within) + xlogy(outside, without)
    best = np.argmax(evidence := evidence * (share <= _WIDEST) * (within > _CROWDING * without))
    return (firsts[best], lasts[best]) if evidence[best] > _EVIDENCE else None
