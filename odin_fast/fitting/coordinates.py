"""What a bend is a function of, and how a known variable becomes part of that.

Given variables, anchors and the search for dark variables all come this way: each is a coordinate
before those that are sought, which are then only what it and its bends leave.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from odin_fast.fitting.compare import by_run
from odin_fast.fitting.regression import averaged, ridge_path
from odin_fast.linear.polynomial import monomials
from odin_fast.rows.splitter import Numbers

_LEAST_SPREAD = 1e-100  # a variable with no linear effect may still bend the spectra


class Coordinates(NamedTuple):
    values: Tensor  # (N, j) white; j may be 0
    spreads: Tensor  # (j,) what each adds to a row
    shares: Tensor  # (j,) of its usual weight in a distance

    @staticmethod
    def known(values: Tensor, spreads: Tensor) -> "Coordinates":
        return Coordinates(values, spreads.clamp(min=_LEAST_SPREAD), torch.ones_like(spreads))

    def then(self, later: "Coordinates") -> "Coordinates":
        return Coordinates(*(torch.cat(pair, -1) for pair in zip(self, later, strict=True)))


def drifts(values: Tensor, runs: Numbers) -> bool:
    """Whether any column varies within a run by under half of what it does in all.

    Every other slow cause is then a function of that one too, if a wiggly one, and a bend would
    take part of it. So a slow cause is `read` from `less_cubic`, and not from what a bend leaves.
    """
    sums, counts = by_run(values, runs), by_run(values.new_ones(len(values), 1), runs)
    within = values.square().sum(0) - (sums.square() / counts).sum(0)
    spread = (values - values.mean(0)).square().mean(0)
    return bool((within < 0.5 * spread * (len(values) - len(sums))).any())


def less_cubic(values: Tensor, known: Tensor) -> Tensor:
    """What a cubic in the columns of `known`, which are of a size near 1, leaves."""
    table = torch.stack([known[:, t].prod(1) for t in [(), *monomials(*known.T.shape)]], 1)
    return values - table @ (torch.linalg.pinv(table) @ values)


def read(
    scores: Tensor, variables: Tensor, runs: Numbers, folds: Numbers
) -> tuple[Tensor, Tensor, Tensor]:
    """Variables with a mean of 0, as the spectra give them: so without their own noise, and for
    rows that have no label too. Returns the slopes, the offsets, and the misses out of fold."""
    return averaged(ridge_path(scores, variables, folds), variables, runs, folds)
