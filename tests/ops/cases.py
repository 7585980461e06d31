"""Every way to call an op, beside the paper's form of the same call."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from odin_fast import functional
from tests import paper


class Op(NamedTuple):
    function: Callable
    masked_loop: Callable
    arguments: tuple[str, ...]

    def inputs(self, rows=7, n=6, k=3, *, dtype=torch.float64, device="cpu"):
        shapes = {"x": (rows, n), "z": (rows, k), "weight": (n, k), "bias": (n,)}
        values = {name: torch.randn(shapes[name], dtype=torch.float64) for name in self.arguments}
        values["weight"] /= n**0.5
        return [value.to(device, dtype).requires_grad_() for value in values.values()]

    def __call__(self, *inputs):
        return as_tuple(self.function(*inputs))


def as_tuple(result):
    return tuple(result) if isinstance(result, tuple) else (result,)


def _op(name, arguments, **options):
    ours, theirs = (partial(getattr(module, name), **options) for module in (functional, paper))
    return Op(ours, theirs, tuple(arguments.split()))


OPS = {
    "decode": _op("prefix_decode", "z weight bias"),
    "decode-relu": _op("prefix_decode", "z weight bias", relu=True),
    "decode-no-bias": _op("prefix_decode", "z weight"),
    "errors": _op("prefix_errors", "x z weight bias"),
    "errors-no-bias": _op("prefix_errors", "x z weight"),
    "loss": _op("linear_loss", "x weight", orth_weight=0.3),
}
each_op = pytest.mark.parametrize("op", OPS.values(), ids=OPS)


def outputs_and_gradients(function, inputs):
    """Backpropagates a fixed weighting of every output, with both signs."""
    outputs = as_tuple(function(*inputs))
    draw = {
        "device": inputs[0].device,
        "generator": torch.Generator(inputs[0].device).manual_seed(1),
    }
    upstream = [(torch.randint(-16, 17, out.shape, **draw) / 8).to(out.dtype) for out in outputs]
    wanted = [value for value in inputs if value.requires_grad]
    return [*outputs, *torch.autograd.grad(outputs, wanted, upstream)]


def check_against_paper(op, inputs, tolerance):
    exact = [value.detach().double().requires_grad_(value.requires_grad) for value in inputs]
    results = outputs_and_gradients(op, inputs), outputs_and_gradients(op.masked_loop, exact)
    for got, wanted in zip(*results, strict=True):
        paper.assert_near(got, wanted, tolerance)


class largest_tensor(TorchDispatchMode):
    """Notes the most `values` that any op gives."""

    values = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        sizes = [value.numel() for value in tree_leaves(result) if isinstance(value, torch.Tensor)]
        self.values = max([self.values, *sizes])
        return result
