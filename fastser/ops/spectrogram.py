"""The short-time spectrum of a batch of clips, and ADoGT's setting of it."""

import sys
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fastser.errors import InputError
from fastser.kernels.fft_plan import radices
from fastser.ops.dispatch import choose_backend, kernels_for
from fastser.ops.first_use import Draw, first_use
from fastser.ops.library import kernel_op
from fastser.ops.waveforms import as_lengths, as_waves, check_lengths, is_concrete, is_readable
from fastser.reference import spectrogram as reference
from fastser.reference.spectrogram import Analysis, count_frames

N_FFT = 256
HOP_LENGTH = 128
PAPER_FRAMES = 700
SCALES = {
    "log": Analysis(HOP_LENGTH, power=1.0, log_gain=1.0, log_offset=1e-6),
    "magnitude": Analysis(HOP_LENGTH, power=1.0),
    "power": Analysis(HOP_LENGTH, power=2.0),
}

MaxFrames = int | Literal["auto"] | None

_HAMMING = np.hamming(N_FFT).tolist()  # torch 2.5 cannot export an array.
_INTEGERS = (int, np.integer)
_MIN_BANDS = 4
_MAX_STEP = 2**30  # The kernels take the hop and the padding as 32-bit integers.


def _fake_launch(
    backend: str,
    waves: list[Tensor],
    lengths: Tensor | None,
    window: Tensor,
    filterbank: Tensor | None,
    frames: int,
    columns: int,
    *analysis: Any,
) -> Tensor:
    clips = waves[0].shape[0] if waves[0].ndim == 2 else len(waves)
    return window.new_empty(clips, frames, columns)


@kernel_op(_fake_launch)
def _spectrogram(
    backend: str,
    waves: list[Tensor],
    lengths: Tensor | None,
    window: Tensor,
    filterbank: Tensor | None,
    frames: int,
    columns: int,
    hop_length: int,
    padding: int,
    reflect: bool,
    power: int,
    logarithm: list[float],
) -> Tensor:
    _check_first_use(backend, window)
    # The kernels read by address, which needs unit strides and no pending negation.
    waves = [
        wave if wave.stride(-1) == 1 and not wave.is_neg() else wave.resolve_neg().contiguous()
        for wave in waves
    ]
    return kernels_for("spectrogram", backend).spectrogram(
        waves,
        lengths,
        window.contiguous(),
        None if filterbank is None else filterbank.contiguous(),
        frames,
        columns,
        (hop_length, padding, int(reflect), power),
        tuple(logarithm),
    )


def analyse(
    waves: list[Tensor],
    window: Tensor,
    analysis: Analysis,
    filterbank: Tensor | None = None,
    lengths: Tensor | None = None,
    frames: int | None = None,
) -> Tensor:
    """The general short-time spectrum, on a fused kernel where there is one for its settings.

    Args:
        waves: One (clips, samples) batch, or a (samples,) tensor for each clip.
        window: (n_fft,), in the samples' precision and on their device.
        filterbank: (n_fft // 2 + 1, bands), applied before any logarithm.
        lengths: (clips,) int64, the samples in each clip. A list of clips needs it.
        frames: Frames to return for each clip; by default all that the widest row has.

    Returns:
        (clips, frames, n_fft // 2 + 1 or bands), zero past each clip's own frames.
    """
    n_fft = window.shape[0]
    bins = n_fft // 2 + 1
    if not isinstance(analysis.hop_length, _INTEGERS) or analysis.hop_length < 1:
        raise InputError(f"hop_length must be a positive integer, not {analysis.hop_length!r}")
    if filterbank is not None and (filterbank.ndim != 2 or filterbank.shape[0] != bins):
        raise InputError(f"the filterbank must be ({bins}, bands), not {tuple(filterbank.shape)}")
    bands = None if filterbank is None else filterbank.shape[1]
    plan = (_plan if torch.compiler.is_compiling() else _kept_plan)(int(n_fft), bands, analysis)
    check_lengths(waves, lengths, plan.shortest)
    if frames is None:
        frames = count_frames(max([wave.shape[-1] for wave in waves]), n_fft, analysis)

    device = waves[0].device
    uncovered = _uncovered_input(waves, window, filterbank) or plan.uncovered
    backend = choose_backend("spectrogram", device, ("numba", "cupy"), uncovered)
    if backend == "reference":
        lengths = None if lengths is None else lengths.to(device, non_blocking=lengths.is_cpu)
        batch = waves[0] if waves[0].ndim == 2 else pad_sequence(waves, batch_first=True)
        return reference.spectrogram(batch, lengths, window, filterbank, frames, analysis)

    spec = _spectrogram(backend, waves, lengths, window, filterbank, frames, *plan.settings)
    return torch.view_as_complex(spec.unflatten(2, (bins, 2))) if analysis.power is None else spec


def spectrogram(
    waves: Any,
    lengths: Tensor | Sequence[int] | None = None,
    scale: str = "log",
    max_frames: MaxFrames = "auto",
) -> tuple[Any, Any]:
    """ADoGT's front end: a symmetric Hamming window of 256 samples, a hop of 128, no centring.

    A NaN or infinite sample in a returned frame is an error, and so is a length out of range.
    But the call never waits for a GPU: there, as under `torch.compile`, such samples give NaN
    frames, and `lengths` that cannot be read on the host are clamped instead of checked.

    Args:
        waves: Mono 16 kHz audio, (clips, samples) or a list of (samples,) clips, as tensors, NumPy
            or CuPy arrays. Integers are scaled as in a PCM file. A clip needs 256 samples.
        lengths: (clips,) the samples in each row of a padded batch. The padding is never read.
        scale: "log" for `ln(magnitude + 1e-6)`, "magnitude" or "power".
        max_frames: Cut or pad each clip to this many frames. None keeps all that the widest
            row has. So does "auto", which also pads to at least the paper's 700 frames (5.6 s).

    Returns:
        spec: (clips, frames, 129), zero past each clip's frames. It is float32 unless `waves`
            is a float64 tensor; that, like a waveform that needs gradients, runs in plain PyTorch.
        frames: (clips,) int64, on the host unless `lengths` is on a GPU.
        CuPy input gives CuPy results, computed on CuPy's current stream.
    """
    if scale not in SCALES:
        raise InputError(f"scale must be one of {', '.join(SCALES)}, not {scale!r}")
    is_count = isinstance(max_frames, _INTEGERS) and max_frames >= 1
    if not is_count and max_frames not in (None, "auto"):
        raise InputError(f"max_frames must be a positive integer or None, not {max_frames!r}")
    first = waves[0] if isinstance(waves, (list, tuple)) and waves else waves
    if not isinstance(first, Tensor) and hasattr(first, "__cuda_array_interface__"):
        return _on_cupy_stream(first.device, waves, lengths, scale, max_frames)
    return _front_end(waves, lengths, SCALES[scale], max_frames)


@first_use("spectrogram")
def _check_first_use(draw: Draw) -> tuple[Tensor, Tensor]:
    waves, lengths = draw(2, 5000, grad=False), torch.tensor([5000, 1111])
    window, filterbank = draw(400, grad=False), draw(201, 8, grad=False).abs()
    mel = analyse([waves], window, Analysis(160, 200, reflect=True), filterbank, lengths)
    return spectrogram(waves, lengths, max_frames=40)[0], mel


def _front_end(
    audio: Any, given_lengths: Any, analysis: Analysis, max_frames: MaxFrames
) -> tuple[Tensor, Tensor]:
    waves = as_waves(audio)
    lengths = as_lengths(given_lengths, waves)
    window = _window_for(waves[0])
    widest: Any = count_frames(max([wave.shape[-1] for wave in waves]), N_FFT, analysis)
    # In a trace a size is a tensor, and `max` or `min` would fix the example's choice for good.
    tracing = torch.jit.is_tracing()
    if max_frames == "auto":
        frames = widest.clamp(min=PAPER_FRAMES) if tracing else max(widest, PAPER_FRAMES)
    else:
        frames = max_frames and int(max_frames)
    spec = analyse(waves, window, analysis, None, lengths, frames)
    if is_readable(spec):
        _check_finite(spec)
    most = widest.clamp(max=spec.shape[1]) if tracing else min(widest, spec.shape[1])
    if lengths is None:
        return spec, torch.full(spec.shape[:1], most, device="cpu")
    return spec, count_frames(lengths, N_FFT, analysis).clamp(0, most)


def _on_cupy_stream(
    device: Any, waves: Any, lengths: Any, scale: str, max_frames: MaxFrames
) -> tuple[Any, Any]:
    cupy = sys.modules["cupy"]
    with device:
        address = cupy.cuda.get_current_stream().ptr
        stream = torch.cuda.get_stream_from_external(address, device.id)
        with torch.cuda.stream(stream):
            spec, frames = _front_end(waves, lengths, SCALES[scale], max_frames)
            frames = frames.to(spec.device, non_blocking=True)
            return cupy.from_dlpack(spec), cupy.from_dlpack(frames)


class _Plan(NamedTuple):
    """What follows from a call's settings alone."""

    shortest: int
    uncovered: str | None
    settings: tuple[int, int, int, bool, int, list[float]]  # The last arguments of `_spectrogram`.


def _plan(n_fft: int, bands: int | None, analysis: Analysis) -> _Plan:
    hop_length, padding, reflect, power, log_gain, log_offset, log_floor, _ = analysis
    bins = n_fft // 2 + 1
    columns = 2 * bins if power is None else bins if bands is None else bands
    logarithm = [float(log_gain), float(log_offset), float(log_floor)]
    exponent = int(power) if power in (1, 2) else 0
    return _Plan(
        max(n_fft - 2 * padding, padding + 1 if reflect else 0),
        _uncovered_settings(n_fft, bands, analysis),
        (columns, int(hop_length), int(padding), bool(reflect), exponent, logarithm),
    )


_kept_plan = lru_cache(maxsize=64)(_plan)


def _uncovered_input(waves: list[Tensor], window: Tensor, filterbank: Tensor | None) -> str | None:
    """What, if anything, puts these tensors outside the kernels' range."""
    tracks_gradients, device = torch.is_grad_enabled(), window.device
    for tensor in [window, *waves] if filterbank is None else [window, filterbank, *waves]:
        if tensor.dtype != torch.float32:
            return f"{tensor.dtype} input"
        if tensor.device != device:
            return "inputs on different devices"
        if tracks_gradients and tensor.requires_grad:
            return "input that needs gradients"
    return "an empty batch" if waves[0].numel() == 0 else None


def _uncovered_settings(n_fft: int, bands: int | None, analysis: Analysis) -> str | None:
    if radices(n_fft) is None:
        return f"n_fft={n_fft}"
    if not analysis.onesided:
        return "a two-sided spectrum"
    if max(analysis.hop_length, analysis.padding) > _MAX_STEP:
        return "a hop or padding this large"
    if analysis.power is None:
        return "scaled complex values" if bands is not None or analysis.log_gain else None
    if analysis.power not in (1, 2):
        return f"power={analysis.power}"
    if bands is not None and bands < _MIN_BANDS:
        return f"fewer than {_MIN_BANDS} bands"
    return None


def _check_finite(spec: Tensor) -> None:
    # Every sample of a frame is a term of its first bin, so that bin speaks for them all.
    first_bins = spec.numpy(force=True)[:, :, 0]
    if not first_bins.max() < np.inf:
        clip, frame = np.argwhere(~np.isfinite(first_bins))[0]
        raise InputError(
            f"clip {clip} has a NaN or infinite sample, or one too large to square, "
            f"between samples {frame * HOP_LENGTH} and {frame * HOP_LENGTH + N_FFT}"
        )


def _window_for(waves: Tensor) -> Tensor:
    if is_concrete(waves) and not torch.jit.is_tracing():  # A repeated trace must be the same.
        return _cached_window(waves.dtype, waves.device)
    if waves.is_cuda:  # A graph should not copy from the host.
        exact = torch.hamming_window(N_FFT, False, dtype=torch.float64, device=waves.device)
        return exact.to(waves.dtype)
    return torch.tensor(_HAMMING, dtype=torch.float64, device="cpu").to(waves.device, waves.dtype)


@cache
@torch.inference_mode(False)  # Or it could not take part in a later backward pass.
def _cached_window(dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.tensor(_HAMMING, dtype=torch.float64, device="cpu").to(device, dtype)
