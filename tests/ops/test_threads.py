"""Beside other processes, and after a fork. How fast is for `bench/` to show."""

import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import torch

from odin_fast import ODIN
from odin_fast.linear.scatter import orthonormal
from odin_fast.ops import threads

pytestmark = [
    pytest.mark.skipif(threads._RUNTIME is None, reason="needs GCC's OpenMP"),
    pytest.mark.usefixtures("two_threads"),
]


def thread_ids():
    return set(Path("/proc/self/task").iterdir())


def soon(condition):
    deadline = time.monotonic() + 20
    while not condition() and time.monotonic() < deadline:
        torch.ones(2**16).sum()
    return condition()


def test_on_a_busy_machine_it_keeps_more_threads_than_processors_and_then_none():
    cores = os.sched_getaffinity(0)
    if len(cores) > 16:
        pytest.skip("too many processors to keep busy")
    torch.ones(2**20).sum()
    before, busy = thread_ids(), [sys.executable, "-c", "while True: pass"]
    rivals = [subprocess.Popen(busy) for _ in range(2 * len(cores))]
    try:
        with threads.giving_way():
            assert soon(lambda: len(thread_ids() - before) >= max(len(cores), 2))
    finally:
        for rival in rivals:
            rival.kill()
            rival.wait()
    assert soon(lambda: len(thread_ids()) <= len(before))


def test_a_process_that_merely_rests_is_not_short_of_cores(monkeypatch):
    usage = threads.resource.getrusage(threads.resource.RUSAGE_SELF)
    monkeypatch.setattr(threads.resource, "getrusage", lambda _: usage)  # none is taken from it
    is_over = threading.Event()
    threading.Timer(0.1, is_over.set).start()
    assert not threads._runs_short(2, is_over)


def test_giving_way_changes_no_bit(curved, monkeypatch):
    latents = []
    for is_short in (False, True):
        monkeypatch.setattr(threads, "_runs_short", lambda *_, answer=is_short: answer)
        latents.append(ODIN(2, epochs=2, random_state=0).fit_transform(curved))
    np.testing.assert_array_equal(*latents)


@pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="needs MKL")
def test_qr_takes_one_thread_and_gives_the_others_back(monkeypatch):
    def mkl_threads():
        return int(torch.__config__.parallel_info().split("mkl_get_max_threads() :")[1].split()[0])

    seen, qr, before = [], torch.linalg.qr, mkl_threads()
    monkeypatch.setattr(torch.linalg, "qr", lambda block: seen.append(mkl_threads()) or qr(block))
    orthonormal(torch.randn(200, 32))
    assert (seen, mkl_threads()) == ([1], before)


FORKING = """
import os, signal
import torch
from odin_fast import ODIN, data

torch.set_num_threads(2)
x = data.simulate_nv(600).values
model = ODIN(2, device="cpu").fit(x)
z = model.transform(x)
if not (child := os.fork()):
    signal.alarm(30)
    os._exit(int((model.transform(x) != z).any() or (model.fit_transform(x) != z).any()))
assert os.waitpid(child, 0)[1] == 0
assert (model.transform(x) == z).all() and torch.get_num_threads() == 2
"""


FORKING_TWICE = """
import os, signal
import torch

torch.set_num_threads(2)
torch.ones(2**20).exp()

def fork_and_wait():
    os.waitpid(os.fork() or os._exit(0), 0)

if not (child := os.fork()):
    signal.alarm(30)
    from odin_fast.functional import linear_loss
    from odin_fast.ops import threads
    fork_and_wait()
    torch.set_num_threads(1)
    linear_loss(torch.ones(3, 2), torch.ones(2, 1))
    fork_and_wait()
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
"""


@pytest.mark.parametrize("program", [FORKING, FORKING_TWICE], ids=["after a fit", "in a child"])
def test_a_fork_does_not_hang(program):
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
