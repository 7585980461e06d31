"""Selects channels, standardises each row and applies a moving filter, in one pass.

`csrc/filter.h` has the contract.
"""

from collections.abc import Callable
from types import SimpleNamespace as Struct
from typing import NamedTuple

import torch
from torch import Tensor

from odin_fast.ops.pointers import DTYPE_CODES, Pointers


class Filter(NamedTuple):
    kept: Tensor  # (n,) channels
    standardise: bool = False
    firsts: Tensor | None = None  # (n,): where each output's window starts
    weights: Tensor | None = None  # (window, n): of its first value, then of each rise from that

    def then(self, later: "Filter") -> "Filter | None":
        """The two as one, if their parts come in the order that one has them."""
        if not self.standardise and self.weights is None:
            return later._replace(kept=self.kept[later.kept])
        if self.weights is None and not later.standardise and len(later.kept) == len(self.kept):
            return self._replace(firsts=later.firsts, weights=later.weights)
        return None


def filtered(x: Tensor, how: Filter) -> Tensor:
    """The kernel's twin, in stock ops."""
    y = x.index_select(-1, how.kept)
    if how.standardise:
        y = y.double() - y[..., :1]
        y = y - y.mean(-1, keepdim=True)
        variance = y.square().mean(-1, keepdim=True)
        y = (y / torch.where(variance == 0, 1, variance).sqrt()).to(x.dtype)
    if how.firsts is None or how.weights is None:
        return y
    y = torch.nn.functional.pad(y, (0, len(how.weights)))
    weights, level = how.weights.to(x.dtype), y.index_select(-1, how.firsts)
    rises = (y.index_select(-1, how.firsts + t) - level for t in range(1, len(weights)))
    return sum(w * rise for w, rise in zip(weights[1:], rises, strict=True)) + weights[0] * level


def call_kernel(
    kernel: Callable[[int, Struct], None], x: Tensor, how: Filter, out: Tensor, threads: int
) -> None:
    call, (rows, n), width = Pointers(x.dtype, x.device), x.shape, len(how.kept)
    if x.dtype not in (torch.float32, torch.float64) or not width:
        raise ValueError(f"a filter needs float32 or float64 and a channel, got {x.dtype}")
    x = x if x.stride(1) == 1 else x.contiguous()
    window, firsts, weights = 0, 0, 0
    if how.firsts is not None and how.weights is not None:
        window, firsts = len(how.weights), call.indices("firsts", how.firsts, (width,), width)
        weights = call.dense("weights", how.weights.to(x.dtype), (window, width))
    arguments = Struct(
        dtype=DTYPE_CODES[x.dtype],
        rows=rows,
        width=width,
        x=call.strided("x", x, (rows, n), x.dtype),
        row_stride=x.stride(0),
        kept=call.indices("kept", how.kept, (width,), n),
        standardise=how.standardise,
        window=window,
        firsts=firsts,
        weights=weights,
        out=call.in_place("out", out, (rows, width)),
    )
    kernel(threads, arguments)
