"""The three fused ops. Each has a native forward and backward pass on CPUs and CUDA.

The latents `z` are an autoencoder's k numbers for each of N rows. A prefix is the first so many.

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
    """What `prefix_decode` returns: `decodings`, `orth_loss` and `gram`.

    Example:
        >>> import torch
        >>> from odin_fast.functional import prefix_decode
        >>> result = prefix_decode(torch.tensor([[1.0, 3.0]]), torch.ones(5, 2))
        >>> result.decodings.shape, result.gram.tolist(), result.orth_loss.item()
        (torch.Size([2, 1, 5]), [[1.0, 3.0], [3.0, 9.0]], 9.0)
    """

    decodings: Tensor
    """(k, N, m). Entry j is decoded from the first j + 1 latents."""
    orth_loss: Tensor
    """The sum of the squares above the diagonal of `gram` (the ODIN paper's equation 3)."""
    gram: Tensor
    """(k, k): `z.T @ z`."""


class LinearLoss(NamedTuple):
    """What `linear_loss` returns: the `loss` to minimise, and the `prefix_errors` in it.

    Example:
        >>> import torch
        >>> from odin_fast.functional import linear_loss
        >>> loss, errors = linear_loss(torch.tensor([[3.0, 2.0, 1.0]]), torch.eye(3, 2))
        >>> loss.item(), errors.tolist()  # 5 + 1, and (3 * 2) ** 2 for orthogonality
        (42.0, [5.0, 1.0])
    """

    loss: Tensor
    """The sum of `prefix_errors`, plus `orth_weight` times the orthogonality loss."""
    prefix_errors: Tensor
    """(k,) summed squared errors."""


def prefix_decode(
    z: Tensor, weight: Tensor, bias: Tensor | None = None, *, relu: bool = False
) -> PrefixDecodings:
    """Decodes every prefix of k latents (the first one, two, ...) through one linear layer.

    `decodings[j]` is `F.linear(z[:, :j + 1], weight[:, :j + 1], bias)`, at one multiply-add an
    element. Under autocast it has the autocast dtype, as a linear layer's output would.

    Args:
        z: (N, k) latents.
        weight: (m, k).
        bias: (m,).
        relu: apply a ReLU to the decodings as they are written.

    Example:
        >>> import torch
        >>> from odin_fast.functional import prefix_decode
        >>> z = torch.tensor([[2.0, 3.0]])
        >>> prefix_decode(z, torch.eye(3, 2)).decodings.tolist()
        [[[2.0, 0.0, 0.0]], [[2.0, 3.0, 0.0]]]
    """
    _check("prefix_decode", ("z", z, "Nk"), ("weight", weight, "mk"), ("bias", bias, "m"))
    dtype = torch.get_autocast_dtype(z.device.type) if _is_autocast(z) else z.dtype
    z, weight, bias = _widen(z), _widen(weight), None if bias is None else _widen(bias)
    decode = _stock_ops(z).decode if tracing.needs_stock_ops() else _prefix_decode.prefix_decode
    return PrefixDecodings(*decode(z, weight, bias, bool(relu), dtype))


def prefix_errors(x: Tensor, z: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """A linear decoder's summed squared errors from the first 1, 2, ... k latents.

    Entry j is `((x - prefix_decode(z, weight, bias).decodings[j]) ** 2).sum()`, but no decoding
    is formed, and it stays accurate in float32 when the residual is tiny beside `x`.

    Args:
        x: (N, n) targets, with any strides.
        z: (N, k) latents.
        weight: (n, k).
        bias: (n,).

    Example:
        >>> import torch
        >>> from odin_fast.functional import prefix_errors
        >>> x, weight = torch.tensor([[3.0, 2.0, 1.0]]), torch.eye(3, 2)
        >>> prefix_errors(x, x @ weight, weight).tolist()
        [5.0, 1.0]
    """
    _check(
        "prefix_errors",
        ("x", x, "Nn"),
        ("z", z, "Nk"),
        ("weight", weight, "nk"),
        ("bias", bias, "n"),
    )
    z, weight, bias = _widen(z), _widen(weight), None if bias is None else _widen(bias)
    if tracing.needs_stock_ops():
        stock = _stock_ops(x)
        exported: Tensor = stock.errors(stock.sweep(x, z, weight, bias), weight, 0.0)[1]
        return exported
    with_grad_z = z.requires_grad and torch.is_grad_enabled()
    errors: Tensor = _prefix_errors.prefix_errors(x, z, weight, bias, with_grad_z)[0]
    return errors


def linear_loss(x: Tensor, weight: Tensor, *, orth_weight: float = 1.0) -> LinearLoss:
    """The loss of a linear autoencoder with latents `z = x @ weight` and decoding `z @ weight.T`.

    It sums the squared errors from the first 1, 2, ... k latents, and a penalty on their overlap.
    On centred data the minimiser is the first k principal axes, in order (the ODIN paper's
    Theorem 4). The loss and the gradient of `weight` together read `x` once.

    Args:
        x: (N, n) data, with any strides.
        weight: (n, k), both encoder and decoder.
        orth_weight: the weight on the squares above the diagonal of `z.T @ z`. With orthonormal
            weights use 0: the penalty then only tends to hold the latents in the wrong order.

    Example:
        >>> import torch
        >>> from odin_fast.functional import linear_loss
        >>> x, axes = torch.tensor([[3.0, 0], [-3, 0], [0, 1], [0, -1]]), torch.eye(2)
        >>> linear_loss(x, axes).loss.item(), linear_loss(x, axes.flip(1)).loss.item()
        (2.0, 18.0)
    """
    _check("linear_loss", ("x", x, "Nn"), ("weight", weight, "nk"))
    if not isinstance(orth_weight, (float, numbers.Real)):
        raise TypeError(
            f"linear_loss: orth_weight must be a number, got {type(orth_weight).__name__}"
        )
    weight, orth_weight = _widen(weight), float(orth_weight)
    if tracing.needs_stock_ops():
        stock = _stock_ops(x)
        moments = stock.sweep(x, None, weight, None)
        return LinearLoss(*stock.errors(moments, weight, orth_weight)[:2])
    return LinearLoss(*_linear_loss.linear_loss(x, weight, orth_weight))


_DTYPES = (torch.float32, torch.float64, torch.bfloat16, torch.float16)


def _stock_ops(like: Tensor) -> Any:
    """A graph should mention autocast only where it has to be turned off."""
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
