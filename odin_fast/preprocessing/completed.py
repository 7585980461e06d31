"""Completes rows as they are read, and keeps count of what they lacked."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from odin_fast.data.rows import BLOCK_BYTES, Rows, as_tensor
from odin_fast.data.spectra import LazyArray
from odin_fast.data.weights import Weights
from odin_fast.preprocessing import completion
from odin_fast.preprocessing.chain import Chain, Plan, channels_read, count_local
from odin_fast.preprocessing.completion import Completion
from odin_fast.preprocessing.running import preprocessed
from odin_fast.preprocessing.step import Array, Channels, Step

_LEARNED_FROM, _IN_CASE = 2048, 512  # rows


class Observed:
    """The rows and their weights, after the steps that leave a gap where it is."""

    def __init__(self, raw: Rows, weights: Weights | None, plan: Plan) -> None:
        self._raw, self._given, self._plan = raw, weights.rows if weights else None, plan
        self.is_mask = weights is None or weights.is_mask
        self.rows = preprocessed(_masked(raw, weights) if plan else raw, plan)
        self.weights: Rows | None = None
        if weights:
            lazy = LazyArray(self._weights, self.rows.source.shape, weights.rows.source.dtype)
            self.weights = replace(raw, source=lazy if plan else weights.rows.source)

    def completion(self, k: int, most_rows: int) -> Completion:
        """Every rank learns it from the same sample."""
        weights = None if self.weights is None else self.weights.sample(most_rows)
        found = completion.learned(self.rows.sample(most_rows, dtype=self.rows.dtype), weights, k)
        return found._replace(typical=0.0) if self.is_mask else found

    def fault_in(self, row: int) -> str | None:
        x = self._raw.read((row, row + 1))[0].cpu()
        weights = torch.ones_like(x) if self._given is None else self._given.read((row, row + 1))[0]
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
        assert self._given is not None
        weights: Array = self._given.source[start:stop]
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
        self.observed, self._expected = observed, how.in_precision(rows.dtype)
        self._typical, self._k = 0.0 if observed.is_mask else how.typical, k
        self.unused_channels = rows.width - int(how.expected.is_used.sum())
        self._counts = np.full(len(rows), -1, np.int32)
        self._is_faint, self.is_lacking = np.zeros((2, len(rows)), bool)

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
        if (self._counts < 0).any():
            for _ in self.as_rows().blocks():
                pass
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
        x, weights = self.observed.rows.read((start, stop)).cpu(), self.observed.weights
        if weights is None and not self.unused_channels and not _has_nan(x.numpy()):
            out.numpy()[:], self._counts[start:stop] = x.numpy(), self.shape[1]
            return
        own, typical = None if weights is None else weights.read((start, stop)), self._typical
        if own is not None and own.dtype != x.dtype:  # float32 may lack their range
            unit = typical or own.nan_to_num().amax(1, keepdim=True).clamp(min=1e-300)
            own, typical = (own.double() / unit).to(x.dtype), float(typical > 0)
        solved = completion.solve(x, own, self._expected, typical, out)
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
    steps: Sequence[Step], channels: Channels, raw: Rows, weights: Weights | None, k: int
) -> Chain:
    """Fitted to rows that need completing."""
    local = count_local(steps)
    early = Chain.fitted(steps[:local], channels, _masked(raw, weights))
    observed = Observed(raw, weights, early.plan())
    how = observed.completion(k, _LEARNED_FROM)._replace(was_needed=True)
    later = Chain.fitted(steps[local:], early.channels(), Completed(observed, how, k).as_rows())
    return Chain(channels, tuple(steps), early.learned + later.learned, how)


def ready_for_gaps(chain: Chain, raw: Rows, k: int) -> Chain:
    """With a completion from whole rows, in case later ones have gaps."""
    return chain._replace(completion=Observed(raw, None, chain.halves()[0]).completion(k, _IN_CASE))


def through(chain: Chain, axis: Array | None, raw: Rows, weights: Weights | None, k: int) -> Rows:
    assert chain.completion is not None
    before, after = chain.halves(axis)
    completed = Completed(Observed(raw, weights, before), chain.completion, k)
    return preprocessed(completed.as_rows(), after)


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
