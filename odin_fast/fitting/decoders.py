"""After ODIN's training: solves the decoders, and keeps the best latents and decoders of all."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from odin_fast.data.rows import Rows
from odin_fast.fitting import gradient, ridge
from odin_fast.fitting.gradient import Problem
from odin_fast.fitting.ridge import Solved
from odin_fast.fitting.safety import SafetyRule
from odin_fast.fitting.start import Start, on_all_rows
from odin_fast.model.codec import Codec
from odin_fast.model.model import Model

# On more rows than this, latents that training has improved are taken without a contest.
_MOST_ROWS_FOR_BOTH = 4096


class Kept(NamedTuple):
    model: Model
    errors: Tensor | None  # (k, N) held out, before any refit; None for those of the best step
    is_trained: bool


@torch.no_grad()
def keep_the_best(
    problem: Problem,
    rule: SafetyRule,
    trained: Codec | None,
    untrained: Callable[[Start], Codec],
    *,
    with_ridge: bool,
    may_refit: bool,
) -> Kept:
    """`trained` is None if no state of training was safe. `untrained` builds the linear start."""
    run, start, choice = problem.run, problem.start, None

    def solved(
        rows: Rows, start: Start, codec: Codec, may_bend: bool = with_ridge
    ) -> tuple[Codec, Solved]:
        codec = gradient.for_use(codec, run.device)
        if may_bend:
            return codec, ridge.solve(rows, run.splitter.of(rows), start, codec)
        return codec, Solved(codec.linear_decoders(), torch.zeros(run.k))

    if trained is not None:
        choice = rule.on_trained_latents(*solved(run.training, start, trained))
    # The errors alone would not say which latents give their anchors better.
    is_contested = run.training.total <= _MOST_ROWS_FOR_BOTH and not problem.targets.shape[1]
    if choice is None or (with_ridge and is_contested):
        rival = rule.on_linear_latents(*solved(run.training, start, untrained(start)))
        if choice is None or not rule.is_clearly_better(choice, rival):
            choice, trained = rival, None
    if trained is not None or not may_refit or run.training is run.rows:
        return Kept(
            gradient.finish(problem, choice.codec, choice.q), choice.errors, trained is not None
        )

    # Nothing was trained, so no row need be held back. The trial still speaks for the model, and
    # a prefix bends only if it did so in both.
    whole = on_all_rows(run, start)
    codec, again = solved(
        run.rows, whole, untrained(whole), "ridge" in choice.codec.decoder_names()
    )
    names = zip(choice.codec.decoder_names(), (d.name for d in again.decoders), strict=True)
    is_linear = ["linear" in pair for pair in names]
    choice = rule.straightened(choice, is_linear)
    model = gradient.finish(problem, choice.codec, choice.q)
    codec = codec.with_decoders(again.decoders).straightened(is_linear)
    return Kept(gradient.refitted(problem, model, whole, codec), choice.errors, is_trained=False)
