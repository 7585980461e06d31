"""Training steps on equal networks: ours, the paper's masked loop, and a plain autoencoder's."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from odin_fast.nn import MLP, DendriticDecoder, OrthogonalityPenalty
from odin_fast.nn.objectives import OdinObjective
from odin_fast.training.loop import take_step
from odin_fast.training.optimiser import Optimiser

NV_NETWORK = MLP((1350, 650, 350, 175, 56, 20), "relu")


class Published(nn.Module):
    """The paper's objective in stock torch. Without dendrites it is a plain autoencoder."""

    def __init__(self, encoder: nn.Module, decoder: nn.Module, *, dendrites: bool) -> None:
        super().__init__()
        self.encoder, self.decoder, self.dendrites = encoder, decoder, dendrites

    def forward(self, x: Tensor) -> Tensor:
        z = self.encoder(x)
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
            penalty = OrthogonalityPenalty(k, momentum=0)
            objective: nn.Module = OdinObjective(self.encoder, dendritic, penalty, 1.0, rows)
        else:
            objective = Published(self.encoder, self.decoder, dendrites=method == "masked loop")
        if method == "masked loop":
            for layer in objective.modules():
                if isinstance(layer, nn.Linear):
                    layer.__class__ = nn.Linear  # without our choice of matrix library
        self.objective, self._batch, self._bfloat16 = objective.to(batch.device), batch, bfloat16
        self._optimiser, self._steps = Optimiser(objective), itertools.count(1)

    def step(self, batch: Tensor | None = None) -> Tensor:
        batch = self._batch if batch is None else batch
        return take_step(
            self.objective, self._optimiser, batch, next(self._steps), 1e-3, self._bfloat16
        )

    def gradient(self) -> Tensor:
        parts = torch.autograd.grad(self.objective(self._batch), list(self.objective.parameters()))
        return torch.cat([part.flatten() for part in parts])
