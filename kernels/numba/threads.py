"""Runs a serial kernel on torch's threads.

Numba's OpenMP layer shares torch's pool, whose workers spin between torch's own operators, so any
second pool would fight them for the cores. That pool does not survive a fork, ignores
`torch.set_num_threads`, and under the workqueue layer aborts when two threads enter it. Hence the
one `prange` in the project is here, and it runs only where it is safe.
"""

import ctypes
import multiprocessing
import os
import threading
from collections.abc import Callable
from typing import Any

import numba
import torch

from fastser.kernels.numba.jit import kernel

_pool_lock = threading.Lock()
_importing_process = os.getpid()
# One C callback serves every call. A new one each time would sit in a reference cycle, and keep
# the call's arrays alive until the next garbage collection.
_current_task: list[Callable[[int], None]] = []
_run_current_task = ctypes.CFUNCTYPE(None, ctypes.c_int64)(lambda index: _current_task[0](index))


def thread_count() -> int:
    """How many threads a kernel may use here."""
    forked = os.getpid() != _importing_process or (
        multiprocessing.parent_process() is not None
        and multiprocessing.get_start_method(allow_none=True) not in ("spawn", "forkserver")
    )
    return 1 if forked else min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)


def run_parallel(serial: Callable[..., Any], count: int, *args: Any, grain: int = 1) -> list[Any]:
    """Call `serial(start, stop, *args)` on an equal share of `range(count)` in each thread.

    A share holds at least `grain` items: waking a thread costs some 20 microseconds. Returns the
    shares' results in order, so that adding them up is deterministic for a given thread count.
    """
    shares = min(count // grain, thread_count()) if count >= 2 * grain else 1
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
    if _pool_lock.locked():
        for index in range(count):
            task(index)
        return
    torch_threads = torch.get_num_threads()
    with _pool_lock:  # After a bare `acquire`, Ctrl-C could leave it held for good.
        try:
            _current_task[:] = [task]
            numba.set_num_threads(count)
            _fan_out(_run_current_task, count)
        finally:
            _current_task.clear()
            if torch.get_num_threads() != torch_threads:  # Starting Numba's pool resets OpenMP's.
                torch.set_num_threads(torch_threads)


def _call_each(task: Callable[[int], None], count: int) -> None:
    for index in numba.prange(count):
        task(index)


_fan_out = kernel(_call_each, parallel=True)
