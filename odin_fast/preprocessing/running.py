"""Runs a chain's plan over rows as they are read."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import torch

from odin_fast.ops import backend
from odin_fast.ops.filtering import Filter
from odin_fast.preprocessing.chain import Plan, channels_read
from odin_fast.preprocessing.step import Array, apply
from odin_fast.rows.source import BLOCK_BYTES, Rows
from odin_fast.rows.spectra import LazyArray

_PIECE = 2**17  # values, which stay in the cache from one step to the next


class Preprocessed(LazyArray):
    """float32 stays float32, and all else becomes float64."""

    def __init__(self, raw: Rows, plan: Plan) -> None:
        shape = len(raw), len(plan[-1][1].channels.positions)
        super().__init__(self._rows, shape, np.float32 if raw.is_float32 else np.float64)
        self._raw, self._plan = raw, _fused(plan)
        self._is_read = channels_read(plan, raw.width)
        # Kept by row, so that reading one again counts nothing twice.
        self._changes = {
            place: np.zeros(len(raw), np.int32)
            for place, (step, _) in enumerate(self._plan)
            if step and step._repairs
        }

    def counts(self) -> dict[str, int]:
        """How many values each kind of repair changed, in all the ranks' rows read so far."""
        earlier = self._raw.preprocessed
        counts: dict[str, int] = {} if earlier is None else earlier.counts()
        for place, changes in self._changes.items():
            name, total = type(self._plan[place][0]).__name__, int(changes.sum(dtype=np.int64))
            counts[name] = counts.get(name, 0) + sum(n for (n,) in self._raw.group.gather(total))
        return counts

    def missing_in(self, row: int) -> tuple[int, float, bool] | None:
        """The first channel of the input that spoils a row, its value, and whether a step was
        there to fill it."""
        values = self._raw.read((row, row + 1))[0].cpu().numpy()
        bad = np.flatnonzero(~np.isfinite(values) & self._is_read)
        has_filler = any(type(step).__name__ == "FillGaps" for step, _ in self._plan)
        return (int(bad[0]), float(values[bad[0]]), has_filler) if len(bad) else None

    def _rows(self, start: int, stop: int) -> Array:
        result, raw = np.empty((stop - start, self.shape[1]), self.dtype), self._raw
        threads, size = torch.get_num_threads(), max(1, _PIECE // raw.width)
        (_, first_stage), *later = self._plan
        is_one_kernel = not later and isinstance(first_stage.run, Filter) and backend.native_cpu()
        with ThreadPoolExecutor(threads) as pool:
            for first in range(start, stop, each_read := max(size, BLOCK_BYTES // (4 * raw.width))):
                block = raw.read((first, min(first + each_read, stop))).cpu().numpy()
                out = result[first - start :][: len(block)]
                if is_one_kernel or len(block) <= size:
                    self._through(first, block, out, threads if is_one_kernel else 1)
                    continue
                edges = range(size, len(block), size)
                places = range(first, first + len(block), size)
                list(pool.map(self._through, places, np.split(block, edges), np.split(out, edges)))
        return result

    def _through(self, first: int, rows: Array, out: Array, threads: int = 1) -> None:
        rows = rows.astype(self.dtype, copy=False)
        with np.errstate(all="ignore"):  # what is not finite is reported later, with its place
            for place, (step, stage) in enumerate(self._plan):
                is_last = place == len(self._plan) - 1
                before, rows = rows, apply(stage.run, rows, out if is_last else None, threads)
                if step and step._repairs:
                    is_changed = step._is_repaired(before, rows)
                    self._changes[place][first : first + len(rows)] = is_changed.sum(1)


def preprocessed(rows: Rows, plan: Plan) -> Rows:
    """They are worked out as they are read."""
    if not plan:
        return rows
    source = Preprocessed(rows, plan)
    return replace(rows, source=source, preprocessed=source)


def _fused(plan: Plan) -> Plan:
    """Neighbours that the kernel can take in one pass become one stage."""
    fused = plan[:1]
    for step, stage in plan[1:]:
        before = fused[-1][1].run
        if (
            isinstance(before, Filter)
            and isinstance(stage.run, Filter)
            and (both := before.then(stage.run))
        ):
            fused[-1] = None, stage._replace(run=both)
        else:
            fused.append((step, stage))
    return fused


def repairs(counts: dict[str, int]) -> str:
    return " ".join(f"{name} changed {n:,} value{'s' * (n != 1)}." for name, n in counts.items())
