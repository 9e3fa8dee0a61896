"""Which back end runs an op: the one asked for, or else the fastest for the input's device."""

import os
import warnings
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

import torch

from fastser.errors import BackendError
from fastser.ops.backends import KERNEL_BACKENDS, requested_backend
from fastser.ops.torch_internals import (
    constant_when_compiled,
    is_exporting,
    is_forward_mode,
    is_transforming,
)

_LOWERED = (torch.float32, torch.float16, torch.bfloat16)
_PLAIN, _FLOAT32, _STRIDED = (torch.Tensor, torch.nn.Parameter), torch.float32, torch.strided
_TORCH_FOR_GPU = "2.11"  # torch's version compares as a version, not as text.


def choose_backend(
    op: str, device: torch.device, kernels: tuple[str, ...], uncovered: str | None = None
) -> str:
    """Pick one of `kernels`, the back ends that implement `op`, or "reference".

    `uncovered` names whatever puts this call outside the kernels' range, such as "float64 input".
    """
    requested = requested_backend()
    if requested == "reference" or needs_standard_operators():
        return "reference"
    if requested != "auto":
        obstacle = backend_obstacle(requested, device.type)
        if obstacle is None and requested in kernels and uncovered:
            obstacle = f"its kernel does not cover {uncovered}"
        if obstacle:
            raise BackendError(f"{op} cannot run on the {requested} back end: {obstacle}")
        if requested in kernels:
            return requested
    if not uncovered:
        for name in kernels:
            if KERNEL_BACKENDS[name].device == device.type and _available_or_warn(name):
                return name
    return "reference"


def meets_triton(device: torch.device) -> bool:
    """Whether an op with kernels for both devices must hold its input to Triton's limits."""
    return device.type == "cuda" or requested_backend() == "triton"


def product_dtype(rows: torch.Tensor) -> torch.dtype:
    """The type in which autocast, if it is on, would have PyTorch multiply these rows."""
    kind = rows.device.type
    lowered = rows.dtype in _LOWERED and not rows.is_meta and torch.is_autocast_enabled(kind)
    return torch.get_autocast_dtype(kind) if lowered else rows.dtype


@constant_when_compiled
def backend_obstacle(name: str, device_type: str) -> str | None:
    """Why a kernel back end cannot run on this kind of device, or None if it can."""
    interpreted = name == "triton" and os.environ.get("TRITON_INTERPRET") == "1"
    if device_type != KERNEL_BACKENDS[name].device and not interpreted:
        return f"it needs {KERNEL_BACKENDS[name].device} input, not {device_type}"
    return _import_failure(name)


@cache
def kernels_for(op: str, backend: str) -> ModuleType:
    """The module that holds `op`'s launchers, imported on first use."""
    return import_module(f"fastser.kernels.{KERNEL_BACKENDS[backend].folder}.{op}")


def needs_standard_operators() -> bool:
    """Exported graphs must run without fastser; transforms and tangents cannot enter a kernel."""
    if torch.compiler.is_compiling():
        return is_exporting()
    return torch.jit.is_tracing() or is_transforming() or is_forward_mode()


def is_eager_float32(*tensors: Any) -> bool:
    """Whether these are ordinary float32 tensors on the CPU, with no graph or autocast at work."""
    if torch.compiler.is_compiling():
        return False
    for tensor in tensors:
        if type(tensor) not in _PLAIN or tensor.dtype is not _FLOAT32 or not tensor.is_cpu:
            return False
        if tensor.layout is not _STRIDED or tensor.is_nested:
            return False
    return not (torch.is_autocast_enabled("cpu") or needs_standard_operators())


def is_cpu_inference(*tensors: object) -> bool:
    """Whether an op may call its Numba kernel directly, with nothing kept for a backward pass.

    On one clip, the general path's conversions and `autograd.Function` take as long as the kernel.
    """
    return (
        not torch.is_grad_enabled()
        and is_eager_float32(*tensors)
        and requested_backend() in ("auto", "numba")
        and _import_failure("numba") is None
    )


@constant_when_compiled
def _available_or_warn(name: str) -> bool:
    failure = _import_failure(name)
    if failure:
        _warn_once(f"fastser runs plain PyTorch in place of its {name} kernels: {failure}")
    return failure is None


@cache
def _import_failure(package: str) -> str | None:
    gpu = KERNEL_BACKENDS[package].device == "cuda"
    if gpu and torch.__version__ < _TORCH_FOR_GPU:
        return f"GPU kernels need torch {_TORCH_FOR_GPU} or later, and this is {torch.__version__}"
    try:
        import_module(package)
    except ImportError as error:
        advice = '; install it with pip install ".[cuda12]" or ".[cuda13]"' if gpu else ""
        return f"{package} cannot be imported ({error}){advice}"
    return None


@cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)
