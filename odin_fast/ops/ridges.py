"""Solves many ridge regressions at once. `csrc/ridges.h` has the contract."""

from collections.abc import Callable
from types import SimpleNamespace as Struct

import torch
from torch import Tensor

from odin_fast.ops.pointers import Pointers, address


def positive_solve(matrices: Tensor, sides: Tensor) -> Tensor:
    root = torch.linalg.cholesky_ex(matrices).L
    half = torch.linalg.solve_triangular(root, sides, upper=False)
    solution: Tensor = torch.linalg.solve_triangular(root.mT, half, upper=True)
    return solution


def solved(grams: Tensor, penalty: Tensor, ridges: Tensor, pulls: Tensor) -> Tensor:
    """The kernel's twin, in stock ops."""
    charges = ridges[:, None, None] * penalty
    parts = (positive_solve(gram + charges, pull) for gram, pull in zip(grams, pulls, strict=True))
    return torch.stack([part.transpose(0, 1) for part in parts])


def call_kernel(
    kernel: Callable[[int, Struct], None],
    grams: Tensor,
    penalty: Tensor,
    ridges: Tensor,
    pulls: Tensor,
) -> Tensor:
    call = Pointers(torch.float64)
    (systems, size, targets), count = pulls.shape, len(ridges)
    if min(systems, size, targets, count) < 1:
        raise ValueError(f"nothing to solve: pulls are {tuple(pulls.shape)}, with {count} ridges")
    out = call.new(systems, size, count, targets)
    arguments = Struct(
        systems=systems,
        count=count,
        size=size,
        targets=targets,
        grams=call.dense("grams", grams, (systems, size, size)),
        penalty=call.dense("penalty", penalty, (size, size)),
        ridges=call.dense("ridges", ridges, (count,)),
        pulls=call.dense("pulls", pulls, (systems, size, targets)),
        out=address(out),
    )
    kernel(torch.get_num_threads(), arguments)
    return out
