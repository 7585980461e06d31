"""The rows that the solve works on: a few thousand, in a few numbers each, and on every rank."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from odin_fast.fitting.coordinates import Coordinates, drifts
from odin_fast.fitting.problem import Problem
from odin_fast.fitting.regression import FOLDS_OF_MANY, MANY_ROWS, members_of
from odin_fast.linear.scatter import later_sums
from odin_fast.preprocessing.conditions import fresh_growth
from odin_fast.rows.affine import AffineMap
from odin_fast.rows.source import Rows
from odin_fast.rows.splitter import Numbers, dealt

_MOST_ROWS = 6144  # a third fewer cost up to 2% in error on real images
_FEWEST_HELD_OUT = 512  # to judge a trained encoder by, where a tenth is not held out


@dataclass(frozen=True)
class Sample:
    """In the order of the splitter's line, on the CPU, in float64 and in the network's units."""

    values: Tensor  # (N, p): the leading principal components, and then any others to predict
    covariance: Tensor  # (p, p), of all the rows where that is known
    rank: int  # how many are principal components
    outside: Tensor  # (N,) what those leave of each row, squared
    runs: Numbers
    is_held: NDArray[np.bool_]  # from the training of a network
    growth: float  # of a fresh row's error, over one that the given variables were fitted to
    earlier: Tensor  # (N, any): an earlier model's latents, centred
    given: Coordinates  # of which `values` hold no linear effect
    drifts: bool  # whether a given number does
    rows: Rows
    order: Tensor  # from `rows` to the line

    @cached_property
    def folds(self) -> Numbers:
        return folds_of(self.runs)

    def errors(self, left: Tensor) -> Tensor:
        """Each whole row's squared error, where this is left of `values`."""
        return left[:, : self.rank].square().sum(1) + self.outside

    def lined_up(self, own: Tensor) -> Tensor:
        """From a table with a row for each of this rank's `rows`."""
        return self.rows.group.concatenate(own).cpu()[self.order]

    def beside(self, columns: Tensor) -> "Sample":
        values = torch.cat([self.values, columns], 1)
        return replace(self, values=values, covariance=values.T @ values / len(values))

    def stated(self, given_errors: Tensor, errors: Tensor) -> Tensor:
        """(k + 1,) what to expect of a fresh row, from 0 latents up. The solve's errors never rise,
        so where allowing for its directions would make them, that is only noise."""
        left = (given_errors.sum() / self.errors(self.values).sum()).nan_to_num(1)
        first = left * self.pca_errors(0)
        return torch.cat([first, self.as_fresh(errors).mean(1)]).cummin(0).values

    def pca_errors(self, k: int) -> Tensor:
        return self._of_pca[1][: k + 1].mean(1).cummin(0).values * self.growth

    @cached_property
    def _of_pca(self) -> tuple[Tensor, Tensor]:
        """(rank + 1, N) from 0 components up: what PCA of all the rows leaves of each, and what PCA
        of the other folds does."""
        scores, count = self.values[:, : self.rank], len(self.values)
        turned, products, sums = scores.clone(), scores.T @ scores, scores.sum(0)
        for rows in members_of(self.folds) if self.folds.any() else ():
            own = scores[rows]
            rest = count - len(own)
            mean = (sums - own.sum(0)) / rest
            axes = torch.linalg.eigh((products - own.T @ own).addr_(mean, mean, alpha=-rest))[1]
            turned[rows] = (own - mean) @ axes.flip(1)
        # Outside the subspace, each axis and the mean took 1 / N of a row, and would add as much.
        growth = 1 + 2 * torch.arange(1, self.rank + 2, dtype=torch.float64)[:, None] / count
        return later_sums(scores).T + self.outside, later_sums(turned).T + growth * self.outside

    def as_fresh(self, errors: Tensor) -> Tensor:
        """The solve's (k, N) errors are out of fold, but its directions have seen every row. They
        flatter it about as much as PCA's do, and exactly as much where nothing bends."""
        seen, fresh = (part[1 : len(errors) + 1] for part in self._of_pca)
        return (
            errors + (fresh - seen) * torch.where(errors < seen, errors / seen, 1)
        ) * self.growth


def folds_of(runs: Numbers) -> Numbers:
    return dealt(runs, 10 if len(runs) <= MANY_ROWS else FOLDS_OF_MANY)


@torch.no_grad()
def gathered(problem: Problem, among: NDArray[np.bool_] | None = None) -> Sample:
    """From the rows that are kept, or `among` these."""
    split, subspace, options = problem.split, problem.subspace, problem.options
    is_eligible = split.is_kept if among is None else among
    is_chosen = split.splitter.scattered(is_eligible, _MOST_ROWS)
    if (is_chosen & split.is_held).sum() < _FEWEST_HELD_OUT:
        is_chosen |= split.splitter.scattered(is_eligible & split.is_held, _FEWEST_HELD_OUT)
    rows, splitter = split.rows.where(is_chosen), split.splitter.among(is_chosen)
    order = splitter.places.argsort(kind="stable")
    runs = splitter.runs()[order]

    parts, done = [], 0
    for block, _, _, scores, outside in subspace.scored(rows, options.device):
        earlier, own = scores[:, :0], slice(done, done := done + len(block))
        if options.earlier:
            earlier = options.earlier.encode(block.cpu(), rows.given(own)).to(scores.device)
        parts.append(torch.cat([scores, outside[:, None], earlier], 1))
    table, rank = rows.group.concatenate(torch.cat(parts)).cpu()[order], len(subspace.variances)
    earlier, is_real = table[:, rank + 1 :], ~subspace.is_null
    return Sample(
        table[:, :rank] * is_real,
        (subspace.variances * is_real).diag(),
        rank,
        table[:, rank],
        runs,
        split.is_held[is_chosen][order],
        fresh_growth(split.kept),
        earlier - earlier.mean(0),
        given_of(rows, subspace.affine, order),
        _has_a_drifting_number(rows, order, runs),
        rows,
        torch.from_numpy(order),
    )


def given_of(rows: Rows, affine: AffineMap, order: Numbers) -> Coordinates:
    if (own := rows.given()) is None:
        nothing = torch.zeros(len(order), 0, dtype=torch.float64)
        return Coordinates(nothing, nothing[0], nothing[0])
    conditions = rows.conditioned.conditions
    effects = conditions.effects / (affine.scale * affine.unit)
    spreads, shares = conditions.emphasis(effects.square().sum(1))
    return Coordinates.known(rows.group.concatenate(own)[order], spreads)._replace(shares=shares)


def _has_a_drifting_number(rows: Rows, order: Numbers, runs: Numbers) -> bool:
    if rows.conditioned is None:
        return False
    variables, codes = rows.conditioned.conditions.variables, rows.take(rows.conditioned.codes)
    numbers = rows.group.concatenate(codes)[order][:, [v.classes is None for v in variables]]
    return drifts(numbers - numbers[0], runs)
