"""ODIN's default fit, from rows to a model. docs/fitting.md walks through it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from odin_fast.fitting import joint, limits, train
from odin_fast.fitting.anchors import Anchoring, read_anchors
from odin_fast.fitting.compare import is_clear_gain
from odin_fast.fitting.held_out import HeldOut
from odin_fast.fitting.problem import Fitted, Problem
from odin_fast.fitting.sample import Sample, gathered
from odin_fast.fitting.sequence import Sequence, one_at_a_time
from odin_fast.linear.scatter import peak_signs
from odin_fast.model.codec import Codec, linear_layer
from odin_fast.model.model import Model
from odin_fast.nn.dense import evaluate
from odin_fast.rows.source import CPU
from odin_fast.training.checkpoint import Progress

# Of rows or groups. With so many, training took 5% to 9% off real errors; with half, 0 to 5%.
_ENOUGH_TO_TRAIN = 2000
# Only the encoder is kept, and it settles sooner than a decoder does.
ENCODER_STEPS = 1000
_WORTH = 0.99  # of an error: a smaller gain does not repay a second solve, a quarter of a large fit


class _Candidate(NamedTuple):
    codec: Codec
    seen: Tensor  # (N, k) the latents of the sample's rows
    latents: Tensor  # the same out of fold
    errors: Tensor  # (k, N) out of fold
    anchor_misses: Tensor  # (a,) mean squares, over each variable's variance


def fit_odin(problem: Problem, variables: Tensor) -> Fitted:
    """`variables` has a row for each of the source's, and a column for each anchor."""
    sample = gathered(problem)
    anchoring = read_anchors(problem, variables, problem.split.is_kept)
    best, sequence = _solved(problem, sample, anchoring)
    rival = None
    if reason := _why_not_to_train(problem, sequence):
        stated = sample.stated(sequence.given_errors, sequence.errors), sample.pca_errors(problem.k)
        outcome = train.untrained(problem, *stated, reason)
    else:
        start = joint.start_from(problem, anchoring, sequence)
        trained, outcome = joint.networks(problem, anchoring, start)
        if _is_promising(trained, outcome.progress, best, problem, sample):
            encoder = train.for_use(trained, CPU).encoder
            rival = _solved_again(problem, sample, anchoring, encoder, start.mixing)
            rival = _if_better(rival, best, problem, sample, anchoring)
    codec, seen, latents, errors, anchor_misses = rival or best

    found = limits.out_of_fold(problem, seen, latents, sample.as_fresh(errors)[-1], sample.folds)
    return Fitted(
        Model(problem.subspace.affine, codec, problem.subspace.reference, found),
        sample.stated(sequence.given_errors, errors),
        sample.pca_errors(problem.k),
        outcome,
        is_trained=rival is not None,
        anchor_errors=anchoring.errors(anchor_misses),
    )


def _why_not_to_train(problem: Problem, sequence: Sequence) -> str | None:
    options, split = problem.options, problem.split
    if options.solver == "ridge":
        return "the solver is ridge"
    if joint.is_exact(problem, sequence.errors.mean(1)):
        return "the solve leaves nothing to gain"
    is_asked = options.insists_on_training or options.checkpoint.is_resumed
    if not is_asked and split.splitter.among(split.is_kept).n_places < _ENOUGH_TO_TRAIN:
        return "so few independent rows gain little from training"
    if not is_asked and split.rows.conditioned is not None:
        return "a network would not see the given variables"
    return None


def _is_promising(
    trained: Codec, progress: Progress, best: _Candidate, problem: Problem, sample: Sample
) -> bool:
    """Networks that were still learning may have a good encoder and a poor decoder. Those that have
    settled show all that they can do, so some prefix of theirs must beat the solve's."""
    if progress.best_step == 0:
        return False
    if not (problem.options.may_settle and progress.stop_reason == "plateau"):
        return True
    in_rows = sample.order.argsort().numpy()
    held = in_rows[is_held := sample.is_held[in_rows]]
    rows = HeldOut.of(problem, rows=sample.rows.where(is_held))
    pairs = zip(rows.of_all_ranks(rows.errors(trained)), best.errors[:, held], strict=True)
    return any(is_clear_gain(ours, _WORTH * theirs, sample.runs[held]) for ours, theirs in pairs)


def _solved(problem: Problem, sample: Sample, anchoring: Anchoring) -> tuple[_Candidate, Sequence]:
    """On coordinates that are linear in the rows."""
    k, shown = problem.k, problem.options.show_progress
    sequence = one_at_a_time(sample, k, anchoring.directions(sample, k), shown)
    encoder = linear_layer((problem.subspace.in_inputs @ sequence.readers).T)
    as_they_are = torch.zeros(k, dtype=torch.float64), torch.eye(k, dtype=torch.float64)
    readings = anchoring.as_readings(sequence, sample, anchoring.slopes)
    return _candidate(problem, sample, anchoring, readings, encoder, *as_they_are), sequence


@torch.no_grad()
def _solved_again(
    problem: Problem, sample: Sample, anchoring: Anchoring, encoder: nn.Module, mixing: Tensor
) -> _Candidate:
    """On a trained encoder's outputs, which `mixing` turns into the anchors' readings."""
    affine, k, rank = problem.subspace.affine, problem.k, sample.rank
    if affine.basis is None:
        blocks = (affine(block) for block in affine.blocks(sample.rows))
        outputs = sample.lined_up(torch.cat([evaluate(encoder, inputs) for inputs in blocks]))
    else:
        outputs = evaluate(encoder, sample.values)
    # Each is a target of the earlier regressions too, at the size that it has in a row.
    centre, sizes = outputs.mean(0), problem.subspace.variances[:k].sqrt().clamp(min=1e-30)
    sample = sample.beside((outputs - centre) * sizes)
    to_outputs = nn.functional.pad((1 / sizes).diag(), (0, 0, rank, 0))
    sequence = one_at_a_time(
        sample, k, dict(enumerate(to_outputs.T)), problem.options.show_progress
    )
    sequence = anchoring.as_readings(sequence, sample, to_outputs @ mixing)
    whitening = sizes[:, None] * sequence.readers[rank:]
    return _candidate(
        problem, sample, anchoring, sequence, encoder, centre, whitening, centre @ mixing
    )


@torch.no_grad()
def _candidate(
    problem: Problem,
    sample: Sample,
    anchoring: Anchoring,
    sequence: Sequence,
    encoder: nn.Module,
    centre: Tensor,
    whitening: Tensor,
    shift: Tensor | float = 0.0,
) -> _Candidate:
    """Each free latent is signed so that its pattern peaks upwards, as PCA's do."""
    subspace, k, rank = problem.subspace, problem.k, len(problem.subspace.variances)
    steps = torch.stack([decoder.patterns[-1, :rank] for decoder in sequence.decoders], 1)
    signs = peak_signs(subspace.leading @ steps).double()
    signs[anchoring.latents] = 1
    units = anchoring.units(torch.eye(k, dtype=torch.float64)[:, anchoring.latents], shift)
    innovations, seen, latents = sequence.innovations(centre, whitening, sample)
    to_inputs = nn.functional.pad(subspace.in_inputs.T, (0, 0, 0, len(sequence.readers) - rank))
    decoders = [decoder.mixed(to_inputs) for decoder in sequence.decoders]
    of_given = sequence.of_given and sequence.of_given.mixed(to_inputs)
    codec = Codec(encoder, None, signs, units, innovations, decoders, of_given).eval()
    seen, latents = codec.in_units(seen), codec.in_units(latents)
    return _Candidate(codec, seen, latents, sequence.errors, anchoring.misses)


def _if_better(
    rival: _Candidate, best: _Candidate, problem: Problem, sample: Sample, anchoring: Anchoring
) -> _Candidate | None:
    """Its encoder has seen the training rows, so only the others can speak for it. Its errors are
    then the solve's, which all the rows have measured, times what it gains on those."""
    held, k = torch.from_numpy(sample.is_held), problem.k
    targets = sample.lined_up(sample.rows.take(anchoring.targets))
    ours, theirs = (
        torch.cat([c.errors, anchoring.squared_misses(c.latents, targets)])[:, held]
        for c in (rival, best)
    )
    sizes = theirs.mean(1).clamp(min=1e-300)
    weights = nn.functional.pad(joint.prefix_weights(problem), (0, len(sizes) - k), value=1) / sizes
    if not is_clear_gain(weights @ ours, weights @ theirs, sample.runs[sample.is_held]):
        return None
    ratios = torch.where(theirs.any(1), ours.mean(1) / sizes, 1)
    growth = ratios[:k] * best.errors.mean(1) / rival.errors.mean(1).clamp(min=1e-300)
    return rival._replace(
        errors=rival.errors * growth[:, None], anchor_misses=ratios[k:] * best.anchor_misses
    )
