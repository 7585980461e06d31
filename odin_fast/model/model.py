"""A fitted model: all that it takes to encode, decode and check spectra."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor, nn

from odin_fast.data.affine import AffineMap, Projection
from odin_fast.data.rows import CPU, Rows
from odin_fast.model.codec import Codec, tolerates_float32
from odin_fast.model.limits import Limits
from odin_fast.ops.forward import is_native


class Reference(NamedTuple):
    """PCA of the training rows, to compare with."""

    centre: Tensor  # (n,), in the data's units
    axes: Tensor  # (n, k), after the channels' scaling


@dataclass(frozen=True, eq=False)
class Model:
    """It lives on the CPU, in float64. A file need not hold a `reference` or `limits`."""

    affine: AffineMap
    codec: Codec
    reference: Reference | None
    limits: Limits | None
    device: torch.device = CPU  # where it encodes whole data sets

    @property
    def n_components(self) -> int:
        return len(self.codec.signs)

    @property
    def n_features(self) -> int:
        return len(self.affine.mean)

    def encode(self, x: Tensor, dtype: torch.dtype = torch.float64) -> Tensor:
        """The latents of rows on the CPU or on `device`. Only `x` can ask for a gradient.

        Torch's products round differently with the size of the batch, so they work in float64 even
        for float32 latents. The native kernels do not, and have no need to.
        """
        # What is cached in here may later meet a gradient.
        with torch.inference_mode(False), torch.set_grad_enabled(x.requires_grad):
            affine, codec = (self.affine, self.codec) if x.is_cpu else self._on_device
            inner = dtype if is_native(x) and self._suits_float32 else torch.float64
            parts = x.split(size) if len(x) > (size := self._rows_a_call(x)) else [x]
            if x.is_cpu and (to_outputs := self._with_encoder):
                return _joined([codec.finish(to_outputs(p, inner)) for p in parts]).to(dtype)
            return _joined([codec.encode(affine(p, inner)) for p in parts]).to(dtype)

    @torch.no_grad()
    def decode(self, latents: Tensor, out: Tensor | None = None) -> Tensor:
        """Any prefix of the latents, into the data's units. `out` may be float32."""
        out = (
            torch.empty(len(latents), self.n_features, dtype=torch.float64) if out is None else out
        )
        size = self._rows_a_call(latents)
        for part, target in zip(latents.split(size), out.split(size), strict=True):
            self.affine.inverse(self.codec.decode(part.double()), target)
        return out

    def as_decoded(self, x: Tensor) -> Tensor:
        """What a perfect decoding of `x` would be."""
        return x - x.mean(1, keepdim=True) if self.affine.remove_mean else x

    def residuals(self, x: Tensor, latents: Tensor) -> Tensor:
        """What these latents, or this prefix of them, leave of `x`, after the channels' scaling."""
        return self.decode(latents).sub_(self.as_decoded(x)).div_(-self.affine.scale)

    def latents(self, rows: Rows, dtype: torch.dtype) -> Iterator[Tensor]:
        """In blocks, on the CPU. Rows that are already on `device` are encoded where they lie."""
        for block in rows.blocks(self.device, large=True):
            yield self._checked_latents(rows, block, dtype).cpu()

    def with_latents(self, rows: Rows) -> Iterator[tuple[Tensor, Tensor]]:
        """Each block of rows on the CPU, and its latents in float64."""
        for block in rows.blocks():
            yield block, self._checked_latents(rows, block.to(self.device), torch.float64).cpu()

    def with_q(self, rows: Rows) -> Iterator[tuple[Tensor, Tensor]]:
        """Each block's latents, and the squared length of what they leave of each row."""
        for block, latents in self.with_latents(rows):
            q = [self.residuals(x, z).square_().sum(1) for x, z in pieces(block, latents)]
            yield latents, torch.cat(q)

    def _checked_latents(self, rows: Rows, block: Tensor, dtype: torch.dtype) -> Tensor:
        latents = self.encode(block, dtype)
        if not math.isfinite((0 * latents).sum()):
            raise rows.refuse_non_finite()
        return latents

    def _rows_a_call(self, like: Tensor) -> int:
        """As many as keep the float64 copies and the activations small."""
        n, is_dense = self.n_features, self._is_dense
        if like.is_cpu:
            makes_no_copy = is_dense and self.affine.basis is not None
            return 2**19 // self.affine.width + 32 if makes_no_copy else min(512, 2**18 // n + 32)
        if isinstance(self.affine, Projection):
            return max(len(like), 1)
        return min(2**25 // n + 32, 2**17 if is_dense else 2**13)

    @cached_property
    def _with_encoder(self) -> AffineMap | None:
        """A linear encoder folds into the projection, which then takes k products a channel."""
        encoder, basis = self.codec.encoder, self.affine.basis
        if basis is None or self.codec.innovations is None or not isinstance(encoder, nn.Linear):
            return None
        return replace(self.affine, basis=basis @ encoder.weight.T)

    @cached_property
    def _is_dense(self) -> bool:
        return self.codec.is_dense

    @cached_property
    def _suits_float32(self) -> bool:
        return self._is_dense and tolerates_float32(self.codec.encoder, self.codec.innovations)

    @cached_property
    def _on_device(self) -> tuple[AffineMap, Codec]:
        return self.affine.to(self.device), copy.deepcopy(self.codec).to(self.device)


def pieces(block: Tensor, latents: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Rows and their latents in float64, in pieces that stay in the cache and may be written to."""
    size = max(1, 2**18 // block.shape[1])
    for x, z in zip(block.split(size), latents.split(size), strict=True):
        yield x.to(torch.float64, copy=True), z


def _joined(parts: list[Tensor]) -> Tensor:
    return torch.cat(parts) if parts[1:] else parts[0]
