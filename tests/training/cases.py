"""Objectives with nothing special about their numbers, and draws to step them with."""

from dataclasses import dataclass

import torch

from odin_fast.model.codec import built
from odin_fast.nn import MLP, DendriticDecoder, OrthogonalityPenalty
from odin_fast.nn.corrected import CorrectedDecoder, CorrectedEncoder, FixedAxes, LinearPath, Scales
from odin_fast.nn.objectives import Anchors, OdinObjective
from odin_fast.rows.group import Group
from odin_fast.training.budget import Plan
from odin_fast.training.feed import Draws

PLAN = Plan(
    steps=1,
    steps_per_round=1,
    own_rows=1,
    batch_rows=1,
    learning_rate=0.01,
    weight_decay=0.0,
    schedule="cosine",
    bfloat16=False,
    seed=0,
    device=torch.device("cpu"),
    ranks=Group(),
    sharing=Group(),
    is_foreign=False,
    show_progress=False,
)


@dataclass(frozen=True)
class Case:
    network: MLP = MLP((19, 7))  # noqa: RUF009
    width: int = 13
    k: int = 4
    batch: int = 37
    is_corrected: bool = True
    anchors: int = 0
    penalty: str = "correlation"
    orth_weight: float = 2.0
    skipped: tuple[int, ...] = ()  # prefixes of weight 0
    turns: tuple[int, ...] | None = None

    def objective(self, dtype=torch.float64):
        """With random weights: at the real start, most of the gradients are zero."""
        torch.manual_seed(0)
        (encoder, decoder), k, anchors = (
            built(self.network, self.width, self.k, keeps_ties=True),
            self.k,
            None,
        )
        if self.is_corrected:
            scales = Scales(*(0.5 + torch.rand_like(s) for s in Scales.neutral(self.width, k)))
            axes, readers = torch.randn(2, self.width, k) / self.width**0.5
            path = LinearPath(FixedAxes(axes), scales, readers if self.anchors else None)
            encoder, decoder = CorrectedEncoder(path, encoder), CorrectedDecoder(path, decoder)
        for parameter in (*encoder.parameters(), *decoder.parameters()):
            parameter.detach().normal_(std=parameter.shape[-1] ** -0.5)
        weights = 0.5 + torch.rand(k)
        weights[list(self.skipped)] = 0
        if self.anchors:
            anchors = Anchors(torch.randn(k, self.anchors).triu(), 0.5 + torch.rand(self.anchors))
        objective = OdinObjective(
            encoder,
            DendriticDecoder(decoder, k, weights=weights, sampled=True),
            OrthogonalityPenalty(k, self.penalty, momentum=0.9),
            self.orth_weight,
            0.3 if self.is_corrected else 0,
            anchors,
            self.turns and torch.tensor(self.turns),
        )
        return objective.double() if dtype == torch.float64 else objective

    def draws(self, first, count, dtype=torch.float64):
        """Some of the rows reach past the clamps, and a third of the targets are unknown."""
        torch.manual_seed(1)
        table = 0.3 + torch.randn(200, self.width + self.anchors, dtype=torch.float64)
        table[::5] *= 8
        table[:, self.width :][torch.rand(200, self.anchors) < 0.3] = torch.nan
        steps, shape = slice(first, first + count), (20, self.batch)
        choices = len(self.turns) if self.turns else self.k - len(self.skipped)
        return Draws(
            first,
            table.to(dtype),
            self.width,
            torch.randint(200, shape)[steps],
            torch.randint(choices, shape)[steps],
            [torch.empty(self.batch, 0)] * count,
            [0.01 / (1 + step) for step in range(first, first + count)],
        )
