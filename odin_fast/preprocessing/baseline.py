"""Subtracting a smooth background, such as fluorescence under Raman bands."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.interpolate import BSpline
from scipy.linalg import solveh_banded

from odin_fast.preprocessing.formula import is_rounding
from odin_fast.preprocessing.step import Array, Channels, Stage, Step

_DEGREE, _MOST_ROUNDS = 3, 12
_NEXT_TO_NOTHING = 1e-8  # a gap's weight: at 0, an empty row would have no solution


@dataclass(frozen=True)
class Baseline(Step):
    """Subtracts a smooth curve that lies under the peaks.

    It is a penalised spline, fitted by asymmetric least squares (Eilers and Boelens 2005).

    Args:
        stiffness: the length over which the curve can bend, as a share of the axis's range. Raise
            it if broad bands lose their height, and lower it if some background is left.
        asymmetry: the weight in the fit of a point above the curve. One below it has 1 minus this.

    Example:
        >>> import numpy as np
        >>> from odin_fast import LinearODIN, preprocessing
        >>> peak = np.exp(-(((np.arange(500) - 250) / 3) ** 2))
        >>> x = peak + np.linspace([5, 9], [8, 2], 500).T  # on two sloping backgrounds
        >>> model = LinearODIN(1, preprocessing=[preprocessing.Baseline()]).fit(x)
        >>> print(abs(model.preprocess(x) - peak).max() < 0.05)
        True
    """

    stiffness: float = 0.025
    asymmetry: float = 0.01
    _mixes = True

    def __post_init__(self) -> None:
        self._settle("stiffness", float, 0.001, 1)
        self._settle("asymmetry", float, 1e-4, 0.5)

    def _stage(self, channels: Channels, learned: Array | None) -> Stage:
        positions = channels.positions
        self._require(channels, 4)
        # A knot for each such length, in which the penalty is one for each channel.
        pieces = max(round(1 / self.stiffness), 8)
        places = (positions - positions.min()) / np.ptp(positions) * pieces
        basis = BSpline.design_matrix(places, np.arange(-_DEGREE, pieces + _DEGREE + 1.0), _DEGREE)
        size, steps = basis.shape[1], np.diff(np.eye(basis.shape[1]), 2, 0)
        penalty = steps.T @ steps * len(positions) / pieces * (pieces * self.stiffness) ** 4
        # Times the weights, these give the diagonals of the normal equations.
        diagonals = [basis.multiply(basis @ sparse.eye(size, k=-d)) for d in range(_DEGREE + 1)]
        products, across = sparse.hstack(diagonals).T.tocsr(), basis.T.tocsr()
        penalties = np.array([np.pad(penalty.diagonal(d), (0, d)) for d in range(_DEGREE + 1)])

        def curves(columns: Array, weights: Array) -> Array:
            """The rows' systems are solved as one, of which they are separate blocks."""
            bands = (products @ weights).reshape(_DEGREE + 1, size, -1) + penalties[..., None]
            joined = bands.transpose(0, 2, 1).reshape(_DEGREE + 1, -1)
            heights = solveh_banded(joined, (across @ (weights * columns)).T.ravel(), lower=True)
            return np.asarray(basis @ heights.reshape(-1, size).T)

        def run(rows: Array) -> Array:
            columns = np.array(rows.T, np.float64, order="C")
            is_missing = ~np.isfinite(columns)
            levels = columns[is_missing.argmin(0), np.arange(len(rows))]  # a flat row is exact
            columns -= levels
            columns[is_missing] = 0
            weights = np.where(is_missing, _NEXT_TO_NOTHING, 1)
            for _ in range(_MOST_ROUNDS):
                baselines, before = curves(columns, weights), weights
                weights = np.where(columns > baselines, self.asymmetry, 1 - self.asymmetry)
                weights[is_missing] = _NEXT_TO_NOTHING
                if np.array_equal(weights, before):
                    break
            left = rows - levels[:, None] - baselines.T
            is_empty = is_rounding(np, left, rows, float(np.finfo(rows.dtype).eps))
            return np.where(is_empty, 0, left).astype(rows.dtype)

        return Stage(run, channels)
