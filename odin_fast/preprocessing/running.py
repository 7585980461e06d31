"""Runs a chain's plan over rows as they are read."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import torch

from odin_fast.data.rows import BLOCK_BYTES, Rows
from odin_fast.data.spectra import LazyArray
from odin_fast.preprocessing.chain import Plan, channels_read
from odin_fast.preprocessing.step import Array

_PIECE = 2**17  # values, which stay in the cache from one step to the next


class Preprocessed(LazyArray):
    """float32 stays float32, and all else becomes float64."""

    def __init__(self, raw: Rows, plan: Plan) -> None:
        shape = len(raw), len(plan[-1][1].channels.positions)
        super().__init__(self._rows, shape, np.float32 if raw.is_float32 else np.float64)
        self._raw, self._plan = raw, plan
        # Kept by row, so that reading one again counts nothing twice.
        self._changes = {
            place: np.zeros(len(raw), np.int32)
            for place, (step, _) in enumerate(plan)
            if step and step._repairs
        }

    def as_rows(self, most_kept: float) -> Rows:
        """Worked out once if they take at most so many bytes, and otherwise on every pass."""
        is_kept = len(self) * self.shape[1] * self.dtype.itemsize <= most_kept
        return replace(self._raw, source=self[:] if is_kept else self, preprocessed=self)

    def counts(self) -> dict[str, int]:
        """How many values each kind of repair changed, in all the ranks' rows read so far."""
        counts: dict[str, int] = {}
        for place, changes in self._changes.items():
            name, total = type(self._plan[place][0]).__name__, int(changes.sum(dtype=np.int64))
            counts[name] = counts.get(name, 0) + sum(n for (n,) in self._raw.group.gather(total))
        return counts

    def missing_in(self, row: int) -> tuple[int, float, bool] | None:
        """The first channel of the input that spoils a row, its value, and whether a step was
        there to fill it."""
        values = self._raw.read((row, row + 1))[0].cpu().numpy()
        bad = np.flatnonzero(~np.isfinite(values) & channels_read(self._plan, len(values)))
        has_filler = any(type(step).__name__ == "FillGaps" for step, _ in self._plan)
        return (int(bad[0]), float(values[bad[0]]), has_filler) if len(bad) else None

    def _rows(self, start: int, stop: int) -> Array:
        result, size = (
            np.empty((stop - start, self.shape[1]), self.dtype),
            max(1, _PIECE // self._raw.width),
        )
        in_memory = isinstance(self._raw.source, np.ndarray)
        each_read = stop - start if in_memory else max(size, BLOCK_BYTES // (8 * self._raw.width))

        def work(first: int, rows: Array) -> None:
            result[first - start : first - start + len(rows)] = self._through(first, rows)

        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            for first in range(start, stop, each_read):
                span = first, min(first + each_read, stop)
                block = (
                    self._raw.source[slice(*span)]
                    if in_memory
                    else self._raw.read(span).cpu().numpy()
                )
                pieces = np.split(block, range(size, len(block), size))
                list((pool.map if pieces[1:] else map)(work, range(*span, size), pieces))
        return result

    def _through(self, first: int, rows: Array) -> Array:
        rows = np.ascontiguousarray(rows, self.dtype)
        with np.errstate(all="ignore"):  # what is not finite is reported later, with its place
            for place, (_, stage) in enumerate(self._plan):
                before, rows = rows, stage.run(rows)
                if place in self._changes:
                    is_changed = (rows != before) & np.isfinite(rows)
                    self._changes[place][first : first + len(rows)] = is_changed.sum(1)
        return rows


def repairs(counts: dict[str, int]) -> str:
    return " ".join(f"{name} changed {n:,} value{'s' * (n != 1)}." for name, n in counts.items())
