"""Takes rows from the user's data to the device, in the network's units."""

import copy
from collections.abc import Callable, Generator
from dataclasses import replace

import torch
from torch import Tensor

from odin_fast.data.batches import shuffled_batches
from odin_fast.data.preprocessing import Preprocessing
from odin_fast.data.rows import Rows
from odin_fast.training.loop import Plan

_MOST_CACHED_VALUES = 2**26


def batches(
    rows: Rows, preprocessing: Preprocessing, batch_size: int, plan: Plan
) -> Callable[[int], Generator[Tensor, None, None]]:
    """The loop's source of batches. Rows that a subspace makes small are converted only once."""
    is_cached = len(rows) * preprocessing.width <= _MOST_CACHED_VALUES
    if is_cached:
        cache = torch.empty(len(rows), preprocessing.width, dtype=torch.float32)
        done = 0
        for block in rows.small_blocks():
            cache[done : done + len(block)] = preprocessing(block)
            done += len(block)
        rows = replace(rows, source=cache, spans=((0, len(cache)),))
    on_device = copy.deepcopy(preprocessing).to(plan.device)

    def prepare(batch: Tensor) -> Tensor:
        if plan.device.type == "cuda":
            batch = batch.pin_memory().to(plan.device, non_blocking=True)
        return batch if is_cached else on_device(batch).float()

    return lambda step: shuffled_batches(
        rows, prepare, batch_size=batch_size, seed=plan.seed, first_step=step
    )
