"""The `prefix_errors` op and its derivative."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from odin_fast.ops import registry
from odin_fast.ops.backend import kernels
from odin_fast.ops.interface import twins

_Outputs = tuple[Tensor, Tensor, Tensor, Tensor, Tensor]  # the errors, then zr, zz, ww and rw


def _forward(x: Tensor, z: Tensor, weight: Tensor, bias: Tensor | None, with_rw: bool) -> _Outputs:
    backend = kernels(x.device)
    moments = backend.sweep(x, z, weight, bias, with_rw=with_rw)
    _, errors, ww = backend.errors(moments, weight, 0.0)
    return errors, moments.zr, moments.zz, ww, registry.or_empty(moments.rw, z)


def _forward_fake(
    x: Tensor, z: Tensor, weight: Tensor, bias: Tensor | None, with_rw: bool
) -> _Outputs:
    rw = z.new_empty(z.shape if with_rw else (0,))
    return z.new_empty(weight.shape[1]), *fake_moments(weight), rw


def fake_moments(weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    n, k = weight.shape
    zr, zz, ww = (
        weight.new_empty(shape, dtype=torch.float64)
        for shape in ((k + 1, n), (k + 1, k + 1), (k, k))
    )
    return zr, zz, ww


def _backward(
    z: Tensor,
    weight: Tensor,
    zr: Tensor,
    zz: Tensor,
    ww: Tensor,
    rw: Tensor | None,
    grad_errors: Tensor,
    with_bias: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    grad_z, grad_weight, grad_bias = kernels(z.device).untied_gradient(
        z, weight, zr, zz, ww, rw, grad_errors, with_bias
    )
    return registry.or_empty(grad_z, z), grad_weight, registry.or_empty(grad_bias, z)


def _backward_fake(z: Tensor, weight: Tensor, *rest: Any) -> tuple[Tensor, Tensor, Tensor]:
    *_, rw, _, with_bias = rest
    grad_z = z.new_empty((0,) if rw is None else z.shape)
    return grad_z, z.new_empty(weight.shape), z.new_empty(weight.shape[0] if with_bias else 0)


_forward_op = registry.Op("prefix_errors", _forward, _forward_fake)
_backward_op = registry.Op("prefix_errors_backward", _backward, _backward_fake)


class PrefixErrors(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(*inputs: Any) -> Any:
        return _forward_op(*inputs)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        *tensors, ctx.with_rw = inputs
        ctx.mark_non_differentiable(*output[1:])
        ctx.save_for_backward(*tensors, *output[1:])
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> Any:
        grad_errors = upstream[0]
        if grad_errors is None:
            return (None,) * 5
        x, z, weight, bias, zr, zz, ww, rw = ctx.saved_tensors
        with_x, with_z, _, with_bias = ctx.needs_input_grad[:4]
        twin = twins(x.device)
        backward: Callable[..., Any] = _backward_op
        if torch.is_grad_enabled() or (with_z and not ctx.with_rw):
            # The saved moments are constants to autograd: a second derivative needs them anew.
            moments = twin.sweep(x, z, weight, bias, with_rw=with_z)
            _, zr, zz, rw = moments
            ww, backward = twin.errors(moments, weight, 0.0)[2], twin.untied_gradient
        grad_z, grad_weight, grad_bias = backward(
            z, weight, zr, zz, ww, rw if with_z else None, grad_errors, with_bias
        )
        grad_x = twin.untied_data_gradient(x, z, weight, bias, grad_errors) if with_x else None
        return (
            grad_x,
            grad_z if with_z else None,
            grad_weight,
            grad_bias if with_bias else None,
            None,
        )


prefix_errors = registry.differentiable(_forward_op, PrefixErrors, outputs=1)
