"""Chooses the kernels for a device: the fastest native ones, or else the torch twins."""

import contextlib
import functools
import importlib
import json
import os
import warnings
from importlib import resources
from types import ModuleType

import torch  # before the extension, so that both share one OpenMP runtime

from odin_fast.ops.checked import CheckedKernels
from odin_fast.ops.interface import Kernels, twins
from odin_fast.ops.native import NativeKernels
from odin_fast.ops.pointers import CPU
from odin_fast.ops.threads import end_teams_before_forks
from odin_fast.ops.variants import Variant

_OVERRIDE = "ODIN_FAST_BACKEND"


class _UnavailableError(Exception):
    """Why a device has no native kernels."""


@functools.cache
def kernels(device: torch.device) -> Kernels:
    """The kernels for tensors on `device`. Being cached, it warns once if they are the twins."""
    end_teams_before_forks()
    try:
        return _choose(device)
    except _UnavailableError as reason:
        warnings.warn(
            f"odin_fast is using its slower torch twins on {device}: {reason}",
            RuntimeWarning,
            stacklevel=2,
        )
        return twins(device)


def native_cpu() -> NativeKernels | None:
    """The CPU's kernels, which also run whole networks; None where the twins stand in."""
    chosen = kernels(CPU)
    return chosen if isinstance(chosen, NativeKernels) else None


def describe(device: torch.device) -> str:
    """The name of the active backend, with the reason when it is a fallback."""
    try:
        return _choose(device).name
    except _UnavailableError as reason:
        return f"torch ({reason})"


def faults(device: torch.device) -> dict[Variant, str | None]:
    """Checks every variant of a GPU's kernels: what is wrong with each, if anything."""
    with contextlib.suppress(_UnavailableError):
        if isinstance(chosen := _choose(device), CheckedKernels):
            return chosen.faults()
    return {}


def cpu_backend_names() -> list[str]:
    """The instruction sets that were built and that this processor runs, fastest first."""
    try:
        return [backend.name for backend in _extension().cpu_backends()]
    except _UnavailableError:
        return []


def _choose(device: torch.device) -> Kernels:
    if device.type == "mps":
        raise RuntimeError(
            "odin_fast sums in float64, which mps lacks; move these tensors to the CPU"
        )
    wanted = os.environ.get(_OVERRIDE)
    if wanted == "torch":
        return twins(device)
    if device.type == "cuda":
        return _cuda_kernels(device.index or 0)
    if device.type != "cpu":
        raise _UnavailableError("the native kernels are for CPUs and CUDA")
    for backend in _extension().cpu_backends():
        if not wanted or wanted == backend.name:
            return NativeKernels(backend)
    choices = ", ".join([*cpu_backend_names(), "torch"])
    raise ValueError(f"{_OVERRIDE}={wanted} cannot run on this machine; choose from {choices}")


def _cuda_kernels(index: int) -> CheckedKernels:
    extension = _extension()
    if not hasattr(extension, "cuda_backend"):
        raise _UnavailableError(_build_note("cuda") or "it was built without CUDA")
    try:
        with torch.cuda.device(index if index < torch.cuda.device_count() else -1):
            compiled = extension.cuda_backend(index)
    except RuntimeError as error:
        raise _UnavailableError(f"the CUDA kernels cannot run: {error}") from error
    device = torch.device("cuda", index)
    return CheckedKernels(NativeKernels(compiled), compiled.cuda_sweep_route, device)


def _extension() -> ModuleType:
    try:
        return importlib.import_module("odin_fast._native")
    except ImportError as error:
        reason = _build_note("cpu") or f"the native module did not load: {error}"
        raise _UnavailableError(reason) from error


def _build_note(part: str) -> str | None:
    notes = resources.files("odin_fast") / "_build_notes.json"
    return json.loads(notes.read_text()).get(part) if notes.is_file() else None
