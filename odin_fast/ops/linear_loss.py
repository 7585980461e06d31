"""The `linear_loss` op and its derivative."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from odin_fast.ops import registry
from odin_fast.ops.backend import kernels
from odin_fast.ops.interface import twins
from odin_fast.ops.prefix_errors import fake_moments

_Outputs = tuple[Tensor, Tensor, Tensor, Tensor, Tensor]  # loss and errors, then zr, zz and ww


def _forward(x: Tensor, weight: Tensor, orth_weight: float) -> _Outputs:
    backend = kernels(x.device)
    moments = backend.sweep(x, None, weight, None)
    loss, errors, ww = backend.errors(moments, weight, orth_weight)
    return loss, errors, moments.zr, moments.zz, ww


def _forward_fake(x: Tensor, weight: Tensor, orth_weight: float) -> _Outputs:
    return weight.new_empty(()), weight.new_empty(weight.shape[1]), *fake_moments(weight)


def _backward(
    weight: Tensor,
    zr: Tensor,
    zz: Tensor,
    ww: Tensor,
    grad_loss: Tensor | None,
    grad_errors: Tensor | None,
    orth_weight: float,
) -> Tensor:
    backend = kernels(weight.device)
    return backend.tied_gradient(weight, zr, zz, ww, grad_loss, grad_errors, orth_weight)


def _backward_fake(weight: Tensor, *rest: Any) -> Tensor:
    return weight.new_empty(weight.shape)


_forward_op = registry.Op("linear_loss", _forward, _forward_fake)
_backward_op = registry.Op("linear_loss_backward", _backward, _backward_fake)


class TiedLoss(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(*inputs: Any) -> Any:
        return _forward_op(*inputs)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        x, weight, ctx.orth_weight = inputs
        ctx.mark_non_differentiable(*output[2:])
        ctx.save_for_backward(x, weight, *output[2:])
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> Any:
        x, weight, zr, zz, ww = ctx.saved_tensors
        twin = twins(x.device)
        backward: Callable[..., Any] = _backward_op
        if torch.is_grad_enabled():
            # The saved moments are constants to autograd: a second derivative needs them anew.
            moments = twin.sweep(x, None, weight, None)
            _, zr, zz, _ = moments
            ww, backward = twin.errors(moments, weight, 0.0)[2], twin.tied_gradient
        rest = zz, ww, upstream[0], upstream[1], ctx.orth_weight
        with_x, with_weight = ctx.needs_input_grad[:2]
        grad_x = twin.tied_data_gradient(x, weight, *rest) if with_x else None
        return grad_x, backward(weight, zr, *rest) if with_weight else None, None


linear_loss = registry.differentiable(_forward_op, TiedLoss, outputs=2)
