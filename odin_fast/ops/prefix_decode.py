"""The `prefix_decode` op and its derivative."""

from typing import Any

import torch
from torch import Tensor

from odin_fast.ops import registry
from odin_fast.ops.backend import kernels
from odin_fast.ops.interface import twins


def _forward(
    z: Tensor, weight: Tensor, bias: Tensor | None, relu: bool, dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor]:
    decodings, orth_loss, gram = kernels(z.device).decode(z, weight, bias, relu, dtype)
    return decodings.contiguous(), orth_loss, gram


def _forward_fake(
    z: Tensor, weight: Tensor, bias: Tensor | None, relu: bool, dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor]:
    n, k = weight.shape
    return z.new_empty((k, z.shape[0], n), dtype=dtype), z.new_empty(()), z.new_empty((k, k))


def _backward(
    z: Tensor,
    weight: Tensor,
    gram: Tensor,
    activations: Tensor | None,
    grad_decodings: Tensor,
    grad_gram: Tensor | None,
    grad_orth_loss: Tensor | None,
    with_bias: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    grad_z, grad_weight, grad_bias = kernels(z.device).decode_backward(
        z, weight, gram, activations, grad_decodings, grad_gram, grad_orth_loss, with_bias
    )
    return registry.or_empty(grad_z, z), grad_weight, registry.or_empty(grad_bias, z)


def _backward_fake(z: Tensor, weight: Tensor, *rest: Any) -> tuple[Tensor, Tensor, Tensor]:
    with_bias = rest[-1]
    grad_bias = z.new_empty(weight.shape[0] if with_bias else 0)
    return z.new_empty(z.shape), z.new_empty(weight.shape), grad_bias


_forward_op = registry.Op("prefix_decode", _forward, _forward_fake)
_backward_op = registry.Op("prefix_decode_backward", _backward, _backward_fake)


class PrefixDecode(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(*inputs: Any) -> Any:
        return _forward_op(*inputs)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        z, weight, _, relu, ctx.dtype = inputs
        decodings, _, gram = output
        ctx.save_for_backward(z, weight, gram, decodings if relu else None)
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> Any:
        grad_decodings, grad_orth_loss, grad_gram = upstream
        z, weight, gram, activations = ctx.saved_tensors
        if grad_decodings is None:
            shape = weight.shape[1], z.shape[0], weight.shape[0]
            grad_decodings = z.new_zeros((), dtype=ctx.dtype).expand(shape)
        with_bias = ctx.needs_input_grad[2]
        # With grad mode on, the result will be differentiated again, which only the twin allows.
        backward = twins(z.device).decode_backward if torch.is_grad_enabled() else _backward_op
        grad_z, grad_weight, grad_bias = backward(
            z, weight, gram, activations, grad_decodings, grad_gram, grad_orth_loss, with_bias
        )
        return grad_z, grad_weight, grad_bias if with_bias else None, None, None


prefix_decode = registry.differentiable(_forward_op, PrefixDecode, outputs=3)
