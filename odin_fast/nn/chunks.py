"""A loss summed over chunks of rows, holding only one chunk's activations at a time."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from odin_fast.ops import tracing

# Where a module keeps its tensors, its parts and its hooks.
_TABLES = {name for name, value in vars(nn.Module()).items() if isinstance(value, dict)}


def chunked_loss(
    loss: Callable[..., Tensor],
    per_row: Sequence[Tensor],
    shared: Sequence[Tensor],
    module: nn.Module,
    chunk_rows: int | None,
    *,
    is_self_contained: bool,
) -> Tensor:
    """The sum over chunks of `loss(*chunk of per_row, *shared)`, which runs `module`.

    It `is_self_contained` if `module` is known to hold all else that `loss` depends on.
    """
    if chunk_rows is None or per_row[0].shape[0] <= chunk_rows:
        return loss(*per_row, *shared)
    chunks = zip(*(value.split(chunk_rows) for value in per_row), strict=True)
    inputs = *per_row, *shared, *module.parameters()
    is_constant = is_self_contained and not any(value.requires_grad for value in inputs)
    is_watched = torch.compiler.is_compiling() or tracing.is_transformed()
    if is_constant or is_watched or not torch.is_grad_enabled():
        return torch.stack([loss(*chunk, *shared) for chunk in chunks]).sum(0)
    if is_self_contained and _may_differentiate_early(module, per_row):
        total: Tensor = _ChunkedLoss.apply(loss, chunk_rows, len(per_row), len(shared), *inputs)
        return total
    totals = [
        checkpoint(loss, *chunk, *shared, use_reentrant=False, context_fn=_AsItIsNow(module).runs)
        for chunk in chunks
    ]
    return torch.stack(totals).sum(0)


def changes_as_it_runs(module: nn.Module) -> bool:
    """Then a chunk could not run again alike. A lazy layer turns into another at its first call,
    and TorchScript rewrites its graph after a few."""
    changing = nn.modules.lazy.LazyModuleMixin, torch.jit.ScriptModule
    return any(isinstance(part, changing) for part in module.modules())


class _AsItIsNow:
    """Puts a module's tensors, hooks and mode back for the second run of a chunk. By then
    `functional_call` has taken its tensors away, and the user may have removed a hook or called
    `eval`. And the first run may have written to a buffer, as spectral normalisation does."""

    def __init__(self, module: nn.Module) -> None:
        self._modes = {part: part.training for part in module.modules()}
        self._tables = {
            part: {name: vars(part)[name].copy() for name in _TABLES & vars(part).keys()}
            for part in module.modules()
        }
        self._overwritten: dict[tuple[nn.Module, str], Tensor] = {}

    def runs(self) -> tuple[Any, Any]:
        """The contexts of the first run, and of any later one."""
        return self._noting_writes(), self

    @contextlib.contextmanager
    def _noting_writes(self) -> Iterator[None]:
        before = {
            (part, name): (buffer, buffer._version, buffer.detach().clone())
            for part in self._modes
            for name, buffer in part._buffers.items()
            if buffer is not None and not buffer.is_inference()
        }
        yield
        self._overwritten = {
            place: values
            for place, (buffer, version, values) in before.items()
            if buffer._version != version
        }

    def __enter__(self) -> None:
        self._swap()
        for (part, name), values in self._overwritten.items():
            part._buffers[name] = values.clone()

    def _swap(self, *_: object) -> None:
        # All are read before any is set, as a compiled module's mode is that of the one inside.
        modes, self._modes = self._modes, {part: part.training for part in self._modes}
        for part, tables in self._tables.items():
            part.training = modes[part]
            for name, table in tables.items():
                tables[name], vars(part)[name] = vars(part)[name], table

    __exit__ = _swap


def _may_differentiate_early(module: nn.Module, per_row: Sequence[Tensor]) -> bool:
    """Until the upstream gradient has scaled them, gradients would mislead a hook, and overflow
    in float16. A weight that is worked out from another would pass its gradient on twice."""
    parameters = list(module.parameters())
    are_plain = all(p.is_leaf and not p._backward_hooks for p in parameters)
    return are_plain and not is_float16(*per_row, *parameters)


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
                    if (so_far := gradients[i]) is None:  # a half type would drop later chunks
                        real = torch.promote_types(gradient.dtype, torch.float32)
                        gradients[i] = so_far = torch.zeros_like(inputs[i], dtype=real)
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
