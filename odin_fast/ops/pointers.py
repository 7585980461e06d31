"""The only place where a tensor becomes a raw pointer.

The kernels check nothing, so every dtype, device, shape and stride is enforced here.
"""

from typing import Any

import torch
from torch import Tensor

CPU = torch.device("cpu")
DTYPE_CODES = {torch.float32: 0, torch.float64: 1, torch.bfloat16: 2, torch.float16: 3}


def dtype_code(dtype: torch.dtype) -> int:
    if dtype not in DTYPE_CODES:
        raise TypeError(f"the kernels take floating-point data, not {dtype}")
    return DTYPE_CODES[dtype]


def address(tensor: Tensor | None) -> int:
    """Of a tensor that `Pointers.new` made, and that needs no check."""
    return 0 if tensor is None else tensor.data_ptr()


class Pointers:
    """The arguments of one call of a kernel: checks them, and keeps them alive."""

    def __init__(self, real: torch.dtype, device: torch.device = CPU) -> None:
        self.real, self.device = real, device
        self._kept: list[Tensor] = []

    def strided(self, name: str, tensor: Tensor, shape: tuple[int, ...], dtype: torch.dtype) -> int:
        if tensor.shape != shape or tensor.dtype != dtype or tensor.device != self.device:
            raise ValueError(
                f"{name} must be {shape} {dtype} on {self.device}, "
                f"got {tuple(tensor.shape)} {tensor.dtype} on {tensor.device}"
            )
        self._kept.append(tensor)
        return tensor.data_ptr()

    def dense(
        self,
        name: str,
        tensor: Tensor | None,
        shape: tuple[int, ...],
        dtype: torch.dtype | None = None,
    ) -> int:
        if tensor is None:
            return 0
        return self.strided(name, tensor.contiguous(), shape, dtype or self.real)

    def in_place(
        self, name: str, tensor: Tensor, shape: tuple[int, ...], dtype: torch.dtype | None = None
    ) -> int:
        """For what the kernel writes to, where a copy would lose the result."""
        if not tensor.is_contiguous():
            raise ValueError(f"{name} must be contiguous, got strides {tensor.stride()}")
        return self.strided(name, tensor, shape, dtype or self.real)

    def indices(self, name: str, tensor: Tensor, shape: tuple[int, ...], bound: int) -> int:
        pointer = self.dense(name, tensor, shape, torch.int64)
        if tensor.numel() and not 0 <= tensor.min() <= tensor.max() < bound:
            raise ValueError(f"{name} must be from 0 to {bound - 1}")
        return pointer

    def reserve(self, count: int) -> int:
        """The address of a workspace of this many bytes."""
        self._kept.append(self.new(count, dtype=torch.uint8))
        return self._kept[-1].data_ptr()

    def new(self, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        sizes: Any = shape or ((),)  # torch reads separate sizes faster than a tuple of them
        return torch.empty(*sizes, dtype=dtype or self.real, device=self.device)
