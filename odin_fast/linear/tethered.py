"""An autoencoder of your own, held near PCA so that every run finds the same latents."""

import math

import torch
from torch import Tensor, nn

from odin_fast.data.rows import Rows
from odin_fast.functional import prefix_mask
from odin_fast.linear import pca
from odin_fast.linear.scatter import Scatter, Standardised, null_components, with_fixed_signs
from odin_fast.nn.layers import widened
from odin_fast.nn.penalty import OrthogonalityPenalty


class Tethered(nn.Module):
    """Trains an encoder and a decoder to ordered latents that are the same whatever the seed.

    Many warpings of the latents decode equally well, and each seed drifts to its own. Here the
    latents are PCA's `scores` plus the encoder's output, and a *tether* charges for that output's
    mean square. So training settles on the least warped latents that decode well.

    Call it on a batch for the loss: the squared error of a drawn prefix, as a share of PCA's mean
    error over the prefixes, plus the tether and an `OrthogonalityPenalty`.

    Args:
        encoder, decoder: from (N, ...) samples to (N, k), and back. They are held, and not copied.
        data: (N, ...) training samples, or enough of them for PCA, as the encoder takes them.
        tether: its weight. More makes the runs agree better, and the error larger.

    Example:
        >>> import torch
        >>> from odin_fast.linear import Tethered
        >>> x = torch.randn(200, 10)
        >>> model = Tethered(torch.nn.Linear(10, 3), torch.nn.Linear(3, 10), x, 3)
        >>> model(x).backward()
        >>> model.decoder(model.encode(x)).shape
        torch.Size([200, 10])
    """

    mean: Tensor
    readers: Tensor  # (k, n)
    pca_error: Tensor

    def __init__(
        self,
        encoder: nn.Module,
        decoder: nn.Module,
        data: Tensor,
        n_components: int,
        *,
        tether: float = 0.1,
    ) -> None:
        super().__init__()
        if not 0 <= tether < math.inf:
            raise ValueError(f"tether must be a finite number of 0 or more, got {tether}")
        self.encoder, self.decoder, self.tether = encoder, decoder, tether
        self.penalty = OrthogonalityPenalty(n_components)
        data = widened(torch.as_tensor(data).detach())
        like = next(encoder.parameters(), data)
        start = _whitening(data.flatten(1), n_components)
        for name, values in zip(("mean", "readers", "pca_error"), start, strict=True):
            self.register_buffer(name, values.to(like.device, like.dtype))

    def scores(self, x: Tensor) -> Tensor:
        """PCA's scores, each with a variance of 1 on the data."""
        return nn.functional.linear(x.flatten(1) - self.mean, self.readers)

    def encode(self, x: Tensor) -> Tensor:
        return self.scores(x) + self._change(x)

    def forward(self, x: Tensor) -> Tensor:
        change = self._change(x)
        z = self.scores(x) + change
        decoded = self.decoder(z * prefix_mask(z))
        if decoded.shape != x.shape:
            raise ValueError(
                f"x has shape {tuple(x.shape)}, but the decoder gives {tuple(decoded.shape)}"
            )
        error = (widened(decoded) - x).square().mean() / self.pca_error
        loss: Tensor = error + self.tether * widened(change).square().mean() + self.penalty(z)
        return loss

    def _change(self, x: Tensor) -> Tensor:
        change: Tensor = self.encoder(x)
        if change.shape != (wanted := (x.shape[0], len(self.readers))):
            raise ValueError(f"the encoder must give shape {wanted}, got {tuple(change.shape)}")
        return change


def _whitening(rows: Tensor, k: int) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, what reads the scores, and PCA's mean squared error over the k prefixes."""
    if not 1 <= k <= min(rows.shape):
        raise ValueError(f"n_components must be from 1 to {min(rows.shape)} for this data, got {k}")
    scatter = Standardised(Scatter(Rows.of(rows), rows.device), None)
    found = pca.solve(scatter, k, pca.Solving("krylov", 1e-6, None, 0)).summary
    mean, variances = torch.tensor(found.mean), torch.tensor(found.values[:k]) / found.rows
    if (empty := null_components(variances, mean, scatter.epsilon)).any():
        raise ValueError(f"the data vary in only {int((~empty).sum())} directions, fewer than {k}")
    readers = with_fixed_signs(torch.tensor(found.vectors[:, :k])) * variances.rsqrt()
    # The last latent's own variance bounds the unit from below, where PCA leaves nothing.
    left = (found.trace / found.rows - variances.cumsum(0)).mean().maximum(variances[-1] / k)
    return mean, readers.T.contiguous(), left / rows.shape[1]
