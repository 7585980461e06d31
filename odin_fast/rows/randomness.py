"""Random numbers as pure functions of a key, such as a seed, a rank and a step.

No generator outlives a call, so a run can resume anywhere, and two runs cannot disturb each other.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from odin_fast.rows.source import CPU

Key = tuple[int, ...]
_GLOBAL_GENERATORS = threading.RLock()


def permutation(size: int, key: Key, device: torch.device = CPU) -> Tensor:
    if device.type == "cpu":  # in NumPy: in a reading thread, torch would start a second team
        return torch.from_numpy(np.random.default_rng(key).permutation(size))
    return torch.randperm(size, generator=_generator(key, device), device=device)


def normal(shape: tuple[int, ...], key: Key, device: torch.device) -> Tensor:
    if 0 in shape:
        return torch.empty(shape, dtype=torch.float32, device=device)
    return torch.randn(shape, generator=_generator(key, device), dtype=torch.float32, device=device)


class InitialWeights(TorchFunctionMode):
    """In this thread, torch's layers take their first weights from a generator of our own."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._generator = torch.Generator().manual_seed(seed)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in (nn.init.kaiming_uniform_, nn.init.uniform_, torch.randn):
            kwargs = {**kwargs, "generator": self._generator}
        return func(*args, **kwargs)


@contextlib.contextmanager
def for_foreign_code(is_foreign: bool, key: Key, device: torch.device = CPU) -> Iterator[None]:
    """A user's modules, such as dropout, can draw only from torch's global generators. Fits take
    turns with those, and leave them as they were."""
    if not is_foreign:
        yield
        return
    with _GLOBAL_GENERATORS, torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(_seed(key))
        if device.type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(_seed(key))
        yield


def _generator(key: Key, device: torch.device) -> torch.Generator:
    return torch.Generator(device).manual_seed(_seed(key))


def _seed(key: Key) -> int:
    return int(np.random.SeedSequence(key).generate_state(1)[0])
