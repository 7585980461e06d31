"""The eager stepper: torch's own autograd, a step at a time. It can train anything."""

import contextlib

import torch
from torch import Tensor, nn

from odin_fast.nn.objectives import Batch, Objective
from odin_fast.rows import randomness
from odin_fast.rows.group import Group
from odin_fast.training.budget import Plan
from odin_fast.training.feed import Draws
from odin_fast.training.optimiser import CLEAR_EVERY, Optimiser


class EagerStepper:
    def __init__(self, objective: Objective, optimiser: Optimiser, plan: Plan, reason: str) -> None:
        self.description = f"eager, as {reason}"
        self._objective, self._optimiser, self._plan = objective, optimiser, plan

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
    average_gradients(objective, plan.sharing)
    optimiser.step(rate)
    return loss.detach()


def seeded_step(plan: Plan, step: int) -> contextlib.AbstractContextManager[None]:
    key = plan.seed, plan.sharing.rank, step
    return randomness.for_foreign_code(plan.is_foreign, key, plan.device)


def average_gradients(objective: nn.Module, sharing: Group) -> None:
    """Not by `DistributedDataParallel`, which imports torch's compiler: that alone takes longer
    than many a fit. A weight that this rank's rows did not reach still takes part."""
    if sharing.size == 1:
        return
    trained = [p for p in objective.parameters() if p.requires_grad]
    for parameter in trained:
        if parameter.grad is None:
            parameter.grad = torch.zeros_like(parameter)
    sharing.average([p.grad for p in trained if p.grad is not None])
