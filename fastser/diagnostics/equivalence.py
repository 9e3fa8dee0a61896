"""Checks a kernel's values and gradients against the float64 reference.

The tolerance is earned: a kernel may err at most twice as much as plain PyTorch does on the same
input at the same precision, plus a few units in the last place.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fastser.ops.backends import KERNEL_BACKENDS, use_backend
from fastser.ops.dispatch import backend_obstacle

HALF_FLOATS = (torch.float16, torch.bfloat16)
ALL_FLOATS = (torch.float32, *HALF_FLOATS)
_ROUNDING_UNITS = {torch.float64: 64, torch.float32: 8, torch.float16: 1, torch.bfloat16: 1}


@dataclass(frozen=True)
class Case:
    """One call of an op.

    `inputs` draws float32 and integer tensors on the CPU from torch's generator, which is seeded
    for it; gradients are checked for those that require them. `run` gets copies, on the device
    and in the precision under test, and returns a tensor or several.
    """

    op: str
    name: str
    inputs: Callable[[], Sequence[Tensor]]
    run: Callable[..., Tensor | Sequence[Tensor]]
    backends: tuple[str, ...] = ("numba",)
    dtypes: tuple[torch.dtype, ...] = ALL_FLOATS

    def __str__(self) -> str:
        return f"{self.op}: {self.name}"


@dataclass(frozen=True)
class Comparison:
    """The largest absolute error in one output or gradient, and the most that it may be."""

    quantity: str
    error: float
    allowed: float

    @property
    def passed(self) -> bool:
        return self.error <= self.allowed


def usable_backends() -> dict[str, str]:
    """The kernel back ends that can run on this machine, each with its device."""
    devices = {"cpu", "cuda"} if torch.cuda.is_available() else {"cpu"}
    return {
        name: backend.device
        for name, backend in KERNEL_BACKENDS.items()
        if backend.device in devices and backend_obstacle(name, backend.device) is None
    }


def compare(
    case: Case,
    backend: str = "numba",
    device: str = "cpu",
    dtype: torch.dtype = torch.float32,
    strided: bool = False,
) -> list[Comparison]:
    """Measure every output and gradient of `case`. `strided` leaves gaps between all elements."""
    exact = evaluate(case, "reference", "cpu", dtype, widen=True)
    with _without_cudnn_tf32():
        plain = evaluate(case, "reference", device, dtype)
        ours = evaluate(case, backend, device, dtype, strided=strided)
    comparisons = []
    for quantity, truth in exact.items():
        rounding = _ROUNDING_UNITS[dtype] * torch.finfo(dtype).eps * _largest(truth)
        allowed = 2 * _largest(plain[quantity].cpu().double() - truth) + rounding
        alike = (
            ours[quantity].shape == truth.shape and ours[quantity].dtype == plain[quantity].dtype
        )
        error = _largest(ours[quantity].cpu().double() - truth) if alike else torch.inf
        comparisons.append(Comparison(quantity, error, allowed if truth.is_floating_point() else 0))
    return comparisons


def assert_equivalent(case: Case, *args: Any, **kwargs: Any) -> None:
    """Raise unless every comparison passes; the arguments are `compare`'s."""
    failures = [found for found in compare(case, *args, **kwargs) if not found.passed]
    if failures:
        raise AssertionError(f"{case}: {failures}")


def evaluate(
    case: Case,
    backend: str,
    device: str = "cpu",
    dtype: torch.dtype = torch.float32,
    strided: bool = False,
    widen: bool = False,
) -> dict[str, Tensor]:
    """Run `case` forward and backward. `widen` rounds to `dtype` but computes in float64."""

    def place(tensor: Tensor) -> Tensor:
        placed = tensor.detach().to(device, copy=True)
        if tensor.is_floating_point():
            placed = placed.to(dtype).to(torch.float64 if widen else dtype)
        if strided:
            gap = torch.full_like(placed, torch.nan if placed.is_floating_point() else -7)
            placed = torch.stack([placed, gap], dim=-1)[..., 0]
        return placed.requires_grad_(tensor.requires_grad)

    with torch.random.fork_rng(devices=[]), use_backend(backend):
        torch.default_generator.manual_seed(0)
        inputs = [place(tensor) for tensor in case.inputs()]
        returned = case.run(*inputs)
        outputs = [returned] if isinstance(returned, Tensor) else list(returned)
        results = {f"output {index}": output.detach() for index, output in enumerate(outputs)}
        tracked = [output for output in outputs if output.requires_grad]
        leaves = {index: tensor for index, tensor in enumerate(inputs) if tensor.requires_grad}
        if leaves:
            torch.default_generator.manual_seed(1)
            upstream = [place(torch.randn(output.shape)).to(output.dtype) for output in tracked]
            gradients = torch.autograd.grad(
                tracked, list(leaves.values()), upstream, materialize_grads=True
            )
            results |= dict(zip((f"gradient {i}" for i in leaves), gradients, strict=True))
    return results


@contextmanager
def _without_cudnn_tf32() -> Iterator[None]:
    """Where TF32 is allowed our kernels use it but cuDNN may not, which would earn them nothing."""
    cudnn: Any = torch.backends.cudnn
    if not hasattr(cudnn, "conv"):  # This torch is too old for our GPU kernels.
        yield
        return
    before = cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
    cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "ieee"
    try:
        yield
    finally:
        cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = before


def _largest(tensor: Tensor) -> float:
    return float(tensor.abs().max()) if tensor.numel() else 0.0
