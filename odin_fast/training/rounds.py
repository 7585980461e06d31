"""Takes the steps between two validations, in calls short enough to answer Ctrl-C."""

import contextlib
import signal
import threading
from collections.abc import Generator, Iterator
from time import perf_counter
from typing import NamedTuple

import torch
from tqdm.auto import tqdm

from odin_fast.training.budget import Plan
from odin_fast.training.feed import Feed
from odin_fast.training.steppers import Stepper

_SECONDS_A_CALL = 0.3
_FASTEST_GROWTH = 8


class Round(NamedTuple):
    step: int  # the next one
    loss: float
    learning_rate: float
    is_interrupted: bool


def rounds(
    stepper: Stepper, feed: Feed, plan: Plan, step: int, bar: tqdm
) -> Generator[Round, None, None]:
    """The clock decides how the steps are grouped into calls, which changes no bit of them."""
    # Where the ranks do not share out the batches they would all take the same steps, and slow one
    # another on shared cores. So only the first does, and the others copy its weights to validate.
    count, is_resting = 1, plan.ranks.rank >= plan.sharing.size
    with _interruptions() as interrupted:
        while step < plan.steps:
            last, losses, stop = min(step + plan.steps_per_round, plan.steps), [], 0.0
            while step < last and not stop:
                started, taken = perf_counter(), min(count, feed.most_steps, last - step)
                draws = feed.draw(step, taken)
                own = torch.zeros(taken) if is_resting else stepper.run(draws)
                losses.append(own.cpu().double())  # waits for a GPU, so no backlog builds up
                step += taken
                bar.update(taken)
                # One exchange: the ranks must stop together, and agree on the next count.
                news = [interrupted.is_set(), perf_counter() - started, torch.cat(losses).mean()]
                summed = plan.ranks.sum(torch.tensor(news, dtype=torch.float64))
                stop, seconds, loss = (summed / plan.sharing.size).tolist()
                affordable = int(taken * _SECONDS_A_CALL / max(seconds, 1e-6))
                count = max(1, min(affordable, _FASTEST_GROWTH * count))
            yield Round(step, loss, draws.rates[-1], bool(stop))


@contextlib.contextmanager
def _interruptions() -> Iterator[threading.Event]:
    """The first Ctrl-C only sets the event, so no step is left half done. A second one raises."""
    event = threading.Event()
    is_ours = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not is_ours or threading.current_thread() is not threading.main_thread():
        yield event
        return

    def note(*_: object) -> None:
        event.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, note)
    try:
        yield event
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
