"""The network of the image experiments."""

import math

import torch
from torch import nn

from odin_fast.nn import Conv


def convolutional(
    shape: tuple[int, ...], k: int, seed: int, *, hidden: int, outputs: int | None = None
) -> tuple[nn.Module, nn.Module]:
    """Convolutions of 8 and 16 filters, then two dense layers; mirrored in the decoder.

    On two cores, this reaches a lower error in a given time than the ODIN paper's 32 and 64 filters
    with no dense layers.
    """
    torch.manual_seed(seed)
    n, convolutions = math.prod(shape), Conv(shape, (8, 16), "silu")

    def dense() -> list[nn.Module]:
        return [nn.SiLU(), nn.Linear(hidden, hidden), nn.SiLU()]

    last = nn.Linear(hidden, outputs or k)
    encoder = nn.Sequential(*convolutions.encoder(n, hidden), *dense(), last)
    decoder = nn.Sequential(nn.Linear(k, hidden), *dense(), *convolutions.decoder(n, hidden))
    return tuple(part.to(memory_format=torch.channels_last) for part in (encoder, decoder))
