"""A dense network's forward pass: natively on a CPU, unless it has to be differentiated."""

from collections.abc import Sequence

import torch
from torch import Tensor

from odin_fast.ops import backend, reference
from odin_fast.ops.networks import AS_GIVEN, Evaluated, Inputs, Layer


def forward(
    x: Tensor,
    layers: Sequence[Layer],
    inputs: Inputs = AS_GIVEN,
    out: Tensor | None = None,
    *,
    with_squares: bool = False,
) -> Evaluated:
    """Works in the layers' dtype, though `x` and `out` may be float32 whatever that is.

    On the native path, no bit of a row's result depends on the other rows.
    """
    native = backend.native_cpu() if is_native(x) else None
    run = native.forward if native else reference.forward
    return run(x, layers, inputs, out, with_squares)


def is_native(x: Tensor) -> bool:
    return x.is_cpu and not torch.is_grad_enabled() and backend.native_cpu() is not None
