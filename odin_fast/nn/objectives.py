"""What the training loop minimises for each model. None of it draws a random number."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from odin_fast.nn.corrected import CorrectedEncoder
from odin_fast.nn.dendritic import DendriticDecoder, is_sampling
from odin_fast.nn.gaussian import Gaussian
from odin_fast.nn.penalty import OrthogonalityPenalty, PolcaLosses, penalty_over
from odin_fast.nn.turns import loss_at
from odin_fast.rows.group import Group


class Batch(NamedTuple):
    x: Tensor
    targets: Tensor  # often no columns; NaN where a row is unlabelled
    choices: Tensor  # each row's prefix, for a decoder that samples
    noise: Tensor  # standard normal, in as many columns as the objective asks for


class Objective(nn.Module):
    """The decoder's loss alone, which is a plain autoencoder's. The other models add to it."""

    noise_columns = 0
    turns: Tensor | None  # as in `prefix_choices`

    def __init__(
        self, encoder: nn.Module, decoder: DendriticDecoder, turns: Tensor | None = None
    ) -> None:
        super().__init__()
        self.encoder, self.decoder = encoder, decoder
        self.register_buffer("turns", turns, persistent=False)

    def forward(self, batch: Batch, rows: int, group: Group) -> Tensor:
        """`batch` is this rank's part of `rows` rows. The ranks' mean gradient is the whole's."""
        summed, z = self.over_rows(batch)
        return summed * (group.size / rows) + self.over_batch(z, group)

    def over_rows(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The terms that each row has on its own, summed, and the latents."""
        z = self.encoder(batch.x)
        return self._error(batch, z), z

    def over_batch(self, z: Tensor, group: Group) -> Tensor | float:
        """The terms that depend on all the rows' latents together."""
        return 0.0

    def _error(self, batch: Batch, z: Tensor) -> Tensor:
        if is_sampling(self.decoder):
            return loss_at(self.decoder, batch.x, z, batch.choices, self.turns)
        return self.decoder.loss(batch.x, z)


class Anchors(nn.Module):
    """The weighted squared errors of `latents @ mixing`, where its targets are known."""

    mixing: Tensor
    weights: Tensor

    def __init__(self, mixing: Tensor, weights: Tensor) -> None:
        super().__init__()
        self.register_buffer("mixing", mixing.float(), persistent=False)
        self.register_buffer("weights", weights.float(), persistent=False)

    def free(self) -> Tensor:
        """Which latents the penalty moves: they make way for the anchored, and not the reverse."""
        return ~self.mixing.any(1)

    def forward(self, z: Tensor, targets: Tensor) -> Tensor:
        predicted = (z[:, :, None] * self.mixing).sum(1)  # autocast would round a matrix product
        misses = (predicted - targets.nan_to_num()) * targets.isfinite()
        return (misses.square() * self.weights).sum()


class OdinObjective(Objective):
    """The ODIN paper's equation 4.

    Many warpings of the latents decode equally well, and each seed would drift to its own. `tether`
    weighs the encoder's squared change to the linear latents, which picks the least warped one.
    """

    def __init__(
        self,
        encoder: nn.Module,
        decoder: DendriticDecoder,
        penalty: OrthogonalityPenalty,
        orth_weight: float,
        tether: float = 0.0,
        anchors: Anchors | None = None,
        turns: Tensor | None = None,
    ) -> None:
        super().__init__(encoder, decoder, turns)
        self.penalty, self.anchors = penalty, anchors
        self.orth_weight, self.tether = orth_weight, tether

    def over_rows(self, batch: Batch) -> tuple[Tensor, Tensor]:
        if self.tether:
            assert isinstance(self.encoder, CorrectedEncoder)
            linear, change = self.encoder.parts(batch.x)
            z = linear + change
            summed = self._error(batch, z) + self.tether * change.square().sum()
        else:
            summed, z = super().over_rows(batch)
        return summed + self.anchors(z, batch.targets) if self.anchors else summed, z

    def over_batch(self, z: Tensor, group: Group) -> Tensor | float:
        if self.anchors:
            z = z.where(self.anchors.free(), z.detach())
        return self.orth_weight * penalty_over(self.penalty, z, group) if self.orth_weight else 0.0


class VariationalObjective(Objective):
    """The squared error of a drawn latent, plus `beta` times the divergence from N(0, I)."""

    encoder: Gaussian

    def __init__(self, encoder: Gaussian, decoder: DendriticDecoder, beta: float) -> None:
        super().__init__(encoder, decoder)
        self.beta, self.noise_columns = beta, decoder.n_components

    def over_rows(self, batch: Batch) -> tuple[Tensor, Tensor]:
        mean, log_variance = self.encoder.distribution(batch.x)
        drawn = mean + (log_variance / 2).exp() * batch.noise
        divergence = (mean.square() + log_variance.expm1() - log_variance).sum() / 2
        return self._error(batch, drawn) + self.beta * divergence, mean


class PolcaObjective(Objective):
    """POLCA Net's loss. With a `classifier`, a lone target is a class's index, and several are
    labels of 0 or 1. Any may be NaN."""

    weights: Tensor

    def __init__(
        self,
        encoder: nn.Module,
        decoder: DendriticDecoder,
        losses: PolcaLosses,
        weights: Sequence[float],
        classifier: nn.Linear | None = None,
        class_weight: float = 0.0,
    ) -> None:
        super().__init__(encoder, decoder)
        self.losses, self.classifier, self.class_weight = losses, classifier, class_weight
        self.register_buffer("weights", torch.tensor(weights), persistent=False)

    def over_rows(self, batch: Batch) -> tuple[Tensor, Tensor]:
        summed, z = super().over_rows(batch)
        if self.classifier is not None:
            summed = summed + self.class_weight * self._class_loss(z, batch.targets)
        return summed, z

    def over_batch(self, z: Tensor, group: Group) -> Tensor:
        weighted: Tensor = (self.weights * self.losses(z, group)).sum()
        return weighted

    @torch.enable_grad()
    def gradient_similarities(self, batch: Batch, group: Group) -> dict[str, float]:
        """Its equation 1: the cosine between each two losses' gradients, over all the weights."""
        summed, z = super().over_rows(batch)
        names = "orthogonality", "centre of mass", "variance"
        losses = {"reconstruction": summed, **dict(zip(names, self.losses(z, group), strict=True))}
        if self.classifier is not None:
            losses["classification"] = self._class_loss(z, batch.targets)
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        directions = {}
        for name, loss in losses.items():
            parts = torch.autograd.grad(loss, trained, retain_graph=True, materialize_grads=True)
            gradient = group.sum(torch.cat([part.flatten() for part in parts]).double())
            directions[name] = F.normalize(gradient, dim=0, eps=1e-300)
        return {
            f"{first} / {second}": float(directions[first] @ directions[second])
            for first, second in itertools.combinations(directions, 2)
        }

    def _class_loss(self, z: Tensor, targets: Tensor) -> Tensor:
        assert self.classifier is not None
        if targets.shape[1] > 1:
            losses = F.binary_cross_entropy_with_logits(
                self.classifier(z), targets.nan_to_num(), targets.isfinite(), reduction="sum"
            )
            return losses / targets.shape[1]
        classes = targets[:, 0].nan_to_num(-1).long()
        return F.cross_entropy(self.classifier(z), classes, ignore_index=-1, reduction="sum")
