"""The Gram matrix of rows and a column of ones, in float64. `csrc/gram.h` has the contract."""

from collections.abc import Callable
from types import SimpleNamespace as Struct

import torch
from torch import Tensor

from odin_fast.ops.pointers import DTYPE_CODES, Pointers, address


def gram(x: Tensor, offset: Tensor | None = None, scale: float = 1.0) -> Tensor:
    """The kernel's twin, in stock ops."""
    rows = x.double() if offset is None else x - offset
    rows = torch.nn.functional.pad(rows * scale, (0, 1), value=1)
    return rows.T @ rows


def call_kernel(
    kernel: Callable[[int, Struct], None], x: Tensor, offset: Tensor | None, scale: float
) -> Tensor:
    call, (rows, n) = Pointers(torch.float64), x.shape
    if n < 1:
        raise ValueError("a Gram matrix needs a channel")
    x, out = x if x.dtype == torch.float32 else x.double(), call.new(n + 1, n + 1)
    arguments = Struct(
        dtype=DTYPE_CODES[x.dtype],
        rows=rows,
        channels=n,
        x=call.strided("x", x, (rows, n), x.dtype),
        row_stride=x.stride(0),
        channel_stride=x.stride(1),
        offset=call.dense("offset", offset, (n,)),
        scale=scale,
        out=address(out),
    )
    kernel(torch.get_num_threads(), arguments)
    return out
