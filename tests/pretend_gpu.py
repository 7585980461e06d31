"""A stand-in for a GPU, so that the host's side of the GPU code is checked without one.

Tensors stay in CPU memory, but those sent to "cuda" say that they are there and follow CUDA's
rules on mixing devices. Every wait for the card is noted. A captured graph replays the same ops on
the same tensors, with Python's part frozen. It shows nothing of speed, streams or CUDA itself.
"""

import contextlib
from types import SimpleNamespace

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from odin_fast.ops import backend, native

CARD, CPU = torch.device("cuda", 0), torch.device("cpu")
READS = {"item", "tolist", "__bool__", "__float__", "__int__", "__index__", "__format__"}
HIDDEN_READS = {"nonzero", "linalg_eigh", "linalg_pinv", "linalg_cholesky", "linalg_inv"}
INDEXING = {"__getitem__", "__setitem__"}
MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "_parse_to"}


def is_on_card(tensor):
    return getattr(tensor.untyped_storage(), "is_on_card", False)


def tensors_in(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


def placed(result, on_card):
    for tensor in tensors_in(result) if on_card else ():
        tensor.untyped_storage().is_on_card = True
    return result


class DefaultGenerator:
    """As in torch 2.11, a capture that fails leaves its state unfit for any draw."""

    def __init__(self):
        self.is_stuck, self.manual_seed = False, torch.default_generator.manual_seed

    def clone_state(self):
        return DefaultGenerator()

    def graphsafe_set_state(self, other):
        self.is_stuck = other.is_stuck


class Card(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.generator = DefaultGenerator()
        self.waits, self.sweeps, self.values_sent, self.values_fetched = [], [], 0, 0
        self.replays, self.is_capturing = 0, False

    def forget(self):
        self.waits, self.sweeps, self.values_sent, self.values_fetched = [], [], 0, 0

    def wait(self, cause):
        if self.is_capturing:
            raise RuntimeError(f"operation not permitted when stream is capturing: {cause}")
        self.waits.append(cause)

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), func.__name__
        inputs = tensors_in(args, kwargs)
        on_card = any(map(is_on_card, inputs))
        if name == "__get__" and func.__self__.__name__ in ("device", "is_cpu", "is_cuda"):
            facts = {"device": CARD if on_card else CPU, "is_cpu": not on_card, "is_cuda": on_card}
            return facts[func.__self__.__name__]
        if name == "pin_memory":
            return args[0]
        if name in ("to", "cpu", "cuda"):
            return self._move(name, *args, **kwargs)
        if name == "copy_" and is_on_card(args[0]) != is_on_card(args[1]):
            self._transfer(args[1], name)
        elif on_card:
            self._check(name, args, inputs)
        if kwargs.get("device") is not None and name != "_parse_to":
            on_card, kwargs["device"] = torch.device(kwargs["device"]).type == "cuda", CPU
            if on_card and name in ("tensor", "as_tensor"):
                self.wait(name)
        result = func(*args, **kwargs)
        return placed(result, is_on_card(args[0]) if name in INDEXING | {"copy_"} else on_card)

    def _check(self, name, args, inputs):
        on_host = [t for t in inputs if not is_on_card(t) and t.ndim]
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name == "dropout" and self.generator.is_stuck:
            raise RuntimeError("Offset increment outside graph capture encountered unexpectedly.")
        if name in INDEXING and is_on_card(args[0]):
            indices = args[1] if isinstance(args[1], tuple) else [args[1]]
            is_masked = any(getattr(index, "dtype", None) == torch.bool for index in indices)
            if on_host or is_masked or any(isinstance(index, list) for index in indices):
                self.wait(name)
        elif on_host and name not in MAY_MIX:
            raise RuntimeError(f"{name} expected all tensors to be on the same device")
        elif name in READS | HIDDEN_READS:
            self.wait(name)

    def _move(self, name, tensor, *args, copy=False, **kwargs):
        device, dtype, is_async, layout = torch._C._nn._parse_to(*args, **kwargs)
        to_card = name == "cuda" or (device.type == "cuda" if device else is_on_card(tensor))
        to_card &= name != "cpu"
        is_moved = to_card != is_on_card(tensor)
        if is_moved:
            self._transfer(tensor, name, is_async)
        options = {"copy": copy or is_moved, "memory_format": layout or torch.preserve_format}
        return placed(tensor.to(dtype or tensor.dtype, **options), to_card)

    def _transfer(self, source, name, is_async=False):
        if is_on_card(source):
            self.values_fetched += source.numel()
        else:
            self.values_sent += source.numel()
        if source.numel() and not is_async:
            self.wait(name)


class Graph(TorchDispatchMode):
    def __init__(self, card):
        super().__init__()
        self._card, self.ops = card, []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        if op.namespace != "profiler" and not op.is_view:
            self.ops.append((op, args, kwargs or {}, tensors_in(result)))
        return result

    def replay(self):
        self._card.replays += 1
        with torch._C.DisableTorchFunction(), torch.no_grad():
            for op, args, kwargs, outputs in self.ops:
                for fixed, fresh in zip(outputs, tensors_in(op(*args, **kwargs)), strict=True):
                    if fresh is not fixed:
                        fixed.data.copy_(fresh)


@contextlib.contextmanager
def installed(monkeypatch):
    card, on_cpu, sweep = Card(), backend.kernels(CPU), native.NativeKernels.sweep
    stream = SimpleNamespace(wait_stream=lambda other: None, cuda_stream=0)

    @contextlib.contextmanager
    def capture(graph, **_):
        card.is_capturing = True
        try:
            with graph:
                yield
        except RuntimeError:
            card.generator.is_stuck = True
            raise
        finally:
            card.is_capturing = False

    def counted_sweep(self, x, *args, **kwargs):
        card.sweeps.append((len(x), x.data_ptr()))
        return sweep(self, x, *args, **kwargs)

    def scripted(function, *args, call=torch.jit.ScriptFunction.__call__):  # geoopt has some
        return placed(call(function, *args), any(map(is_on_card, tensors_in(args))))

    class Generator(torch.Generator):
        def __new__(cls, device=None):
            return super().__new__(cls)

    cuda = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "get_device_capability": lambda device: (9, 0),
        "get_device_name": lambda device: "a pretended card",
        "synchronize": lambda: card.wait("synchronize"),
        "is_current_stream_capturing": lambda: card.is_capturing,
        "mem_get_info": lambda device: (2**34, 2**34),
        "default_generators": [card.generator],
        "get_rng_state": lambda device: None,
        "set_rng_state": lambda state, device: None,
        "current_stream": lambda device: stream,
        "Stream": lambda device: stream,
        "stream": contextlib.nullcontext,
        "device": contextlib.nullcontext,
        "CUDAGraph": lambda: Graph(card),
        "graph": capture,
    }
    for name, stand_in in cuda.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(torch.jit.ScriptFunction, "__call__", scripted)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda index: 0, raising=False)
    monkeypatch.setattr(torch, "Generator", Generator)
    monkeypatch.setattr(backend, "_cuda_kernels", lambda index: on_cpu)
    monkeypatch.setattr(native.NativeKernels, "sweep", counted_sweep)
    try:
        with card:
            yield card
    finally:
        backend.kernels.cache_clear()
