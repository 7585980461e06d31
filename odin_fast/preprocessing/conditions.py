"""Takes the given variables' linear effect out of rows as they are read.

What is left has the same mean under every condition, so the subspace, the count of latents and the
search for wild rows are all of that. The solve then takes the variables as its first coordinates,
and finds their bends.
"""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from odin_fast.preprocessing.given import Variable
from odin_fast.rows.source import Rows, as_tensor
from odin_fast.rows.spectra import LazyArray

_ROUNDING = 1e-9  # of a column's variance
_PIECE = 2**19  # values
_BEYOND = 0.1  # of a number's range in the fit: farther out, its effect is mostly extrapolation
_FAR = 2.0  # times the distance of the fit's rarest combination


class Conditions(NamedTuple):
    """From codes to g coordinates, which are white in the fit's rows; and on to spectra."""

    variables: Sequence[Variable]
    centre: Tensor  # (c,) of the `columns`
    whitening: Tensor  # (c, g)
    effects: Tensor  # (g, n) after the preprocessing, in the data's units
    metric: Tensor  # (c, c) under which the fit's farthest centred columns have a length of 1

    def coordinates(self, codes: Tensor) -> Tensor:
        return whitened(columns(self.variables, codes), self.centre, self.whitening)

    def warn_if_new(self, codes: Tensor) -> None:
        """Of a number beyond the fit's range, or of values that it never saw together."""
        is_new = torch.cat(
            [
                _lengths(self.variables, part, self.centre, self.metric) > _FAR
                for part in codes.split(4096)
            ]
        )
        for variable, values in zip(self.variables, codes.T, strict=True):
            if variable.classes is None:
                low, high = variable.levels[0], variable.levels[-1]
                is_new |= (values - (low + high) / 2).abs() > (0.5 + _BEYOND) * (high - low)
        for row in is_new.nonzero()[:1, 0]:
            values = " with ".join(
                f"{v.name!r} at {v.classes[int(code)] if v.classes else format(code, '.10g')}"
                for v, code in zip(self.variables, codes[row].tolist(), strict=True)
            )
            warnings.warn(
                f"the fit saw nothing like {values}, so the effect is extrapolated", stacklevel=2
            )

    def emphasis(self, sizes: Tensor) -> tuple[Tensor, Tensor]:
        """For a bend, from the squared size of each coordinate's effect: the size of its whole
        variable's, and its share in that. The classes of one count as one coordinate, and so does a
        number, whatever its levels."""
        counts = torch.tensor([len(v.classes or v.levels[1:]) for v in self.variables])
        has_share = torch.cat(
            [
                (torch.arange(c) == 0) | bool(v.classes)
                for v, c in zip(self.variables, counts.tolist(), strict=True)
            ]
        )
        # Each coordinate is what one column adds to those before it.
        lasts = ((self.whitening != 0) * torch.arange(len(self.centre))[:, None]).amax(0)
        owners, shares = (
            torch.arange(len(counts)).repeat_interleave(counts)[lasts],
            has_share[lasts].double(),
        )
        is_kin = (owners[:, None] == owners).double()
        return (is_kin @ sizes).sqrt(), shares * (is_kin @ shares).clamp(min=1).rsqrt()


def columns(variables: Sequence[Variable], codes: Tensor) -> Tensor:
    """Each class has one of 0 and 1. A number goes from 0 to 1 over its range, and then has a hinge
    at each of its inner levels."""
    parts = []
    for j, (_, classes, levels) in enumerate(variables):
        own = codes[:, j : j + 1]
        if classes is None:
            from_level = (own - own.new_tensor(levels[:-1])) / (levels[-1] - levels[0])
            parts += [from_level[:, :1], from_level[:, 1:].relu()]
        else:
            is_member = own == torch.arange(len(classes), device=own.device)
            parts.append(is_member.to(own.dtype).where(is_member.any(1, keepdim=True), torch.nan))
    return torch.cat(parts, 1)


def whitened(columns: Tensor, centre: Tensor, whitening: Tensor) -> Tensor:
    return (columns - centre) @ whitening


class Conditioned(LazyArray):
    def __init__(self, rows: Rows, codes: Tensor, conditions: Conditions) -> None:
        dtype = np.float32 if rows.is_float32 else np.float64
        super().__init__(self._rows, (len(rows), rows.width), dtype)
        self.before, self.codes, self.conditions = rows, codes, conditions
        self.is_fitted_to = np.empty(0, bool)

    @staticmethod
    def fitted(
        rows: Rows, codes: Tensor, variables: Sequence[Variable], is_kept: NDArray[np.bool_]
    ) -> "Conditioned":
        """By least squares on the rows that are kept. One pass."""
        kept, done = rows.where(is_kept), 0
        own = kept.take(codes)
        totals = torch.stack([columns(variables, part).sum(0) for part in own.split(4096)])
        centre = rows.group.sum(totals.sum(0)) / kept.total
        sums = centre.new_zeros(len(centre), len(centre) + rows.width)
        for block in kept.small_blocks(values=_PIECE):
            centred = columns(variables, own[done : (done := done + len(block))]) - centre
            sums.addmm_(centred.T, torch.cat([centred, block], 1))
        means = rows.group.sum(sums) / kept.total
        if not means.isfinite().all():
            raise kept.refuse_non_finite()
        whitening = whitening_of(means[:, : len(centre)])
        if not whitening.numel():
            raise ValueError("the given variables are the same in all the rows that can be used")
        metric = torch.linalg.inv(
            means[:, : len(centre)] + _ROUNDING * torch.eye(len(centre)).double()
        )
        lengths = [_lengths(variables, part, centre, metric) for part in own.split(4096)]
        metric /= rows.group.concatenate(torch.cat(lengths)).max() ** 2
        conditions = Conditions(
            variables, centre, whitening, whitening.T @ means[:, len(centre) :], metric
        )
        result = Conditioned(rows, codes, conditions)
        result.is_fitted_to = is_kept
        return result

    def as_rows(self) -> Rows:
        return replace(self.before, source=self, conditioned=self)

    def _rows(self, start: int, stop: int) -> NDArray[np.floating]:
        result = np.empty((stop - start, self.shape[1]), self.dtype)
        for first in range(start, stop, size := max(8 * _PIECE // self.shape[1], 1)):
            out = as_tensor(result[first - start :][:size])
            x = self.before.read((first, first + len(out))).cpu().to(out.dtype)
            given = self.conditions.coordinates(self.codes[first : first + len(out)])
            torch.addmm(
                x, given.to(x.dtype), self.conditions.effects.to(x.dtype), alpha=-1, out=out
            )
        return result


def refitted(rows: Rows, is_kept: NDArray[np.bool_]) -> Rows:
    """A wild row would shift its whole class, and go on doing so after it was set aside."""
    old: Conditioned | None = rows.conditioned
    if old is None or np.array_equal(old.is_fitted_to, is_kept):
        return rows
    new = Conditioned.fitted(old.before, old.codes, old.conditions.variables, is_kept).as_rows()
    return new if rows.source is old else replace(new, source=new.source[:]).moved_to(rows.device)


def fresh_growth(rows: Rows) -> float:
    """Each coordinate's effect took 1 / N of every row that it was fitted to, and adds as much."""
    count = 0 if rows.conditioned is None else len(rows.conditioned.conditions.effects)
    return (rows.total + count) / max(rows.total - count, 1)


def _lengths(
    variables: Sequence[Variable], codes: Tensor, centre: Tensor, metric: Tensor
) -> Tensor:
    centred = columns(variables, codes) - centre
    return (centred @ metric * centred).sum(1).sqrt()


def whitening_of(covariance: Tensor) -> Tensor:
    """Gram and Schmidt's, less each column that the earlier ones give, as a last class is."""
    whitening = covariance[:, :0]
    for j, unit in enumerate(torch.eye(len(covariance), dtype=covariance.dtype)):
        own = unit - whitening @ (whitening.T @ covariance[j])
        if (variance := own @ covariance @ own) > _ROUNDING * (covariance[j, j] + _ROUNDING):
            whitening = torch.cat([whitening, own[:, None] / variance.sqrt()], 1)
    return whitening
