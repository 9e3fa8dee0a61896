import os
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest
import torch

from fastser.kernels.numba import scratch
from fastser.kernels.numba.jit import in_shares, kernel
from fastser.kernels.numba.threads import _torch_openmp, run_parallel, threading_layer


@pytest.fixture(params=[(1, "native"), (2, "native"), (2, "python")], ids=str)
def threads(request, monkeypatch):
    count, layer = request.param
    if layer == "python":
        monkeypatch.setattr("fastser.kernels.numba.threads._torch_openmp", lambda: None)
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    yield count
    torch.set_num_threads(before)


def test_shares_cover_the_range_in_order_on_as_many_threads_as_torch_has(threads):
    shares = run_parallel(lambda start, stop: (range(start, stop), threading.get_ident()), 11)
    assert [item for items, _ in shares for item in items] == list(range(11))
    assert len({thread for _, thread in shares}) == threads == torch.get_num_threads()


def run_script(script, **variables):
    start = "import os, sys, torch; from fastser.kernels.numba.threads import *;"
    command = [sys.executable, "-c", f"{start} torch.set_num_threads(2); {script}"]
    return subprocess.check_output(command, env=os.environ | variables, text=True).strip()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_linux_uses_the_threads_that_torch_started_and_no_layer_of_numba():
    assert threading_layer() == "torch's OpenMP threads"
    script = (
        "torch.ones(10**6).exp(); started = set(map(int, os.listdir('/proc/self/task')));"
        "used = set(run_parallel(lambda *_: threading.get_native_id(), 2));"
        "layers = [name for name in sys.modules if name.endswith(('omppool', 'workqueue'))];"
        "print(len(used & started), layers)"
    )
    assert run_script(script) == "2 []"


@pytest.mark.parametrize("platform", ["darwin", "win32"])
def test_other_platforms_leave_openmp_alone(platform, monkeypatch):
    monkeypatch.setattr(sys, "platform", platform)
    monkeypatch.setattr("fastser.kernels.numba.threads._torch_openmp", _torch_openmp.__wrapped__)
    assert threading_layer() == "Python threads"


def test_no_share_is_lost_when_openmp_withholds_threads():
    script = "print(run_parallel(range, 10))"
    assert run_script(script, OMP_THREAD_LIMIT="1") == "[range(0, 5), range(5, 10)]"


def test_a_share_may_itself_ask_for_threads(threads):
    nested = run_parallel(lambda start, stop: run_parallel(range, stop - start), 8)
    assert sum(len(part) for share in nested for part in share) == 8


def test_small_jobs_stay_on_one_thread(threads):
    assert run_parallel(lambda start, stop: (start, stop), 11, grain=6) == [(0, 11)]


def test_an_error_in_any_share_reaches_the_caller(threads):
    def fail_last(start, stop):
        if stop == 10:
            raise IndexError("last share")

    with pytest.raises(IndexError, match="last share"):
        run_parallel(fail_last, 10)


def test_a_share_lost_to_an_interrupt_is_not_passed_off_as_done(monkeypatch):
    monkeypatch.setattr("fastser.kernels.numba.threads.thread_count", lambda: 2)
    monkeypatch.setattr("fastser.kernels.numba.threads._run_tasks", lambda task, _: task(1))
    with pytest.raises(KeyboardInterrupt):
        run_parallel(lambda start, stop: None, 10)


def test_arguments_are_released_when_the_call_returns(threads):
    argument = torch.zeros(1)
    watcher = weakref.ref(argument)
    run_parallel(lambda start, stop, _: None, 10, argument)
    del argument
    assert watcher() is None


@kernel
def mark_share(start, stop, marks, refused) -> None:
    zeros = scratch.zeros(stop - start, marks.dtype)
    for item in range(start, stop):
        if item == refused:
            raise IndexError("refused")
        marks[item] += zeros[item - start] + start + 1


def test_a_kernel_without_results_is_launched_from_compiled_code(threads):
    marks = np.zeros(11, np.int64)
    assert run_parallel(mark_share, 11, marks, -1) == [None] * threads
    assert marks.tolist() == [1] * 5 + [1 if threads == 1 else 6] * 6
    assert in_shares(mark_share).signatures and not mark_share.signatures
    for refused in (0, 10):
        with pytest.raises(IndexError, match="refused"):
            run_parallel(mark_share, 11, marks, refused)


def test_a_compiled_launch_comes_from_the_disk_and_survives_withheld_threads(tmp_path):
    script = (
        "from fastser.kernels.numba.first_cell import _forward as cell;"
        "gates, states = torch.ones(4, 3, 1), torch.zeros(2, 4, 1);"
        "run_parallel(cell, 4, gates.numpy(), *states.numpy());"
        "print(int(states.count_nonzero()), len(in_shares(cell).stats.cache_hits))"
    )
    variables = {"NUMBA_CACHE_DIR": str(tmp_path), "OMP_THREAD_LIMIT": "1"}
    assert [run_script(script, **variables) for _ in range(2)] == ["8 0", "8 1"]
