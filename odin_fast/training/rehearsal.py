"""Finds out, before any capture, whether replaying a step would be the same as taking it.

A failed capture can leave CUDA in a bad way. Worse is one that succeeds and freezes something that
Python changes from step to step, for then a different model is trained without a word.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_READS_BACK = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_INDEXING = "index", "index_put", "index_put_"
_COPYING = "_to_copy", "copy_"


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

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch imports its compiler, only to turn it off

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if op.namespace == "profiler":
            return result
        inputs = tree_leaves((args, kwargs or {}))
        is_on_gpu = any(isinstance(value, Tensor) and not value.is_cpu for value in inputs)
        self.calls.append(f"{op} {[_outline(value, is_on_gpu) for value in inputs]}")
        if _involves_the_host(op, args, [*inputs, *tree_leaves(result)]):
            self.obstacles.append(str(op.overloadpacket))
        return result


def _involves_the_host(op: Any, args: Any, values: list[Any]) -> bool:
    name, devices = op.overloadpacket.__name__, {v.device for v in values if isinstance(v, Tensor)}
    if name in _INDEXING:  # only a mask has to be counted first
        is_masked = any(index is not None and index.dtype == torch.bool for index in args[1])
        return is_masked or len(devices) > 1
    return bool(_READS_BACK & set(op.tags)) or (name in _COPYING and len(devices) > 1)


def _outline(value: Any, is_on_gpu: bool) -> Any:
    """What a capture would fix. A CPU's scalar goes to a GPU's kernel as a constant."""
    if not isinstance(value, Tensor):
        return value
    is_constant = is_on_gpu and value.is_cpu and value.ndim == 0
    return value.item() if is_constant else (tuple(value.shape), value.dtype)
