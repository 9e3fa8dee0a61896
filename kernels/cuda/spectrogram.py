"""Compiles spectrogram.cu for one size and scale, and launches it through CuPy."""

from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastser.kernels.fft_plan import radices, twiddles

OPTIONS = ("--std=c++17", "--prec-sqrt=false")

_PLAIN = frozenset([type(None), np.int32, np.int64, np.float32])  # All else is a tensor.
_THREADS = 128
_WARP = 32
_SAMPLES_PER_BLOCK = 4096  # Sixteen complex points a thread, and 17 KB of shared memory.


def spectrogram(
    waves: list[Tensor],
    lengths: Tensor | None,
    window: Tensor,
    filterbank: Tensor | None,
    frames: int,
    columns: int,
    framing: tuple[int, int, int, int],
    logarithm: tuple[float, float, float],
) -> Tensor:
    """One launch, and a small one before it if a filterbank's bands have to be found."""
    n_fft, device = window.shape[0], window.device
    *steps, power = framing
    source = build_source(n_fft, power, filterbank is not None)

    starts = None
    if waves[0].ndim == 2:
        (clips, width), stride = waves[0].shape, waves[0].stride(0)
        if lengths is not None:
            lengths = lengths.to(device, non_blocking=True).contiguous()
    else:
        sizes = [clip.shape[0] for clip in waves]
        offsets = [(clip.data_ptr() - waves[0].data_ptr()) // clip.itemsize for clip in waves]
        clips, width, stride = len(waves), max(sizes), 0
        starts, lengths = torch.tensor([offsets, sizes], device="cpu").to(device, non_blocking=True)
    if window.data_ptr() % 8:  # The kernel reads it in pairs.
        window = window.clone()

    extents = None
    if filterbank is not None:
        extents = torch.empty(columns, 2, dtype=torch.int32, device=device)
        launch(source, "find_bands", columns, _WARP, (filterbank, np.int32(columns), extents))

    out = window.new_empty(clips, frames, columns)
    blocks = clips * -(-frames // _frames_per_block(n_fft))
    arguments = (
        *(waves[0], np.int64(stride), np.int64(width), starts, lengths),
        *(window, filterbank, extents),
        *_settings(columns, *steps, logarithm=logarithm),
        np.int32(frames),
        out,
    )
    launch(source, "spectrogram", blocks, _THREADS, arguments)
    return out


@cache
def build_source(n_fft: int, power: int, banded: bool) -> str:
    """spectrogram.cu under the definitions that it expects."""
    plan = radices(n_fft)
    if plan is None:
        raise ValueError(f"no FFT of {n_fft} points")
    constants = np.concatenate(twiddles(plan), axis=None)
    definitions = {
        "N_FFT": n_fft,
        "RADICES": ", ".join(map(str, plan)),
        "TWIDDLE_VALUES": ", ".join(f"{{{z.real:.9e}f, {z.imag:.9e}f}}" for z in constants),
        "THREADS": _THREADS,
        "FRAMES": _frames_per_block(n_fft),
        "POWER": power,
        "BANDED": int(banded),
    }
    header = "".join(f"#define {name} {value}\n" for name, value in definitions.items())
    return header + Path(__file__).with_suffix(".cu").read_text()


def launch(source: str, name: str, blocks: int, threads: int, arguments: tuple[Any, ...]) -> None:
    """Queue a kernel on torch's current stream for the device of its output, the last argument."""
    device = arguments[-1].get_device()
    kernel, stream = _kernel(source, name, device), _cupy_stream(torch.cuda.current_stream(device))
    if device == torch.cuda.current_device():
        kernel((blocks,), (threads,), as_kernel_arguments(arguments), 0, stream)
    else:
        with torch.cuda.device(device):
            kernel((blocks,), (threads,), as_kernel_arguments(arguments), 0, stream)


def as_kernel_arguments(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """CuPy passes a NumPy scalar at its own width, and None as a null pointer."""
    return tuple([x if type(x) in _PLAIN else np.uint64(x.data_ptr()) for x in arguments])


@lru_cache(maxsize=64)
def _settings(*integers: int, logarithm: tuple[float, ...]) -> tuple[Any, ...]:
    return *map(np.int32, integers), *map(np.float32, logarithm)


def _frames_per_block(n_fft: int) -> int:
    return _SAMPLES_PER_BLOCK // n_fft


@cache
def _kernel(source: str, name: str, device: int) -> Any:
    import cupy

    with cupy.cuda.Device(device):
        return cupy.RawKernel(source, name, options=OPTIONS).kernel


@cache
def _cupy_stream(stream: torch.cuda.Stream) -> Any:
    """Kept, because wrapping a stream takes longer than a launch."""
    import cupy

    with cupy.cuda.Device(stream.device_index):
        return cupy.cuda.Stream.from_external(stream)
