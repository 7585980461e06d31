"""Completes rows as they are read, and keeps count of what they lacked."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from odin_fast.io.weights import Says, Weights
from odin_fast.preprocessing import completion
from odin_fast.preprocessing.alternating import learned
from odin_fast.preprocessing.chain import Chain, Plan, channels_read, count_local
from odin_fast.preprocessing.completion import Completion
from odin_fast.preprocessing.conditions import columns
from odin_fast.preprocessing.given import Coded
from odin_fast.preprocessing.running import preprocessed
from odin_fast.preprocessing.step import Array, Channels, Step
from odin_fast.rows.host import on_host
from odin_fast.rows.scaling import Scaling, noise_levels
from odin_fast.rows.source import BLOCK_BYTES, CPU, Rows, as_tensor, evenly
from odin_fast.rows.spectra import LazyArray

_LEARNED_FROM, _IN_CASE = 2048, 512  # rows
_OF_A_CLASS = 16  # rows at the least, if it has them
_MOST_SCORES = 2**24  # that are kept, which bounds the memory of a streamed fit


class Beside(NamedTuple):
    weights: Weights | None
    given: Coded | None


class Observed:
    """The rows with all that came beside them, after the steps that leave a gap where it is."""

    def __init__(self, raw: Rows, weights: Weights | None, given: Coded | None, plan: Plan) -> None:
        self._raw, self._plan, self._coded = raw, plan, given
        self._raw_weights = weights.rows if weights else None
        self.says: Says = weights.says if weights else "gaps"
        self.rows = preprocessed(_masked(raw, weights) if plan else raw, plan)
        self.weights = self._raw_weights
        if weights and plan:
            lazy = LazyArray(self._weights, self.rows.source.shape, weights.rows.source.dtype)
            self.weights = replace(raw, source=lazy)

    def columns(self, rows: slice | Array) -> Tensor | None:
        given = self._coded
        return None if given is None else columns(given.variables, given.codes[rows])

    def completion(self, k: int, scaling: Scaling, most_rows: int) -> Completion:
        """Every rank learns it from the same sample."""
        is_chosen, group = self._sampled(most_rows), self.rows.group
        x, weights = (
            None
            if rows is None
            else group.concatenate(rows.where(is_chosen).gathered(CPU, rows.dtype))
            for rows in (self.rows, self.weights)
        )
        assert x is not None
        given = self.columns(self.rows.where(is_chosen).numbers)
        given = x[:, :0].double() if given is None else group.concatenate(given)
        if self.says == "values":
            return learned(x, weights, given, k)
        seen = x if weights is None else x.where(weights > 0, torch.nan)
        scale = None if scaling is None else noise_levels(seen.double(), scaling)
        found = learned(x if scale is None else x / scale.to(x), weights, given, k)
        if scale is not None and found.effects is not None:
            found = found._replace(effects=found.effects * scale)
        return found._replace(
            scale=scale, usual=None, typical=found.typical * (self.says != "gaps")
        )

    def _sampled(self, most: int) -> Array:
        is_chosen = self.rows.flags_of_spread(most)
        for j, variable in enumerate(self._coded.variables if self._coded else ()):
            if self._coded and variable.classes:
                codes = self.rows.group.concatenate(self._coded.codes[:, j].contiguous()).numpy()
                for members in (np.flatnonzero(codes == c) for c in range(len(variable.classes))):
                    is_chosen[members[evenly(len(members), _OF_A_CLASS)]] = True
        return is_chosen

    def fault_in(self, row: int) -> str | None:
        x = self._raw.read((row, row + 1))[0].cpu()
        weights = (
            torch.ones_like(x)
            if self._raw_weights is None
            else self._raw_weights.read((row, row + 1))[0]
        )
        is_read = torch.from_numpy(channels_read(self._plan, len(x)))
        for is_bad, fault in (
            (weights < 0, "the weights have a negative value"),
            (weights.isinf(), "the weights have infinity"),
            (x.isinf() & (weights > 0), "the data has infinity"),
        ):
            for channel in (is_bad & is_read).nonzero()[:1, 0].tolist():
                place = f"row {self._raw.origin + row}, channel {channel} (counting from 0)"
                return f"{fault} at {place}; to leave a value out, make it NaN or its weight 0"
        return None

    def _weights(self, start: int, stop: int) -> Array:
        """An interpolated value is as good as the worse of its sources."""
        assert self._raw_weights is not None
        weights: Array = self._raw_weights.source[start:stop]
        for _, stage in self._plan:
            weights = weights[:, stage.sources]
            weights = weights.min(2) if weights.ndim == 3 else weights
        return weights


class Completed(LazyArray):
    """What it says of a row holds once that has been read."""

    def __init__(self, observed: Observed, how: Completion, k: int) -> None:
        rows = observed.rows
        dtype = np.float32 if rows.dtype == torch.float32 else np.float64
        super().__init__(self._rows, (len(rows), rows.width), dtype)
        self.observed, self._how, self._k = observed, how, k
        self._expected = how.in_precision(rows.dtype)
        self.unused_channels = rows.width - int(how.expected.is_used.sum())
        self._counts = np.full(len(rows), -1, np.int32)
        self._is_faint, self.is_lacking = np.zeros((2, len(rows)), bool)
        self._scores: Array = np.empty((0, len(how.expected.axes)), dtype)
        self._known = 0  # how many of the first rows have theirs there

    def as_rows(self) -> Rows:
        return replace(self.observed.rows, source=self, completed=self)

    def missing(self) -> tuple[int, int]:
        """How many values were, of all the ranks' rows; and in how many rows."""
        gaps = self.shape[1] - self._surveyed().astype(np.int64)
        values, rows = np.sum(self.observed.rows.group.gather(gaps.sum(), (gaps > 0).sum()), 0)
        return int(values), int(rows)

    def faint(self) -> Array:
        self._surveyed()
        return self._is_faint

    def all_lacking(self) -> Array:
        self._surveyed()
        return self.is_lacking

    def _surveyed(self) -> Array:
        """Rows that a fit has not yet read are streamed, and more passes will follow. Their scores
        are small, and spare those passes most of their work."""
        if (self._counts < 0).any():
            rank = self._scores.shape[1]
            self._scores = np.zeros((min(len(self), _MOST_SCORES // rank), rank), self.dtype)
            for _ in self.as_rows().blocks():
                pass
            self._known = len(self._scores)
        return self._counts

    def _rows(self, start: int, stop: int) -> Array:
        result = np.empty((stop - start, self.shape[1]), self.dtype)
        size = max(BLOCK_BYTES // (self.shape[1] * self.dtype.itemsize), 16)
        for first in range(start, stop, size):
            self._complete(
                first, min(first + size, stop), as_tensor(result[first - start :][:size])
            )
        return result

    def _complete(self, start: int, stop: int, out: Tensor) -> None:
        observed, how = self.observed, self._how
        x = observed.rows.read((start, stop)).cpu()
        weights = None if observed.weights is None else observed.weights.read((start, stop))
        is_even = weights is None and how.usual is None and not self.unused_channels
        if is_even and not _has_nan(x.numpy()):
            out.numpy()[:], self._counts[start:stop] = x.numpy(), self.shape[1]
            return
        given = observed.columns(slice(start, stop))
        posed, weights, typical = how.posed(x, weights, given, observed.says)
        kept = self._scores[start:stop]
        known = as_tensor(kept) if stop <= self._known else None
        solved = completion.solve(posed, weights, self._expected, typical, out, known)
        if posed is not x:  # a row that was left as it is must not pick up rounding on the way back
            is_same = (out == posed).all(1, keepdim=True)
            torch.where(is_same, x, how.restored(out, given), out=out)
        if known is not None:
            return
        kept[:] = solved.scores[: len(kept)].numpy()
        faint = completion.is_faint(solved, self._expected, self._k)
        lacking = completion.is_lacking(faint, solved.observed, self._expected)
        self._is_faint[start:stop], self.is_lacking[start:stop] = faint.numpy(), lacking.numpy()
        self._counts[start:stop] = solved.observed.numpy()


def _has_nan(x: Array) -> bool:
    """It shows in the largest value. Where gaps are common, a few rows spare the search."""
    return bool(np.isnan(x[:16].max()) or np.isnan(x.max()))


def _masked(raw: Rows, weights: Weights | None) -> Rows:
    """With NaN where the weight is 0, so that no step sees what lies there."""
    if weights is None:
        return raw

    def read(*span: int) -> Array:
        is_observed = weights.rows.read((span[0], span[1])).numpy() > 0
        return np.where(is_observed, raw.read((span[0], span[1])).cpu().numpy(), np.nan)

    dtype = np.float32 if raw.dtype == torch.float32 else np.float64
    return replace(raw, source=LazyArray(read, raw.source.shape, dtype))


def chain_for(
    steps: Sequence[Step], channels: Channels, raw: Rows, beside: Beside, k: int, scaling: Any
) -> Chain:
    """Fitted to rows that need completing."""
    local = count_local(steps)
    early = Chain.fitted(steps[:local], channels, _masked(raw, beside.weights))
    observed = Observed(raw, *beside, early.plan())
    how = observed.completion(k, _here(scaling, early), _LEARNED_FROM)._replace(was_needed=True)
    later = Chain.fitted(steps[local:], early.channels(), Completed(observed, how, k).as_rows())
    return Chain(channels, tuple(steps), early.learned + later.learned, how)


def ready_for_gaps(chain: Chain, raw: Rows, beside: Beside, k: int, scaling: Any) -> Chain:
    """With a completion from whole rows, in case later ones have gaps."""
    local = count_local(chain.steps)
    early = Chain(chain.given, chain.steps[:local], chain.learned[:local])
    how = Observed(raw, *beside, early.plan()).completion(k, _here(scaling, early), _IN_CASE)
    return chain._replace(completion=how)


def through(chain: Chain, axis: Array | None, raw: Rows, beside: Beside, k: int) -> Rows:
    assert chain.completion is not None
    before, after = chain.halves(axis)
    completed = Completed(Observed(raw, *beside, before), chain.completion, k)
    return preprocessed(completed.as_rows(), after)


def _here(scaling: Any, early: Chain) -> Scaling:
    """A model's `scaling` for the channels that these steps leave, if it can be had for them. The
    fit goes on to refuse one that is not valid."""
    if scaling is None or isinstance(scaling, str):
        return cast(Scaling, scaling) if scaling in ("channel", "poisson") else None
    levels: Any = np.asarray(on_host(scaling))
    if levels.shape == early.given.positions.shape:
        levels = early.selected(levels)
    is_valid = np.shape(levels) == early.channels().positions.shape and levels.dtype.kind in "fiu"
    return (
        torch.from_numpy(np.array(levels, np.float64))
        if is_valid and (np.isfinite(levels) & (levels > 0)).all()
        else None
    )


def usable(rows: Rows) -> Array:
    """Which of all the ranks' rows a fit can learn from. The others' latents lean to the mean."""
    if rows.completed is None:
        return np.ones(rows.total, bool)
    is_faint = torch.from_numpy(rows.completed.faint()).to(torch.uint8)
    is_usable: Array = rows.group.concatenate(is_faint).numpy() == 0
    if is_usable.sum() < 2:
        raise ValueError(
            f"fitting needs at least 2 spectra that are not mostly gaps, got {is_usable.sum()}"
        )
    return is_usable
