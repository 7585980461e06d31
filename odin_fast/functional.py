"""A mask that orders any model's latents, and three fused ops for a linear decoder.

The latents `z` are an autoencoder's k numbers for each of N rows. A prefix is the first so many.

`weight` is always (channels, k), as in `nn.Linear(k, channels)`. Tensors share a device and a
dtype; under autocast, float32 and the half types may mix. Sums come back in float32 or float64,
never in a half type, where they would overflow. Export records them as stock torch ops.
"""

import itertools
import math
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from odin_fast.ops import linear_loss as _linear_loss
from odin_fast.ops import nested, reference, tracing
from odin_fast.ops import prefix_decode as _prefix_decode
from odin_fast.ops import prefix_errors as _prefix_errors
from odin_fast.ops.interface import Twins

__all__ = [
    "LinearLoss",
    "PrefixDecodings",
    "linear_loss",
    "prefix_decode",
    "prefix_errors",
    "prefix_mask",
]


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
    """(k, N, m). Entry j is decoded from the first j + 1 latents, or the first `sizes[j]`."""
    orth_loss: Tensor | None
    """The sum of the squares above the diagonal of `gram` (the ODIN paper's equation 3)."""
    gram: Tensor | None
    """(k, k): `z.T @ z`. With `sizes`, this and `orth_loss` are None."""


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


def prefix_mask(
    z: Tensor,
    dim: int = -1,
    sizes: Sequence[int] | None = None,
    weights: Sequence[float] | Tensor | None = None,
    *,
    generator: torch.Generator | None = None,
) -> Tensor:
    """Draws a prefix for each sample, as a mask of ones and zeros that broadcasts against `z`.

    Decode `z * prefix_mask(z)` with any decoder, and take any loss that adds up over the samples.
    On average it is the weighted mean of that loss over the prefixes, and so is its gradient. For
    their weighted sum, multiply it by the sum of the weights, or by their number if none are given.

    Args:
        z: latents, with the samples along the first dimension. A lone vector is one sample.
        dim: the dimension of the k latents, such as 1 for maps with the channels first.
        sizes: the lengths of the prefixes to draw from, rising; by default 1 to k.
        weights: one for each of those. A prefix is drawn in proportion to its weight, and gets as
            nearly that share of every batch as can be. A tensor on a GPU is taken unchecked.
        generator: to draw from, on `z`'s device; by default torch's own.

    Example:
        >>> import torch
        >>> from odin_fast.functional import prefix_mask
        >>> mask = prefix_mask(torch.randn(4, 16, 7, 7), dim=1, sizes=[2, 16], weights=[3, 1])
        >>> mask.shape, sorted(mask.sum((1, 2, 3)).tolist())
        (torch.Size([4, 16, 1, 1]), [2.0, 2.0, 2.0, 16.0])
    """
    if not isinstance(z, Tensor):
        raise TypeError(f"prefix_mask: z must be a tensor, got {type(z).__name__}")
    is_a_dimension = isinstance(dim, numbers.Integral) and -z.ndim <= dim < z.ndim
    if not is_a_dimension or (dim % z.ndim == 0 and z.ndim > 1) or not z.shape[dim]:
        raise ValueError(
            "prefix_mask: dim must be that of the latents, after the samples' dimension 0; "
            f"got {dim} for z of shape {tuple(z.shape)}"
        )
    k, count, device = z.shape[dim], z.shape[0] if z.ndim > 1 else 1, z.device
    sizes = checked_sizes(sizes, k)
    choices = k if sizes is None else len(sizes)
    if weights is None:
        weights = torch.ones(choices, device=device)
    elif not isinstance(weights, Tensor):
        weights = torch.tensor(checked_weights(weights, choices), device=device)
    elif weights.shape != (choices,):
        raise ValueError(f"weights must have shape ({choices},), got {tuple(weights.shape)}")
    elif _is_readable(weights) and not (weights.min() >= 0 and 0 < weights.sum() < math.inf):
        checked_weights(weights.tolist(), choices)
    edges = weights.detach().to(device, torch.float32).cumsum(0)

    # Evenly spaced points, shuffled, and turned round a circle by a random angle. So each sample
    # has the right chance of each prefix in any size of batch, and a batch has the right shares.
    draw: dict[str, Any] = {"device": device}
    if generator is not None:  # even a None would tie a compiled graph to the size of the batch
        draw["generator"] = generator
    turn = torch.rand((), dtype=torch.float32, **draw)
    points = (torch.randperm(count, **draw).float() / max(count, 1) + turn) % 1
    drawn = torch.searchsorted(edges, (1 - points) * edges[-1])  # never one of weight 0
    lengths = drawn + 1 if sizes is None else torch.tensor(sizes, device=device)[drawn]
    shape = [count] + [1] * (z.ndim - 1)
    shape[dim] = k
    return (torch.arange(k, device=device) < lengths[:, None]).to(z.dtype).view(shape)


def prefix_decode(
    z: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    relu: bool = False,
    sizes: Sequence[int] | None = None,
) -> PrefixDecodings:
    """Decodes every prefix of k latents (the first one, two, ...) through one linear layer.

    `decodings[j]` is `F.linear(z[:, :j + 1], weight[:, :j + 1], bias)`, at one multiply-add an
    element. Under autocast it has the autocast dtype, as a linear layer's output would.

    Args:
        z: (N, k) latents.
        weight: (m, k).
        bias: (m,).
        relu: apply a ReLU to the decodings as they are written.
        sizes: decode only the prefixes of these rising lengths, such as `[64, 256, 4096]`. All of
            them together cost one linear layer's arithmetic, and nothing has k x k values.

    Example:
        >>> import torch
        >>> from odin_fast.functional import prefix_decode
        >>> z = torch.tensor([[2.0, 3.0]])
        >>> prefix_decode(z, torch.eye(3, 2)).decodings.tolist()
        [[[2.0, 0.0, 0.0]], [[2.0, 3.0, 0.0]]]
    """
    check_tensors("prefix_decode", ("z", z, "Nk"), ("weight", weight, "mk"), ("bias", bias, "m"))
    dtype = torch.get_autocast_dtype(z.device.type) if _is_autocast(z) else z.dtype
    if sizes := checked_sizes(sizes, z.shape[1]):
        decodings = nested.decodings(z, weight, bias, sizes, dtype)
        return PrefixDecodings(decodings.relu_() if relu else decodings, None, None)
    z, weight, bias = _widen(z), _widen(weight), None if bias is None else _widen(bias)
    decode = _stock_ops(z).decode if tracing.needs_stock_ops() else _prefix_decode.prefix_decode
    return PrefixDecodings(*decode(z, weight, bias, bool(relu), dtype))


def prefix_errors(
    x: Tensor,
    z: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    sizes: Sequence[int] | None = None,
) -> Tensor:
    """A linear decoder's summed squared errors from the first 1, 2, ... k latents.

    Entry j is `((x - prefix_decode(z, weight, bias).decodings[j]) ** 2).sum()`, but no decoding
    is formed, and it stays accurate in float32 when the residual is tiny beside `x`.

    Args:
        x: (N, n) targets, with any strides.
        z: (N, k) latents.
        weight: (n, k).
        bias: (n,).
        sizes: give only the errors of the prefixes of these rising lengths. With many latents, time
            and memory then follow the number of sizes, and nothing has k x k values.

    Example:
        >>> import torch
        >>> from odin_fast.functional import prefix_errors
        >>> x, weight = torch.tensor([[3.0, 2.0, 1.0]]), torch.eye(3, 2)
        >>> prefix_errors(x, x @ weight, weight).tolist()
        [5.0, 1.0]
    """
    check_tensors(
        "prefix_errors",
        ("x", x, "Nn"),
        ("z", z, "Nk"),
        ("weight", weight, "nk"),
        ("bias", bias, "n"),
    )
    z, weight, bias = _widen(z), _widen(weight), None if bias is None else _widen(bias)
    if not (sizes := checked_sizes(sizes, z.shape[1])):
        return _every_error(x, z, weight, bias)
    if nested.is_cheaper(sizes, x.shape[1]):
        return nested.errors(x, z, weight, bias, sizes)
    every = _every_error(x, z[:, : sizes[-1]], weight[:, : sizes[-1]], bias).unbind()
    return torch.stack([every[size - 1] for size in sizes])


def _every_error(x: Tensor, z: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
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
    check_tensors("linear_loss", ("x", x, "Nn"), ("weight", weight, "nk"))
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


def checked_sizes(sizes: Sequence[int] | None, k: int) -> tuple[int, ...] | None:
    if sizes is None:
        return None
    given = sizes.tolist() if hasattr(sizes, "tolist") else sizes
    is_whole = isinstance(given, Sequence) and all(isinstance(s, numbers.Integral) for s in given)
    if not (is_whole and given and all(a < b <= k for a, b in itertools.pairwise([0, *given]))):
        raise ValueError(
            f"sizes must be whole numbers that rise from 1 to at most {k}, got {given}"
        )
    return tuple(int(size) for size in given)


def checked_weights(weights: Sequence[float] | Tensor, count: int) -> list[float]:
    values = [float(weight) for weight in weights]
    if len(values) != count or not all(0 <= w < math.inf for w in values) or not any(values):
        shown = (
            values if len(values) <= 16 else f"{len(values)} from {min(values)} to {max(values)}"
        )
        raise ValueError(
            f"weights must be {count} finite numbers, none negative and not all zero, got {shown}"
        )
    return values


_DTYPES = (torch.float32, torch.float64, torch.bfloat16, torch.float16)


def _stock_ops(like: Tensor) -> Any:
    """A graph should mention autocast only where it has to be turned off."""
    return Twins(like.device.type) if _is_autocast(like) else reference


def _is_readable(tensor: Tensor) -> bool:
    """Without waiting for a GPU or breaking a trace."""
    return tensor.is_cpu and tracing.is_plain_call([tensor]) and not tracing.is_exporting()


def _widen(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.itemsize == 2 else tensor


def _is_autocast(tensor: Tensor) -> bool:
    device = "cpu" if tensor.is_cpu else tensor.device.type
    return tensor.dtype != torch.float64 and device != "meta" and torch.is_autocast_enabled(device)


def check_tensors(op: str, *arguments: tuple[str, Tensor | None, str]) -> None:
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
