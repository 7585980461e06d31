"""Layers."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from odin_fast.functional import checked_sizes, prefix_decode, prefix_errors
from odin_fast.ops import tracing


class PrefixLinear(nn.Linear):
    """A linear layer that gives an output for each prefix of its k inputs: the first 1, 2, ... k.

    It maps (..., k) to (k, ..., out_features), where k is `in_features`. Its parameters are those
    of `nn.Linear(in_features, out_features)`. `relu` applies a ReLU in the same pass. With `sizes`,
    such as `[64, 256, 4096]`, it gives only the prefixes of those lengths, in place of all k.

    Example:
        >>> import torch
        >>> from odin_fast.nn import PrefixLinear
        >>> layer, z = PrefixLinear(3, 10), torch.randn(8, 3)
        >>> layer(z).shape
        torch.Size([3, 8, 10])
        >>> torch.allclose(layer(z)[0], z[:, :1] * layer.weight[:, 0] + layer.bias, atol=1e-5)
        True
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        relu: bool = False,
        sizes: Sequence[int] | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(in_features, out_features, bias, device, dtype)
        self.relu, self.sizes = relu, checked_sizes(sizes, in_features)

    def forward(self, z: Tensor) -> Tensor:
        decodings, _, _ = prefix_decode(
            as_rows(z), self.weight, self.bias, relu=self.relu, sizes=self.sizes
        )
        return decodings.reshape(decodings.shape[0], *z.shape[:-1], self.out_features)

    def errors(self, x: Tensor, z: Tensor) -> Tensor:
        """Each prefix's summed squared error against `x`. It is fused if there is no ReLU."""
        wanted = (*z.shape[:-1], self.out_features)
        may_broadcast = self.relu and x.ndim <= len(wanted)
        if may_broadcast and all(
            a in (1, b) for a, b in zip(x.shape[::-1], wanted[::-1], strict=False)
        ):
            x = x.expand(wanted)
        if x.shape != wanted:
            raise ValueError(f"x must have shape {wanted}, got {tuple(x.shape)}")
        x, z = as_rows(x), as_rows(z)
        if self.relu:
            return (widened(x) - self(z)).square().sum((1, 2))
        return prefix_errors(x, z, self.weight, self.bias, sizes=self.sizes)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, relu={self.relu}, sizes={self.sizes}"


class FastLinear(nn.Linear):
    """`nn.Linear` through `fast_linear`."""

    def forward(self, x: Tensor) -> Tensor:
        return fast_linear(x, self.weight, self.bias)


def as_rows(values: Tensor) -> Tensor:
    """(..., n) to (N, n)."""
    return torch.atleast_2d(values).flatten(0, -2)


def widened(values: Tensor) -> Tensor:
    """In float32 or better."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


def fast_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear` by the faster of torch's two float32 libraries.

    torch sends matrix products to MKL, which leaves much of AVX-512 unused on AMD processors;
    oneDNN does not. The choice is by rule: one by timing would let a seed give different bits.
    """
    if (
        torch.compiler.is_compiling()
        or tracing.is_transformed()
        or not (x.is_cpu and x.dtype == weight.dtype == torch.float32 and onednn_is_faster())
        or x.numel() * len(weight) < 2**26
        or torch.is_autocast_enabled("cpu")
    ):
        return F.linear(x, weight, bias)
    out: Tensor = _OneDnnLinear.apply(x.flatten(0, -2), weight, bias)
    return out.unflatten(0, x.shape[:-1])


@functools.cache
def onednn_is_faster() -> bool:
    processor = Path("/proc/cpuinfo")
    is_amd = processor.exists() and "AuthenticAMD" in processor.read_text()
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return is_amd and has_avx512 and hasattr(torch.ops.mkldnn, "_linear_pointwise")


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        ctx.save_for_backward(x, weight)
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        x, weight = ctx.saved_tensors
        with_x, with_weight, with_bias = ctx.needs_input_grad
        return (
            fast_linear(upstream, weight.T) if with_x else None,
            fast_linear(upstream.T, x.T) if with_weight else None,
            upstream.sum(0) if with_bias else None,
        )
