"""The rule that chooses a stepper, and whether ranks share out each batch."""

import warnings
from typing import Protocol

import torch
from torch import Tensor

from odin_fast.nn.objectives import Batch, Objective
from odin_fast.ops.backend import native_cpu
from odin_fast.ops.networks import Program
from odin_fast.rows.group import Group
from odin_fast.training.budget import Plan, count_weights
from odin_fast.training.eager import EagerStepper
from odin_fast.training.feed import Draws, Source
from odin_fast.training.graphed import GraphedStepper
from odin_fast.training.native import NativeStepper, lower
from odin_fast.training.optimiser import Optimiser
from odin_fast.training.rehearsal import NotCapturableError

# Past this the weights and their gradients leave the cache, and torch's large products win.
_MOST_NATIVE_WEIGHTS = 2**19
# In weights times rows. A smaller step is mostly overhead, which sharing it out would only add to.
_WORTH_SHARING = 2**26


class Stepper(Protocol):
    description: str

    def run(self, draws: Draws) -> Tensor:
        """Takes the steps, and returns their losses without waiting for them."""


def choose(objective: Objective, optimiser: Optimiser, plan: Plan, first: Batch) -> Stepper:
    if plan.sharing.size > 1:
        return EagerStepper(objective, optimiser, plan, "the ranks share out each batch")
    if plan.device.type == "cpu":
        program = _native_program(objective, plan.bfloat16, plan.is_foreign)
        if isinstance(program, str):
            return EagerStepper(objective, optimiser, plan, program)
        return NativeStepper(program, optimiser)
    try:
        return GraphedStepper(objective, optimiser, plan, first)
    except NotCapturableError as reason:
        message = f"the step cannot be captured as a CUDA graph: {reason}"
        warnings.warn(f"training eagerly, which is slower, as {message}", RuntimeWarning, 2)
        return EagerStepper(objective, optimiser, plan, message)


def sharing_ranks(
    objective: Objective,
    source: Source,
    batch_size: int,
    device: torch.device,
    *,
    bfloat16: bool,
    is_foreign: bool,
) -> Group:
    """The ranks that share out each batch. Where a step is cheaper than an exchange, the reduced
    rows are gathered, and one rank takes the whole of every step."""
    ranks, total = source.rows.group, source.rows.total
    if ranks.size == 1:
        return ranks
    is_cheap = count_weights(objective) * min(batch_size, total) < _WORTH_SHARING
    if device.type == "cpu":
        is_cheap |= not isinstance(_native_program(objective, bfloat16, is_foreign), str)
    return ranks if ranks.any(not (is_cheap and source.can_reside(total, device))) else Group()


def _native_program(objective: Objective, bfloat16: bool, is_foreign: bool) -> Program | str:
    if is_foreign:
        return "the network is your own"
    if native_cpu() is None:
        return "the native kernels are not in use"
    if bfloat16:
        return "it trains in bfloat16"
    if count_weights(objective) > _MOST_NATIVE_WEIGHTS:
        return f"the network has over {_MOST_NATIVE_WEIGHTS:,} weights"
    return lower(objective)
