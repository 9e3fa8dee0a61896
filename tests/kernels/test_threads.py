import threading
import weakref

import pytest
import torch

from fastser.kernels.numba.threads import run_parallel


@pytest.fixture(params=[1, 2])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield request.param
    torch.set_num_threads(before)


def test_shares_cover_the_range_in_order_on_torchs_threads(threads):
    shares = run_parallel(lambda start, stop: (range(start, stop), threading.get_ident()), 11)
    assert [item for items, _ in shares for item in items] == list(range(11))
    assert len({thread for _, thread in shares}) == threads == torch.get_num_threads()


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
