"""The one training loop: rounds of steps, each followed by validation and a checkpoint."""

import contextlib
import math
import signal
import threading
import warnings
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from odin_fast.data.group import Group
from odin_fast.training.checkpoint import Checkpoint, Progress
from odin_fast.training.optimiser import Optimiser, Schedule, rate_factor

_PLATEAU_ROUNDS = 8


@dataclass(frozen=True)
class Plan:
    steps: int
    steps_per_round: int
    learning_rate: float
    schedule: Schedule
    bfloat16: bool
    seed: int
    device: torch.device
    group: Group
    show_progress: bool
    has_unused_parameters: bool = False


class Verdict(NamedTuple):
    """What validation makes of a state. It must be the same on every rank."""

    score: float  # lower is better
    acceptable: bool
    details: dict[str, Any]  # JSON values, for the history


def train(
    objective: nn.Module,
    batches: Callable[[int], Generator[Tensor, None, None]],
    validate: Callable[[], Verdict],
    plan: Plan,
    checkpoint: Checkpoint,
) -> Progress:
    """Minimises `objective(batch)`, and leaves it in its best state, which may be its first.

    `batches(step)` must give the same batches from that step on, however often it is called.
    """
    optimiser = Optimiser(objective)
    progress, best = checkpoint.restore(objective, optimiser) or (Progress(), {})

    def judge(loss: float | None, learning_rate: float) -> None:
        _seed_generators(plan.seed, plan.device)  # so that all states meet the same noise
        with torch.no_grad():
            _share_batch_statistics(objective.eval(), plan.group)
            verdict = validate()
        if _record(progress, verdict, loss, learning_rate, plan):
            best.update({name: value.clone() for name, value in objective.state_dict().items()})

    if not progress.history:
        judge(None, 0.0)
    forward = _across_ranks(objective, plan)
    hidden = not plan.show_progress or plan.group.rank > 0
    with (
        contextlib.closing(batches(progress.step)) as stream,
        tqdm(total=plan.steps, initial=progress.step, unit="step", disable=hidden) as bar,
        _interruptions() as interrupted,
    ):
        while progress.stop_reason is None:
            _seed_generators(_round_seed(plan, progress.step), plan.device)
            objective.train()
            first, total = progress.step, torch.zeros((), device=plan.device)
            for step in range(first, min(first + plan.steps_per_round, plan.steps)):
                learning_rate = plan.learning_rate * rate_factor(plan.schedule, step, plan.steps)
                total += take_step(
                    forward, optimiser, next(stream), step, learning_rate, plan.bfloat16
                )
                progress.step += 1
                bar.update()
                if interrupted.is_set() and plan.group.size == 1:  # ranks must stop together
                    break
            sums = torch.stack([total, total.new_tensor(interrupted.is_set())])
            loss, stop = (plan.group.sum(sums) / plan.group.size).tolist()
            judge(loss / (progress.step - first), learning_rate)
            bar.set_postfix(best=f"{progress.best_score:.4g}", refresh=False)
            if stop:  # the last whole round's checkpoint stays, so resuming changes nothing
                progress.stop_reason = progress.stop_reason or "interrupted"
            else:
                checkpoint.save(progress, objective, optimiser, best)
    objective.load_state_dict(best)
    objective.eval()
    return progress


def take_step(
    objective: nn.Module,
    optimiser: Optimiser,
    batch: Tensor,
    step: int,
    learning_rate: float,
    bfloat16: bool,
) -> Tensor:
    """Nothing here reads a value back, so a GPU never waits for the host."""
    with torch.autocast(batch.device.type, torch.bfloat16, enabled=bfloat16):
        loss: Tensor = objective(batch)
    loss.backward()
    optimiser.step(step, learning_rate)
    return loss.detach()


def _record(
    progress: Progress, verdict: Verdict, loss: float | None, learning_rate: float, plan: Plan
) -> bool:
    """Notes a validation, decides whether to stop, and says whether the state is the best yet."""
    entry = {"step": progress.step, "learning_rate": learning_rate, "loss": loss}
    progress.history.append({**entry, "score": verdict.score, **verdict.details})
    is_best = progress.step == 0 or (verdict.acceptable and verdict.score < progress.best_score)
    if is_best:
        progress.best_step, progress.best_score = progress.step, verdict.score
    if verdict.score < 0.999 * progress.lowest_score:
        progress.lowest_score, progress.rounds_on_plateau = verdict.score, 0
    else:
        progress.rounds_on_plateau += 1

    exploded = not verdict.score <= 1e4 * progress.history[0]["score"]
    if exploded or not math.isfinite(loss or 0):
        progress.stop_reason = "diverged"
    elif progress.step >= plan.steps:
        progress.stop_reason = "finished"
    elif plan.schedule == "step" and progress.rounds_on_plateau >= _PLATEAU_ROUNDS:
        progress.stop_reason = "plateau"
    return is_best


def _round_seed(plan: Plan, step: int) -> int:
    return int(np.random.SeedSequence([plan.seed, plan.group.rank, step]).generate_state(1)[0])


def _seed_generators(seed: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)


def _across_ranks(objective: nn.Module, plan: Plan) -> nn.Module:
    if plan.group.size == 1:
        return objective
    # torch is renaming broadcast_buffers, but not in all the versions that we support.
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        return nn.parallel.DistributedDataParallel(
            objective, broadcast_buffers=False, find_unused_parameters=plan.has_unused_parameters
        )


def _share_batch_statistics(objective: nn.Module, group: Group) -> None:
    """Our own buffers agree between the ranks by construction, but a user's batch norms do not."""
    for name, buffer in objective.named_buffers():
        if name.endswith(("running_mean", "running_var")):
            buffer.copy_(group.sum(buffer) / group.size)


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
