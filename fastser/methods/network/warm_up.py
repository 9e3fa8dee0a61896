"""Shortens the first fit after installing, by compiling some kernels on another core.

Numba compiles one function at a time in a process. So while the fit compiles what it needs first,
a second process runs the layers that it needs last, and leaves their code in the kernel cache.
The fit never waits for it, and compiles whatever it does not find.
"""

import multiprocessing
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import torch

from fastser.methods.network.processes import current_processes
from fastser.models import ADoGT
from fastser.models.images import BINS
from fastser.nn import CenterLoss, Clips, ConvReLU
from fastser.nn.lstm import BiLSTM
from fastser.ops.adadelta import take_steps
from fastser.ops.dispatch import choose_backend
from fastser.orphans import end_with_parent


@contextmanager
def compiling_ahead(device: str) -> Iterator[None]:
    """Keep the second process for the length of the block, if it can be of use."""
    with ExitStack() as stack:
        if _would_help(torch.device(device)):
            with suppress(OSError):
                process = stack.enter_context(_start())
                stack.callback(process.kill)
        yield


def _would_help(device: torch.device) -> bool:
    # Among several workers no core is idle, and a frozen program would start itself again.
    alone = current_processes().count == 1 and multiprocessing.parent_process() is None
    if not alone or not sys.executable or getattr(sys, "frozen", False):
        return False
    if device.type != "cpu" or choose_backend("LSTM", device, ("numba",)) != "numba":
        return False
    from fastser.kernels.numba import lstm
    from fastser.kernels.numba.threads import thread_count

    return thread_count() > 1 and lstm.is_yet_to_be_cached()


def _start() -> "subprocess.Popen[bytes]":
    settings = {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OMP_NUM_THREADS": "1"}
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, str(os.getpid())],
        env=os.environ | settings,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )


def _run_late_layers() -> None:
    """In the order in which a fit reaches their kernels."""
    lengths = torch.full((8,), 32)
    steps = BiLSTM(256, 128, 1, 0.0)(Clips(torch.zeros(256, 256), lengths))
    CenterLoss(2, 256)(steps.mean(), torch.zeros_like(lengths)).backward()
    layers = torch.nn.Sequential(ConvReLU(1, 16, 5, pool=True), ConvReLU(16, 32, 3, pool=True))
    layers(Clips(torch.zeros(256, 8, 1), lengths)).rows.sum().backward()
    take_steps(torch.zeros(2, 1))
    with torch.no_grad():
        ADoGT().eval()(torch.zeros(1, 256, BINS))


if __name__ == "__main__":
    end_with_parent(int(sys.argv[1]))
    _run_late_layers()
