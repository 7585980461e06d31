"""The one training loop: rounds of steps, each followed by validation and a checkpoint."""

import contextlib
import copy
import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from odin_fast.nn.objectives import Objective
from odin_fast.rows import randomness
from odin_fast.training import steppers
from odin_fast.training.budget import SETTLING_PARTS, Plan
from odin_fast.training.checkpoint import Checkpoint, Progress
from odin_fast.training.feed import Feed, Source
from odin_fast.training.optimiser import Optimiser
from odin_fast.training.rounds import rounds

Callback = Callable[[dict[str, Any]], object]

_PLATEAU_ROUNDS = 8
# Of the score. At this pace all the steps that are left would gain under 1%.
_STILL = 0.0025


class Judgement(NamedTuple):
    """What validation makes of a state. It must be the same on every rank."""

    score: float  # lower is better
    acceptable: bool
    details: dict[str, Any]  # JSON values, for the history
    state: dict[str, Tensor]  # a copy of the objective's, as it was judged


class Outcome(NamedTuple):
    progress: Progress
    stepper: str


def train(
    objective: Objective,
    source: Source,
    judge: Callable[[], Judgement],
    plan: Plan,
    checkpoint: Checkpoint,
    callback: Callback | None,
) -> Outcome:
    """Minimises the objective, and leaves it in its best state, which may be its first."""
    # A user's own modules may have been made differently on each rank.
    plan.ranks.copy_first_ranks([*objective.parameters(), *objective.buffers()])
    optimiser = Optimiser(objective, plan.weight_decay)
    is_watched = plan.ranks.any(callback is not None)

    @torch.no_grad()
    def judged() -> Judgement:
        # All states meet the same noise.
        with randomness.for_foreign_code(plan.is_foreign, (plan.seed,), plan.device):
            _agree(objective.eval(), plan)
            return judge()

    def validate(loss: float | None, learning_rate: float) -> None:
        judgement = judged()
        if _record(progress, judgement, loss, learning_rate, plan):
            best.update(judgement.state)

    def report() -> None:
        reply = callback(copy.deepcopy(progress.history[-1])) if callback else None
        # Not just any true value: a logger's `write` returns a count.
        is_flag = isinstance(reply, bool) or str(getattr(reply, "dtype", "")).endswith("bool")
        if is_watched and plan.ranks.any(is_flag and bool(reply)):
            progress.stop_reason = progress.stop_reason or "stopped"

    restored = checkpoint.restore(objective, optimiser, lambda: judged().details["errors"])
    progress, best = restored or (Progress(), {})
    if not progress.history:
        validate(None, 0.0)
        report()
    description = (
        f"none, as {'the checkpoint had taken every step' if restored else 'the start is exact'}"
    )
    if progress.stop_reason is None:
        feed = Feed(source, objective, plan, progress.step)
        stepper = steppers.choose(objective.train(), optimiser, plan, feed.first_batch())
        description, hidden = stepper.description, not plan.show_progress or plan.ranks.rank > 0
        if not hidden:
            tqdm.write(f"Stepper: {description}.", sys.stderr)
        with (
            contextlib.closing(feed),
            tqdm(total=plan.steps, initial=progress.step, unit="step", disable=hidden) as bar,
            contextlib.closing(rounds(stepper, feed, plan, progress.step, bar)) as each_round,
        ):
            while progress.stop_reason is None:
                objective.train()
                progress.step, loss, learning_rate, is_interrupted = next(each_round)
                validate(loss, learning_rate)
                bar.set_postfix(best=f"{progress.best_score:.4g}", refresh=False)
                if is_interrupted:  # the last whole round's checkpoint stays as it is
                    progress.stop_reason = progress.stop_reason or "interrupted"
                else:
                    checkpoint.save(progress, objective, optimiser, best)
                report()
    objective.load_state_dict(best)
    objective.eval()
    return Outcome(progress, description)


def _record(
    progress: Progress, judgement: Judgement, loss: float | None, learning_rate: float, plan: Plan
) -> bool:
    """Notes a validation, decides whether to stop, and says whether the state is the best yet."""
    entry = {"step": progress.step, "learning_rate": learning_rate, "loss": loss}
    progress.history.append({**entry, "score": judgement.score, **judgement.details})
    is_best = progress.step == 0 or (judgement.acceptable and judgement.score < progress.best_score)
    if is_best:
        progress.best_step, progress.best_score = progress.step, judgement.score
    if judgement.score < 0.999 * progress.lowest_score:
        progress.lowest_score, progress.rounds_on_plateau = judgement.score, 0
    else:
        progress.rounds_on_plateau += 1

    exploded = not judgement.score <= 1e4 * progress.history[0]["score"]
    if exploded or not math.isfinite(loss or 0):
        progress.stop_reason = "diverged"
    elif progress.step >= plan.steps:
        progress.stop_reason = "finished"
    elif _is_on_a_plateau(progress, plan):
        progress.stop_reason = "plateau"
    return is_best


def _is_on_a_plateau(progress: Progress, plan: Plan) -> bool:
    if not plan.may_settle:
        return plan.schedule == "step" and progress.rounds_on_plateau >= _PLATEAU_ROUNDS
    # By the scores' range, and not their fall: a noisy run may gain once its rate has dropped.
    # The first part does not count, as a linear start is a saddle, which takes a while to leave.
    # Nor do the last two, where the rate is so low that any run slows to a halt.
    part = math.ceil(plan.steps / SETTLING_PARTS / plan.steps_per_round)
    if not 2 * part < len(progress.history) <= (SETTLING_PARTS - 2) * part + 1:
        return False
    scores = [entry["score"] for entry in progress.history[-part - 1 :]]
    return max(scores) <= (1 + _STILL) * min(scores)


def _agree(objective: nn.Module, plan: Plan) -> None:
    """Gives all ranks the same state. Those that share out batches differ only in a user's batch
    norms. Otherwise only the first has taken the steps."""
    if plan.sharing != plan.ranks:
        plan.ranks.copy_first_ranks([*objective.parameters(), *objective.buffers()])
    else:
        names = "running_mean", "running_var"
        plan.ranks.average([b for name, b in objective.named_buffers() if name.endswith(names)])
