"""Stops a model file's header from asking for a network far larger than its weights."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.eye, torch.randn)
_LEAST = 256  # what a tensor costs however small, which bounds the number of layers


class Allowance(TorchFunctionMode):
    """In here, new tensors may hold a few times what these do. Each is counted beforehand."""

    def __init__(self, saved: Iterable[Tensor]) -> None:
        super().__init__()
        self._left = 2**20 + 8 * sum(max(tensor.numel(), _LEAST) for tensor in saved)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in _FACTORIES and args:
            shape = args if isinstance(args[0], int) else args[0]
            self._left -= max(math.prod(shape), _LEAST)
            if self._left < 0:
                raise RuntimeError("its header describes a far larger one")
        return func(*args, **(kwargs or {}))
