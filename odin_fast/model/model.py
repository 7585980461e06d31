"""A fitted model: all that it takes to encode, decode and check spectra."""

import copy
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from odin_fast.model.codec import Codec, tolerates_float32
from odin_fast.model.limits import Limits
from odin_fast.ops.forward import is_native
from odin_fast.rows.affine import AffineMap, Projection
from odin_fast.rows.source import CPU, Rows


class Reference(NamedTuple):
    """PCA of the training rows, to compare with."""

    centre: Tensor  # (n,), in the data's units
    axes: Tensor  # (n, k), after the channels' scaling


class Encoded(NamedTuple):
    x: Tensor
    latents: Tensor
    given: Tensor | None

    def pieces(self) -> Iterator["Encoded"]:
        """In float64: they stay in the cache, and may be written to."""
        for x, *rest in _split(max(1, 2**18 // self.x.shape[1]), *self):
            yield Encoded(x.to(torch.float64, copy=True), *rest)


@dataclass(frozen=True, eq=False)
class Model:
    """It lives on the CPU, in float64. A file need not hold a `reference` or `limits`.

    Its rows are as the chain leaves them, and `given` is their given variables' coordinates.
    """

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

    def encode(
        self, x: Tensor, given: Tensor | None = None, dtype: torch.dtype = torch.float64
    ) -> Tensor:
        """The latents of rows on the CPU or on `device`. Only `x` can ask for a gradient.

        Torch's products round differently with the size of the batch, so they work in float64 even
        for float32 latents. The native kernels do not, and have no need to.
        """
        if len(x) > (size := self._rows_a_call(x)):
            parts = _split(size, x, given)
            return torch.cat([self.encode(part, own, dtype) for part, own in parts])
        # What is cached in here may later meet a gradient.
        with torch.inference_mode(False), torch.set_grad_enabled(x.requires_grad):
            affine, codec = (self.affine, self.codec) if x.is_cpu else self._on_device
            inner = dtype if is_native(x) and self._suits_float32 else torch.float64
            given = None if given is None else given.to(x.device)
            if x.is_cpu and (to_outputs := self._with_encoder):
                return codec.finish(to_outputs(x, inner), given).to(dtype)
            return codec.encode(affine(x, inner), given).to(dtype)

    @torch.no_grad()
    def decode(
        self, latents: Tensor, given: Tensor | None = None, out: Tensor | None = None
    ) -> Tensor:
        """Any prefix of the latents, into the data's units. `out` may be float32."""
        out = (
            torch.empty(len(latents), self.n_features, dtype=torch.float64) if out is None else out
        )
        for part, own, target in _split(self._rows_a_call(latents), latents, given, out):
            self.affine.inverse(self.codec.decode(part.double(), own), target)
        return out

    def as_decoded(self, x: Tensor) -> Tensor:
        """What a perfect decoding of `x` would be."""
        return x - x.mean(1, keepdim=True) if self.affine.remove_mean else x

    def residuals(self, x: Tensor, latents: Tensor, given: Tensor | None) -> Tensor:
        """What these latents, or this prefix of them, leave of `x`, after the channels' scaling."""
        if not latents.shape[1] and "0" not in self.codec.closed_forms:
            return (self.as_decoded(x) - self.affine.mean) / self.affine.scale
        return self.decode(latents, given).sub_(self.as_decoded(x)).div_(-self.affine.scale)

    def latents(self, rows: Rows, dtype: torch.dtype) -> Iterator[Tensor]:
        """In blocks, on the CPU. Rows that are already on `device` are encoded where they lie."""
        blocks = self._encoded(rows, rows.blocks(self.device, large=True), dtype)
        return (block.latents for block in blocks)

    def with_latents(self, rows: Rows) -> Iterator[Encoded]:
        """Each block of rows on the CPU, and its latents in float64."""
        return self._encoded(rows, rows.blocks(), torch.float64)

    def with_q(self, rows: Rows) -> Iterator[tuple[Tensor, Tensor]]:
        """Each block's latents, and the squared length of what they leave of each row."""
        for block in self.with_latents(rows):
            q = [self.residuals(*piece).square_().sum(1) for piece in block.pieces()]
            yield block.latents, torch.cat(q)

    def _encoded(
        self, rows: Rows, blocks: Iterator[Tensor], dtype: torch.dtype
    ) -> Iterator[Encoded]:
        """A row with too little left gets NaN."""
        done = 0
        for block in blocks:
            part = slice(done, done := done + len(block))
            latents = self.encode(block.to(self.device), given := rows.given(part), dtype)
            if not math.isfinite((0 * latents).sum()):
                raise rows.refuse_non_finite()
            latents = latents.cpu()
            if rows.completed is not None:
                latents[rows.completed.is_lacking[rows.numbers[part]]] = torch.nan
            yield Encoded(block, latents, given)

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


def _split(size: int, *tables: Tensor | None) -> Iterator[Any]:
    """All alike, by rows. One that is None stays so."""
    parts = (itertools.repeat(None) if t is None else t.split(size) for t in tables)
    return zip(*parts, strict=False)
