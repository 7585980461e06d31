"""How OpenMP's threads, which torch and the kernels share, behave beside other processes.

The measures are for GCC's runtime and for MKL, which torch has on Linux. With any others they do
nothing.
"""

import contextlib
import ctypes
import functools
import os
import sys
import threading
import time
from collections.abc import Iterator

import torch  # which loads both

if sys.platform == "linux":
    import resource

_SOFT = 1  # omp_pause_soft
# One that takes a few of very many processors has been given its share, and may have a limit on its
# threads too. So no more than this many are started, beyond those that it works with.
_MOST_EXTRA = 64
# A few of the scheduler's time slices. One busy process beside ours takes over half a core from us.
_SECONDS_A_LOOK, _SHORTFALL = 0.02, 0.4


def _gnu_openmp() -> ctypes.CDLL | None:
    if sys.platform != "linux":
        return None
    try:
        return ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD)
    except OSError:
        return None


_RUNTIME = _gnu_openmp()
_SET_MKL_THREADS = getattr(ctypes.CDLL(torch._C.__file__), "MKL_Set_Num_Threads_Local", None)


@contextlib.contextmanager
def giving_way() -> Iterator[None]:
    """In here, once the threads are found to lack cores, one that waits for its team sleeps.

    Otherwise it spins for milliseconds, and on a busy machine holds the very core that the awaited
    thread needs, at each of a fit's thousands of meetings. The runtime reads its policy once, as
    torch is imported. But it also stops spinning while it has more threads than there are
    processors (see GOMP_SPINCOUNT in its manual), so a team of that size is then kept asleep. No
    bit of any result changes.
    """
    working, size = torch.get_num_threads(), _RUNTIME.omp_get_num_procs() if _RUNTIME else 0
    if _RUNTIME is None or working == 1 or size > working + _MOST_EXTRA:
        yield
        return
    is_over = threading.Event()

    def watch() -> None:
        if _runs_short(working, is_over):
            _RUNTIME.GOMP_parallel(_RUNTIME.omp_get_thread_num, None, size, 0)
            is_over.wait()  # as the team ends with this thread

    watcher = threading.Thread(target=watch, name="odin_fast watcher", daemon=True)
    watcher.start()
    try:
        yield
    finally:
        is_over.set()
        watcher.join()


def _runs_short(threads: int, is_over: threading.Event) -> bool:
    """Waits until the process is short of a core for each thread, or else to the end. Sleeping all
    the time would make a small fit on an idle machine up to 1.7 times as long.

    A process also uses fewer cores while one thread works alone, but then none is taken from it.
    """
    while True:
        began, used = time.perf_counter(), time.process_time()
        taken = resource.getrusage(resource.RUSAGE_SELF).ru_nivcsw
        if is_over.wait(_SECONDS_A_LOOK):
            return False
        cores = (time.process_time() - used) / (time.perf_counter() - began)
        taken = resource.getrusage(resource.RUSAGE_SELF).ru_nivcsw - taken
        if cores < threads - _SHORTFALL and taken > 1:  # this thread's own waking takes one
            return True


@contextlib.contextmanager
def lapack_on_one_thread() -> Iterator[None]:
    """MKL's QR has barriers of its own, at which threads spin whatever the runtime's policy. Beside
    another fit one took 200 times as long, while a second thread saves it a fifth at most."""
    before = _SET_MKL_THREADS(1) if _SET_MKL_THREADS else None
    try:
        yield
    finally:
        if _SET_MKL_THREADS:
            _SET_MKL_THREADS(before)


@functools.cache
def end_teams_before_forks() -> None:
    """A forked child would wait for ever for a team that it has not inherited. With none, both it
    and its parent start a new one when they next need it.

    Ending such a lost team would wait for ever too. A process that has one can only compute on one
    thread, so this begins with its first kernel, and only if it has more.
    """

    def end_team() -> None:
        if _RUNTIME and torch.get_num_threads() > 1:
            _RUNTIME.omp_pause_resource_all(_SOFT)

    if _RUNTIME:
        os.register_at_fork(before=end_team)
