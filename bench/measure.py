"""Clocks, memory gauges and the machine's ceilings."""

import ctypes
import functools
import gc
import re
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

Work = Callable[[], object]


class Timed(float):
    """Seconds, from work that has timed the part of itself that counts."""


def seconds(work: Work, device: torch.device) -> float:
    """On a GPU, the mean of a burst between CUDA events, so launches overlap as in training."""
    if device.type != "cuda":
        start = time.perf_counter()
        result = work()
        return result if isinstance(result, Timed) else time.perf_counter() - start
    burst = 5
    begin, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda.synchronize()
    begin.record()
    for _ in range(burst):
        work()
    end.record()
    end.synchronize()
    return begin.elapsed_time(end) / 1e3 / burst


def graphed(work: Work) -> Work:
    """A replay of `work` as one CUDA graph."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        work()
    return graph.replay


def extra_megabytes(work: Work, device: torch.device) -> float:
    """The peak memory that `work` adds: resident pages on Linux, torch's count on a GPU."""
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    ctypes.CDLL(None).malloc_trim(0)  # or freed pages would be reused without being counted
    Path("/proc/self/clear_refs").write_text("5")
    before = process_megabytes("VmRSS")
    work()
    return process_megabytes("VmHWM") - before


def process_megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) * 1024e-6


def ceilings(device: torch.device) -> tuple[float, float]:
    """GB/s of a large copy (read plus written) and float32 GFLOP/s, measured just now."""
    source, target = _copy_buffers(device)
    bandwidth = 2 * source.nbytes / seconds(lambda: target.copy_(source), device)
    if device.type == "cuda":
        square = source[: 4096**2].view(4096, 4096)
        rate = 2 * 4096**3 / seconds(lambda: square @ square, device)
    else:
        done: list[float] = []
        probe = functools.partial(_multiply_add(), 1_000_000, 0.5, torch.get_num_threads())
        elapsed = seconds(lambda: done.append(probe()), device)
        rate = done[0] / elapsed
    return bandwidth / 1e9, rate / 1e9


@functools.cache
def _copy_buffers(device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    source = torch.randn(2**28 if device.type == "cuda" else 2**25, device=device)
    return source, source.clone()


@functools.cache
def _multiply_add() -> Callable[..., float]:
    flags = ["-O2", "-march=native", "-ffp-contract=fast", "-fopenmp", "-shared", "-fPIC"]
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/peak.so"
        subprocess.run(
            ["c++", *flags, Path(__file__).with_name("peak.cpp"), "-o", library], check=True
        )
        function = ctypes.CDLL(library).multiply_add
    function.argtypes = ctypes.c_long, ctypes.c_float, ctypes.c_int
    function.restype = ctypes.c_double
    return function
