"""From a run's rows to a trained model: prepare, descend, finish."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from odin_fast.fitting import judges, limits
from odin_fast.fitting.run import Run
from odin_fast.fitting.sample import Sample
from odin_fast.fitting.start import Start, start_of
from odin_fast.linear.scatter import peak_signs
from odin_fast.model.codec import Codec, is_foreign
from odin_fast.model.limits import Cloud, Limits
from odin_fast.model.model import Model
from odin_fast.nn import DendriticDecoder
from odin_fast.nn.corrected import tolerates_float32
from odin_fast.nn.objectives import Objective
from odin_fast.training import budget, loop, steppers
from odin_fast.training.feed import Source

_CLOUD_ROWS = 4096


class Problem(NamedTuple):
    """A run before its first step."""

    run: Run
    start: Start
    targets: Tensor  # a row for each of the source's, in the network's units; often no columns
    held_out: Sample


def prepare(run: Run, start: Start | None = None, targets: Tensor | None = None) -> Problem:
    """By default for a network that starts at random, and has no targets."""
    if targets is None:
        targets = torch.empty(len(run.rows), 0, dtype=torch.float64)
    start = start or start_of(run, is_corrected=False, is_regressed=bool(targets.shape[1]))
    problem = Problem(run, start, targets, Sample.of(run.held_out, targets, start, run.device))
    run.checkpoint.claim(data=_digest(problem))
    return problem


def whole_decoder(codec: Codec, weight: float) -> DendriticDecoder:
    """One that trains on all k latents together."""
    k = len(codec.signs)
    return DendriticDecoder(codec.decoder, k, weights=[0.0] * (k - 1) + [weight], sampled=True)


def descend(
    problem: Problem,
    objective: Objective,
    judge: Callable[[], loop.Judgement],
    is_worth_it: bool = True,
) -> loop.Outcome:
    """Leaves the objective's networks on the run's device, in the state that was judged best."""
    run, objective = problem.run, objective.to(problem.run.device)
    precision = torch.float32 if tolerates_float32(objective.encoder) else torch.float64
    source = Source(run.training, problem.targets, problem.start.affine, precision)
    bfloat16 = budget.use_bfloat16(run.precision, objective, run.device)
    foreign = is_foreign(run.network)
    sharing = steppers.sharing_ranks(
        objective, source, run.batch_size, run.device, bfloat16=bfloat16, is_foreign=foreign
    )
    own_rows, batch_rows = budget.batch_rows(run.training, run.batch_size, sharing)
    steps = budget.steps(run.training.total / batch_rows, run.epochs)
    plan = budget.Plan(
        steps=steps if is_worth_it else 0,
        steps_per_round=budget.steps_per_round(
            steps, batch_rows, run.held_out.total, run.k, run.schedule
        ),
        own_rows=own_rows,
        batch_rows=batch_rows,
        learning_rate=run.learning_rate,
        weight_decay=run.weight_decay,
        schedule=run.schedule,
        bfloat16=bfloat16,
        seed=run.seed,
        device=run.device,
        ranks=run.rows.group,
        sharing=sharing,
        is_foreign=foreign,
        show_progress=run.show_progress,
    )
    return loop.train(objective, source, judge, plan, run.checkpoint, run.callback)


def unordered(
    problem: Problem,
    codec: Codec,
    objective: Objective,
    judge: Callable[..., loop.Judgement] = judges.by_objective,
) -> tuple[Model, loop.Outcome]:
    """The whole fit of a model that has no safety rule, and is judged by its own objective."""
    outcome = descend(problem, objective, lambda: judge(problem.held_out, codec, objective))
    return finish(problem, with_upward_modes(problem, codec)), outcome


@torch.no_grad()
def with_upward_modes(problem: Problem, codec: Codec, leave: Sequence[int] = ()) -> Codec:
    """Signs each latent so that its mode peaks upwards, as the linear components do."""
    held_out, basis = problem.held_out, problem.start.affine.basis
    latents = held_out.network_latents(codec).double().T
    latents = latents - held_out.mean(latents).to(latents.device)[:, None]
    modes = held_out.group.sum(latents @ held_out.inputs.double()).cpu().T
    signs = peak_signs(modes if basis is None else basis @ modes).float()
    signs[list(leave)] = 1
    return codec.with_signs(signs)


@torch.no_grad()
def finish(problem: Problem, codec: Codec, out_of_fold: Tensor | None = None) -> Model:
    """Takes over the trained codec, and sets the limits. A solved decoder fits its own rows too
    well to show the tail of Q, so it gives theirs `out_of_fold`."""
    run, start = problem.run, problem.start
    seen = run.training.spread(_CLOUD_ROWS)
    training = Sample.of(seen, problem.targets, start, run.device)
    codec = for_use(codec, run.device)
    (z, q), (seen_z, seen_q) = (part.latents_and_q(codec) for part in (problem.held_out, training))
    seen_q = seen_q if out_of_fold is None else out_of_fold
    cloud, square = Cloud.of(seen_z), start.affine.unit**2
    centre, variance = start.mean / start.affine.scale, float(start.errors[0]) * square
    floor = limits.rounding_floor(centre, variance, run.rows.dtype)
    q_limit = max(square * limits.limit_from_few(q, seen_q, run.limit_level), floor)
    seen_t2, in_line = cloud.t_squared(seen_z), run.splitter.of(seen).places.argsort(kind="stable")
    t2_limit = max(
        limits.limit_from_few(cloud.t_squared(z), seen_t2, run.limit_level),
        limits.limit(seen_t2, run.limit_level),  # short runs that are held out miss the extremes
        limits.limit_under_drift(seen_z[in_line], run.limit_level),
    )
    found = Limits(q_limit, t2_limit, cloud, run.limit_level, run.rows.total)
    return Model(start.affine, codec.cpu(), start.reference, found)


@torch.no_grad()
def refitted(problem: Problem, model: Model, start: Start, codec: Codec) -> Model:
    """`codec` on a start of all the rows. No row is then held out, so it keeps `model`'s limits."""
    run = problem.run
    sample = Sample.of(run.rows.spread(_CLOUD_ROWS), problem.targets, start, run.device)
    cloud = Cloud.of(sample.latents_and_q(for_use(codec, run.device))[0])
    assert model.limits is not None
    return replace(
        model,
        affine=start.affine,
        codec=codec.cpu(),
        reference=start.reference,
        limits=model.limits._replace(cloud=cloud),
    )


def for_use(codec: Codec, device: torch.device) -> Codec:
    return codec.to(device).double().eval().requires_grad_(False)


def _digest(problem: Problem) -> str:
    """Of the held-out rows and the targets; the start knows the training rows. The figures are
    rounded, so that another thread count still recognises the same data."""
    run, squares = problem.run, problem.held_out.inputs.square().sum(1, keepdim=True).cpu()
    summary = []
    for rows, table in ((run.held_out, squares), (run.rows, problem.targets.nan_to_num(-1))):
        places = torch.arange(len(rows), dtype=torch.float64) + rows.first
        summary += rows.group.sum(places.cos() @ table.double()).tolist()
    return hashlib.sha256(" ".join(f"{value:.3e}" for value in summary).encode()).hexdigest()
