"""Finds out, before any capture, whether replaying a step would be the same as taking it.

A failed capture can leave CUDA in a bad way. Worse is one that succeeds and freezes something that
Python changes from step to step, for then a different model is trained without a word.
"""

import re
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_READS_BACK = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_INDEXING = "index", "index_put", "index_put_"
_COPYING = "_to_copy", "copy_"
# These wait inside their kernels, which no tag says. A solver reads back whether it succeeded, or
# works partly on the host, so all of `linalg` counts but for what is plain arithmetic.
_WAITS_UNTAGGED = re.compile(
    r"_?linalg_(?!vector_norm|cross|solve_triangular|powsum)\w+"
    r"|cholesky\w*|geqrf|ormqr|triangular_solve|histc"
)


class NotCapturableError(Exception):
    """Why a step cannot be replayed as a graph."""


def rehearse(step: Callable[[], object], module: nn.Module) -> None:
    """Takes the step three times. The first may set things up, and the others must be alike."""
    step()
    traces, numbers = [_Trace(), _Trace()], _python_numbers(module)
    for trace in traces:
        with trace:
            step()
    if traces[0].obstacles:
        raise NotCapturableError(f"it waits for the host in {traces[0].obstacles[0]}")
    if traces[0].calls != traces[1].calls:
        raise NotCapturableError("its shapes or its constants change from step to step")
    if traces[0].inherited != traces[1].inherited:
        raise NotCapturableError(
            "it replaces a tensor at each step, and does not update it in place"
        )
    if _python_numbers(module) != numbers:
        raise NotCapturableError("one of its modules keeps count in Python")


def _python_numbers(module: nn.Module) -> list[object]:
    attributes = (value for part in module.modules() for value in vars(part).values())
    return [value for value in attributes if isinstance(value, int | float)]


class _Trace(TorchDispatchMode):
    """Notes every op that this thread runs, the backward pass's too."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[str] = []
        self.obstacles: list[str] = []
        # The memory that the step uses but did not make. A graph keeps to the same for good.
        self.inherited: list[StorageWeakRef] = []
        self._known: set[StorageWeakRef] = set()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch imports its compiler, only to turn it off

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if op.namespace == "profiler":
            return result
        inputs, outputs = tree_leaves((args, kwargs or {})), tree_leaves(result)
        is_on_gpu = any(isinstance(value, Tensor) and not value.is_cpu for value in inputs)
        self.calls.append(f"{op} {[_outline(value, is_on_gpu) for value in inputs]}")
        if _involves_the_host(op, args, [*inputs, *outputs]):
            self.obstacles.append(str(op.overloadpacket))
        if op is not torch.ops.aten.lift_fresh.default:  # whose input has just been made
            read = _storages(value for value in inputs if not _is_constant(value, is_on_gpu))
            self.inherited += [storage for storage in read if storage not in self._known]
        self._known.update(_storages(outputs))
        return result


def _storages(values: Iterable[Any]) -> list[StorageWeakRef]:
    """Such a reference lets the memory go, but no other storage can take its identity."""
    tensors = (value for value in values if isinstance(value, Tensor))
    return [StorageWeakRef(t.untyped_storage()) for t in tensors if torch._C._has_storage(t)]


def _involves_the_host(op: Any, args: Any, values: list[Any]) -> bool:
    name, devices = op.overloadpacket.__name__, {v.device for v in values if isinstance(v, Tensor)}
    if name in _INDEXING:  # only a mask has to be counted first
        is_masked = any(index is not None and index.dtype == torch.bool for index in args[1])
        return is_masked or len(devices) > 1
    if name in _COPYING:
        return len(devices) > 1
    return bool(_READS_BACK & set(op.tags) or _WAITS_UNTAGGED.fullmatch(name))


def _is_constant(value: Any, is_on_gpu: bool) -> bool:
    """A CPU's scalar goes to a GPU's kernel by value."""
    return is_on_gpu and isinstance(value, Tensor) and value.is_cpu and value.ndim == 0


def _outline(value: Any, is_on_gpu: bool) -> Any:
    """What a capture would fix."""
    if not isinstance(value, Tensor):
        return value
    return value.item() if _is_constant(value, is_on_gpu) else (tuple(value.shape), value.dtype)
