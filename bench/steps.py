"""Training steps to time: a real fit's by any stepper, and ours beside the paper's masked loop."""

import contextlib
import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from odin_fast import ODIN
from odin_fast.nn import MLP, DendriticDecoder, OrthogonalityPenalty
from odin_fast.nn.objectives import Batch, OdinObjective
from odin_fast.training import loop, steppers
from odin_fast.training.eager import EagerStepper, take_step
from odin_fast.training.feed import Feed
from odin_fast.training.optimiser import Optimiser
from tests.training.cases import PLAN

NV_NETWORK = MLP((1350, 650, 350, 175, 56, 20), "relu")


def steps_of(model: ODIN, x: Any, count: int, *, eagerly: bool) -> Callable[[], Tensor]:
    """What takes the next `count` steps of `model.fit(x)`, draws included, and gives the losses."""
    with (
        mock.patch.object(loop, "train", side_effect=InterruptedError) as train,
        contextlib.suppress(InterruptedError),
    ):
        model.fit(x)
    objective, source, _, plan, *_ = train.call_args.args
    optimiser, feed = Optimiser(objective.train()), Feed(source, objective, plan, 0)
    stepper = (
        EagerStepper(objective, optimiser, plan, "asked")
        if eagerly
        else steppers.choose(objective, optimiser, plan, feed.first_batch())
    )
    firsts = itertools.count(0, count)
    return lambda: stepper.run(feed.draw(next(firsts), count))


class Published(nn.Module):
    """The paper's objective in stock torch. Without dendrites it is a plain autoencoder."""

    def __init__(self, encoder: nn.Module, decoder: nn.Module, *, dendrites: bool) -> None:
        super().__init__()
        self.encoder, self.decoder, self.dendrites = encoder, decoder, dendrites

    def forward(self, batch: Batch, *_: object) -> Tensor:
        x, z = batch.x, self.encoder(batch.x)
        if not self.dendrites:
            return F.mse_loss(self.decoder(z), x)
        masks = z.new_ones(z.shape[1], z.shape[1]).tril()
        errors = torch.stack([F.mse_loss(self.decoder(z * mask), x) for mask in masks])
        return errors.sum() + torch.corrcoef(z.T).triu(1).square().sum()


class Trainer:
    """`method` is "exact", "sampled", "masked loop" or "plain". All start from the same weights."""

    def __init__(
        self, method: str, network: MLP, k: int, batch: Tensor, *, bfloat16: bool = False
    ) -> None:
        torch.manual_seed(0)
        rows, n = batch.shape
        self.encoder, self.decoder = network.encoder(n, k), network.decoder(n, k)
        if method in ("exact", "sampled"):
            dendritic = DendriticDecoder(
                self.decoder, k, weights=[1 / n] * k, sampled=method == "sampled"
            )
            penalty = OrthogonalityPenalty(k)
            objective: nn.Module = OdinObjective(self.encoder, dendritic, penalty, 1.0)
        else:
            objective = Published(self.encoder, self.decoder, dendrites=method == "masked loop")
        if method == "masked loop":
            for layer in objective.modules():
                if isinstance(layer, nn.Linear):
                    layer.__class__ = nn.Linear  # without our choice of matrix library
        self.objective = objective.to(batch.device)
        self._optimiser, none = Optimiser(objective), batch[:, :0]
        self._batch = Batch(batch, none, torch.arange(rows, device=batch.device) % k, none)
        self._plan = replace(PLAN, batch_rows=rows, bfloat16=bfloat16, device=batch.device)

    def step(self, x: Tensor | None = None) -> Tensor:
        batch = self._batch if x is None else self._batch._replace(x=x)
        return take_step(self.objective, self._optimiser, batch, 1e-3, self._plan)

    def gradient(self) -> Tensor:
        loss = self.objective(self._batch, self._plan.batch_rows, self._plan.sharing)
        parts = torch.autograd.grad(loss, list(self.objective.parameters()))
        return torch.cat([part.flatten() for part in parts])
