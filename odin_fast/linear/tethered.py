"""An autoencoder of your own, held near PCA so that every seed finds the same latents."""

import math

import torch
from torch import Tensor, nn

from odin_fast.functional import prefix_mask
from odin_fast.linear import pca
from odin_fast.linear.scatter import Scatter, Standardised, null_components, with_fixed_signs
from odin_fast.nn.buffers import WithExactBuffers
from odin_fast.nn.layers import widened
from odin_fast.nn.penalty import OrthogonalityPenalty
from odin_fast.rows.source import Rows

_LEAST_LEFT = 0.01  # of the last component's variance: the unit of error where PCA leaves nothing


class Tethered(WithExactBuffers):
    """Trains an encoder and a decoder to ordered latents that are the same whatever the seed.

    Many warpings of the latents decode equally well, and each seed drifts to its own. Here the two
    networks only correct PCA, and a *tether* charges for the mean square of the change to its
    `scores`. So training settles on the least warped latents that decode well.

    Call it on a batch for the loss, which draws a prefix for each sample in either mode. It is the
    squared error as a share of PCA's at that prefix, plus the tether and an `OrthogonalityPenalty`.
    For a loss of your own, use `encode` and `decode`, and add a multiple of the mean square of
    `encode(x) - scores(x)`. Components of nearly equal variance repeat between seeds but, as in
    PCA, need not repeat between data sets.

    Args:
        encoder, decoder: from (N, ...) samples to (N, k), and back. They work in centred and scaled
            units, so neither should end in a sigmoid or a ReLU. They are held, and not copied.
        data: (N, ...) training samples, or enough of them for PCA.
        tether: its weight. More makes the seeds agree better, and the error larger.

    Example:
        >>> import torch
        >>> from odin_fast.linear import Tethered
        >>> x = torch.randn(200, 10)
        >>> model = Tethered(torch.nn.Linear(10, 3), torch.nn.Linear(3, 10), x, 3)
        >>> model(x).backward()
        >>> model.decode(model.encode(x)[:, :2]).shape
        torch.Size([200, 10])
    """

    mean: Tensor  # in a sample's shape
    axes: Tensor  # (k, n)
    spreads: Tensor  # (k,) of the data along them
    misses: Tensor  # (k + 1,) PCA's root mean squared error, from 0 components up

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
        device = next(encoder.parameters(), data).device
        for name, values in _pca_of(data, n_components).items():
            self.register_buffer(name, values.to(device))

    def scores(self, x: Tensor) -> Tensor:
        """PCA's scores, each with a variance of 1 on the data."""
        return self._scores(self._centred(x))

    def encode(self, x: Tensor) -> Tensor:
        return torch.add(*self._scores_and_change(self._centred(x)))

    def decode(self, z: Tensor) -> Tensor:
        """From all k latents, or the first few."""
        k, length = len(self.axes), z.shape[-1]
        if z.ndim != 2 or not 1 <= length <= k:
            raise ValueError(f"z must have shape (N, 1 to {k}), got {tuple(z.shape)}")
        z = nn.functional.pad(widened(z), (0, k - length))
        return self._decoded(z, self.misses[length].to(z.dtype)) + self.mean.to(z.dtype)

    def forward(self, x: Tensor) -> Tensor:
        scores, change = self._scores_and_change(centred := self._centred(x))
        mask = prefix_mask(z := scores + change)
        misses = self.misses.to(z.dtype)[mask.count_nonzero(1)].view(-1, *[1] * self.mean.ndim)
        error = ((self._decoded(z * mask, misses) - centred) / misses).square().mean()
        loss: Tensor = error + self.tether * change.square().mean() + self.penalty(z)
        return loss

    def _centred(self, x: Tensor) -> Tensor:
        if x.shape[1:] != self.mean.shape:
            raise ValueError(
                f"x must hold samples of shape {tuple(self.mean.shape)}, got {tuple(x.shape)}"
            )
        return (x := widened(x)) - self.mean.to(x.dtype)

    def _scores(self, centred: Tensor) -> Tensor:
        return _exact_product(centred.flatten(1), (self.axes / self.spreads[:, None]).T)

    def _scores_and_change(self, centred: Tensor) -> tuple[Tensor, Tensor]:
        """A latent's change is sized to the error that is left to gain after it."""
        scores = self._scores(centred)
        change = _run("encoder", self.encoder, centred / self.misses[0], scores.shape)
        gains = (self.misses[1:] * self.mean.numel() ** 0.5 / self.spreads).clamp(max=1)
        return scores, change * gains.to(scores.dtype)

    def _decoded(self, z: Tensor, misses: Tensor) -> Tensor:
        """Centred. The correction is sized to what PCA misses at each sample's prefix."""
        linear = _exact_product(z, self.axes * self.spreads[:, None]).unflatten(1, self.mean.shape)
        return linear + misses * _run("decoder", self.decoder, z, linear.shape)


def _run(name: str, network: nn.Module, inputs: Tensor, shape: torch.Size) -> Tensor:
    outputs: Tensor = network(inputs.to(next(network.parameters(), inputs).dtype))
    if outputs.shape != shape:
        raise ValueError(f"the {name} must give shape {tuple(shape)}, got {tuple(outputs.shape)}")
    return outputs


def _exact_product(rows: Tensor, matrix: Tensor) -> Tensor:
    """A half type's rounding of the strong components would bury the weak ones. Unlike
    `dense.product`, this stays in stock ops without gradients, so it compiles and exports."""
    with torch.autocast(rows.device.type, enabled=False):
        return rows @ matrix.to(rows.dtype)


def _pca_of(data: Tensor, k: int) -> dict[str, Tensor]:
    rows = data.flatten(1)
    if not 1 <= k <= min(rows.shape):
        raise ValueError(f"n_components must be from 1 to {min(rows.shape)} for this data, got {k}")
    scatter = Standardised(Scatter(Rows.of(rows), rows.device), None)
    found = pca.solve(scatter, k, pca.Solving("krylov", 1e-6, None, 0)).summary
    mean, variances = torch.tensor(found.mean), torch.tensor(found.values[:k]) / found.rows
    if (empty := null_components(variances, mean, scatter.epsilon)).any():
        raise ValueError(f"the data vary in only {int((~empty).sum())} directions, fewer than {k}")
    left = found.trace / found.rows - nn.functional.pad(variances.cumsum(0), (1, 0))
    return {
        "mean": mean.view(data.shape[1:]),
        "axes": with_fixed_signs(torch.tensor(found.vectors[:, :k])).T.contiguous(),
        "spreads": variances.sqrt(),
        "misses": (left.maximum(_LEAST_LEFT * variances[-1]) / rows.shape[1]).sqrt(),
    }
