"""A sum of Matérn 3/2 bumps that fades away from their centres. `csrc/bumps.h` has the contract."""

from collections.abc import Callable
from types import SimpleNamespace as Struct

import torch
from torch import Tensor

from odin_fast.ops.pointers import Pointers, address

_LIMIT = 1e6  # so that no square overflows


def distances(points: Tensor, centres: Tensor) -> Tensor:
    """(N, m). Never 0, where the root has no slope."""
    points = points.clamp(-_LIMIT, _LIMIT)
    squares = torch.addmm(centres.square().sum(1), points, centres.T, alpha=-2)
    return squares.add_(points.square().sum(1, keepdim=True)).clamp(min=1e-20).sqrt()


def bump(apart: Tensor) -> Tensor:
    decay = apart.neg().exp_()
    return torch.addcmul(decay, decay, apart)


def fading(nearest: Tensor, reach: Tensor | float) -> Tensor:
    return (1 - (nearest / reach).clamp(max=1) ** 4).square()


def summed(x: Tensor, scales: Tensor, centres: Tensor, heights: Tensor, reach: Tensor) -> Tensor:
    """The kernel's twin, in stock ops. `heights` is (centres, outputs)."""
    apart = distances(x * scales, centres)
    return bump(apart) @ heights * fading(apart.amin(1, keepdim=True), reach)


def call_kernel(
    kernel: Callable[[int, Struct], None],
    x: Tensor,
    scales: Tensor,
    centres: Tensor,
    heights: Tensor,
    reach: Tensor,
) -> Tensor:
    call = Pointers(torch.float64, torch.device("cpu"))
    (rows, inputs), (count, outputs) = x.shape, heights.shape
    if min(inputs, count, outputs) < 1:
        raise ValueError(
            f"bumps need an input, a centre and an output, got {inputs, count, outputs}"
        )
    x, out = x if x.stride(1) == 1 else x.contiguous(), call.new(rows, outputs)
    arguments = Struct(
        rows=rows,
        inputs=inputs,
        count=count,
        outputs=outputs,
        x=call.strided("x", x, (rows, inputs), call.real),
        row_stride=x.stride(0),
        scales=call.dense("scales", scales, (inputs,)),
        limit=_LIMIT,
        centres=call.dense("centres", centres, (count, inputs)),
        heights=call.dense("heights", heights.T, (outputs, count)),
        reach=float(reach),
        out=address(out),
    )
    kernel(torch.get_num_threads(), arguments)
    return out
