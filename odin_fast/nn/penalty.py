"""The losses on the latents: ODIN's penalty, and POLCA Net's three."""

from typing import Literal, get_args

import torch
from torch import Tensor

from odin_fast.data.group import Group
from odin_fast.nn.moments import Kind, LatentMoments

KINDS = get_args(Kind)


class OrthogonalityPenalty(LatentMoments):
    """A loss that pushes (N, k) latents to be uncorrelated, or orthogonal.

    It sums the square of a similarity, by default the correlation, over all pairs of columns.

    In training mode the similarities come from a moving average of the latents' moments, so a small
    batch does not add its sampling noise to the penalty. The average counts rows, which corrects
    its start-up bias and makes a short batch harmless. The gradient flows through the current batch
    at full strength, so the penalty's weight means the same at any momentum. In evaluation mode
    only the given batch counts.

    Args:
        kind: `"gram"` is the ODIN paper's equation 3, on `z.T @ z`; it grows with the batch and
            the latents' scale. `"cosine"` normalises each latent; `"correlation"` also centres it.
        reduction: `"mean"` divides by the number of pairs, so that one weight suits every k.
        momentum: the share of the average kept at each step; 0 turns the average off.
        distributed: take the moments over the batches of all processes. The gradient is then right
            for `DistributedDataParallel`, which averages over them.

    Example:
        >>> import torch
        >>> from odin_fast.nn import OrthogonalityPenalty
        >>> z = torch.tensor([[1.0, 1.0], [0.0, -1.0], [-1.0, 0.0]])  # correlated at 0.5
        >>> round(OrthogonalityPenalty(2)(z).item(), 3)
        0.25
    """

    reduction = "sum"  # for a module that was pickled whole with an earlier release

    def __init__(
        self,
        n_components: int,
        kind: Kind = "correlation",
        *,
        reduction: Literal["sum", "mean"] = "sum",
        momentum: float = 0.9,
        distributed: bool = False,
    ) -> None:
        if kind not in KINDS:
            raise ValueError(f"kind must be one of {KINDS}, got {kind!r}")
        if reduction not in ("sum", "mean"):
            raise ValueError(f"reduction must be 'sum' or 'mean', got {reduction!r}")
        super().__init__(n_components, momentum=momentum)
        self.kind, self.reduction, self.distributed = kind, reduction, distributed

    def forward(self, z: Tensor) -> Tensor:
        total = penalty_over(self, z, Group.current() if self.distributed else Group())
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
