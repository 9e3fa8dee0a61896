"""The spectrogram in one pass: each block of `LANES` frames goes from samples to output in cache.

    work        (n_fft, LANES)     the block's frames, then their transform
    levels      (columns, LANES)   bins, bands, or interleaved real and imaginary parts
    out         (clips, frames, columns)

Clips are passed by address, so that neither a list nor a strided batch is copied.
"""

from typing import Any

import numba
import numpy as np
import torch
from numba.core import types
from numba.extending import intrinsic
from numpy.typing import NDArray
from torch import Tensor

from fastser.kernels.numba.elementary import log, maximum, sqrt
from fastser.kernels.numba.fft import (
    Floats,
    Plan,
    lane_rows,
    load_frames,
    make_plan,
    read_bins,
    read_power,
    transform,
)
from fastser.kernels.numba.filterbank import Bands, apply_bands, find_bands
from fastser.kernels.numba.jit import inline, kernel
from fastser.kernels.numba.simd import LANES, load, store
from fastser.kernels.numba.threads import run_parallel
from fastser.kernels.numba.transpose import STRIP, store_strip

_SAMPLES_PER_THREAD = 2**16
_NO_BANDS = (np.empty((2, 0), np.int32), np.empty(0, np.float32))


@intrinsic
def _float_pointer(_: Any, address: Any) -> Any:
    pointer = types.CPointer(types.float32)
    return pointer(address), lambda context, builder, signature, args: builder.inttoptr(
        args[0], context.get_value_type(pointer)
    )


@inline
def _copy_padded(
    frame: Floats, offset: int, size: int, samples: Floats, start: int, reflect: bool
) -> None:
    """Copy `size` samples from `start` on, which may lie outside the clip, to `frame[offset:]`."""
    length = samples.shape[0]
    n = 0
    while n < size:
        index = start + n
        if 0 <= index <= length - LANES and n + LANES <= size:
            store(frame, offset + n, load(samples, index))
            n += LANES
        else:
            if reflect:
                index = -index if index < 0 else min(index, 2 * (length - 1) - index)
            frame[offset + n] = samples[index] if 0 <= index < length else np.float32(0)
            n += 1


@inline
def _write_block(out: Floats, start: int, columns: int, count: int, levels: Floats) -> None:
    for strip in range((columns + STRIP - 1) // STRIP):
        k = min(strip * STRIP, columns - STRIP)
        a, b = load(levels, (k, 0)), load(levels, (k + 1, 0))
        c, d = load(levels, (k + 2, 0)), load(levels, (k + 3, 0))
        store_strip(out, start + k, columns, count, (a, b, c, d))


@kernel
def _analyse_share(
    start: int,
    stop: int,
    clips: NDArray[np.int64],
    window: Floats,
    plan: Plan,
    bands: Bands,
    framing: tuple[int, int, int, int],
    logarithm: tuple[float, float, float],
    shape: tuple[int, int],
    out: Floats,
    work: Floats,
    spectrum: Floats,
    banded: Floats,
    edge: Floats,
) -> None:
    """Do the blocks whose place in the running total of costs lies between `start` and `stop`."""
    hop, padding, reflect, power = framing
    gain, offset, floor = logarithm
    out_frames, columns = shape
    n_fft = window.shape[0]
    points = n_fft // 2
    place = 0
    for clip in range(clips.shape[1]):
        length, frames = clips[1, clip], clips[2, clip]
        samples = numba.carray(_float_pointer(clips[0, clip]), length)
        first_block = max(0, start - place + LANES - 1) // LANES
        for frame in range(first_block * LANES, min(frames, stop - place), LANES):
            count = min(LANES, frames - frame)
            source, first, stride = samples, frame * hop - padding, hop
            if first < 0 or first + (count - 1) * hop + n_fft > length:
                stride = min(hop, n_fft)
                for lane in range(count):
                    shared = n_fft - stride if lane else 0
                    _copy_padded(
                        edge,
                        lane * stride + shared,
                        n_fft - shared,
                        samples,
                        first + lane * hop + shared,
                        reflect,
                    )
                source, first = edge, 0
            load_frames(work, source, first, stride, count, window)
            transform(work, plan)

            levels = spectrum
            if power == 0:
                for k in range(points // 2 + 1):
                    low_re, low_im, high_re, high_im = read_bins(work, plan, k)
                    store(levels, (2 * k, 0), low_re)
                    store(levels, (2 * k + 1, 0), low_im)
                    store(levels, (2 * (points - k), 0), high_re)
                    store(levels, (2 * (points - k) + 1, 0), high_im)
            else:
                read_power(work, plan, levels)
            if power == 1:
                for k in range(points + 1):
                    store(levels, (k, 0), sqrt(load(levels, (k, 0))))
            if bands[0].shape[1]:
                apply_bands(levels, bands, banded)
                levels = banded
            if gain:
                for k in range(columns):
                    store(levels, (k, 0), log(maximum(load(levels, (k, 0)) + offset, floor)) * gain)
            _write_block(out, (clip * out_frames + frame) * columns, columns, count, levels)

        if start <= place + frames < stop:
            for index in range(
                (clip * out_frames + frames) * columns, (clip + 1) * out_frames * columns
            ):
                out[np.uint64(index)] = 0
        place += clips[3, clip]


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
    n_fft = window.shape[0]
    hop_length, padding = framing[:2]
    if waves[0].ndim == 2:
        batch = waves[0]
        table = np.empty((4, batch.shape[0]), np.int64)
        table[0] = batch.data_ptr() + 4 * batch.stride(0) * np.arange(batch.shape[0])
        table[1] = batch.shape[1] if lengths is None else lengths.numpy().clip(0, batch.shape[1])
    else:
        table = np.empty((4, len(waves)), np.int64)
        table[:2] = [clip.data_ptr() for clip in waves], [clip.shape[0] for clip in waves]
    table[2] = np.minimum(
        np.maximum((table[1] + (2 * padding - n_fft + hop_length)) // hop_length, 0), frames
    )
    table[3] = table[2] + (frames - table[2]) // 4 + 1
    out = np.empty((table.shape[1], frames, columns), np.float32)
    bands = _NO_BANDS if filterbank is None else find_bands(filterbank.numpy())
    arguments = (
        table,
        window.numpy(),
        make_plan(n_fft),
        bands,
        framing,
        logarithm,
        (frames, columns),
        out.reshape(-1),
    )

    def analyse(start: int, stop: int) -> None:
        _analyse_share(
            start,
            stop,
            *arguments,
            lane_rows(n_fft),
            lane_rows(n_fft + 2),
            lane_rows(columns),
            lane_rows(n_fft).reshape(-1),
        )

    run_parallel(analyse, int(table[3].sum()), grain=_SAMPLES_PER_THREAD // n_fft)
    return torch.from_numpy(out)
