import subprocess
import sys

import pytest

import fastser
from fastser.methods.network import warm_up


@pytest.fixture
def started(monkeypatch):
    """The processes that a cold cache on two cores starts. They only sleep."""
    processes = []

    def start():
        processes.append(subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"]))
        return processes[-1]

    monkeypatch.setattr(warm_up, "_start", start)
    monkeypatch.setattr("fastser.kernels.numba.threads.thread_count", lambda: 2)
    monkeypatch.setattr("fastser.kernels.numba.lstm.is_yet_to_be_cached", lambda: True)
    return processes


def test_the_second_process_ends_with_the_fit_even_if_that_fails(started):
    with pytest.raises(KeyboardInterrupt), warm_up.compiling_ahead("cpu"):
        assert started[0].poll() is None
        raise KeyboardInterrupt
    assert started[0].returncode


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("fastser.kernels.numba.lstm.is_yet_to_be_cached", lambda: False),
        ("fastser.kernels.numba.threads.thread_count", lambda: 1),
        ("multiprocessing.parent_process", object),
        ("sys.frozen", True),
    ],
)
def test_none_starts_where_it_could_not_help(started, monkeypatch, name, value):
    monkeypatch.setattr(name, value, raising=False)
    with warm_up.compiling_ahead("cpu"):
        assert not started


def test_none_starts_for_a_fit_without_cpu_kernels(started):
    with warm_up.compiling_ahead("cuda"):
        assert not started
    with fastser.use_backend("reference"), warm_up.compiling_ahead("cpu"):
        assert not started


def test_the_second_process_leaves_the_kernels_in_the_cache():
    from fastser.kernels.numba.lstm import is_yet_to_be_cached

    assert warm_up._start().wait() == 0
    assert not is_yet_to_be_cached()


def test_the_second_process_gives_up_once_its_fit_was_killed(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    with monkeypatch.context() as patch:
        patch.setattr("os.getpid", lambda: -1)  # As if another process had adopted it.
        process = warm_up._start()
    assert process.wait() == 1
    assert not list(tmp_path.rglob("*.nbc"))
