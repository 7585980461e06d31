"""Makes cuDNN's convolutions repeat bit for bit, without which a resumed fit would drift."""

import contextlib
import threading
from collections.abc import Iterator

import torch
from torch.backends import cudnn

# The settings are the whole process's, so only the last of several fits may put them back.
_LOCK = threading.Lock()
_found: list[tuple[bool, bool]] = []  # by each fit under way; the first has the user's own


@contextlib.contextmanager
def repeatable_convolutions(device: torch.device) -> Iterator[None]:
    """Some of cuDNN's algorithms add in any order, and its benchmark picks one by the clock."""
    if device.type != "cuda":
        yield
        return
    with _LOCK:
        _found.append((cudnn.deterministic, cudnn.benchmark))
        cudnn.deterministic, cudnn.benchmark = True, False
    try:
        yield
    finally:
        with _LOCK:
            cudnn.deterministic, cudnn.benchmark = _found.pop()
