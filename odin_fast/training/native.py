"""The native stepper: many whole steps in one call of a CPU kernel."""

import math

import torch
from torch import Tensor, nn

from odin_fast.nn import DendriticDecoder, OrthogonalityPenalty, moments
from odin_fast.nn.corrected import REACH, CorrectedDecoder, CorrectedEncoder, FixedAxes, LinearPath
from odin_fast.nn.dense import dense_layers
from odin_fast.nn.objectives import Anchors, Objective, OdinObjective
from odin_fast.nn.prefixes import is_linear, is_plain
from odin_fast.nn.turns import prefix_choices
from odin_fast.ops import networks
from odin_fast.ops.backend import native_cpu
from odin_fast.training.feed import Draws
from odin_fast.training.optimiser import Optimiser


class NativeStepper:
    """It has no state of its own: the kernel updates the objective's and the optimiser's."""

    def __init__(self, program: networks.Program, optimiser: Optimiser) -> None:
        kernels = native_cpu()
        assert kernels is not None
        self._kernels = kernels
        self._program, self._optimiser = program, optimiser
        self.description = f"native, on the {self._kernels.name} kernels"

    def run(self, draws: Draws) -> Tensor:
        steps = networks.Steps(draws.first, draws.table, draws.indices, draws.choices, draws.rates)
        losses = self._kernels.train(self._program, self._optimiser.for_kernel(), steps)
        self._optimiser.count_steps(len(losses))
        return losses


def lower(objective: Objective) -> networks.Program | str:
    """The objective as the kernel takes it, or the reason that it has no such form.

    Only exact types match: a subclass or a hook could do anything.
    """
    if not is_plain(objective, Objective, OdinObjective):
        return "the native stepper has only ODIN's loss and the plain autoencoder's"
    dendritic = objective.decoder
    if not dendritic.sampled or is_linear(dendritic.decoder):
        return "every prefix is decoded"
    encoder, decoder = objective.encoder, dendritic.decoder
    path: LinearPath | None = None
    if is_plain(encoder, CorrectedEncoder) and is_plain(decoder, CorrectedDecoder):
        assert isinstance(encoder, CorrectedEncoder)
        assert isinstance(decoder, CorrectedDecoder)
        path, encoder, decoder = encoder.path, encoder.correction, decoder.correction
        if not is_plain(path.axes, FixedAxes):
            return "the linear path is trained too"
    encoding, decoding = dense_layers(encoder), dense_layers(decoder)
    if not (encoding and decoding and is_plain(dendritic, DendriticDecoder)):
        return "the network is not a plain MLP"
    if not all(t is not None and t.requires_grad for *both, _ in encoding + decoding for t in both):
        return "a weight or a bias is frozen or missing"

    like, k = encoding[0].weight.detach(), dendritic.n_components
    terms = objective if isinstance(objective, OdinObjective) else _with_no_terms(objective)
    sums = terms.penalty.moments
    anchors = terms.anchors or Anchors(torch.zeros(k, 0), torch.zeros(0)).to(like.dtype)
    return networks.Program(
        encoder=encoding,
        decoder=decoding,
        path=_no_path(like, k) if path is None else _path(path),
        prefixes=prefix_choices(dendritic, like.dtype, objective.turns),
        tether=terms.tether,
        anchors=networks.Anchors(anchors.mixing, anchors.weights),
        penalty=networks.Penalty(
            weight=terms.orth_weight,
            centred=terms.penalty.kind == "correlation",
            normalised=terms.penalty.kind != "gram",
            momentum=terms.penalty.momentum,
            relative_floor=moments.RELATIVE_FLOOR,
            absolute_floor=moments.ABSOLUTE_FLOOR,
            movable=anchors.free().to(like.dtype),
            moments=like.new_zeros(k + 1, k + 1, dtype=torch.float64) if sums is None else sums,
        ),
    )


def _with_no_terms(objective: Objective) -> OdinObjective:
    penalty = OrthogonalityPenalty(objective.decoder.n_components)
    return OdinObjective(nn.Identity(), objective.decoder, penalty, orth_weight=0)


def _path(path: LinearPath) -> networks.Path:
    scales = path.input_scale, path.latent_gain, path.output_gain
    return networks.Path(path.encoding(), path.decoding(), *scales, REACH)


def _no_path(like: Tensor, k: int) -> networks.Path:
    """Bare networks are corrections, at full strength, to a linear model of zero."""
    m = like.shape[1]
    scales = like.new_ones(m), like.new_ones(k), like.new_ones(m)
    return networks.Path(like.new_zeros(k, m), like.new_zeros(m, k), *scales, math.inf)
