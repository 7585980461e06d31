"""Trains any model's networks by the one loop, and finishes a model that keeps them."""

import hashlib
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from odin_fast.fitting import held_out_scores, limits
from odin_fast.fitting.held_out import HeldOut
from odin_fast.fitting.problem import Fitted, Problem
from odin_fast.linear.scatter import peak_signs
from odin_fast.model.codec import Codec, is_foreign, tolerates_float32
from odin_fast.model.model import Model
from odin_fast.nn import DendriticDecoder
from odin_fast.nn.objectives import Objective
from odin_fast.training import budget, loop, steppers
from odin_fast.training.checkpoint import Progress
from odin_fast.training.feed import Source

_CLOUD_ROWS = 4096


def whole_decoder(codec: Codec, weight: float) -> DendriticDecoder:
    """One that trains on all k latents together."""
    assert codec.decoder is not None
    k = len(codec.signs)
    return DendriticDecoder(codec.decoder, k, weights=[0.0] * (k - 1) + [weight], sampled=True)


def descend(
    problem: Problem,
    held_out: HeldOut,
    objective: Objective,
    judge: Callable[[], loop.Judgement],
    is_worth_it: bool = True,
) -> loop.Outcome:
    """Leaves the objective's networks on the device, in the state that was judged best."""
    options, training, device = problem.options, problem.split.training, problem.options.device
    options.checkpoint.claim(data=_digest(problem, held_out))
    objective, batch_size = objective.to(device), int(options.batch_size)
    precision = torch.float32 if tolerates_float32(objective.encoder) else torch.float64
    source = Source(training, held_out.all_targets, problem.subspace.affine, precision)
    bfloat16 = budget.use_bfloat16(options.precision, objective, device)
    foreign = is_foreign(options.network)
    sharing = steppers.sharing_ranks(
        objective, source, batch_size, device, bfloat16=bfloat16, is_foreign=foreign
    )
    own_rows, batch_rows = budget.batch_rows(training, batch_size, sharing)
    steps = budget.steps(training.total / batch_rows, options.epochs, options.most_steps)
    plan = budget.Plan(
        steps=steps if is_worth_it else 0,
        steps_per_round=budget.steps_per_round(
            steps, batch_rows, len(held_out.runs), problem.k, options.schedule, options.may_settle
        ),
        own_rows=own_rows,
        batch_rows=batch_rows,
        learning_rate=float(options.learning_rate),
        weight_decay=float(options.weight_decay),
        schedule=options.schedule,
        bfloat16=bfloat16,
        seed=options.seed,
        device=device,
        ranks=training.group,
        sharing=sharing,
        is_foreign=foreign,
        show_progress=options.show_progress,
        may_settle=options.may_settle,
    )
    return loop.train(objective, source, judge, plan, options.checkpoint, options.callback)


def untrained(problem: Problem, errors: Tensor, pca_errors: Tensor, reason: str) -> loop.Outcome:
    """Of a fit that takes no step. Its history is the solve alone."""
    score = float((errors[1:] / pca_errors[1:]).nan_to_num(1, 1).mean())
    entry = {"step": 0, "learning_rate": 0.0, "loss": None, "score": score}
    stated = problem.in_data_units(errors[1:])
    if problem.options.callback:
        problem.options.callback(entry | {"errors": stated.tolist()})
    history = [entry | {"errors": stated.tolist()}]
    progress = Progress(best_score=score, stop_reason="finished", history=history)
    return loop.Outcome(progress, f"none, as {reason}")


def unordered(
    problem: Problem,
    held_out: HeldOut,
    codec: Codec,
    objective: Objective,
    judge: Callable[..., loop.Judgement] = held_out_scores.by_objective,
) -> Fitted:
    """The whole fit of a model that starts at random, and is judged by its own objective."""
    outcome = descend(problem, held_out, objective, lambda: judge(held_out, codec, objective))
    codec = with_upward_modes(problem, held_out, for_use(codec, problem.options.device))
    return finished(problem, held_out, codec, held_out.mean(held_out.errors(codec)), outcome)


@torch.no_grad()
def with_upward_modes(
    problem: Problem, held_out: HeldOut, codec: Codec, leave: Sequence[int] = ()
) -> Codec:
    """Signs each latent so that its mode peaks upwards, as the linear components do."""
    basis, latents = problem.subspace.affine.basis, held_out.network_latents(codec).T
    latents = latents - held_out.mean(latents).to(latents.device)[:, None]
    modes = held_out.group.sum(latents @ held_out.inputs.double()).cpu().T
    signs = peak_signs(modes if basis is None else basis @ modes).double()
    signs[list(leave)] = 1
    return codec.with_signs(signs.to(latents.device))


@torch.no_grad()
def finished(
    problem: Problem, held_out: HeldOut, codec: Codec, errors: Tensor, outcome: loop.Outcome
) -> Fitted:
    """Takes over the trained codec, whose held-out `errors` these are, and sets the limits."""
    subspace, seen = problem.subspace, problem.split.training.spread(_CLOUD_ROWS)
    training = HeldOut.of(problem, held_out.all_targets, seen)
    in_line = problem.split.splitter.of(seen).places.argsort(kind="stable")
    seen_z, seen_q = (part[in_line] for part in training.latents_and_q(codec))
    found = limits.beside_training(problem, *held_out.latents_and_q(codec), seen_z, seen_q)
    pca_errors = held_out.mean(held_out.pca_errors)
    model = Model(subspace.affine, codec.cpu(), subspace.reference, found)
    return Fitted(model, torch.cat([pca_errors[:1], errors]), pca_errors, outcome)


def for_use(codec: Codec, device: torch.device) -> Codec:
    return codec.to(device).double().eval().requires_grad_(False)


def _digest(problem: Problem, held_out: HeldOut) -> str:
    """Of the held-out rows and the targets; the subspace knows the others. The figures are rounded,
    so that another thread count still recognises the same data. Checkpoints hold it."""
    split, squares = problem.split, held_out.inputs.square().sum(1, keepdim=True).cpu()
    summary = []
    for rows, table in (split.held_out, squares), (split.rows, held_out.all_targets.nan_to_num(-1)):
        places = torch.arange(len(rows), dtype=torch.float64) + rows.first
        summary += rows.group.sum(places.cos() @ table.double()).tolist()
    return hashlib.sha256(" ".join(f"{value:.3e}" for value in summary).encode()).hexdigest()
