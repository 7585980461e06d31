"""How OpenMP's threads, which torch and the kernels share, behave beside other processes.

Both measures are for GCC's runtime, which torch has on Linux. With any other they do nothing.
"""

import contextlib
import ctypes
import os
import sys
import threading
from collections.abc import Iterator

import torch  # which loads the runtime

_SOFT = 1  # omp_pause_soft
# One that takes a few of very many processors has been given its share, and may have a limit on its
# threads too. So no more than this many are started, beyond those that it works with.
_MOST_EXTRA = 64


def _gnu_openmp() -> ctypes.CDLL | None:
    if sys.platform != "linux":
        return None
    try:
        return ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD)
    except OSError:
        return None


_RUNTIME = _gnu_openmp()


@contextlib.contextmanager
def sleeping_while_idle() -> Iterator[None]:
    """In here a thread that waits for its team sleeps, where it would spin for milliseconds.

    On a busy machine that spinning holds the very core that the awaited thread needs, at each of a
    fit's thousands of meetings. The runtime reads its policy once, as torch is imported. But it also
    stops spinning while it has more threads than there are processors (see GOMP_SPINCOUNT in its
    manual), so a team of that size is kept asleep. No bit of any result changes.
    """
    working, size = torch.get_num_threads(), _RUNTIME.omp_get_num_procs() if _RUNTIME else 0
    if _RUNTIME is None or working == 1 or size > working + _MOST_EXTRA:
        yield
        return
    is_over = threading.Event()

    def keep_a_team() -> None:  # which ends with this thread
        _RUNTIME.GOMP_parallel(_RUNTIME.omp_get_thread_num, None, size, 0)
        is_over.wait()

    keeper = threading.Thread(target=keep_a_team, name="odin_fast idle team", daemon=True)
    keeper.start()
    try:
        yield
    finally:
        is_over.set()
        keeper.join()


def _end_this_threads_team() -> None:
    """A forked child would wait for ever for a team that it has not inherited. With none, both it
    and its parent start a new one when they next need it."""
    assert _RUNTIME is not None
    _RUNTIME.omp_pause_resource_all(_SOFT)


if _RUNTIME:
    os.register_at_fork(before=_end_this_threads_team)
