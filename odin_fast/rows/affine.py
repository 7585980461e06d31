"""The fixed affine map between the user's units and those that the network works in."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from odin_fast.ops.backend import kernels
from odin_fast.ops.forward import forward, is_native
from odin_fast.ops.networks import Inputs, Layer
from odin_fast.rows.source import Rows


class Reduced(NamedTuple):
    values: Tensor  # (N, width)
    discarded: Tensor  # (N,) the squared length of what lies outside the basis


@dataclass(frozen=True, eq=False)
class AffineMap:
    """x -> ((x, less its own mean if asked) - mean) / (scale * unit), then onto `basis` if any.

    The mean comes off first, so no offset costs accuracy.
    """

    mean: Tensor
    scale: Tensor  # for each channel; errors are reported after this division
    unit: float = 1.0  # one number that brings the data to order 1
    basis: Tensor | None = None  # (n, width), orthonormal
    remove_mean: bool = False

    @property
    def width(self) -> int:
        return len(self.mean) if self.basis is None else self.basis.shape[1]

    def to(self, device: torch.device) -> "AffineMap":
        basis = None if self.basis is None else self.basis.to(device)
        return replace(self, mean=self.mean.to(device), scale=self.scale.to(device), basis=basis)

    def on_all_channels(self) -> "AffineMap":
        return AffineMap(self.mean, self.scale, self.unit, None, self.remove_mean)

    def __call__(self, x: Tensor, dtype: torch.dtype = torch.float64) -> Tensor:
        """Float32 rows that are wanted in float32 are also projected in it, if the kernels run."""
        if self.basis is not None:
            is_narrow = x.dtype == dtype == torch.float32 and is_native(x)
            layers, inputs = (self._in_float32 if is_narrow else None) or self._in_float64
            return forward(x, layers, inputs).outputs.to(dtype)
        values = x.to(torch.float64, copy=True, memory_format=torch.contiguous_format)
        if self.remove_mean:
            values -= values.mean(1, keepdim=True)
        return values.sub_(self.mean).div_(self.scale * self.unit).to(dtype)

    def reduce(self, x: Tensor) -> Reduced:
        if self.basis is None:
            return Reduced(self(x), self.mean.new_zeros(len(x)))
        values, squares = forward(x, *self._in_float64, with_squares=True)
        assert squares is not None
        return Reduced(values, (squares - values.square().sum(1)).clamp(min=0))

    def inverse(self, values: Tensor, out: Tensor | None = None) -> Tensor:
        """Back to the user's units. A spectrum's own mean, once removed, is gone."""
        if self.basis is None:
            return torch.addcmul(self.mean, values, self.scale * self.unit, out=out)
        return forward(values, self._expansion, out=out).outputs

    def blocks(self, rows: Rows) -> Iterator[Tensor]:
        """The rows on our device, in blocks of a good size to reduce. The first is empty."""
        makes_no_copy = self.basis is not None and self.mean.is_cpu
        return rows.small_blocks(self.mean.device, 2**24 if makes_no_copy else None)

    @cached_property
    def _in_float64(self) -> tuple[list[Layer], Inputs]:
        assert self.basis is not None
        inputs = Inputs(self.mean, 1 / (self.scale * self.unit), self.remove_mean)
        return [Layer(self.basis.T.contiguous())], inputs

    @cached_property
    def _in_float32(self) -> tuple[list[Layer], Inputs] | None:
        """The bias puts back what rounding takes from the mean. None where float32 would not do:
        out of its range, or where a row's own mean, which may be huge, has to come off."""
        assert self.basis is not None
        offset, gain = self.mean.float(), 1 / (self.scale * self.unit)
        bias = ((offset - self.mean) * gain) @ self.basis
        if self.remove_mean or not (gain.log10().abs().max() < 30 and bias.isfinite().all()):
            return None
        layer = Layer(self.basis.T.float().contiguous(), bias.float())
        return [layer], Inputs(offset, gain.float())

    @cached_property
    def _expansion(self) -> list[Layer]:
        assert self.basis is not None
        return [Layer((self.basis * (self.scale * self.unit)[:, None]).contiguous(), self.mean)]


class Projection(AffineMap):
    """PCA's own map, which always has a basis. On a GPU, where float64 would take a copy of the
    rows, it reads them once in their own precision."""

    def __call__(self, x: Tensor, dtype: torch.dtype = torch.float64) -> Tensor:
        if x.is_cpu:
            return super().__call__(x, dtype)
        assert self.basis is not None
        axes = self.basis / self.scale[:, None]
        centre, weight = self.mean.to(x.dtype), axes.to(x.dtype)
        scores = kernels(x.device).sweep(x, None, weight, centre, with_rw=True, subtract=False).rw
        assert scores is not None
        return (scores + (centre - self.mean) @ axes).to(dtype)  # with what rounding left out
