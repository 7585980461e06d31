"""Recognises a plain stack of dense layers, which the native kernels can run."""

import torch
from torch import Tensor, nn

from odin_fast.nn import prefixes
from odin_fast.ops import reference
from odin_fast.ops.forward import forward, is_native
from odin_fast.ops.networks import AS_GIVEN, Activation, Inputs, Layer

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
        layers = [Layer(weight.to(x.dtype), _like(x, bias), bend) for weight, bias, bend in layers]
        inputs = inputs._replace(offset=_like(x, inputs.offset), gain=_like(x, inputs.gain))
        return forward(x, layers, inputs).outputs
    outputs: Tensor = network(reference.scaled(x, inputs))
    return outputs


def product(x: Tensor, weight: Tensor) -> Tensor:
    """`x @ weight.T` in full precision, as half or TF32 would bury a weak axis."""
    if is_native(x):
        return forward(x, [Layer(weight)]).outputs
    with torch.autocast(x.device.type, enabled=False):
        if reference.may_shorten_products(x):
            return (x.double() @ weight.double().T).to(weight.dtype)
        return forward(x, [Layer(weight)]).outputs


def _like(x: Tensor, values: Tensor | None) -> Tensor | None:
    return None if values is None else values.to(x.dtype)
