"""Runs a serial kernel on several threads.

torch's OpenMP workers spin between its own operators, so a second pool would fight them for the
cores. On Linux the work therefore goes straight to the OpenMP library that torch loaded. Elsewhere
it goes to Python threads, which the kernels allow by releasing the GIL.

None of Numba's threading layers is started. Its OpenMP layer loads a second OpenMP library, which
can crash beside torch's; its workqueue aborts when two threads enter it; and choosing either would
choose for the user's own Numba code too.
"""

import ctypes
import multiprocessing
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numba
import torch

from fastser.kernels.numba.compiler import Kernel
from fastser.kernels.numba.jit import in_shares

_pool_lock = threading.Lock()
_importing_process = os.getpid()
# One C callback serves every call. A new one each time would sit in a reference cycle, and keep
# the call's arrays alive until the next garbage collection.
_current_task: list[Callable[[], None]] = []
_run_current_task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: _current_task[0]())


def threading_layer() -> str:
    """Whose threads the kernels run on."""
    return "torch's OpenMP threads" if _torch_openmp() else "Python threads"


def thread_count() -> int:
    """How many threads a kernel may use here. OpenMP's do not survive a fork."""
    forked = os.getpid() != _importing_process or (
        multiprocessing.parent_process() is not None
        and multiprocessing.get_start_method(allow_none=True) not in ("spawn", "forkserver")
    )
    return 1 if forked else min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)


def run_parallel(serial: Callable[..., Any], count: int, *args: Any, grain: int = 1) -> list[Any]:
    """Call `serial(start, stop, *args)` on an equal share of `range(count)` in each thread.

    A share holds at least `grain` items: waking a thread costs up to 20 microseconds. Returns the
    shares' results in order, so that adding them up is deterministic for a given thread count.
    """
    shares = min(count // grain, thread_count()) if count >= 2 * grain else 1
    if isinstance(serial, Kernel) and (launch := in_shares(serial)):
        if shares > 1 and (openmp := _torch_openmp()) and not _pool_lock.locked():
            with _pool_lock:
                return shares * [launch(openmp.address, shares, 0, count, *args)]
        serial = partial(launch, 0, 1)
    if shares == 1:
        return [serial(0, count, *args)]
    results: dict[int, Any] = {}
    errors: list[BaseException] = []

    def run_share(share: int) -> None:
        try:
            results[share] = serial(share * count // shares, (share + 1) * count // shares, *args)
        except BaseException as error:  # It cannot cross the C frames between here and the caller.
            errors.append(error)

    _run_tasks(run_share, shares)
    if errors:
        raise errors[0]
    if len(results) < shares:  # Ctrl-C struck a callback before its `try`, and ctypes dropped it.
        raise KeyboardInterrupt
    return [results[share] for share in range(shares)]


def _run_tasks(task: Callable[[int], None], count: int) -> None:
    waiting = iter(range(count))
    if not _pool_lock.locked():
        with _pool_lock:  # After a bare `acquire`, Ctrl-C could leave it held for good.
            run_team = _run_on_openmp if _torch_openmp() else _run_on_python_threads
            run_team(lambda: task(next(waiting)), count)
    for index in waiting:  # The pool was busy, or OpenMP gave fewer threads than it was asked for.
        task(index)


def _run_on_openmp(work: Callable[[], None], threads: int) -> None:
    try:
        _current_task[:] = [work]
        _torch_openmp()(_run_current_task, None, threads, 0)
    finally:
        _current_task.clear()


def _run_on_python_threads(work: Callable[[], None], threads: int) -> None:
    helpers = [threading.Thread(target=work) for _ in range(threads - 1)]
    for helper in helpers:
        helper.start()
    work()
    for helper in helpers:
        helper.join()


@cache
def _torch_openmp() -> Any:
    """The call that `#pragma omp parallel` compiles to, as torch finds it; None if there is none.

    GNU's, LLVM's and Intel's libraries all have it.
    """
    if sys.platform != "linux" or not torch.backends.openmp.is_available():
        return None
    for library in (None, "libtorch_cpu.so"):  # The global names first, in the linker's order.
        with suppress(AttributeError, OSError):
            run_team: Any = ctypes.CDLL(library).GOMP_parallel
            run_team.address = ctypes.cast(run_team, ctypes.c_void_p).value
            return run_team
    return None
