"""Putting spectra on another axis."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from odin_fast.preprocessing.regridding import regridding
from odin_fast.preprocessing.step import Array, Channels, Stage, Step, Training, apply, in_place
from odin_fast.rows.spectra import Spectra, mapped

# Saved with a model. One that lacks it was fitted to interpolated values, and still gets those.
AVERAGES = np.ones(1)


@dataclass(frozen=True, repr=False)
class Resample(Step):
    """Lets a model take spectra on any axis that covers the channels it uses.

    It interpolates by straight lines. Onto a coarser axis it takes their mean over each channel,
    so a narrow line keeps its area. It never extrapolates, nor bridges a range that was left out.

    For a model that was fitted without it, pass `Resample(model.axis_)(spectra)`.

    Args:
        axis: positions to put the spectra on at this step. By default the training rows' are kept.
        holds_ends: a position that the spectra do not cover gets the nearest value, and no error.

    Example:
        >>> import pandas as pd
        >>> from odin_fast import LinearODIN, preprocessing
        >>> x = pd.DataFrame([[1, 5, 2], [4, 3, 8]], columns=[400, 410, 420])
        >>> model = LinearODIN(1, preprocessing=[preprocessing.Resample()]).fit(x)
        >>> model.preprocess(pd.DataFrame([[0, 2, 6, 8]], columns=[395, 405, 415, 425]))
        array([[1., 4., 7.]])
    """

    axis: Any = None
    holds_ends: bool = False

    def __post_init__(self) -> None:
        self._settle_list("axis")

    def __call__(self, spectra: Spectra) -> Spectra:
        """What `read` gave, moved onto `axis`."""
        if self.axis is None or getattr(spectra, "axis", None) is None:
            raise ValueError("this needs an axis to resample onto, and spectra that have their own")
        stage = self._stage(Channels(np.asarray(spectra.axis, np.float64), True), AVERAGES)
        real = np.float32 if spectra.values.dtype == np.float32 else np.float64
        values = mapped(
            spectra.values, lambda rows: apply(stage.run, rows.astype(real, copy=False))
        )
        return replace(spectra, values=values, axis=stage.channels.positions)

    def __repr__(self) -> str:
        if self.axis is None:
            return "Resample()"
        return f"Resample({len(self.axis):,} points from {self.axis[0]:g} to {self.axis[-1]:g})"

    def _learn(self, training: Training) -> Array:
        return AVERAGES

    def _stage(self, channels: Channels, learned: Array | None) -> Stage:
        if not channels.is_axis:
            raise ValueError("Resample needs spectra with their axis, as `read` gives them")
        if self.axis is None:
            return Stage(lambda rows: rows, channels, in_place(channels))
        wanted, is_needed = np.array(self.axis), np.full(len(self.axis), not self.holds_ends)
        return regridding(channels.positions, wanted, is_needed, averages=learned is not None)
