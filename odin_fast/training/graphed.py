"""The graphed stepper: the eager step, Adam included, captured once and replayed on a GPU.

A small network's step is some 200 launches, each of which takes the host longer than the card.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from odin_fast.nn.objectives import Batch, Objective
from odin_fast.training.budget import Plan
from odin_fast.training.eager import seeded_step, take_step
from odin_fast.training.feed import Draws
from odin_fast.training.optimiser import Optimiser
from odin_fast.training.rehearsal import NotCapturableError, rehearse

_ONE_CAPTURE_AT_A_TIME = threading.Lock()  # torch's rule, for a whole process


class GraphedStepper:
    """Raises `NotCapturableError`, with the objective and the optimiser as they were."""

    def __init__(
        self, objective: Objective, optimiser: Optimiser, plan: Plan, blank: Batch
    ) -> None:
        if optimiser.has_manifold:
            raise NotCapturableError("geoopt's optimiser counts its steps on the host")
        self.description, self._plan = f"graphed, on {plan.device}", plan
        # A replay reads and writes the very addresses that the capture saw.
        self._batch = blank
        self._rate = torch.zeros((), dtype=torch.float32, device=plan.device)

        def step() -> Tensor:
            return take_step(objective, optimiser, self._batch, self._rate, plan)

        with seeded_step(plan, 0), _undone(objective, optimiser):
            self._replay, self._loss = _capture(step, objective, plan.device)

    def run(self, draws: Draws) -> Tensor:
        losses = self._loss.new_empty(len(draws.rates))
        for index, rate in enumerate(draws.rates):
            for fixed, drawn in zip(self._batch, draws.batch(index), strict=True):
                fixed.copy_(drawn)
            self._rate.fill_(rate)
            with seeded_step(self._plan, draws.first + index):
                self._replay()
            losses[index].copy_(self._loss)
        return losses


def _capture(
    step: Callable[[], Tensor], objective: Objective, device: torch.device
) -> tuple[Callable[[], None], Tensor]:
    """What replays the step, and the tensor that it leaves the loss in."""
    graph = torch.cuda.CUDAGraph()
    main, side = torch.cuda.current_stream(device), torch.cuda.Stream(device)
    side.wait_stream(main)
    try:
        with _ONE_CAPTURE_AT_A_TIME, torch.cuda.device(device), torch.cuda.stream(side):
            rehearse(step, objective)  # which is also the warm-up that the libraries need
            try:
                # Other threads may go on using the card meanwhile.
                with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
                    loss = step()
            except RuntimeError as error:
                raise NotCapturableError(str(error).partition("\n")[0]) from error
    finally:
        main.wait_stream(side)
    return graph.replay, loss


@contextlib.contextmanager
def _undone(objective: Objective, optimiser: Optimiser) -> Iterator[None]:
    state = [*objective.parameters(), *objective.buffers(), *optimiser.state().values()]
    before = [tensor.detach().clone() for tensor in state]
    try:
        yield
    finally:
        optimiser.forget_gradients()
        for tensor, saved in zip(state, before, strict=True):
            tensor.detach().copy_(saved)
