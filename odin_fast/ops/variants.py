"""The variants of the CUDA kernels, and the small inputs that reach each."""

import itertools
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from odin_fast.ops import reference
from odin_fast.ops.pointers import DTYPE_CODES, dtype_code
from odin_fast.ops.reference import Moments, real_dtype

Route = tuple[str, int]  # a sweep's name, and the most latents that it takes
Router = Callable[[int, int, int, int], Route | None]  # from a dtype's code, N, n and k

_ROWS, _NARROW = 32, 132  # a whole tile of the kernels', and a little over one
_WIDE = 2052  # too wide for one read, which is how so few rows get to the tensor cores
_LATENTS = 18  # more than the decodings stage at once
_MOST_SWEPT_LATENTS = 64
_DOUBLE = torch.float64


class Variant(NamedTuple):
    """All that selects a kernel's code, but for the layout: each check takes both."""

    kernel: str  # a method of `Kernels`
    dtype: torch.dtype
    route: Route | None = None
    relu: bool = False
    tied: bool = False
    subtract: bool = False
    with_rw: bool = False

    def __str__(self) -> str:
        route = " by {} for up to {} latents".format(*self.route) if self.route else ""
        flags = "".join(f", {name}" for name, value in self._asdict().items() if value is True)
        return f"{self.kernel}{route}, {str(self.dtype).removeprefix('torch.')}{flags}"


def all_variants(router: Router) -> Iterator[Variant]:
    both = False, True
    for dtype in DTYPE_CODES:
        for kernel, relu in itertools.product(("decode", "decode_backward"), both):
            yield Variant(kernel, dtype, relu=relu)
        routes = _channels_by_route(router, dtype)
        for route, tied, subtract, with_rw in itertools.product(routes, both, both, both):
            yield Variant("sweep", dtype, route, tied=tied, subtract=subtract, with_rw=with_rw)
        if dtype == real_dtype(dtype):
            yield from (Variant(kernel, dtype) for kernel in ("errors", "tied_gradient"))
            yield from (Variant("untied_gradient", dtype, with_rw=with_rw) for with_rw in both)


def _channels_by_route(router: Router, dtype: torch.dtype) -> dict[Route, int]:
    """The backend's own choice decides, so a check runs just what a large call would."""
    found: dict[Route, int] = {}
    for n, k in itertools.product((_NARROW, _WIDE), range(1, _MOST_SWEPT_LATENTS + 1)):
        if route := router(dtype_code(dtype), _ROWS, n, k):
            found.setdefault(route, n)
    return found


class Sample:
    """Draws a variant's arguments. Tidy ones are aligned, and lack all that is optional. Awkward
    ones have it all, with ragged sizes, and data that are strided and off their alignment."""

    def __init__(
        self, variant: Variant, router: Router, device: torch.device, is_awkward: bool
    ) -> None:
        self._variant, self._device, self._is_awkward = variant, device, is_awkward
        # Not torch's generators, which are the user's. With one seed for all, a kernel that wrote
        # nothing could pass on what another had left in the same memory.
        self._random = np.random.default_rng(zlib.crc32(str(variant).encode()))
        rows, n, k = _ROWS, _NARROW, _LATENTS
        if route := variant.route:
            n, k = _channels_by_route(router, variant.dtype)[route], route[1]
        self._rows, self._n, self._k = (rows + 3, n + 1, k - 1) if is_awkward else (rows, n, k)

    def arguments(self) -> dict[str, Any]:
        # Far from orthonormal, so that no result is only what is left of a cancellation.
        weight = self._values(self._n, self._k, spread=2 / self._n**0.5)
        return {"weight": weight, **getattr(self, f"_{self._variant.kernel}")(weight)}

    def _decode(self, _: Tensor) -> dict[str, Any]:
        return {
            "z": self._values(self._rows, self._k),
            "bias": self._optional(self._n),
            "relu": self._variant.relu,
            "dtype": self._variant.dtype,
        }

    def _decode_backward(self, _: Tensor) -> dict[str, Any]:
        (rows, n, k), dtype = (self._rows, self._n, self._k), self._variant.dtype
        root, skew = self._drawn(k, k, spread=1 / k**0.5), int(self._is_awkward)
        return {
            "z": self._values(rows, k),
            "gram": (root.T @ root).to(self._device, real_dtype(dtype)),
            "activations": self._values(k, rows, n, dtype=dtype) if self._variant.relu else None,
            "grad_decodings": self._values(k, rows, skew + n, dtype=dtype)[..., skew:],
            "grad_gram": self._optional(k, k),
            "grad_orth_loss": self._optional(),
            "with_bias": self._is_awkward,
        }

    def _sweep(self, _: Tensor) -> dict[str, Any]:
        rows, n, variant = self._rows, self._n, self._variant
        if self._is_awkward:
            x = self._values(n, 1 + rows, dtype=variant.dtype)[:, 1:].T
        else:
            x = self._values(rows, n, dtype=variant.dtype)
        return {
            "x": x,
            "z": None if variant.tied else self._values(rows, self._k),
            "offset": self._optional(n),
            "with_rw": variant.with_rw,
            "subtract": variant.subtract,
            "scale": 0.5 if self._is_awkward else 1.0,
        }

    def _errors(self, weight: Tensor) -> dict[str, Any]:
        return {"moments": self._swept(weight)[0], "orth_weight": 0.25}

    def _tied_gradient(self, weight: Tensor) -> dict[str, Any]:
        moments, ww = self._swept(weight)
        return {
            "zr": moments.zr,
            "zz": moments.zz,
            "ww": ww,
            "grad_loss": self._values(),
            "grad_errors": self._optional(self._k),
            "orth_weight": 0.25,
        }

    def _untied_gradient(self, weight: Tensor) -> dict[str, Any]:
        moments, ww = self._swept(weight)
        return {
            "z": self._values(self._rows, self._k),
            "zr": moments.zr,
            "zz": moments.zz,
            "ww": ww,
            "rw": self._values(self._rows, self._k) if self._variant.with_rw else None,
            "grad_errors": self._values(self._k),
            "with_bias": self._is_awkward,
        }

    def _swept(self, weight: Tensor) -> tuple[Moments, Tensor]:
        """Some data's moments, and W'W."""
        x, w = self._drawn(self._rows, self._n), weight.to("cpu", _DOUBLE)
        sums = *reference.sweep(x, None, w, None)[:3], w.T @ w
        rr, zr, zz, ww = (part.to(self._device) for part in sums)
        return Moments(rr, zr, zz, None), ww

    def _optional(self, *shape: int) -> Tensor | None:
        return self._values(*shape) if self._is_awkward else None

    def _values(self, *shape: int, dtype: torch.dtype | None = None, spread: float = 1) -> Tensor:
        dtype = dtype or real_dtype(self._variant.dtype)
        return self._drawn(*shape, spread=spread).to(self._device, dtype)

    def _drawn(self, *shape: int, spread: float = 1) -> Tensor:
        reach = spread * 3**0.5
        return torch.from_numpy(self._random.uniform(-reach, reach, shape))
