"""The penalty on latents that are not orthogonal."""

from typing import Literal

import torch
from torch import Tensor, nn

from odin_fast.data.group import Group

Kind = Literal["gram", "cosine", "correlation"]
KINDS = ("gram", "cosine", "correlation")


class OrthogonalityPenalty(nn.Module):
    """The sum of squared similarities over all pairs of latents.

    In training mode the similarities come from a moving average of the latents' moments, so a small
    batch does not add its sampling noise to the penalty. The average counts rows, which corrects
    its start-up bias and makes a short batch harmless. The gradient flows through the current batch
    at full strength, so the penalty's weight means the same at any momentum. In evaluation mode
    only the given batch counts.

    Args:
        kind: `"gram"` is the paper's equation 3, on `z.T @ z`; it grows with the batch and with the
            latents' scale. `"cosine"` normalises each latent, and `"correlation"` also centres it.
        momentum: the share of the average kept at each step; 0 turns the average off.
        distributed: take the moments over the batches of all ranks. The gradient is then right for
            `DistributedDataParallel`, which averages over them.
    """

    moments: Tensor

    def __init__(
        self,
        n_components: int,
        kind: Kind = "correlation",
        *,
        momentum: float = 0.9,
        distributed: bool = False,
    ) -> None:
        super().__init__()
        if kind not in KINDS:
            raise ValueError(f"kind must be one of {KINDS}, got {kind!r}")
        if not 0 <= momentum < 1:
            raise ValueError(f"momentum must be at least 0 and below 1, got {momentum}")
        self.n_components, self.kind = n_components, kind
        self.momentum, self.distributed = momentum, distributed
        # Sums of products of the latents and a constant 1: second moments, means and the row count.
        side = n_components + 1
        self.register_buffer("moments", torch.zeros(side, side, dtype=torch.float64))

    def forward(self, z: Tensor) -> Tensor:
        if z.ndim != 2 or z.shape[1] != self.n_components:
            raise ValueError(f"z must have shape (N, {self.n_components}), got {tuple(z.shape)}")
        group = Group.current() if self.distributed else Group()
        extended = nn.functional.pad(z.double(), (0, 1), value=1)
        own = extended.T @ extended
        sums = batch = group.sum(own.detach())
        if self.training:
            sums = self.momentum * self.moments + batch
            # One overflow, as in a loss-scaling step that gets skipped, must not stay for ever.
            self.moments.copy_(torch.where(batch.isfinite().all(), sums, self.moments))
        rows = batch[-1, -1]
        means = sums / sums[-1, -1].clamp(min=1e-300)
        means = means + (own - own.detach()) * (group.size / rows.clamp(min=1))

        similarity = means[:-1, :-1]
        if self.kind == "gram":
            similarity = similarity * rows
        else:
            # A constant latent has only rounding for variance, which must not count as a signal.
            floor = 1e-14 * similarity.diagonal().detach() + 1e-100
            if self.kind == "correlation":
                similarity = similarity - means[-1, :-1, None] * means[-1, :-1]
            inverse_size = (similarity.diagonal().clamp(min=0) + floor).rsqrt()
            similarity = similarity * inverse_size[:, None] * inverse_size
        return similarity.triu(1).square().sum().to(torch.promote_types(z.dtype, torch.float32))

    def extra_repr(self) -> str:
        return f"{self.n_components}, kind={self.kind!r}, momentum={self.momentum}"
