"""The parts of a model that are solved for, not trained.

Called plainly they are stock torch, and can be exported. Called `natively`, they use the CPU's
kernels where they can, and then no bit of a row's result depends on the other rows. A model with
given variables takes their coordinates as `given`, and its bumps see those before its own.
"""

from typing import Any

import torch
from torch import Tensor, nn

from odin_fast.nn.dense import product
from odin_fast.ops import bumps
from odin_fast.ops.backend import native_cpu
from odin_fast.ops.forward import is_native


class Bumps(nn.Module):
    """Smooth functions of its input's first few columns. They are 0 far from all the centres."""

    scales: Tensor  # (j,) from those columns to the bumps' unit of length
    centres: Tensor  # (m, j)
    reach: Tensor

    def __init__(self, scales: Tensor, centres: Tensor, reach: Tensor, heights: Tensor) -> None:
        super().__init__()
        for name, values in (("scales", scales), ("centres", centres), ("reach", reach)):
            self.register_buffer(name, values)
        self.heights = _fixed(heights)  # (m, outputs)

    def forward(self, s: Tensor, natively: bool = False) -> Tensor:
        kernels = native_cpu() if natively and is_native(s) else None
        summed = kernels.bumps if kernels else bumps.summed
        return summed(s[:, : len(self.scales)], self.scales, self.centres, self.heights, self.reach)

    def with_heights(self, heights: Tensor) -> "Bumps":
        return Bumps(self.scales, self.centres, self.reach, heights)


class ClosedForm(nn.Module):
    """The decoder of one prefix: a linear map, and a bend along a few directions."""

    def __init__(
        self, patterns: Tensor, bend: Bumps | None = None, directions: Tensor | None = None
    ) -> None:
        super().__init__()
        self.patterns, self.bend = _fixed(patterns), bend  # (j, width)
        self.directions: Any = None if directions is None else _fixed(directions)  # (any, width)

    @property
    def name(self) -> str:
        return "linear" if self.bend is None else "ridge"

    def forward(self, s: Tensor, given: Tensor | None = None, natively: bool = False) -> Tensor:
        linear = s @ self.patterns
        if self.bend is None:
            return linear
        return linear.addmm(self.bend(after(given, s), natively), self.directions)

    def mixed(self, matrix: Tensor) -> "ClosedForm":
        """Itself, times a matrix."""
        directions = None if self.bend is None else self.directions @ matrix
        return ClosedForm(self.patterns @ matrix, self.bend, directions)


class Innovations(nn.Module):
    """Makes each latent only what the earlier ones do not predict.

    The encoder's outputs u give the coordinates s = (u - centre) @ whitening, and latent j is
    (s @ mixing)[j], less a bend in the coordinates before it. `expected[j]` gives a bend of each
    latent from j on. Every step is triangular, so a prefix of the latents gives back that
    prefix of the coordinates.
    """

    centre: Tensor
    whitening: Tensor
    mixing: Tensor

    def __init__(
        self, centre: Tensor, whitening: Tensor, mixing: Tensor, expected: dict[int, Bumps]
    ) -> None:
        super().__init__()
        self.register_buffer("centre", centre)
        self.register_buffer("whitening", whitening)
        self.register_buffer("mixing", mixing)
        self.expected: Any = nn.ModuleDict({str(j): bend for j, bend in expected.items()})

    def forward(self, u: Tensor, given: Tensor | None = None, natively: bool = False) -> Tensor:
        times, whitening = product if natively else nn.functional.linear, self.whitening
        maps = torch.cat([whitening, whitening @ self.mixing], 1)
        s, latents = times(u.to(maps.dtype) - self.centre, maps.T).chunk(2, 1)
        for first, bend in self.expected.items():
            latents = latents - nn.functional.pad(bend(after(given, s), natively), (int(first), 0))
        return latents.to(u.dtype)

    def coordinates(
        self, latents: Tensor, given: Tensor | None = None, natively: bool = False
    ) -> Tensor:
        dtype, latents = latents.dtype, latents.to(self.mixing.dtype)
        length, s = latents.shape[1], latents[:, :0]
        for j in range(length):
            if str(j) in self.expected:
                bends = self.expected[str(j)](after(given, s), natively)[:, : length - j]
                latents = latents + nn.functional.pad(bends, (j, 0))
            own = latents[:, j : j + 1]
            own = own - s @ self.mixing[:j, j : j + 1] if j else own
            s = torch.cat([s, own / self.mixing[j, j]], 1)
        return s.to(dtype)

    def new_shares(self) -> Tensor:
        """Of each coordinate's variance, what the earlier ones do not predict."""
        return self.mixing.diagonal() ** -2


def after(given: Tensor | None, s: Tensor) -> Tensor:
    return s if given is None else torch.cat([given.to(s.dtype), s], 1)


def _fixed(values: Tensor) -> nn.Parameter:
    return nn.Parameter(values.contiguous(), requires_grad=False)
