"""The latents' first and second moments, from which every loss on the latents is taken."""

from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from odin_fast.nn.buffers import WithExactBuffers
from odin_fast.nn.layers import as_rows
from odin_fast.rows.group import Group

Kind = Literal["gram", "cosine", "correlation"]

# A constant latent has only rounding for variance, which must not count as a signal.
RELATIVE_FLOOR, ABSOLUTE_FLOOR = 1e-14, 1e-100


class Statistics(NamedTuple):
    mean: Tensor  # (k,)
    products: Tensor  # (k, k), the mean of z z'
    rows: Tensor  # in the current batch, over all ranks

    def variances(self) -> Tensor:
        return (self.products.diagonal() - self.mean.square()).clamp(min=0)

    def similarity(self, kind: Kind) -> Tensor:
        if kind == "gram":
            return self.products * self.rows
        products = self.products
        if kind == "correlation":
            products = products - self.mean[:, None] * self.mean
        floor = RELATIVE_FLOOR * self.products.diagonal().detach() + ABSOLUTE_FLOOR
        inverse_size = (products.diagonal().clamp(min=0) + floor).rsqrt()
        return products * inverse_size[:, None] * inverse_size


class LatentMoments(WithExactBuffers):
    """The base of the losses on latents. `OrthogonalityPenalty` describes the moving average."""

    moments: Tensor | None

    def __init__(self, n_components: int, *, momentum: float) -> None:
        super().__init__()
        if not 0 <= momentum < 1:
            raise ValueError(f"momentum must be at least 0 and below 1, got {momentum}")
        self.n_components, self.momentum = n_components, momentum
        # Sums of products of the latents and a constant 1: second moments, means and the row count.
        side = n_components + 1
        sums = torch.zeros(side, side, dtype=torch.float64) if momentum else None
        self.register_buffer("moments", sums)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        if self.moments is None:  # earlier releases saved them, used or not
            state.pop(f"{prefix}moments", None)
        super()._load_from_state_dict(state, prefix, *rest)

    def _rows(self, z: Tensor) -> Tensor:
        if z.shape[-1:] != (self.n_components,):
            raise ValueError(f"z must have shape (N, {self.n_components}), got {tuple(z.shape)}")
        return as_rows(z)

    def _measure(self, z: Tensor, group: Group) -> Statistics:
        extended = nn.functional.pad(self._rows(z).double(), (0, 1), value=1)
        own = extended.T @ extended
        sums = batch = group.sum(own.detach())
        if self.training and self.moments is not None:
            sums = self.momentum * self.moments + batch
            # One overflow, as in a loss-scaling step that gets skipped, must not stay for ever.
            self.moments.copy_(torch.where(batch.isfinite().all(), sums, self.moments))
        rows = batch[-1, -1]
        means = sums / sums[-1, -1].clamp(min=1e-300)
        means = means + (own - own.detach()) * (group.size / rows.clamp(min=1))
        return Statistics(means[-1, :-1], means[:-1, :-1], rows)
