"""The losses on the latents: ODIN's penalty, and POLCA Net's three."""

from typing import Literal, get_args

import torch
from torch import Tensor

from odin_fast.nn.moments import Kind, LatentMoments
from odin_fast.nn.pairs import summed_over_pairs
from odin_fast.rows.group import Group

KINDS = get_args(Kind)


class OrthogonalityPenalty(LatentMoments):
    """A loss that pushes (N, k) latents to be uncorrelated, or orthogonal.

    It is the mean square of a similarity, by default the correlation, over all pairs of columns.
    With fewer rows than latents it forms nothing of size k x k, unless `momentum` or `distributed`
    is at work. In evaluation mode neither is, and only the given batch counts.

    Args:
        kind: `"gram"` is the ODIN paper's equation 3, on `z.T @ z`; it grows with the batch and
            the latents' scale. `"cosine"` normalises each latent; `"correlation"` also centres it.
        reduction: with `"mean"` one weight suits every k. The paper has the `"sum"`.
        momentum: take the similarities from a moving average of the latents' moments, of which each
            step keeps this share. That takes away the noise of a small batch, but lags behind an
            encoder that is changing fast. The gradient flows through the current batch at full
            strength, so the penalty's weight means the same at any momentum.
        distributed: take the moments over the batches of all processes. The gradient is then right
            for `DistributedDataParallel`, which averages over them.

    Example:
        >>> import torch
        >>> from odin_fast.nn import OrthogonalityPenalty
        >>> z = torch.tensor([[1.0, 1.0], [0.0, -1.0], [-1.0, 0.0]])  # correlated at 0.5
        >>> round(OrthogonalityPenalty(2)(z).item(), 3)
        0.25
    """

    def __init__(
        self,
        n_components: int,
        kind: Kind = "correlation",
        *,
        reduction: Literal["sum", "mean"] = "mean",
        momentum: float = 0.0,
        distributed: bool = False,
    ) -> None:
        if kind not in KINDS:
            raise ValueError(f"kind must be one of {KINDS}, got {kind!r}")
        if reduction not in ("sum", "mean"):
            raise ValueError(f"reduction must be 'sum' or 'mean', got {reduction!r}")
        super().__init__(n_components, momentum=momentum)
        self.kind, self.reduction, self.distributed = kind, reduction, distributed

    def forward(self, z: Tensor) -> Tensor:
        group = Group.current() if self.distributed and self.training else Group()
        if group.size > 1 or (self.training and self.momentum):
            total = penalty_over(self, z, group)
        else:
            total = summed_over_pairs(self._rows(z), self.kind)
        return total / _pairs(self.n_components) if self.reduction == "mean" else total

    def extra_repr(self) -> str:
        options = f"kind={self.kind!r}, reduction={self.reduction!r}, momentum={self.momentum}"
        return f"{self.n_components}, {options}"


def penalty_over(penalty: OrthogonalityPenalty, z: Tensor, group: Group) -> Tensor:
    """The summed penalty on the latents of these ranks together."""
    pairs = penalty._measure(z, group).similarity(penalty.kind).triu(1)
    return pairs.square().sum().to(torch.promote_types(z.dtype, torch.float32))


class PolcaLosses(LatentMoments):
    """The orthogonality, centre-of-mass and variance losses of POLCA Net's section 2.1."""

    def __init__(self, n_components: int) -> None:
        super().__init__(n_components, momentum=0)

    def forward(self, z: Tensor, group: Group) -> Tensor:
        k, moments = self.n_components, self._measure(z, group)
        orthogonality = moments.similarity("cosine").triu(1).square().sum() / _pairs(k)
        variances = moments.variances()
        places = torch.arange(k, dtype=variances.dtype, device=z.device) ** 1.25
        centre_of_mass = places @ variances / (k * variances.sum() + 1e-30)
        losses = torch.stack([orthogonality, centre_of_mass, variances.sum()])
        return losses.to(torch.promote_types(z.dtype, torch.float32))


def _pairs(k: int) -> int:
    return max(k * (k - 1) // 2, 1)
