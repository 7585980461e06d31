"""The paper's joint training of an encoder and a decoder, from a linear start or none."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from odin_fast.fitting import held_out_scores, train
from odin_fast.fitting.anchors import Anchoring, read_anchors
from odin_fast.fitting.held_out import HeldOut
from odin_fast.fitting.problem import Fitted, Problem
from odin_fast.fitting.sample import gathered
from odin_fast.fitting.sequence import Sequence, one_at_a_time
from odin_fast.model.codec import Codec, bare_path, odin_networks, stiefel_axes
from odin_fast.nn import DendriticDecoder, OrthogonalityPenalty
from odin_fast.nn.corrected import FixedAxes, LinearPath, start_at_zero
from odin_fast.nn.objectives import Anchors, OdinObjective
from odin_fast.nn.prefixes import batch_norms
from odin_fast.nn.turns import turns_by_weight
from odin_fast.training.loop import Outcome

# With a linear start the penalty weighs against errors relative to that start's. On real spectra
# this and the default tether cost up to a tenth in error, and take the agreement of modes between
# seeds from 0.8 to over 0.99.
_PENALTY_STRENGTH = 6.0
_TOLERATED_MISS = 0.1  # from a random start, the share of its variance that an anchor counts as 1
_LEAST_MISS = 1e-4
_MOMENTUM = 0.9  # of the penalty's moments: a tethered encoder moves slowly, so they lag little


class Start(NamedTuple):
    path: LinearPath
    errors: Tensor  # (k,) what each of its prefixes leaves of a row
    mixing: Tensor  # (k, a) from its latents to the anchors' readings


def start_from(problem: Problem, anchoring: Anchoring, sequence: Sequence | None) -> Start:
    """The solve's coordinates, or with none, PCA's."""
    subspace, options, (axes, scales) = problem.subspace, problem.options, problem.subspace.path()
    if sequence is None or options.stiefel or (options.starts_from_pca and not anchoring.latents):
        holder = stiefel_axes(*axes.shape) if options.stiefel else FixedAxes(axes)
        holder.load_state_dict({"weight": axes})
        no_mixing = torch.zeros(problem.k, 0, dtype=torch.float64)
        return Start(LinearPath(holder, scales), subspace.errors[1:], no_mixing)

    patterns, readers = (
        (subspace.in_inputs @ m).float() for m in (sequence.patterns.T, sequence.readers)
    )
    if "readers" in (saved := options.checkpoint.saved("current.encoder.path.")):  # as it began
        patterns, readers = saved["axes.weight"], saved["readers"]
    in_components = patterns.double().T @ subspace.in_inputs
    sizes, mixing = in_components.norm(dim=1), anchoring.mixing(in_components, anchoring.slopes)
    mixing[[j not in anchoring.latents for j in range(problem.k)]] = 0  # only rounding
    errors = (subspace.errors[0] - sizes.square().cumsum(0)).maximum(subspace.errors[1:])
    gain = torch.where(sizes > 0, subspace.errors[1:].sqrt() / sizes, 0)
    misses = anchoring.misses.clamp(min=_LEAST_MISS)
    gain[anchoring.latents] = misses.sqrt() / mixing[anchoring.latents].diagonal()
    scales = scales._replace(spread=torch.ones_like(sizes), latent_gain=gain.clamp(max=1))
    return Start(LinearPath(FixedAxes(patterns), scales, readers), errors, mixing)


def networks(problem: Problem, anchoring: Anchoring, start: Start) -> tuple[Codec, Outcome]:
    """For the sake of the encoder, whose decoders are then solved. They are left on the device."""
    return _trained(problem, anchoring, start, HeldOut.of(problem, anchoring.targets))


def fit_networks(problem: Problem, variables: Tensor) -> Fitted:
    """The whole fit of `solver="adam"`, which keeps its trained decoder."""
    is_training, sequence = problem.split.is_training, None
    anchoring = read_anchors(problem, variables, is_training)
    if anchoring.latents:
        sample = gathered(problem, is_training)
        directions = anchoring.directions(sample, problem.k, all_read=True)
        sequence = one_at_a_time(sample, problem.k, directions)
    start = start_from(problem, anchoring, sequence)
    held_out = HeldOut.of(problem, anchoring.targets)
    codec, outcome = _trained(problem, anchoring, start, held_out)
    codec = train.for_use(codec, problem.options.device)

    errors = held_out.mean(held_out.errors(codec))
    if problem.options.init == "linear":
        linear = held_out.mean(held_out.linear_errors(codec))
        is_bent = (errors < linear) & (outcome.progress.best_step > 0)
        decoders = zip(is_bent.tolist(), codec.linear_decoders(), strict=True)
        codec = codec.with_decoders([None if flag else own for flag, own in decoders])
        errors = errors.where(is_bent, linear)
    else:
        codec = train.with_upward_modes(problem, held_out, codec, leave=anchoring.latents)
    misses = _anchor_misses(problem, anchoring, start, held_out, codec)
    fitted = train.finished(problem, held_out, codec, errors, outcome)
    return fitted._replace(anchor_errors=anchoring.errors(misses))


def prefix_weights(problem: Problem) -> Tensor:
    given = problem.options.prefix_weights
    return torch.tensor(np.ones(problem.k) if given is None else np.array(given, float))


def is_exact(problem: Problem, errors: Tensor) -> bool:
    """Whether a prefix that counts is right to rounding, so a correction could only harm it."""
    return not errors[prefix_weights(problem) > 0].min() > 1e-10 * problem.subspace.errors[0]


def _trained(
    problem: Problem, anchoring: Anchoring, start: Start, held_out: HeldOut
) -> tuple[Codec, Outcome]:
    options, width, k = problem.options, problem.subspace.width, problem.k
    is_corrected, weights = options.init == "linear", prefix_weights(problem)
    path = start.path if is_corrected else None
    if path is None and options.stiefel:
        path = bare_path(width, k, True, options.seed)
    pair = odin_networks(
        options.network, width, k, options.seed, path, options.ensemble, options.keeps_ties
    )
    if path is not None:
        start_at_zero(*pair)
    codec = Codec.untrained(*pair, k, anchoring.units(start.mixing))
    objective = _objective(problem, anchoring, start, codec).to(options.device)
    if not is_corrected:
        judge = partial(held_out_scores.by_prefixes, held_out, codec, objective, weights)
        return codec, train.descend(problem, held_out, objective, judge)
    # Anchors may rightly cost some error; and where decoders are solved later, those are judged.
    is_guarded = options.solver == "adam" and not anchoring.latents
    against = held_out_scores.AgainstStart(held_out, codec, objective, weights, is_guarded)
    is_worth_it = not is_exact(problem, start.errors)
    return codec, train.descend(problem, held_out, objective, against, is_worth_it)


def _objective(problem: Problem, anchoring: Anchoring, start: Start, codec: Codec) -> OdinObjective:
    """From a linear start each error counts relative to that start's, so every term is near 1
    whatever the data's range, and so is the penalty. Otherwise they are the paper's means."""
    options, subspace, weights = problem.options, problem.subspace, prefix_weights(problem)
    is_corrected, anchors = options.init == "linear", None
    least = 1e-9 * float(subspace.errors[0]) + 1e-30
    sizes = start.errors.clamp(min=least) if is_corrected else subspace.width
    if anchoring.latents:
        tolerated = anchoring.misses.clamp(min=_LEAST_MISS) if is_corrected else _TOLERATED_MISS
        anchors = Anchors(start.mixing, weights.sum() / tolerated / anchoring.labelled)
    assert codec.decoder is not None
    how = "exact" if options.prefixes == "auto" and batch_norms(codec.decoder) else options.prefixes
    is_sampled = how != "exact" and not options.ensemble
    return OdinObjective(
        codec.encoder,
        DendriticDecoder(codec.decoder, problem.k, weights=weights / sizes, sampled=is_sampled),
        OrthogonalityPenalty(problem.k, options.penalty, momentum=_MOMENTUM),
        float(options.orth_weight) * (_PENALTY_STRENGTH if is_corrected else 1),
        float(options.tether) if is_corrected else 0,
        anchors,
        turns_by_weight(weights),
    )


@torch.no_grad()
def _anchor_misses(
    problem: Problem, anchoring: Anchoring, start: Start, held_out: HeldOut, codec: Codec
) -> Tensor:
    """The held-out rows are few, and in short runs, so they only say how the network compares with
    the regression, which all the rows have judged."""
    if not anchoring.latents:
        return anchoring.misses
    inputs = held_out.inputs.double()
    ours = held_out.network_latents(codec) @ start.mixing.to(inputs.device)
    linear = inputs @ (problem.subspace.in_inputs @ anchoring.slopes).to(inputs.device)
    trained, read = (
        held_out.mean((readings - held_out.targets).square().nan_to_num().T)
        for readings in (ours, linear)
    )
    return anchoring.misses * (trained / read).nan_to_num(1, 1)
