"""The conditions that a step runs under: its random numbers, its precision and its graph."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TypeVar

import numpy as np
import torch
from llvmlite.binding import get_host_cpu_features

from fastser.clips import prefers_slots
from fastser.ops import capture
from fastser.ops.backends import requested_backend
from fastser.ops.product import bfloat16_products, has_faster_product

Result = TypeVar("Result")


@contextmanager
def seeded(rng: np.random.Generator, device: torch.device) -> Iterator[None]:
    """Seed torch on the host and on `device` from `rng`; the caller's state comes back after."""
    seed = int(rng.integers(2**63))
    accelerators = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(accelerators, device_type=device.type):
        # `torch.manual_seed` would also reseed the GPUs that were not forked.
        torch.default_generator.manual_seed(seed)
        for accelerator in accelerators:
            state = torch.Generator(accelerator).manual_seed(seed).get_state()
            torch.get_device_module(accelerator).set_rng_state(state, accelerator)
        yield


def choose_precision(precision: str, device: torch.device) -> str:
    """Resolve "auto" to bfloat16 where the processor computes in it, and float32 elsewhere."""
    if precision != "auto":
        return precision
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        instructions = get_host_cpu_features()
        native = device.type == "cpu" and any(map(instructions.get, ("avx512bf16", "amx-bf16")))
    return "bfloat16" if native else "float32"


def autocast(precision: str, device: torch.device) -> AbstractContextManager:
    """Mixed precision for a forward pass, if `precision` asks for it."""
    if precision == "float32":
        return nullcontext()
    return torch.autocast(device.type, getattr(torch, precision), cache_enabled=False)


def mixed_precision(precision: str, device: torch.device) -> AbstractContextManager:
    """`autocast` for ADoGT, or where its products have a kernel, that kernel's own rounding."""
    rounds = precision == "bfloat16" and device.type == "cpu"
    if rounds and has_faster_product() and requested_backend() != "reference":
        return bfloat16_products()
    return autocast(precision, device)


def is_graphed(device: torch.device) -> bool:
    """Whether steps run as a CUDA graph. With collectives in it, none has been tried on cards."""
    shared = torch.distributed.is_available() and torch.distributed.is_initialized()
    return capture.Recorder.supports(device) and prefers_slots(device) and not shared


def repeated(step: Callable[..., Result], device: torch.device) -> Callable[..., Result]:
    """`step`, made ready for many calls. Its tensors go to `device` if that prefers slots."""
    if is_graphed(device):
        return capture.Captured(step, device)
    if prefers_slots(device):
        return lambda *tensors: step(*(t.to(device, non_blocking=True) for t in tensors))
    return step
