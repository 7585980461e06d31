"""What the training loop minimises for each model. A batch is spectra, then any target columns."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from odin_fast.data.group import Group
from odin_fast.nn.corrected import CorrectedEncoder
from odin_fast.nn.dendritic import DendriticDecoder
from odin_fast.nn.layers import Gaussian
from odin_fast.nn.penalty import OrthogonalityPenalty, PolcaLosses


class Objective(nn.Module):
    """The decoder's loss alone, which is a plain autoencoder's. The other models add to it.

    `rows` is the mean batch size over the ranks: dividing by it, and not by this rank's own, makes
    their averaged gradient that of the global batch.
    """

    def __init__(
        self, encoder: nn.Module, decoder: DendriticDecoder, rows: float, n_targets: int = 0
    ) -> None:
        super().__init__()
        self.encoder, self.decoder, self.rows, self.n_targets = encoder, decoder, rows, n_targets

    def forward(self, batch: Tensor) -> Tensor:
        summed, z = self.over_rows(*self._parts(batch))
        return summed / self.rows + self.over_batch(z)

    def over_rows(self, x: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The terms that each row has on its own, summed, and the latents."""
        z = self.encoder(x)
        return self.decoder.loss(x, z), z

    def over_batch(self, z: Tensor) -> Tensor | float:
        """The terms that depend on all the rows' latents together."""
        return 0.0

    def _parts(self, batch: Tensor) -> tuple[Tensor, Tensor]:
        x, targets = batch.split([batch.shape[1] - self.n_targets, self.n_targets], 1)
        return x.contiguous(), targets


class Anchors(nn.Module):
    """The weighted squared errors of `latents @ mixing`, where its targets are known."""

    mixing: Tensor
    weights: Tensor

    def __init__(self, mixing: Tensor, weights: Tensor) -> None:
        super().__init__()
        self.register_buffer("mixing", mixing.float(), persistent=False)
        self.register_buffer("weights", weights.float(), persistent=False)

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
        rows: float,
        tether: float = 0.0,
        anchors: Anchors | None = None,
    ) -> None:
        super().__init__(encoder, decoder, rows, len(anchors.weights) if anchors else 0)
        self.penalty, self.anchors = penalty, anchors
        self.orth_weight, self.tether = orth_weight, tether

    def over_rows(self, x: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        if self.tether:
            assert isinstance(self.encoder, CorrectedEncoder)
            linear, change = self.encoder.parts(x)
            z = linear + change
            summed = self.decoder.loss(x, z) + self.tether * change.square().sum()
        else:
            summed, z = super().over_rows(x, targets)
        return summed + self.anchors(z, targets) if self.anchors else summed, z

    def over_batch(self, z: Tensor) -> Tensor | float:
        if (
            self.anchors
        ):  # the free latents must make way for the anchored ones, and not the reverse
            z = z.detach().where(self.anchors.mixing.any(1), z)
        return self.orth_weight * self.penalty(z) if self.orth_weight else 0.0


class VariationalObjective(Objective):
    """The squared error of a drawn latent, plus `beta` times the divergence from N(0, I)."""

    encoder: Gaussian

    def __init__(
        self, encoder: Gaussian, decoder: DendriticDecoder, rows: float, beta: float
    ) -> None:
        super().__init__(encoder, decoder, rows)
        self.beta = beta

    def over_rows(self, x: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_variance = self.encoder.distribution(x)
        drawn = mean + (log_variance / 2).exp() * torch.randn_like(mean)
        divergence = (mean.square() + log_variance.expm1() - log_variance).sum() / 2
        return self.decoder.loss(x, drawn) + self.beta * divergence, mean


class PolcaObjective(Objective):
    """POLCA Net's loss. With a `classifier`, the one target is a class's index, or NaN."""

    weights: Tensor

    def __init__(
        self,
        encoder: nn.Module,
        decoder: DendriticDecoder,
        rows: float,
        losses: PolcaLosses,
        weights: Sequence[float],
        classifier: nn.Linear | None = None,
        class_weight: float = 0.0,
    ) -> None:
        super().__init__(encoder, decoder, rows, int(classifier is not None))
        self.losses, self.classifier, self.class_weight = losses, classifier, class_weight
        self.register_buffer("weights", torch.tensor(weights), persistent=False)

    def over_rows(self, x: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        summed, z = super().over_rows(x, targets)
        if self.classifier is not None:
            summed = summed + self.class_weight * self._class_loss(z, targets)
        return summed, z

    def over_batch(self, z: Tensor) -> Tensor:
        weighted: Tensor = (self.weights * self.losses(z)).sum()
        return weighted

    @torch.enable_grad()
    def gradient_similarities(self, batch: Tensor, group: Group) -> dict[str, float]:
        """Its equation 1: the cosine between each two losses' gradients, over all the weights."""
        x, targets = self._parts(batch)
        summed, z = super().over_rows(x, targets)
        names = "orthogonality", "centre of mass", "variance"
        losses = {"reconstruction": summed, **dict(zip(names, self.losses(z), strict=True))}
        if self.classifier is not None:
            losses["classification"] = self._class_loss(z, targets)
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
        classes = targets[:, 0].nan_to_num(-1).long()
        return F.cross_entropy(self.classifier(z), classes, ignore_index=-1, reduction="sum")
