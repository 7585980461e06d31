"""Completes rows that have gaps or uneven noise. `csrc/complete.h` has the contract."""

from collections.abc import Callable
from types import SimpleNamespace as Struct
from typing import NamedTuple

import torch
from torch import Tensor

from odin_fast.ops.pointers import DTYPE_CODES, Pointers, address

_MOST_OVER_MEAN, _CAPPING_ROUNDS = 20, 3


class Expectation(NamedTuple):
    """Of a row, before any of it is observed."""

    mean: Tensor  # (n,)
    axes: Tensor  # (r, n)
    priors: Tensor  # (r,) the noise's variance over that along each axis
    is_used: Tensor  # (n,) 0 for a channel whose values are to be passed over


class Solved(NamedTuple):
    scores: Tensor  # (N, r)
    resolved: Tensor  # (N, r) the share of each score's variance that the row has settled
    observed: Tensor  # (N,) how many of its values count


def completed(
    x: Tensor, weights: Tensor | None, expected: Expectation, typical: float
) -> tuple[Tensor, Solved]:
    """The kernel's twin, in stock ops that can all be exported."""
    mean, axes, priors, is_used = expected
    weights = torch.ones_like(x) if weights is None else weights.expand_as(x)
    is_observed = ~x.isnan() & (weights * is_used > 0)
    w, level = capped(weights.where(is_observed, 0))
    observed = is_observed.sum(1, keepdim=True)
    growth = x.shape[1] / observed.clamp(min=1).to(x.dtype)
    is_faulty = ((weights < 0) | weights.isinf()).any(1, keepdim=True)
    u = w / level.clamp(min=typical).masked_fill(is_faulty, torch.nan)
    d = x.where(is_observed, mean) - mean

    pairs = (axes[:, None] * axes).flatten(0, 1)
    inverse = _inverse((u @ pairs.T).unflatten(1, (len(axes), len(axes))) + priors.diag())
    scores = (inverse * ((u * d) @ axes.T)[:, None]).sum(2)
    e = (u * growth).sqrt() * (d - scores @ axes)
    resolved = 1 - (inverse * priors.diag()).sum(2)
    rows = mean + e + (scores + priors * scores - e @ axes.T) @ axes
    return rows, Solved(scores, resolved, observed[:, 0])


def capped(w: Tensor) -> tuple[Tensor, Tensor]:
    """Weights that are 0 in a gap, so that no few outweigh their row; and (N, 1) their mean."""
    count, n = (w > 0).sum(1, keepdim=True), w.shape[1]
    level = torch.where(count > 0, (w / n).sum(1, keepdim=True) / count.clamp(min=1) * n, 1)
    for _ in range(_CAPPING_ROUNDS):
        is_above = w > _MOST_OVER_MEAN * level
        room = count - _MOST_OVER_MEAN * is_above.sum(1, keepdim=True)
        below = (w / n).masked_fill(is_above, 0).sum(1, keepdim=True)
        level = torch.where(room > 0, below / room.clamp(min=1) * n, level)
    return w.minimum(_MOST_OVER_MEAN * level), level


def _inverse(matrices: Tensor) -> Tensor:
    """Of positive definite ones, by Gauss and Jordan's elimination: ONNX has no solver."""
    identity = torch.eye(matrices.shape[1], dtype=matrices.dtype, device=matrices.device)
    for j, unit in enumerate(identity):
        row = (matrices[:, j] * (1 - unit) + unit) / matrices[:, j, j, None]
        column = matrices[:, :, j] * (1 - unit) - unit
        matrices = matrices * (1 - unit) * (1 - unit[:, None]) - column[:, :, None] * row[:, None]
    return matrices


def call_kernel(
    kernel: Callable[[int, Struct], None],
    x: Tensor,
    weights: Tensor | None,
    expected: Expectation,
    typical: float,
    out: Tensor | None,
    scores: Tensor | None,
) -> Solved:
    """Given the `scores` of an earlier call, it solves nothing, and `resolved` has no columns."""
    call, (rows, n), rank = Pointers(x.dtype), x.shape, len(expected.axes)
    if x.dtype not in (torch.float32, torch.float64) or min(n, rank) < 1:
        raise ValueError(f"completing needs float32 or float64 and an axis, got {x.dtype}, {rank}")
    x = x if x.stride(1) == 1 else x.contiguous()
    if weights is not None and weights.stride(1) != 1:
        weights = weights.contiguous()
    solved = Solved(
        call.new(rows, rank) if scores is None else scores,
        call.new(rows, rank if scores is None else 0),
        call.new(rows, dtype=torch.int64),
    )
    arguments = Struct(
        dtype=DTYPE_CODES[x.dtype],
        rows=rows,
        channels=n,
        rank=rank,
        x=call.strided("x", x, (rows, n), x.dtype),
        row_stride=x.stride(0),
        weights=0 if weights is None else call.strided("weights", weights, (rows, n), x.dtype),
        weights_stride=0 if weights is None else weights.stride(0),
        is_used=call.dense("is_used", expected.is_used, (n,)),
        typical=typical,
        mean=call.dense("mean", expected.mean, (n,)),
        axes=call.dense("axes", expected.axes, (rank, n)),
        priors=call.dense("priors", expected.priors, (rank,)),
        scores=call.in_place("scores", solved.scores, (rows, rank)),
        resolved=address(solved.resolved) if scores is None else 0,
        observed=address(solved.observed),
        out=0 if out is None else call.in_place("out", out, (rows, n)),
    )
    kernel(torch.get_num_threads(), arguments)
    return solved
