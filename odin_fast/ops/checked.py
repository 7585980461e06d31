"""A GPU's kernels, each variant of which must agree with its twin before it is trusted."""

import warnings
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from odin_fast.ops import reference
from odin_fast.ops.interface import Kernels, twins
from odin_fast.ops.pointers import dtype_code
from odin_fast.ops.reference import Gradients, Moments
from odin_fast.ops.variants import Router, Sample, Variant, all_variants

WHAT_TO_REPORT = "Please report this message, with the output of `odin-fast info`"

# Of a result's largest entry. In float32 a right kernel misses by about 1e-6, on tensor cores too,
# and one that reads only their 11 bits of each number misses by several times the tolerance.
_TOLERANCE, _FLOAT64_TOLERANCE = 1e-4, 1e-11


class CheckedKernels:
    """Hands each call to the native kernel, or to its twin if that variant failed its check."""

    def __init__(self, native: Kernels, router: Router, device: torch.device) -> None:
        self.name, self._native, self._router, self._device = native.name, native, router, device
        self._twins: Kernels = twins(device)
        self._chosen: dict[Variant, Kernels] = {}

    def decode(
        self, z: Tensor, weight: Tensor, bias: Tensor | None, relu: bool, dtype: torch.dtype
    ) -> tuple[Tensor, Tensor, Tensor]:
        return self._for(Variant("decode", dtype, relu=relu)).decode(z, weight, bias, relu, dtype)

    def decode_backward(
        self,
        z: Tensor,
        weight: Tensor,
        gram: Tensor,
        activations: Tensor | None,
        grad_decodings: Tensor,
        *rest: Any,
        **named: Any,
    ) -> Gradients:
        variant = Variant("decode_backward", grad_decodings.dtype, relu=activations is not None)
        run = self._for(variant).decode_backward
        return run(z, weight, gram, activations, grad_decodings, *rest, **named)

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
    ) -> Moments:
        route = self._router(dtype_code(x.dtype), x.shape[0], x.shape[-1], weight.shape[-1])
        variant = Variant("sweep", x.dtype, route, False, z is None, subtract, with_rw)
        chosen = self._for(variant) if route else self._native  # which hands it to the twin
        return chosen.sweep(x, z, weight, offset, with_rw=with_rw, subtract=subtract, scale=scale)

    def errors(
        self, moments: Moments, weight: Tensor, orth_weight: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        return self._for(Variant("errors", weight.dtype)).errors(moments, weight, orth_weight)

    def untied_gradient(
        self,
        z: Tensor,
        weight: Tensor,
        zr: Tensor,
        zz: Tensor,
        ww: Tensor,
        rw: Tensor | None,
        *rest: Any,
        **named: Any,
    ) -> Gradients:
        variant = Variant("untied_gradient", weight.dtype, with_rw=rw is not None)
        return self._for(variant).untied_gradient(z, weight, zr, zz, ww, rw, *rest, **named)

    def tied_gradient(self, weight: Tensor, *rest: Any, **named: Any) -> Tensor:
        variant = Variant("tied_gradient", weight.dtype)
        return self._for(variant).tied_gradient(weight, *rest, **named)

    def faults(self) -> dict[Variant, str | None]:
        """Checks every variant anew."""
        return {variant: self._fault(variant) for variant in all_variants(self._router)}

    def _for(self, variant: Variant) -> Kernels:
        return self._chosen.get(variant) or self._on_first_use(variant)

    def _on_first_use(self, variant: Variant) -> Kernels:
        if _is_capturing(self._device):
            # A check has to wait for the card, and a graph would keep a wrong kernel for good.
            warnings.warn(
                "odin_fast is capturing its slower torch twins, as it cannot check a kernel "
                "during a capture; run the same work once before you capture it",
                RuntimeWarning,
                stacklevel=1,
            )
            return self._twins
        fault = self._fault(variant)
        is_first_fault = fault and self._twins not in list(self._chosen.values())
        self._chosen[variant] = self._twins if fault else self._native
        if is_first_fault:
            warnings.warn(
                f"an odin_fast kernel failed its check on {self._device} ({variant}: {fault}). "
                f"Its slower torch twin takes its place, as for any other that fails. "
                f"{WHAT_TO_REPORT}",
                RuntimeWarning,
                stacklevel=1,
            )
        return self._chosen[variant]

    def _fault(self, variant: Variant) -> str | None:
        for is_awkward in (False, True):
            arguments = Sample(variant, self._router, self._device, is_awkward).arguments()
            try:
                results = getattr(self._native, variant.kernel)(**arguments)
            except torch.OutOfMemoryError:
                raise  # which is no verdict on the kernel
            except RuntimeError as error:
                return str(error).partition("\n")[0]
            if fault := _mismatch(variant, arguments, results):
                return f"{fault}, on {'an awkward' if is_awkward else 'a tidy'} input"
        return None


def _is_capturing(device: torch.device) -> bool:
    if device.type != "cuda":
        return False
    with torch.cuda.device(device):
        return torch.cuda.is_current_stream_capturing()


def _mismatch(variant: Variant, arguments: dict[str, Any], results: Any) -> str | None:
    """The twin runs on the CPU in float64, where neither the card nor a setting can mislead it."""
    exact = getattr(reference, variant.kernel)(**tree_map_only(Tensor, _exact, arguments))
    pairs = [(results, exact)] if isinstance(exact, Tensor) else zip(results, exact, strict=True)
    tolerance = _FLOAT64_TOLERANCE if variant.dtype == torch.float64 else _TOLERANCE
    for place, (ours, theirs) in enumerate(pairs):
        if theirs is None:
            continue
        got, wanted = _exact(ours), theirs.double()
        if isinstance(exact, Moments) and theirs is exact.zr and arguments["offset"] is None:
            got, wanted = got[:-1], wanted[:-1]  # the last row then means nothing
        miss = float((got - wanted).abs().max() / wanted.abs().max())
        # A half type may round the other way. Written so that NaN fails.
        if not miss <= tolerance + torch.finfo(ours.dtype).eps:
            return f"result {place} is off by {miss:.1e}"
    return None


def _exact(tensor: Tensor) -> Tensor:
    return tensor.to("cpu", torch.float64)
