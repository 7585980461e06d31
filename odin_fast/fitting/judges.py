"""What a state of training is worth on the held-out rows, where it has no start to beat."""

import torch
from torch import Tensor

from odin_fast.data import randomness
from odin_fast.fitting.sample import Sample
from odin_fast.model.codec import Codec
from odin_fast.nn.objectives import Batch, Objective, OdinObjective, PolcaObjective
from odin_fast.training.loop import Judgement


def by_objective(held_out: Sample, codec: Codec, objective: Objective) -> Judgement:
    """The score is the objective itself, with all the rows as one batch."""
    size = 512 if held_out.inputs.is_cpu else 8192
    chunks = zip(*(part.split(size) for part in _batch(held_out, objective)), strict=True)
    sums, latents = zip(*(objective.over_rows(Batch(*chunk)) for chunk in chunks), strict=True)
    score = float(held_out.mean(torch.stack(sums).double()))
    score += float(objective.over_batch(torch.cat(latents), held_out.group))
    return judgement(held_out, objective, score, held_out.mean(held_out.errors(codec)))


def with_similarities(
    held_out: Sample, codec: Codec, objective: PolcaObjective, rows: int
) -> Judgement:
    """Also notes the cosines between the gradients of POLCA's losses, on about so many rows."""
    judged, stride = by_objective(held_out, codec, objective), -(-held_out.count // rows)
    batch = Batch(*(part[::stride].contiguous() for part in _batch(held_out, objective)))
    judged.details["similarities"] = objective.gradient_similarities(batch, held_out.group)
    return judged


def by_prefixes(
    held_out: Sample, codec: Codec, objective: OdinObjective, weights: Tensor
) -> Judgement:
    """The score is the weighted mean of the errors, and of any anchors' loss."""
    errors = held_out.mean(held_out.errors(codec))
    anchoring = anchor_loss(held_out, codec, objective) * held_out.inputs.shape[1]
    score = (weights * errors)[weights > 0].sum() + anchoring
    return judgement(held_out, objective, float(score / weights.sum()), errors)


def anchor_loss(held_out: Sample, codec: Codec, objective: OdinObjective) -> float:
    if objective.anchors is None:
        return 0.0
    summed = objective.anchors(held_out.network_latents(codec), held_out.targets)
    return float(held_out.mean(summed[None]))


def judgement(
    held_out: Sample, objective: Objective, score: float, errors: Tensor, acceptable: bool = True
) -> Judgement:
    state = {name: value.clone() for name, value in objective.state_dict().items()}
    return Judgement(
        score, acceptable, {"errors": (errors * held_out.to_data_units).tolist()}, state
    )


def _batch(held_out: Sample, objective: Objective) -> Batch:
    """Every state meets the same noise. Outside training no prefix is chosen."""
    x = held_out.inputs
    noise = randomness.normal((len(x), objective.noise_columns), (held_out.group.rank,), x.device)
    return Batch(x, held_out.targets, x.new_zeros(len(x), dtype=torch.int64), noise)
