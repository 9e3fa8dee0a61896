import runpy
from itertools import islice

import pytest


@pytest.fixture
def run_example(request, monkeypatch):
    """Runs a file of examples/ and returns its globals."""
    folder = request.config.rootpath / "examples"
    monkeypatch.syspath_prepend(folder)
    return lambda name: runpy.run_path(str(folder / name))


def test_plain_pytorch_has_the_same_losses_before_and_after(run_example):
    before, after = run_example("before_and_after.py")["trainers"]()
    assert before.__globals__["CenterLoss"].__module__ == "stock_modules"
    assert "optimize" in after.__globals__.keys() - before.__globals__.keys()

    losses = [list(islice(train(clips=8, samples=8000), 12)) for train in (before, after)]
    assert losses[1] == pytest.approx(losses[0], rel=1e-5)
    assert losses[1][-1] < losses[1][0]


def test_adogt_learns_in_the_users_loop(run_example):
    assert run_example("adogt_loop.py")["source_accuracy"] > 0.8


def test_mutcl_learns_in_a_pipeline(run_example):
    assert run_example("mutcl_pipeline.py")["accuracy"] > 0.5
