"""Matérn 3/2 bumps: each kernel's twin, and the call of it. `csrc/bumps.h` has the contracts."""

from collections.abc import Callable
from types import SimpleNamespace as Struct

import torch
from torch import Tensor

from odin_fast.ops.pointers import Pointers, address

Kernel = Callable[[int, Struct], None]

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
    """A sum that fades away from the centres, in stock ops. `heights` is (centres, outputs)."""
    apart = distances(x * scales, centres)
    return bump(apart) @ heights * fading(apart.amin(1, keepdim=True), reach)


def table(
    points: Tensor, folds: Tensor, centres: Tensor, centres_folds: Tensor, hidden: float
) -> tuple[Tensor, Tensor]:
    """(N, m) bumps, and each point's distance from the nearest centre of another fold."""
    apart = distances(points, centres)
    return bump(apart), (apart + hidden * (folds[:, None] == centres_folds)).amin(1)


def farthest(points: Tensor, given: Tensor, count: int) -> Tensor:
    """The `given` row numbers, and then so many more as make `count`."""
    chosen, apart = given.tolist(), points.new_full((len(points),), torch.inf)
    for place in range(1, count):
        apart = apart.minimum((points - points[chosen[place - 1]]).square().sum(1))
        if place >= len(given):
            chosen.append(int(apart.argmax()))
    return torch.tensor(chosen)


def call_summed(
    kernel: Kernel,
    x: Tensor,
    scales: Tensor,
    centres: Tensor,
    heights: Tensor,
    reach: Tensor,
) -> Tensor:
    call = Pointers(torch.float64)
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


def call_table(
    kernel: Kernel,
    points: Tensor,
    folds: Tensor,
    centres: Tensor,
    centres_folds: Tensor,
    hidden: float,
) -> tuple[Tensor, Tensor]:
    call = Pointers(torch.float64)
    (rows, inputs), count = points.shape, len(centres)
    if count < 1:
        raise ValueError("bumps need a centre")
    values, nearest = call.new(rows, count), call.new(rows)
    arguments = Struct(
        rows=rows,
        inputs=inputs,
        count=count,
        points=call.dense("points", points, (rows, inputs)),
        folds=call.dense("folds", folds.double(), (rows,)),
        limit=_LIMIT,
        centres=call.dense("centres", centres, (count, inputs)),
        centres_folds=call.dense("the centres' folds", centres_folds.double(), (count,)),
        hidden=hidden,
        table=address(values),
        nearest=address(nearest),
    )
    kernel(torch.get_num_threads(), arguments)
    return values, nearest


def call_farthest(kernel: Kernel, points: Tensor, given: Tensor, count: int) -> Tensor:
    call, (rows, inputs) = Pointers(torch.float64), points.shape
    if not 1 <= len(given) <= count:
        raise ValueError(f"from 1 to {count} rows must be given, got {len(given)}")
    chosen = torch.nn.functional.pad(given, (0, count - len(given))).clone()
    arguments = Struct(
        rows=rows,
        inputs=inputs,
        points=call.dense("points", points, (rows, inputs)),
        given=len(given),
        count=count,
        chosen=call.indices("given", chosen, (count,), rows),
    )
    kernel(1, arguments)
    return chosen
