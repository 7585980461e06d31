"""Draws the rows, prefixes, noise and learning rate of every step, for whichever stepper runs."""

import functools
import itertools
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from odin_fast.nn.objectives import Batch, Objective
from odin_fast.nn.turns import prefix_choices
from odin_fast.rows import randomness
from odin_fast.rows.affine import AffineMap
from odin_fast.rows.batches import shuffled_batches
from odin_fast.rows.source import Rows, fits_on_gpu
from odin_fast.rows.spectra import LazyArray
from odin_fast.training.budget import Plan
from odin_fast.training.optimiser import rate_factor

_MOST_RESIDENT_VALUES = 2**26  # on a CPU
_MOST_DRAWN_VALUES = 2**22


class Source(NamedTuple):
    """The training rows as the user gave them, and how they reach the network's units."""

    rows: Rows
    targets: Tensor  # a row for each of the source's; often no columns
    affine: AffineMap
    precision: torch.dtype  # of the affine map

    @property
    def columns(self) -> int:
        return self.affine.width + self.targets.shape[1]

    def can_reside(self, count: int, device: torch.device) -> bool:
        """Whether so many rows can stay on the device once they are reduced."""
        if device.type == "cpu":
            return count * self.columns <= _MOST_RESIDENT_VALUES
        return fits_on_gpu(4 * count * self.columns, device)


class Draws(NamedTuple):
    """All that some consecutive steps take in."""

    first: int
    table: Tensor  # float32 rows in the network's units, each followed by its targets
    width: int
    indices: Tensor  # (steps, batch) rows of the table
    choices: Tensor  # (steps, batch)
    noise: Sequence[Tensor]
    rates: Sequence[float]

    def batch(self, index: int) -> Batch:
        """That of the step `first + index`."""
        rows = self.table.index_select(0, self.indices[index])
        x, targets = rows[:, : self.width].contiguous(), rows[:, self.width :]
        return Batch(x, targets, self.choices[index], self.noise[index])


class Feed:
    """A step's draws follow from the seed and its number, however the steps are grouped."""

    def __init__(self, source: Source, objective: Objective, plan: Plan, first_step: int) -> None:
        source = source._replace(affine=source.affine.to(plan.device))
        is_gathered = plan.sharing != plan.ranks
        self._rows: _Resident | _Streamed
        if is_gathered or source.can_reside(len(source.rows), plan.device):
            self._rows, per_row = _Resident(source, plan, is_gathered), 4
        else:
            self._rows, per_row = _Streamed(source, plan, first_step), source.columns
        self._plan, self._noise = plan, objective.noise_columns
        self._width, self._first_step = source.affine.width, first_step
        choices = prefix_choices(objective.decoder, torch.float32, objective.turns)
        self._prefixes = len(choices.weights)
        # The ranks meet after each call, and some of them may stream while others do not.
        per_row = max(own for (own,) in plan.ranks.gather(per_row + self._noise))
        self.most_steps = max(1, _MOST_DRAWN_VALUES // (plan.batch_rows * per_row))

    def draw(self, first: int, count: int) -> Draws:
        """Calls must follow on from one another, starting at `first_step`."""
        return self._draws(first, count, *self._rows.take(first, count))

    def first_batch(self) -> Batch:
        """A look, before any `draw`, at what the first step will get."""
        return self._draws(self._first_step, 1, *self._rows.peek(self._first_step)).batch(0)

    def _draws(self, first: int, count: int, table: Tensor, indices: Tensor) -> Draws:
        plan, steps, rows = self._plan, range(first, first + count), self._plan.own_rows
        # The rows come in random order, so taking the prefixes in turn is a fair and even draw.
        turns = torch.arange(first * rows, (first + count) * rows, device=plan.device)
        key, shape = (plan.seed, plan.sharing.rank), (rows, self._noise)
        return Draws(
            first,
            table,
            self._width,
            indices.view(count, rows),
            (turns % self._prefixes).view(count, rows),
            [randomness.normal(shape, (*key, step), plan.device) for step in steps],
            [plan.learning_rate * rate_factor(plan.schedule, step, plan.steps) for step in steps],
        )

    def close(self) -> None:
        self._rows.close()


class _Resident:
    """Reduces the rows once and keeps them on the device, where only their numbers are shuffled."""

    def __init__(self, source: Source, plan: Plan, is_gathered: bool) -> None:
        count = source.rows.total if is_gathered else len(source.rows)

        @functools.lru_cache(1)
        def order(epoch: int) -> Tensor:  # as that of a stream's first buffer
            key = plan.seed, plan.sharing.rank, epoch, 0
            return randomness.permutation(count, key, plan.device)

        self._order: Callable[[int], Tensor] = order
        self._batch_rows, drawn = plan.own_rows, plan.steps * plan.own_rows
        if is_gathered or drawn >= count:
            table = _reduced(source, torch.arange(len(source.rows), device=plan.device), plan)
            self._table = plan.ranks.concatenate(table) if is_gathered else table
        else:  # less than an epoch, so most rows need no room
            self._table = _reduced(source, order(0)[:drawn], plan)
            in_turn = torch.arange(drawn, device=plan.device)
            self._order = lambda _: in_turn

    def take(self, first: int, count: int) -> tuple[Tensor, Tensor]:
        size = max(len(self._table), 1)
        start, stop = first * self._batch_rows, (first + count) * self._batch_rows
        parts = [
            self._order(epoch)[max(start - epoch * size, 0) : stop - epoch * size]
            for epoch in range(start // size, max(stop - 1, 0) // size + 1)
        ]
        return self._table, torch.cat(parts)

    def peek(self, step: int) -> tuple[Tensor, Tensor]:
        return self.take(step, 1)

    def close(self) -> None:
        pass


@torch.no_grad()
def _reduced(source: Source, numbers: Tensor, plan: Plan) -> Tensor:
    """These rows, in this order. All others go to one spare row, which spares a wait on a GPU."""
    rows, affine, count, done = source.rows, source.affine, len(numbers), 0
    places = numbers.new_full((len(rows),), count)
    places[numbers] = torch.arange(count, device=plan.device)
    table = torch.empty(count + 1, source.columns, dtype=torch.float32, device=plan.device)
    table[:count, affine.width :] = rows.take(source.targets).float().to(plan.device)[numbers]
    for block in affine.blocks(rows):
        inputs = affine(block, source.precision).float()
        table[:, : affine.width].index_copy_(0, places[done : done + len(block)], inputs)
        done += len(block)
    return table[:count]


class _Streamed:
    """Shuffles through a buffer on the host, and reduces each batch as it comes."""

    def __init__(self, source: Source, plan: Plan, first_step: int) -> None:
        width = source.rows.width

        @torch.no_grad()
        def prepare(batch: Tensor) -> Tensor:
            if plan.device.type == "cuda":
                batch = batch.pin_memory().to(plan.device, non_blocking=True)
            inputs = source.affine(batch[:, :width], source.precision).float()
            return torch.cat([inputs, batch[:, width:].float()], 1)

        self._batches: Generator[Tensor, None, None] = shuffled_batches(
            _beside(source.rows, source.targets),
            prepare,
            batch_size=plan.own_rows,
            seed=plan.seed,
            first_step=first_step,
        )
        self._upcoming: Iterator[Tensor] = self._batches

    def take(self, first: int, count: int) -> tuple[Tensor, Tensor]:
        table = torch.cat(list(itertools.islice(self._upcoming, count)))
        return table, torch.arange(len(table), device=table.device)

    def peek(self, step: int) -> tuple[Tensor, Tensor]:
        table, indices = self.take(step, 1)
        self._upcoming = itertools.chain([table], self._upcoming)
        return table, indices

    def close(self) -> None:
        self._batches.close()


def _beside(rows: Rows, targets: Tensor) -> Rows:
    if not targets.shape[1]:
        return rows
    columns = targets.to(rows.dtype).numpy()

    def read(start: int, stop: int) -> NDArray[Any]:
        return np.hstack([rows.read((start, stop)).cpu().numpy(), columns[start:stop]])

    shape = len(columns), rows.width + columns.shape[1]
    return replace(rows, source=LazyArray(read, shape, columns.dtype))
