"""The graphed stepper: the eager step, Adam included, captured once and replayed on a GPU.

A small network's step is some 200 launches, each of which takes the host longer than the card.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from odin_fast.nn.objectives import Batch, Objective
from odin_fast.ops.checked import WHAT_TO_REPORT
from odin_fast.training.budget import Plan
from odin_fast.training.eager import seeded_step, take_step
from odin_fast.training.feed import Draws
from odin_fast.training.optimiser import Optimiser
from odin_fast.training.rehearsal import NotCapturableError, rehearse
from odin_fast.training.snapshot import Snapshot

_ONE_CAPTURE_AT_A_TIME = threading.Lock()  # torch's rule, for a whole process


class GraphedStepper:
    """Takes the first step both eagerly and by replay, and undoes it. If the two differ or there
    can be no graph, raises `NotCapturableError`, with the objective and optimiser as they were."""

    def __init__(
        self, objective: Objective, optimiser: Optimiser, plan: Plan, first: Batch
    ) -> None:
        if optimiser.has_manifold:
            raise NotCapturableError("geoopt's optimiser counts its steps on the host")
        self.description, self._plan = f"graphed, on {plan.device}", plan
        # A replay reads and writes the very addresses that the capture saw.
        self._batch = Batch(*(part.clone() for part in first))
        self._rate = torch.zeros((), dtype=torch.float32, device=plan.device)
        # The schedule's own rate may be too small to move a weight past its rounding.
        start, rate = Snapshot(objective, optimiser), plan.learning_rate

        def step() -> Tensor:
            return take_step(objective, optimiser, self._batch, self._rate, plan)

        try:
            with seeded_step(plan, 0), _ONE_CAPTURE_AT_A_TIME, _side_stream(plan.device) as side:
                loss = take_step(objective, optimiser, first, rate, plan)
                eager = {"loss": loss, **start.parts()}
                rehearse(step, objective)  # which is also the warm-up that the libraries need
                self._replay, self._loss = _capture(step, side, plan.device)
            start.restore_values()
            replayed = {"loss": self._take(first, rate, 0), **start.parts()}
            if where := start.disagreement(replayed, eager, plan.device):
                raise NotCapturableError(
                    f"its replay differs from the eager step in {where}. {WHAT_TO_REPORT}"
                )
        except NotCapturableError:
            start.restore_attributes()
            raise
        finally:
            start.restore_values()

    def run(self, draws: Draws) -> Tensor:
        losses = self._loss.new_empty(len(draws.rates))
        for index, rate in enumerate(draws.rates):
            losses[index].copy_(self._take(draws.batch(index), rate, draws.first + index))
        return losses

    def _take(self, batch: Batch, rate: float, step: int) -> Tensor:
        """The loss, which the next replay overwrites."""
        for fixed, drawn in zip(self._batch, batch, strict=True):
            fixed.copy_(drawn)
        self._rate.fill_(rate)
        with seeded_step(self._plan, step):
            self._replay()
        return self._loss


@contextlib.contextmanager
def _side_stream(device: torch.device) -> Iterator[torch.cuda.Stream]:
    main, side = torch.cuda.current_stream(device), torch.cuda.Stream(device)
    side.wait_stream(main)
    try:
        with torch.cuda.device(device), torch.cuda.stream(side):
            yield side
    finally:
        main.wait_stream(side)


def _capture(
    step: Callable[[], Tensor], stream: torch.cuda.Stream, device: torch.device
) -> tuple[Callable[[], None], Tensor]:
    """What replays the step, and the tensor that it leaves the loss in."""
    graph = torch.cuda.CUDAGraph()
    try:
        # Other threads may go on using the card meanwhile.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            loss = step()
    except RuntimeError as error:
        # torch 2.11 leaves the generator's state marked as capturing, and every later draw would
        # raise. A clone has the same seed and offset, but not the mark.
        generator = torch.cuda.default_generators[device.index]
        generator.graphsafe_set_state(generator.clone_state())
        raise NotCapturableError(str(error).partition("\n")[0]) from error
    return graph.replay, loss
