"""The eager stepper: torch's own autograd, a step at a time. It can train anything."""

import contextlib
import warnings

import torch
from torch import Tensor, nn

from odin_fast.data import randomness
from odin_fast.nn.corrected import Ensemble
from odin_fast.nn.objectives import Batch, Objective
from odin_fast.training.budget import Plan
from odin_fast.training.feed import Draws
from odin_fast.training.optimiser import CLEAR_EVERY, Optimiser


class EagerStepper:
    def __init__(self, objective: Objective, optimiser: Optimiser, plan: Plan, reason: str) -> None:
        self.description = f"eager, as {reason}"
        self._objective, self._optimiser = _across_ranks(objective, plan), optimiser
        self._plan = plan

    def run(self, draws: Draws) -> Tensor:
        losses, plan = [], self._plan
        for index, rate in enumerate(draws.rates):
            with seeded_step(plan, draws.first + index):
                losses.append(
                    take_step(self._objective, self._optimiser, draws.batch(index), rate, plan)
                )
            if (draws.first + index) % CLEAR_EVERY == 0:
                self._optimiser.clear_negligible()
        return torch.stack(losses)


def take_step(
    objective: nn.Module, optimiser: Optimiser, batch: Batch, rate: float | Tensor, plan: Plan
) -> Tensor:
    """Nothing here reads a value back or keeps a cast weight, so it can be captured in a graph."""
    with torch.autocast(plan.device.type, torch.bfloat16, plan.bfloat16, cache_enabled=False):
        loss: Tensor = objective(batch, plan.batch_rows, plan.sharing)
    loss.backward()
    optimiser.step(rate)
    return loss.detach()


def seeded_step(plan: Plan, step: int) -> contextlib.AbstractContextManager[None]:
    key = plan.seed, plan.sharing.rank, step
    return randomness.for_foreign_code(plan.is_foreign, key, plan.device)


def _across_ranks(objective: Objective, plan: Plan) -> nn.Module:
    if plan.sharing.size == 1:
        return objective
    may_skip_some = isinstance(objective.decoder.decoder, Ensemble)
    # torch is renaming broadcast_buffers, but not in all the versions that we support.
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        return nn.parallel.DistributedDataParallel(
            objective, broadcast_buffers=False, find_unused_parameters=may_skip_some
        )
