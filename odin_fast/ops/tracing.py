"""Whether a call is being recorded or transformed, and so cannot take its usual route."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

_PLAIN_TENSORS = frozenset({Tensor, nn.Parameter})
_NOT_TENSORS = frozenset({type(None), bool, float, tuple, torch.dtype})


def is_exporting() -> bool:
    """An exported graph must hold only stock ops, and no loop over the rows."""
    return torch.compiler.is_exporting() or torch.jit.is_tracing()


def needs_stock_ops() -> bool:
    """For export, and for `torch.func` or dual tensors inside a compiled function. There a
    registered op has no `grad`, and gives tangents of zero without a word."""
    return is_exporting() or (
        torch.compiler.is_compiling()
        and (torch._C._are_functorch_transforms_active() or has_tangents())
    )


def is_transformed() -> bool:
    """By export or by `torch.func`, which see through stock ops but not through every Function."""
    return is_exporting() or torch._C._are_functorch_transforms_active()


def has_tangents() -> bool:
    """Whether forward-mode differentiation is on, which our Functions do not offer."""
    return forward_ad._current_level >= 0


def is_plain_call(arguments: Iterable[Any]) -> bool:
    """Whether nothing watches this call, and each of its tensors is just what its memory holds."""
    if (
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._len_torch_dispatch_stack()
    ):
        return False
    for value in arguments:
        if type(value) not in _NOT_TENSORS and (
            type(value) not in _PLAIN_TENSORS
            or not torch._C._has_storage(value)
            or value.is_meta
            or value.is_neg()
            or value._is_zerotensor()
        ):
            return False
    return True
