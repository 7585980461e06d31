"""A loss summed over chunks of rows, holding only one chunk's activations at a time."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from odin_fast.ops import tracing


def chunked_loss(
    loss: Callable[..., Tensor],
    per_row: Sequence[Tensor],
    shared: Sequence[Tensor],
    module: nn.Module | None,
    chunk_rows: int | None,
) -> Tensor:
    """The sum over chunks of `loss(*chunk of per_row, *shared)`.

    `module` holds all else that `loss` depends on, or is None if that is not known.
    """
    if chunk_rows is None or per_row[0].shape[0] <= chunk_rows:
        return loss(*per_row, *shared)
    chunks = zip(*(value.split(chunk_rows) for value in per_row), strict=True)
    if not torch.is_grad_enabled() or torch.compiler.is_compiling() or tracing.is_transformed():
        return torch.stack([loss(*chunk, *shared) for chunk in chunks]).sum(0)
    if module is None or not _may_differentiate_early(module, per_row):
        totals = [checkpoint(loss, *chunk, *shared, use_reentrant=False) for chunk in chunks]
        return torch.stack(totals).sum(0)
    inputs = *per_row, *shared, *module.parameters()
    total: Tensor = _ChunkedLoss.apply(loss, chunk_rows, len(per_row), len(shared), *inputs)
    return total


def _may_differentiate_early(module: nn.Module, per_row: Sequence[Tensor]) -> bool:
    """Until the upstream gradient has scaled them, gradients would mislead a hook, and overflow
    in float16."""
    parameters = list(module.parameters())
    return not (
        is_float16(*per_row, *parameters)
        or any(p._backward_hooks for p in parameters)
        or any(m._backward_hooks or m._backward_pre_hooks for m in module.modules())
    )


def is_float16(*tensors: Tensor) -> bool:
    device = tensors[0].device.type
    if device != "meta" and torch.is_autocast_enabled(device):
        return torch.get_autocast_dtype(device) == torch.float16
    return any(tensor.dtype == torch.float16 for tensor in tensors)


class _ChunkedLoss(torch.autograd.Function):
    """Differentiates each chunk at once. Unlike checkpointing, that repeats no work; it is possible
    because the result is a scalar, so the upstream gradient can only scale it."""

    @staticmethod
    def forward(
        ctx: Any,
        loss: Callable[..., Tensor],
        chunk_rows: int,
        rowed: int,
        shared: int,
        *inputs: Tensor,
    ) -> Tensor:
        wanted = [i for i, needed in enumerate(ctx.needs_input_grad[4:]) if needed]
        gradients: list[Tensor | None] = [None] * len(inputs)
        totals = []
        for first in range(0, len(inputs[0]), chunk_rows):
            rows = slice(first, first + chunk_rows)
            leaves = [value[rows] for value in inputs[:rowed]] + list(
                inputs[rowed : rowed + shared]
            )
            leaves = [value.detach().requires_grad_(i in wanted) for i, value in enumerate(leaves)]
            with torch.enable_grad():
                total = loss(*leaves)
            leaves += inputs[rowed + shared :]
            found = torch.autograd.grad(total, [leaves[i] for i in wanted], allow_unused=True)
            for i, gradient in zip(wanted, found, strict=True):
                if gradient is not None:
                    so_far = gradients[i]
                    gradients[i] = so_far = (
                        torch.zeros_like(inputs[i]) if so_far is None else so_far
                    )
                    so_far[rows if i < rowed else ...] += gradient
            totals.append(total.detach())
        ctx.save_for_backward(*gradients)
        return torch.stack(totals).sum()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        if torch.is_grad_enabled():
            raise RuntimeError(
                "a loss computed in chunks has no second derivative; "
                "build the DendriticDecoder with chunk_bytes=None"
            )
        return (None,) * 4 + tuple(g if g is None else g * upstream for g in ctx.saved_tensors)
