"""What every backend offers, and the torch twins as one. `reference` says what each kernel does."""

import functools
from collections.abc import Callable
from typing import ParamSpec, Protocol, TypeVar

import torch
from torch import Tensor

from odin_fast.ops import reference
from odin_fast.ops.reference import Gradients, Moments

P = ParamSpec("P")
R = TypeVar("R")


class Kernels(Protocol):
    name: str

    def decode(
        self, z: Tensor, weight: Tensor, bias: Tensor | None, relu: bool, dtype: torch.dtype
    ) -> tuple[Tensor, Tensor, Tensor]: ...

    def decode_backward(
        self,
        z: Tensor,
        weight: Tensor,
        gram: Tensor,
        activations: Tensor | None,
        grad_decodings: Tensor,
        grad_gram: Tensor | None,
        grad_orth_loss: Tensor | None,
        with_bias: bool,
    ) -> Gradients: ...

    def sweep(
        self,
        x: Tensor,
        z: Tensor | None,
        weight: Tensor,
        offset: Tensor | None,
        *,
        with_rw: bool = False,
        subtract: bool = True,
        scale: float = 1.0,
    ) -> Moments: ...

    def errors(
        self, moments: Moments, weight: Tensor, orth_weight: float
    ) -> tuple[Tensor, Tensor, Tensor]: ...

    def untied_gradient(
        self,
        z: Tensor,
        weight: Tensor,
        zr: Tensor,
        zz: Tensor,
        ww: Tensor,
        rw: Tensor | None,
        grad_errors: Tensor,
        with_bias: bool,
    ) -> Gradients: ...

    def tied_gradient(
        self,
        weight: Tensor,
        zr: Tensor,
        zz: Tensor,
        ww: Tensor,
        grad_loss: Tensor | None,
        grad_errors: Tensor | None,
        orth_weight: float,
    ) -> Tensor: ...


class Twins:
    """The functions of `reference`, held to the precision of their arguments under autocast."""

    name = "torch"

    def __init__(self, device_type: str) -> None:
        def exact(function: Callable[P, R]) -> Callable[P, R]:
            def run(*args: P.args, **kwargs: P.kwargs) -> R:
                with torch.autocast(device_type, enabled=False):
                    return function(*args, **kwargs)

            return run

        self.decode = exact(reference.decode)
        self.decode_backward = exact(reference.decode_backward)
        self.sweep = exact(reference.sweep)
        self.errors = exact(reference.errors)
        self.untied_gradient = exact(reference.untied_gradient)
        self.tied_gradient = exact(reference.tied_gradient)
        self.untied_data_gradient = exact(reference.untied_data_gradient)
        self.tied_data_gradient = exact(reference.tied_data_gradient)


@functools.cache
def twins(device: torch.device) -> Twins:
    return Twins(device.type)
