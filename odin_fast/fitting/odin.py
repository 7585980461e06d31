"""ODIN's linear path, its first weights, and the balance of the terms in its objective."""

import torch
from torch import Tensor, nn

from odin_fast.fitting.anchors import Anchoring
from odin_fast.fitting.earlier import network_state
from odin_fast.fitting.run import Run
from odin_fast.fitting.safety import SafetyRule
from odin_fast.fitting.start import Start
from odin_fast.model.codec import Codec
from odin_fast.nn import DendriticDecoder, OrthogonalityPenalty
from odin_fast.nn.corrected import FixedAxes, LinearPath, Scales
from odin_fast.nn.dendritic import turns_by_weight
from odin_fast.nn.moments import Kind
from odin_fast.nn.objectives import Anchors, OdinObjective

# With a linear start the penalty weighs against errors relative to PCA's. On real spectra this and
# the default tether cost up to a tenth in error, and take the agreement of modes between seeds
# from 0.8 to over 0.99.
_PENALTY_STRENGTH = 6.0
_TOLERATED_MISS = 0.1  # from a random start, the share of its variance that an anchor counts as 1


def path_from(start: Start, anchoring: Anchoring | None, *, stiefel: bool) -> LinearPath:
    weight, scales = start.path()
    if anchoring:
        return anchoring.path(scales)
    axes = _stiefel(*weight.shape) if stiefel else FixedAxes(weight)
    axes.load_state_dict({"weight": weight})
    return LinearPath(axes, scales)


def bare_path(width: int, k: int, *, stiefel: bool, is_anchored: bool) -> LinearPath:
    """One that knows nothing of the data: to train from a random start, or to load into."""
    axes = _stiefel(width, k) if stiefel else FixedAxes(torch.eye(width, k))
    return LinearPath(
        axes, Scales.neutral(width, k), torch.zeros(width, k) if is_anchored else None
    )


def objective(
    codec: Codec,
    start: Start,
    anchoring: Anchoring | None,
    weights: Tensor,
    *,
    is_corrected: bool,
    sampled: bool,
    penalty: Kind,
    orth_weight: float,
    tether: float,
) -> OdinObjective:
    """From a linear start each error counts relative to that start's, so every term is near 1
    whatever the data's range, and so is the penalty. Otherwise they are the paper's means."""
    k, errors, anchors = len(weights), (anchoring or start).errors, None
    sizes = errors[1:].clamp(min=1e-9 * errors[0] + 1e-30) if is_corrected else start.width
    if anchoring:
        strength = weights.sum() / (anchoring.misses if is_corrected else _TOLERATED_MISS)
        anchors = Anchors(anchoring.mixing, strength / anchoring.labelled)
    return OdinObjective(
        codec.encoder,
        DendriticDecoder(codec.decoder, k, weights=weights / sizes, sampled=sampled),
        OrthogonalityPenalty(k, penalty),
        orth_weight * (_PENALTY_STRENGTH if is_corrected else 1),
        tether if is_corrected else 0,
        anchors,
        turns_by_weight(weights),
    )


def starts_from_earlier(run: Run, codec: Codec, rule: SafetyRule | None) -> bool:
    """Gives `codec` an earlier model's weights, if they fit it and are safe and better here."""
    weights = run.earlier.weights_for(codec, with_path=rule is None) if run.earlier else {}
    if not weights:
        return False
    fresh, to_beat = network_state(codec, with_path=True), rule.judge().score if rule else 0
    codec.load_state_dict(weights, strict=False)
    if rule and not ((judged := rule.judge()).acceptable and judged.score < 0.99 * to_beat):
        codec.load_state_dict(fresh, strict=False)
        return False
    return True


def _stiefel(width: int, k: int) -> nn.Module:
    from odin_fast.linear.stiefel import StiefelLinear

    return StiefelLinear(width, k)
