"""The three fused ops. Each has a native forward and backward pass on CPUs and CUDA.

`weight` is always (channels, k), as in `nn.Linear(k, channels)`. Tensors share a device and a
dtype; under autocast, float32 and the half types may mix. Sums come back in float32 or float64,
never in a half type, where they would overflow. Export records them as stock torch ops.
"""

import numbers
from typing import Any, NamedTuple

import torch
from torch import Tensor

from odin_fast.ops import linear_loss as _linear_loss
from odin_fast.ops import prefix_decode as _prefix_decode
from odin_fast.ops import prefix_errors as _prefix_errors
from odin_fast.ops import reference, tracing
from odin_fast.ops.interface import Twins

__all__ = ["LinearLoss", "PrefixDecodings", "linear_loss", "prefix_decode", "prefix_errors"]


class PrefixDecodings(NamedTuple):
    decodings: Tensor
    """(k, N, m). Entry j is decoded from the first j + 1 latents."""
    orth_loss: Tensor
    """The sum of the squares above the diagonal of `gram` (the ODIN paper's equation 3)."""
    gram: Tensor
    """(k, k): `z.T @ z`."""


class LinearLoss(NamedTuple):
    loss: Tensor
    """The sum of `prefix_errors`, plus `orth_weight` times the orthogonality loss."""
    prefix_errors: Tensor
    """(k,) summed squared errors."""


def prefix_decode(
    z: Tensor, weight: Tensor, bias: Tensor | None = None, *, relu: bool = False
) -> PrefixDecodings:
    """Decodes every prefix of the latents through one linear layer.

    `decodings[j]` is `F.linear(z[:, :j + 1], weight[:, :j + 1], bias)`, at one multiply-add an
    element. Under autocast it has the autocast dtype, as a linear layer's output would.

    Args:
        z: (N, k) latents.
        weight: (m, k).
        bias: (m,).
        relu: apply a ReLU to the decodings as they are written.
    """
    _check("prefix_decode", ("z", z, "Nk"), ("weight", weight, "mk"), ("bias", bias, "m"))
    dtype = torch.get_autocast_dtype(z.device.type) if _is_autocast(z) else z.dtype
    z, weight, bias = _widen(z), _widen(weight), None if bias is None else _widen(bias)
    decode = _stock_ops(z).decode if tracing.is_exporting() else _prefix_decode.prefix_decode
    return PrefixDecodings(*decode(z, weight, bias, bool(relu), dtype))


def prefix_errors(x: Tensor, z: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """The k summed squared errors of a linear decoder, from one read of `x`.

    Entry j is `((x - prefix_decode(z, weight, bias).decodings[j]) ** 2).sum()`, but no decoding
    is formed, and it stays accurate in float32 when the residual is tiny beside `x`.

    Args:
        x: (N, n) targets, with any strides.
        z: (N, k) latents.
        weight: (n, k).
        bias: (n,).
    """
    _check(
        "prefix_errors",
        ("x", x, "Nn"),
        ("z", z, "Nk"),
        ("weight", weight, "nk"),
        ("bias", bias, "n"),
    )
    z, weight, bias = _widen(z), _widen(weight), None if bias is None else _widen(bias)
    if tracing.is_exporting():
        stock = _stock_ops(x)
        exported: Tensor = stock.errors(stock.sweep(x, z, weight, bias), weight, 0.0)[1]
        return exported
    with_grad_z = z.requires_grad and torch.is_grad_enabled()
    errors: Tensor = _prefix_errors.prefix_errors(x, z, weight, bias, with_grad_z)[0]
    return errors


def linear_loss(x: Tensor, weight: Tensor, *, orth_weight: float = 1.0) -> LinearLoss:
    """The loss of the tied linear model `z = x @ weight` (the ODIN paper's Theorem 4).

    The loss and the gradient of `weight` together read `x` once. On centred data the minimiser is
    the first k principal axes, in order.

    Args:
        x: (N, n) data, with any strides.
        weight: (n, k), both encoder and decoder.
        orth_weight: the weight on the squares above the diagonal of `z.T @ z`. With orthonormal
            weights use 0: the penalty then only tends to hold the latents in the wrong order.
    """
    _check("linear_loss", ("x", x, "Nn"), ("weight", weight, "nk"))
    if not isinstance(orth_weight, (float, numbers.Real)):
        raise TypeError(
            f"linear_loss: orth_weight must be a number, got {type(orth_weight).__name__}"
        )
    weight, orth_weight = _widen(weight), float(orth_weight)
    if tracing.is_exporting():
        stock = _stock_ops(x)
        moments = stock.sweep(x, None, weight, None)
        return LinearLoss(*stock.errors(moments, weight, orth_weight)[:2])
    return LinearLoss(*_linear_loss.linear_loss(x, weight, orth_weight))


_DTYPES = (torch.float32, torch.float64, torch.bfloat16, torch.float16)


def _stock_ops(like: Tensor) -> Any:
    """For export. A graph should mention autocast only where it has to be turned off."""
    return Twins(like.device.type) if _is_autocast(like) else reference


def _widen(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.itemsize == 2 else tensor


def _is_autocast(tensor: Tensor) -> bool:
    device = "cpu" if tensor.is_cpu else tensor.device.type
    return tensor.dtype != torch.float64 and device != "meta" and torch.is_autocast_enabled(device)


def _check(op: str, *arguments: tuple[str, Tensor | None, str]) -> None:
    """Checks each (name, tensor, a letter for each dimension) against those before it."""
    sizes: dict[str, tuple[int, str]] = {}
    for name, tensor, letters in arguments:
        if tensor is None and name == "bias":
            continue
        if not isinstance(tensor, Tensor) or tensor.layout != torch.strided:
            got = tensor.layout if isinstance(tensor, Tensor) else type(tensor).__name__
            raise TypeError(f"{op}: {name} must be a dense tensor, got {got}")
        if tensor.dtype not in _DTYPES:
            raise TypeError(
                f"{op}: {name} must be float32, float64, bfloat16 or float16, got {tensor.dtype}"
            )
        if not sizes:
            first_name, first = name, tensor
        elif tensor.device != first.device:
            raise ValueError(
                f"{op}: {name} is on {tensor.device}, but {first_name} is on {first.device}"
            )
        elif tensor.dtype != first.dtype and not (_is_autocast(tensor) and _is_autocast(first)):
            raise TypeError(f"{op}: {name} is {tensor.dtype}, but {first_name} is {first.dtype}")
        if tensor.ndim != len(letters):
            raise _shape_error(op, name, tensor, letters, "")
        for letter, size in zip(letters, tensor.shape, strict=True):
            known, source = sizes.setdefault(letter, (size, name))
            if size != known:
                raise _shape_error(
                    op, name, tensor, letters, f" with {letter}={known} from {source}"
                )
            if letter != "N" and size == 0:
                raise _shape_error(op, name, tensor, letters, f" with {letter} at least 1")


def _shape_error(op: str, name: str, tensor: Tensor, letters: str, rule: str) -> ValueError:
    shape = ", ".join(letters)
    return ValueError(f"{op}: {name} must have shape ({shape}){rule}, got {tuple(tensor.shape)}")
