"""Recognises a plain stack of dense layers, which the native kernels can run."""

from typing import TypeVar

import torch
from torch import Tensor, nn

from odin_fast.nn import prefixes
from odin_fast.ops import reference
from odin_fast.ops.forward import forward, is_native
from odin_fast.ops.networks import AS_GIVEN, Activation, Inputs, Layer

_Parts = TypeVar("_Parts", Layer, Inputs)
_ACTIVATIONS: dict[type, Activation] = {
    nn.SiLU: "silu",
    nn.ReLU: "relu",
    nn.Tanh: "tanh",
    nn.Sigmoid: "sigmoid",
}


def dense_layers(network: nn.Module) -> list[Layer] | None:
    """Its layers, or None if it does anything else."""
    layers: list[Layer] = []
    for module in prefixes.layers_of(network):
        if prefixes.is_linear(module):
            layers.append(Layer(module.weight, module.bias))
        elif (
            prefixes.is_plain(module, *_ACTIVATIONS) and layers and layers[-1].activation == "none"
        ):
            layers[-1] = layers[-1]._replace(activation=_ACTIVATIONS[type(module)])
        else:
            return None
    return layers or None


def evaluate(network: nn.Module, x: Tensor, inputs: Inputs = AS_GIVEN) -> Tensor:
    """`network` on the scaled `x`. A dense one takes a single kernel if it can, in `x`'s dtype."""
    if is_native(x) and (layers := dense_layers(network)):
        return forward(x, [_like(x, layer) for layer in layers], _like(x, inputs)).outputs
    outputs: Tensor = network(reference.scaled(x, inputs))
    return outputs


def product(x: Tensor, weight: Tensor) -> Tensor:
    """`x @ weight.T` in full precision, as half would bury a weak axis."""
    with torch.autocast(x.device.type, enabled=False):
        return forward(x, [Layer(weight)]).outputs


def _like(x: Tensor, parts: _Parts) -> _Parts:
    return parts._make(part.to(x.dtype) if isinstance(part, Tensor) else part for part in parts)
