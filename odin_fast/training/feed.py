"""Takes rows from the user's data to the device, in the network's units."""

import copy
from collections.abc import Callable, Generator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from odin_fast.data.batches import shuffled_batches
from odin_fast.data.preprocessing import Preprocessing
from odin_fast.data.rows import Rows
from odin_fast.data.spectra import LazyArray
from odin_fast.training.loop import Plan

_MOST_CACHED_VALUES = 2**26


def batches(
    rows: Rows, targets: Tensor, preprocessing: Preprocessing, batch_size: int, plan: Plan
) -> Callable[[int], Generator[Tensor, None, None]]:
    """The loop's source of batches, with each row's targets as its last columns.

    Rows that a subspace makes small are converted only once, when the first batch is asked for.
    """
    is_cached = len(rows) * preprocessing.width <= _MOST_CACHED_VALUES
    on_device = copy.deepcopy(preprocessing).to(plan.device)

    def prepare(batch: Tensor) -> Tensor:
        if plan.device.type == "cuda":
            batch = batch.pin_memory().to(plan.device, non_blocking=True)
        if is_cached:
            return batch
        inputs = on_device(batch[:, : rows.width]).float()
        if not targets.shape[1]:
            return inputs
        return torch.cat([inputs, batch[:, rows.width :].float()], 1)

    def from_step(step: int) -> Generator[Tensor, None, None]:
        source = _cached(rows, targets, preprocessing) if is_cached else _beside(rows, targets)
        yield from shuffled_batches(
            source, prepare, batch_size=batch_size, seed=plan.seed, first_step=step
        )

    return from_step


def _cached(rows: Rows, targets: Tensor, preprocessing: Preprocessing) -> Rows:
    width, done = preprocessing.width, 0
    cache = torch.empty(len(rows), width + targets.shape[1], dtype=torch.float32)
    cache[:, width:] = rows.take(targets)
    for block in rows.small_blocks():
        cache[done : done + len(block), :width] = preprocessing(block)
        done += len(block)
    return replace(rows, source=cache, spans=((0, len(cache)),))


def _beside(rows: Rows, targets: Tensor) -> Rows:
    if not targets.shape[1]:
        return rows
    columns = targets.to(rows.dtype).numpy()

    def read(start: int, stop: int) -> NDArray[Any]:
        return np.hstack([rows.read((start, stop)).cpu().numpy(), columns[start:stop]])

    shape = len(columns), rows.width + columns.shape[1]
    return replace(rows, source=LazyArray(read, shape, columns.dtype))
