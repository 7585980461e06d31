"""Shuffled mini-batches from data of any size, as a pure function of a seed and a step."""

import itertools
from collections.abc import Callable, Generator, Iterator

import numpy as np
import torch
from torch import Tensor

from odin_fast.rows.randomness import Key, permutation
from odin_fast.rows.source import Rows, Span, prefetched

_BUFFER_BYTES = 96 * 2**20
_RUNS_PER_BUFFER = 512


def shuffled_batches(
    rows: Rows,
    prepare: Callable[[Tensor], Tensor],
    *,
    batch_size: int,
    seed: int,
    first_step: int = 0,
) -> Generator[Tensor, None, None]:
    """Endless full batches. Each epoch holds every row once; a batch may span two epochs.

    A buffer gathers hundreds of short runs from all over the data and shuffles their rows, so
    reads stay sequential, yet each batch of time-ordered data samples the whole time range.
    """
    if batch_size == 0:
        yield from itertools.repeat(prepare(rows.read((0, 0))))

    def load(job: tuple[list[Span], Key]) -> Tensor:
        runs, key = job
        size = sum(stop - start for start, stop in runs)
        places = np.empty(size, np.int64)
        places[permutation(size, key).numpy()] = np.arange(size)
        buffer = torch.empty(size, rows.width, dtype=rows.dtype)
        for start, stop in runs:  # in NumPy: torch would start a second team of threads here
            where, places = places[: stop - start], places[stop - start :]
            buffer.numpy()[where] = rows.read((start, stop)).cpu().numpy()
        return buffer

    epoch, skip = divmod(first_step * batch_size, len(rows))
    plan = _buffers(rows, seed, epoch)
    for job in plan:
        size = sum(stop - start for start, stop in job[0])
        if skip < size:
            break
        skip -= size

    carried = torch.empty(0, rows.width, dtype=rows.dtype)
    for buffer in prefetched(load, itertools.chain([job], plan)):
        buffer, skip = buffer[skip:], 0
        needed = batch_size - len(carried)
        for piece in (buffer[:needed], *buffer[needed:].split(batch_size)):
            carried = torch.cat([carried, piece])
            if len(carried) == batch_size:
                yield prepare(carried)
                carried = carried[:0]


def _buffers(rows: Rows, seed: int, first_epoch: int) -> Iterator[tuple[list[Span], Key]]:
    capacity = max(1, _BUFFER_BYTES // (rows.width * rows.dtype.itemsize))
    runs = rows.pieces(max(1, capacity // _RUNS_PER_BUFFER))
    count = -(-len(rows) // capacity)
    for epoch in itertools.count(first_epoch):
        order = permutation(len(runs), (seed, rows.group.rank, epoch, count)).numpy()
        for number, chosen in enumerate(np.array_split(order, count)):
            yield [runs[i] for i in np.sort(chosen)], (seed, rows.group.rank, epoch, number)
