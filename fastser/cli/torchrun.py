"""`fastser train` as one of the processes that torchrun starts."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from fastser.errors import InputError
from fastser.progress import console

_SECONDS_FOR_THE_LEADER_TO_FAIL = 30


def leads() -> bool:
    """Whether this is the one process that writes and prints."""
    return not _is_one_of_several() or os.environ["RANK"] == "0"


@contextmanager
def training_device(method: str, requested: str | None) -> Iterator[str | None]:
    """Yield the device to train on, having joined torchrun's other processes if there are any."""
    if not _is_one_of_several():
        yield requested
        return
    from fastser.recognizer.device import choose_device
    from fastser.recognizer.method import is_network, method_class
    from fastser.training.processes import joined

    with ExitStack() as stack:
        if not leads():
            stack.enter_context(_in_silence())
        method_class(method)
        if not is_network(method):
            raise InputError(
                f"method {method!r} trains in one process: run it without torchrun, "
                "or choose a network with --method"
            )
        yield stack.enter_context(joined(choose_device(requested)))


def _is_one_of_several() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ["WORLD_SIZE"]) > 1


@contextmanager
def _in_silence() -> Iterator[None]:
    """Print nothing but an error that is this process's alone."""
    console.quiet = True
    try:
        yield
    except Exception:
        # If the leader fails too, it says why, and torchrun then ends this wait.
        time.sleep(_SECONDS_FOR_THE_LEADER_TO_FAIL)
        console.quiet = False
        raise
