"""Removing cosmic rays' spikes."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from odin_fast.preprocessing.gaps import bridged
from odin_fast.preprocessing.moving_lines import MARGIN, Line, Peaks, lines_among
from odin_fast.preprocessing.step import Array, Channels, Stage, Step, Training, in_place

_MANY, _FEWEST = 0.05, 3  # the spectra that must share a line for it to count as real


class _Profile(NamedTuple):
    smooth: Array  # the running median
    heights: Array  # above that, in units of the row's noise
    noise: Array  # (N, 1)


@dataclass(frozen=True)
class Despike(Step):
    """Replaces narrow upward spikes, such as cosmic rays leave, with a straight line.

    The fit learns the narrow lines that 5% of the spectra or more have, whether they stay in place
    or move. Such a line is kept, unless it stands four times as high as in those. A rarer line
    is cut, and so is a faint or very narrow one that moves across nearly the whole axis.

    Args:
        threshold: a spike's least height, in standard deviations of its spectrum's noise.
        width: the most channels that one covers.

    Example:
        >>> from odin_fast import LinearODIN, data, preprocessing
        >>> x = data.simulate_nv(50).values
        >>> x[7, 900] += 50_000
        >>> model = LinearODIN(2, preprocessing=[preprocessing.Despike()]).fit(x)
        >>> print(model.preprocess(x)[7, 900] == (x[7, 899] + x[7, 901]) / 2)
        True
    """

    threshold: float = 8.0
    width: int = 3
    _repairs = True

    def __post_init__(self) -> None:
        self._settle("threshold", float, 1)
        self._settle("width", int, 1, 100)

    def _learn(self, training: Training) -> Array:
        """The height of the line that stays in each channel, and then each moving `Line`."""
        profile = self._profile(sample := training.sample())
        sharing = min(max(_FEWEST, round(_MANY * len(sample))), len(sample) // 2 + 1)
        fixed = ndimage.maximum_filter1d(np.sort(profile.heights, 0)[-sharing], 3)  # they wander
        channel, tops = self._suspects(profile, np.full_like(fixed, self.threshold))
        moving = lines_among(tops.where(channel == tops.channel), sample.shape, sharing)
        return np.concatenate([fixed, *moving])

    def _stage(self, channels: Channels, learned: Array | None) -> Stage:
        n, size = len(channels.positions), len(Line._fields)
        if learned is None or learned.ndim != 1 or len(learned) < n or (len(learned) - n) % size:
            raise ValueError("what Despike learned does not fit the channels")
        limits = np.maximum(self.threshold, MARGIN * learned[:n])
        moving = [Line(*values) for values in learned[n:].reshape(-1, size)]

        def run(rows: Array) -> Array:
            channel, tops = self._suspects(profile := self._profile(rows), limits)
            is_spike = np.zeros(rows.shape, bool)
            is_spike[tops.row, channel] = ~np.any([line.explains(tops) for line in moving], 0)
            is_beside = ndimage.maximum_filter1d(is_spike, 3, axis=1)
            return bridged(
                rows, is_spike | (is_beside & (profile.heights > limits / 3)), channels.positions
            )

        return Stage(run, channels, in_place(channels))

    def _suspects(self, profile: _Profile, limits: Array) -> tuple[Array, Peaks]:
        """The channel of each value that is high and sharp enough, and the peak that it is in."""
        smooth, heights, noise = profile
        row, channel = np.nonzero(heights > limits)

        def around(values: Array, centre: Array, offsets: Any) -> Array:
            return values[row[:, None], (centre[:, None] + offsets).clip(0, len(limits) - 1)]

        # The top of a real band stands above the median too, but by less than the band does.
        outwards = np.arange(1, self.width + 3)
        floors = [around(smooth, channel, side * outwards).min(1) for side in (-1, 1)]
        is_sharp = (heights * noise)[row, channel] > smooth[row, channel] - np.maximum(*floors)

        near = np.arange(1 - self.width, self.width)
        top = (channel + near[around(heights, channel, near).argmax(1)]).clip(0, len(limits) - 1)
        breadth = around(heights, top, [-1, 1]).sum(1) / heights[row, top]
        middle, beside, far = (
            around(smooth, top, [-step, step]) for step in (0, self.width, self.width + 2)
        )
        # A line's foot flattens outwards, where a band under a spike would fall ever faster.
        foot = (middle - beside - abs(beside - far)).min(1) / noise[row, 0]
        tops = Peaks(row, top, heights[row, top], breadth, foot)
        return channel[is_sharp], tops.where(is_sharp)

    def _profile(self, rows: Array) -> _Profile:
        (count, n), pad = rows.shape, self.width
        if n < 2 * pad + 3:
            raise ValueError(f"{self!r} needs at least {2 * pad + 3} channels, got {n}")
        is_missing = ~np.isfinite(rows)
        whole = np.nan_to_num(bridged(rows, is_missing, np.arange(n)), posinf=0, neginf=0)
        # SciPy's running median is far faster along one line.
        line = np.pad(whole, ((0, 0), (pad, pad)), "reflect").ravel()
        smooth = ndimage.median_filter(line, 2 * pad + 1).reshape(count, n + 2 * pad)[:, pad:-pad]
        # Of normal noise, a fifth of the second differences pass 3.14 standard deviations.
        noise = np.quantile(np.abs(np.diff(whole, 2)), 0.8, 1, keepdims=True) / 3.14
        noise = np.maximum(noise, 1e-4 * np.ptp(whole, 1, keepdims=True))
        heights = np.divide(
            whole - smooth, noise, np.zeros_like(whole), where=(noise > 0) & ~is_missing
        )
        return _Profile(smooth, heights, noise)
