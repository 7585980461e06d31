"""Taking out the gain and the smooth background that scattered light gives a spectrum."""

from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from odin_fast.preprocessing.detrend import HIGHEST_ORDER, detrended, polynomials
from odin_fast.preprocessing.formula import Formula, dot, is_rounding
from odin_fast.preprocessing.step import Array, Channels, Stage, Step, Training


@dataclass(frozen=True, repr=False)
class EMSC(Step):
    """Extended multiplicative signal correction, for the effects of scattered light.

    Each spectrum is fitted as a gain times a reference, plus a polynomial in the axis. It loses the
    polynomial, and is divided by the gain. One with no gain, such as a flat one, becomes 0.

    Args:
        order: the polynomial's degree. 0 gives plain multiplicative scatter correction, MSC.
        reference: a value for each channel that reaches this step. By default it is the mean of
            the training spectra, after the steps before this one.

    Example:
        >>> from odin_fast import LinearODIN, preprocessing
        >>> x = [[1, 3, 2, 2], [7, 13, 10, 10]]  # the second is 3 times the first, plus 4
        >>> LinearODIN(1, preprocessing=[preprocessing.EMSC(0)]).fit(x).preprocess(x).round(3)
        array([[4., 8., 6., 6.],
               [4., 8., 6., 6.]])
    """

    order: int = 2
    reference: Any = None
    _mixes = True

    def __post_init__(self) -> None:
        self._settle("order", int, 0, HIGHEST_ORDER)
        self._settle_list("reference")

    def __repr__(self) -> str:
        reference = f", reference of {len(self.reference):,} values" if self.reference else ""
        return f"EMSC(order={self.order}{reference})"

    def _learn(self, training: Training) -> Array | None:
        return None if self.reference else training.mean()

    def _stage(self, channels: Channels, learned: Array | None) -> Stage:
        self._require(channels, self.order + 3)
        reference = np.array(self.reference or learned, np.float64)
        if reference.shape != channels.positions.shape:
            raise ValueError(
                f"EMSC's reference has {reference.size:,} values, but "
                f"{len(channels.positions):,} channels reach that step"
            )
        basis = polynomials(channels, self.order)
        bands = detrended(np, reference, float(np.finfo(np.float32).eps), basis)
        if not bands.any():
            raise ValueError(
                f"{self!r} can find no gain, as its reference (by default the mean spectrum) is "
                "flat or only a polynomial"
            )
        length = np.linalg.norm(bands)
        constants = basis, bands / length, np.array([length]), reference - bands
        return Stage(Formula(_corrected, constants), channels)


def _corrected(
    xp: ModuleType, x: Any, eps: float, basis: Any, direction: Any, length: Any, trend: Any
) -> Any:
    """The reference is its `trend`, plus `length` times a `direction` that no polynomial has."""
    left = detrended(xp, x, eps, basis)
    along = dot(left, direction)
    has_no_gain = (along == 0) | is_rounding(xp, along * direction, x, eps)
    return xp.where(has_no_gain, 0, trend + left * (length / xp.where(has_no_gain, 1, along)))
