"""From the share of light that is reflected or let through, to absorbance."""

from dataclasses import dataclass
from types import ModuleType
from typing import Any, Literal

import numpy as np

from odin_fast.preprocessing.formula import Formula
from odin_fast.preprocessing.step import Array, Channels, Stage, Step, Training, in_place

_ALL_THE_LIGHT = {"fraction": 1.0, "percent": 100.0}


@dataclass(frozen=True)
class Absorbance(Step):
    """Turns a reflectance or a transmittance R into the absorbance log10(1 / R).

    A value at or below 0 has none. It is taken to be as dark as the lowest positive value that the
    fit saw, and is counted in `repairs_`.

    Args:
        unit: "fraction" if all the light is 1, or "percent" if it is 100.

    Example:
        >>> from odin_fast import LinearODIN, preprocessing
        >>> x = [[100, 10, 1], [10, 0, 10]]
        >>> model = LinearODIN(1, preprocessing=[preprocessing.Absorbance("percent")]).fit(x)
        >>> print(model.preprocess(x).tolist(), model.repairs_)
        [[0.0, 1.0, 2.0], [1.0, 2.0, 1.0]] {'Absorbance': 1}
    """

    unit: Literal["fraction", "percent"] = "fraction"
    _mixes = True  # it does not, but weights are for the raw values, and so must be used before it
    _repairs = True

    def __post_init__(self) -> None:
        self._choose("unit", *_ALL_THE_LIGHT)

    def _learn(self, training: Training) -> Array:
        sample = training.sample()
        if not (sample > 0).any():
            raise ValueError(
                "Absorbance needs reflectances or transmittances, but no value is above 0"
            )
        return np.array([sample[sample > 0].min()])

    def _stage(self, channels: Channels, learned: Array | None) -> Stage:
        if learned is None or learned.shape != (1,):
            raise ValueError("what Absorbance learned is not one number")
        formula = Formula(_absorbance, (learned, np.array([_ALL_THE_LIGHT[self.unit]])))
        return Stage(formula, channels, in_place(channels))

    def _is_repaired(self, before: Array, after: Array) -> Array:
        return before <= 0


def _absorbance(xp: ModuleType, x: Any, eps: float, darkest: Any, full: Any) -> Any:
    """Minus infinity stays infinite, to be reported."""
    return xp.log10(full) - xp.log10(xp.where((x <= 0) & (x > -np.inf), darkest, abs(x)))
