"""A linear decoder on a few prefixes of many latents, by the blocks of latents between them.

The work is three large matrix products, which the platform's library does best. So there is no
native kernel, but the errors have a derivative of their own, which writes each block in its place.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from odin_fast.ops import reference, registry, tracing

# The sweep gives all k errors for about k² more operations a row. A size costs here some passes
# through memory, which take as long as so many of those operations for each channel.
_OPERATIONS_A_SIZE = 4


def is_cheaper(sizes: Sequence[int], channels: int) -> bool:
    """Than the sweep, which gives the errors of all the prefixes up to the last size."""
    return sizes[-1] ** 2 > _OPERATIONS_A_SIZE * len(sizes) * channels


def decodings(
    z: Tensor, weight: Tensor, bias: Tensor | None, sizes: Sequence[int], dtype: torch.dtype
) -> Tensor:
    """The products follow autocast, as a linear layer's do. Their running sum is never half."""
    totals: list[Tensor] = []
    for latents, weights in _blocks(sizes, z, weight):
        part = F.linear(latents, weights, None if totals else bias)
        totals.append(totals[-1] + part if totals else part.to(reference.real_dtype(dtype)))
    return torch.stack(totals).to(dtype)


def errors(
    x: Tensor, z: Tensor, weight: Tensor, bias: Tensor | None, sizes: Sequence[int]
) -> Tensor:
    if tracing.needs_stock_ops() or tracing.is_transformed():
        return twin(x, z, weight, bias, sizes)
    found: Tensor = _errors(x, z, weight, bias, tuple(sizes))[0]
    return found


def twin(x: Tensor, z: Tensor, weight: Tensor, bias: Tensor | None, sizes: Sequence[int]) -> Tensor:
    """In stock ops."""
    real, sums = _precision(x, weight), []
    with torch.autocast(x.device.type, enabled=False):
        residual = x.to(real) if bias is None else x.to(real) - bias
        for latents, weights in _blocks(sizes, z.to(real), weight.to(real)):
            residual = torch.addmm(residual, latents, weights.T, alpha=-1)
            sums.append(residual.square().sum())
    return torch.stack(sums).to(weight.dtype)


def _blocks(sizes: Sequence[int], *tensors: Tensor) -> list[tuple[Tensor, ...]]:
    """By `split`, whose gradient is one copy. That of each slice would be the size of the whole."""
    widths = [stop - start for start, stop in itertools.pairwise([0, *sizes])]
    widths.append(tensors[0].shape[1] - sizes[-1])
    parts = [tensor.split_with_sizes(widths, 1)[:-1] for tensor in tensors]
    return list(zip(*parts, strict=True))


def _precision(x: Tensor, weight: Tensor) -> torch.dtype:
    """Products in TF32 or bfloat16 would bury a small residual."""
    return torch.float64 if reference.may_shorten_products(x) else weight.dtype


def _forward(
    x: Tensor, z: Tensor, weight: Tensor, bias: Tensor | None, sizes: Sequence[int]
) -> tuple[Tensor, Tensor]:
    """The errors, and the (sizes, N, n) residuals."""
    real = _precision(x, weight)
    residuals = z.new_empty(len(sizes), *x.shape, dtype=real)
    parts = residuals.unbind()
    before = x.to(real) if bias is None else torch.sub(x, bias.to(real), out=parts[0])
    blocks = _blocks(sizes, z.to(real), weight.to(real))
    for residual, (latents, weights) in zip(parts, blocks, strict=True):
        before = torch.addmm(before, latents, weights.t(), alpha=-1, out=residual)
    sums = torch.linalg.vector_norm(residuals, dim=2).square_().sum(1)
    return sums.to(weight.dtype), residuals.to(weight.dtype)


def _forward_fake(
    x: Tensor, z: Tensor, weight: Tensor, bias: Tensor | None, sizes: Sequence[int]
) -> tuple[Tensor, Tensor]:
    return z.new_empty(len(sizes)), z.new_empty(len(sizes), *x.shape)


def _backward(
    z: Tensor,
    weight: Tensor,
    residuals: Tensor,
    grad_errors: Tensor,
    sizes: Sequence[int],
    with_z: bool,
    with_weight: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of z, of the weight, and of the decoding that all the sizes share."""
    grad_z, grad_weight, pull = _backward_fake(z, weight, residuals, with_z, with_weight)
    if sizes[-1] < z.shape[1]:
        grad_z[..., sizes[-1] :] = grad_weight[..., sizes[-1] :] = 0
    blocks = _blocks(sizes, z, weight, grad_z if with_z else z, grad_weight if with_weight else z)
    steps = [*zip(residuals.unbind(), (-2 * grad_errors).unbind(), blocks, strict=True)]
    across = pull.t()
    for place, (residual, upstream, block) in enumerate(reversed(steps)):
        latents, weights, to_latents, to_weights = block
        if place:
            pull.addcmul_(residual, upstream)
        else:
            torch.mul(residual, upstream, out=pull)
        if with_z:
            torch.mm(pull, weights, out=to_latents)
        if with_weight:
            torch.mm(across, latents, out=to_weights)
    return grad_z, grad_weight, pull


def _backward_fake(
    z: Tensor, weight: Tensor, residuals: Tensor, *rest: Any
) -> tuple[Tensor, Tensor, Tensor]:
    *_, with_z, with_weight = rest
    shapes = z.shape if with_z else (0,), weight.shape if with_weight else (0,), residuals.shape[1:]
    grad_z, grad_weight, pull = (z.new_empty(shape) for shape in shapes)
    return grad_z, grad_weight, pull


_forward_op = registry.Op("nested_errors", _forward, _forward_fake)
_backward_op = registry.Op("nested_errors_backward", _backward, _backward_fake)


class NestedErrors(torch.autograd.Function):
    @staticmethod
    def forward(*inputs: Any) -> Any:
        return _forward_op(*inputs)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        *tensors, ctx.sizes = inputs
        ctx.mark_non_differentiable(output[1])
        ctx.save_for_backward(*tensors, output[1])
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> Any:
        grad_errors, needs = upstream[0], ctx.needs_input_grad[:4]
        if grad_errors is None:
            return (None,) * 5
        *inputs, residuals = ctx.saved_tensors
        if torch.is_grad_enabled():  # the saved residuals are constants to a second derivative
            # Views, or an input that was made from another would pass its gradient on twice.
            views: list[Any] = [t if t is None else t.view_as(t) for t in inputs]
            x, z, weight, bias = views
            wanted, sums = [*itertools.compress(views, needs)], twin(x, z, weight, bias, ctx.sizes)
            found = iter(torch.autograd.grad(sums, wanted, grad_errors, create_graph=True))
            return *(next(found) if is_needed else None for is_needed in needs), None
        with_x, with_z, with_weight, with_bias = needs
        x, z, weight, _ = inputs
        grad_z, grad_weight, pull = _backward_op(
            z, weight, residuals, grad_errors, ctx.sizes, with_z, with_weight
        )
        return (
            pull.neg().to(x.dtype) if with_x else None,
            grad_z if with_z else None,
            grad_weight if with_weight else None,
            pull.sum(0) if with_bias else None,
            None,
        )


_errors = registry.differentiable(_forward_op, NestedErrors, outputs=1)
