from functools import partial

from examples.before_and_after import SCRIPT, trainers
from fastser.diagnostics.contest import OURS, Contest


def test_plain_pytorch_example(race, monkeypatch):
    monkeypatch.syspath_prepend(SCRIPT.parent)

    def entrants(device):
        before, after = (partial(next, train()) for train in trainers())
        return {OURS: after, "before the change": before}

    race(Contest("Drop-ins: a training step of examples/plain_pytorch.py", entrants))
