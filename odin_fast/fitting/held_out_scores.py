"""What a state of training is worth on the held-out rows."""

import itertools

import torch
from torch import Tensor

from odin_fast.fitting.compare import is_clear_gain
from odin_fast.fitting.held_out import HeldOut
from odin_fast.model.codec import Codec
from odin_fast.nn.objectives import Batch, Objective, OdinObjective, PolcaObjective
from odin_fast.rows import randomness
from odin_fast.rows.source import evenly
from odin_fast.training.loop import Judgement

# A correction that is shared by all the prefixes costs a little on one that has nothing to gain.
_SLACK = 1.03


def by_objective(held_out: HeldOut, codec: Codec, objective: Objective) -> Judgement:
    """The score is the objective itself, with all the rows as one batch."""
    size = 512 if held_out.inputs.is_cpu else 8192
    chunks = zip(*(part.split(size) for part in _batch(held_out, objective)), strict=True)
    sums, latents = zip(*(objective.over_rows(Batch(*chunk)) for chunk in chunks), strict=True)
    score = float(held_out.mean(torch.stack(sums).double()))
    score += float(objective.over_batch(torch.cat(latents), held_out.group))
    return judgement(held_out, objective, score, held_out.mean(held_out.errors(codec)))


def with_similarities(
    held_out: HeldOut, codec: Codec, objective: PolcaObjective, rows: int
) -> Judgement:
    """Also notes the cosines between the gradients of POLCA's losses, on about so many rows."""
    judged, own = by_objective(held_out, codec, objective), len(held_out.inputs)
    some = evenly(own, -(-rows * own // len(held_out.runs)))  # this rank's share
    batch = Batch(*(part[some] for part in _batch(held_out, objective)))
    judged.details["similarities"] = objective.gradient_similarities(batch, held_out.group)
    return judged


def by_prefixes(
    held_out: HeldOut, codec: Codec, objective: OdinObjective, weights: Tensor
) -> Judgement:
    """The score is the weighted mean of the errors, and of any anchors' loss."""
    errors = held_out.mean(held_out.errors(codec))
    anchoring = anchor_loss(held_out, codec, objective) * held_out.inputs.shape[1]
    score = (weights * errors)[weights > 0].sum() + anchoring
    return judgement(held_out, objective, float(score / weights.sum()), errors)


class AgainstStart:
    """For a correction to a linear start, made before it is trained. Each prefix counts with the
    better of the network and the linear decoder, and the score is the weighted mean of their errors
    over the start's.

    If `is_guarded`, a state is acceptable only as a clear gain, with no prefix clearly worse than
    the start's or than the one before it.
    """

    def __init__(
        self,
        held_out: HeldOut,
        codec: Codec,
        objective: OdinObjective,
        weights: Tensor,
        is_guarded: bool,
    ) -> None:
        self._held_out, self._codec, self._objective = held_out, codec, objective
        self._weights, self._is_guarded = weights, is_guarded
        codec.to(held_out.inputs.device).eval()
        self._floor = 1e-12 * float(held_out.mean(held_out.pca_errors[0])) + 1e-300
        self._start = held_out.of_all_ranks(held_out.linear_errors(codec)) + self._floor

    def __call__(self) -> Judgement:
        held_out, codec, weights, start = self._held_out, self._codec, self._weights, self._start
        both = torch.cat([held_out.errors(codec), held_out.linear_errors(codec)])
        network, linear = held_out.of_all_ranks(both).chunk(2)
        errors = network.where((network.mean(1) < linear.mean(1))[:, None], linear) + self._floor
        shares = weights / weights.sum() / start.mean(1)
        # The anchors' loss starts near the sum of the weights; here each counts as one prefix.
        anchoring = anchor_loss(held_out, codec, self._objective) / len(weights) / weights.sum()
        score = float(shares @ errors.mean(1) + anchoring)
        is_acceptable = not self._is_guarded or self._is_safe(errors, shares)
        return judgement(held_out, self._objective, score, network.mean(1), is_acceptable)

    def _is_safe(self, errors: Tensor, shares: Tensor) -> bool:
        runs, is_active = self._held_out.runs, shares > 0
        ours, start = errors[is_active], self._start[is_active]
        pairs = [*zip(start, ours, strict=True), *itertools.pairwise(ours)]
        is_harmed = any(is_clear_gain(_SLACK * before, own, runs) for before, own in pairs)
        return not is_harmed and is_clear_gain(shares @ errors, shares @ self._start, runs)


def anchor_loss(held_out: HeldOut, codec: Codec, objective: OdinObjective) -> float:
    if objective.anchors is None:
        return 0.0
    summed = objective.anchors(held_out.network_latents(codec), held_out.targets)
    return float(held_out.mean(summed[None]))


def judgement(
    held_out: HeldOut, objective: Objective, score: float, errors: Tensor, acceptable: bool = True
) -> Judgement:
    state = {name: value.clone() for name, value in objective.state_dict().items()}
    return Judgement(
        score, acceptable, {"errors": (errors * held_out.to_data_units).tolist()}, state
    )


def _batch(held_out: HeldOut, objective: Objective) -> Batch:
    """Every state meets the same noise. Outside training no prefix is chosen."""
    x = held_out.inputs
    noise = randomness.normal((len(x), objective.noise_columns), (held_out.group.rank,), x.device)
    return Batch(x, held_out.targets, x.new_zeros(len(x), dtype=torch.int64), noise)
