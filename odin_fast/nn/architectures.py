"""Descriptions of the networks that models can build. Being plain data, they go in a model file."""

import itertools
import math
from dataclasses import dataclass
from typing import Literal

from torch import nn

from odin_fast.nn.layers import FastLinear

_ACTIVATIONS = {"silu": nn.SiLU, "relu": nn.ReLU, "tanh": nn.Tanh}
Activation = Literal["silu", "relu", "tanh"]


@dataclass(frozen=True)
class MLP:
    """A fully connected encoder, and its mirror image as the decoder.

    Args:
        hidden: the encoder's hidden widths, from the data's side. `()` is a linear model.
        activation: `"silu"`, `"relu"` or `"tanh"`, after each hidden layer.
        sigmoid: end the decoder in a sigmoid, for data in [0, 1].

    Example:
        >>> from odin_fast.nn import MLP
        >>> network = MLP(hidden=(32, 16))  # for ODIN(network=network), or to build from
        >>> [layer.out_features for layer in network.decoder(100, 3)[::2]]
        [16, 32, 100]
    """

    hidden: tuple[int, ...] = (96, 96)
    activation: Activation = "silu"
    sigmoid: bool = False

    def __post_init__(self) -> None:
        _settle(self, "hidden")

    def encoder(self, n_features: int, n_components: int) -> nn.Sequential:
        return self._stack([n_features, *self.hidden, n_components])

    def decoder(self, n_features: int, n_components: int) -> nn.Sequential:
        stack = self._stack([n_components, *reversed(self.hidden), n_features])
        return stack.append(nn.Sigmoid()) if self.sigmoid else stack

    def _stack(self, widths: list[int]) -> nn.Sequential:
        layers: list[nn.Module] = []
        for before, after in itertools.pairwise(widths):
            layers += [FastLinear(before, after), _ACTIVATIONS[self.activation]()]
        return nn.Sequential(*layers[:-1])


@dataclass(frozen=True)
class Conv:
    """Strided convolutions and a linear layer, mirrored in the decoder, for flattened images.

    Args:
        image_shape: (height, width) or (colours, height, width).
        filters: the filters of each convolution; each halves the height and the width.
        activation: as for `MLP`.
        sigmoid: end the decoder in a sigmoid, for data in [0, 1].

    Example:
        >>> import torch
        >>> from odin_fast.nn import Conv
        >>> network = Conv(image_shape=(8, 8))  # for ODIN(network=network), or to build from
        >>> z = network.encoder(64, 3)(torch.rand(5, 64))
        >>> z.shape, network.decoder(64, 3)(z).shape
        (torch.Size([5, 3]), torch.Size([5, 64]))
    """

    image_shape: tuple[int, ...]
    filters: tuple[int, ...] = (32, 64)
    activation: Activation = "relu"
    sigmoid: bool = False

    def __post_init__(self) -> None:
        _settle(self, "image_shape", "filters")
        if len(self.image_shape) not in (2, 3):
            raise ValueError(f"image_shape must have 2 or 3 sizes, got {self.image_shape}")

    def encoder(self, n_features: int, n_components: int) -> nn.Sequential:
        shapes = self._shapes(n_features)
        layers: list[nn.Module] = [nn.Unflatten(1, shapes[0])]
        for fine, coarse in itertools.pairwise(shapes):
            layers += [nn.Conv2d(fine[0], coarse[0], 3, 2, 1), _ACTIVATIONS[self.activation]()]
        return nn.Sequential(*layers, nn.Flatten(), nn.Linear(math.prod(shapes[-1]), n_components))

    def decoder(self, n_features: int, n_components: int) -> nn.Sequential:
        shapes = self._shapes(n_features)[::-1]
        layers: list[nn.Module] = [nn.Linear(n_components, math.prod(shapes[0]))]
        for coarse, fine in itertools.pairwise(shapes):
            layers.append(_ACTIVATIONS[self.activation]())
            if coarse is shapes[0]:  # after the activation, which can then be fused
                layers.append(nn.Unflatten(1, coarse))
            extra = 1 - fine[1] % 2, 1 - fine[2] % 2
            layers.append(nn.ConvTranspose2d(coarse[0], fine[0], 3, 2, 1, output_padding=extra))
        return nn.Sequential(*layers, nn.Flatten(), *[nn.Sigmoid()] * self.sigmoid)

    def _shapes(self, n_features: int) -> list[tuple[int, ...]]:
        if math.prod(self.image_shape) != n_features:
            raise ValueError(f"image_shape {self.image_shape} does not hold {n_features} values")
        shapes = [(1, *self.image_shape)[-3:]]
        for filters in self.filters:
            shapes.append((filters, *(-(-size // 2) for size in shapes[-1][1:])))
        return shapes


def _settle(network: MLP | Conv, *size_fields: str) -> None:
    """Checks a description, and turns its lists, as JSON gives them, into tuples."""
    if network.activation not in _ACTIVATIONS:
        raise ValueError(
            f"activation must be one of {list(_ACTIVATIONS)}, got {network.activation!r}"
        )
    for field in size_fields:
        sizes = getattr(network, field)
        if not isinstance(sizes, tuple | list) or not all(s == int(s) >= 1 for s in sizes):
            raise ValueError(f"{field} must be a tuple of positive integers, got {sizes!r}")
        object.__setattr__(network, field, tuple(int(size) for size in sizes))
