"""Putting spectra on another axis."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import ndimage

from odin_fast.preprocessing.step import Array, Channels, Stage, Step, apply, in_place
from odin_fast.rows.spectra import Spectra, mapped

_SLACK = 0.1  # of a channel, which rounding an axis may cost
_WIDEST_GAP = 4  # in channels


@dataclass(frozen=True, repr=False)
class Resample(Step):
    """Lets a model take spectra on any axis that covers the channels it uses, by linear
    interpolation. It never extrapolates, nor bridges a range that was left out.

    For a model that was fitted without it, pass `Resample(model.axis_)(spectra)`.

    Args:
        axis: positions to put the spectra on at this step. By default the training rows' are kept.

    Example:
        >>> import pandas as pd
        >>> from odin_fast import LinearODIN, preprocessing
        >>> x = pd.DataFrame([[1, 5, 2], [4, 3, 8]], columns=[400, 410, 420])
        >>> model = LinearODIN(1, preprocessing=[preprocessing.Resample()]).fit(x)
        >>> model.preprocess(pd.DataFrame([[0, 2, 6, 8]], columns=[395, 405, 415, 425]))
        array([[1., 4., 7.]])
    """

    axis: Any = None

    def __post_init__(self) -> None:
        if self.axis is not None:
            axis = np.asarray(self.axis)
            if (
                axis.ndim != 1
                or axis.dtype.kind not in "fiu"
                or not (len(axis) and np.isfinite(axis).all())
            ):
                raise ValueError(f"Resample's axis must be a list of numbers, got {self.axis!r}")
            object.__setattr__(self, "axis", tuple(axis.astype(float).tolist()))

    def __call__(self, spectra: Spectra) -> Spectra:
        """What `read` gave, moved onto `axis`."""
        if self.axis is None or getattr(spectra, "axis", None) is None:
            raise ValueError("this needs an axis to resample onto, and spectra that have their own")
        stage = self._stage(Channels(np.asarray(spectra.axis, np.float64), True), None)
        real = np.float32 if spectra.values.dtype == np.float32 else np.float64
        values = mapped(
            spectra.values, lambda rows: apply(stage.run, rows.astype(real, copy=False))
        )
        return replace(spectra, values=values, axis=stage.channels.positions)

    def __repr__(self) -> str:
        if self.axis is None:
            return "Resample()"
        return f"Resample({len(self.axis):,} points from {self.axis[0]:g} to {self.axis[-1]:g})"

    def _stage(self, channels: Channels, learned: Array | None) -> Stage:
        if not channels.is_axis:
            raise ValueError("Resample needs spectra with their axis, as `read` gives them")
        if self.axis is None:
            return Stage(lambda rows: rows, channels, in_place(channels))
        return interpolation(channels.positions, np.array(self.axis))


def interpolation(given: Array, wanted: Array, is_needed: Array | None = None) -> Stage:
    """A position that is not needed may lie anywhere, and gets the nearest value."""
    known, firsts = np.unique(given, return_index=True)
    if len(known) < 2:
        raise ValueError("Resample needs at least 2 channels")
    steps = np.diff(known)
    below = (known.searchsorted(wanted, "right") - 1).clip(0, len(steps) - 1)
    share, usual = (
        (wanted - known[below]) / steps[below],
        ndimage.median_filter(steps, 9, mode="mirror")[below],
    )
    is_near = np.minimum(np.abs(share), np.abs(1 - share)) * steps[below] <= _SLACK * usual
    is_covered = is_near | ((share > 0) & (share < 1) & (steps[below] <= _WIDEST_GAP * usual))
    lacking = wanted[~is_covered if is_needed is None else ~is_covered & is_needed]
    if len(lacking):
        raise ValueError(
            f"Resample does not extrapolate: the data's axis, from {known[0]:g} to {known[-1]:g}, "
            f"does not cover {len(lacking):,} of the channels needed, such as {lacking[0]:g}; "
            "fit with a Crop or Exclude that leaves them out"
        )
    share = share.clip(0, 1)
    # A channel that has no part in a value must not bring its NaN into it.
    lower, upper = firsts[below + (share == 1)], firsts[below + (share > 0)]

    def run(rows: Array) -> Array:
        weights = share.astype(rows.dtype)
        return np.asarray(rows.take(lower, 1) * (1 - weights) + rows.take(upper, 1) * weights)

    return Stage(run, Channels(wanted, True), np.c_[lower, upper])
