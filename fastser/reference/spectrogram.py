"""The short-time spectrum in plain PyTorch."""

from typing import NamedTuple, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fastser.lengths import is_traced

Count = TypeVar("Count", int, Tensor)


class Analysis(NamedTuple):
    """How clips are cut into frames, and what is kept of each frame's spectrum.

    Attributes:
        hop_length: Samples from one frame to the next.
        padding: Samples added at both ends of a clip. Half the window centres the frames.
        reflect: Whether the padding mirrors the clip. Otherwise it is zeros.
        power: The exponent of the magnitude, or None for complex values.
        log_gain: Unless zero, values become `log_gain * ln(max(value + log_offset, log_floor))`.
            The offset or the floor must then be positive.
        onesided: Whether to drop the bins above n_fft // 2, which mirror those below.
    """

    hop_length: int
    padding: int = 0
    reflect: bool = False
    power: float | None = 2.0
    log_gain: float = 0.0
    log_offset: float = 0.0
    log_floor: float = 0.0
    onesided: bool = True


def count_frames(samples: Count, n_fft: int, analysis: Analysis) -> Count:
    """How many whole frames a clip of this length gives."""
    return (samples + (2 * analysis.padding - n_fft + analysis.hop_length)) // analysis.hop_length


def spectrogram(
    waves: Tensor,
    lengths: Tensor | None,
    window: Tensor,
    filterbank: Tensor | None,
    frames: int,
    analysis: Analysis,
) -> Tensor:
    """Window, transform and scale each frame of a batch of clips.

    Args:
        waves: (clips, samples).
        lengths: (clips,) samples in each clip, or None if all fill their rows.
        window: (n_fft,).
        filterbank: (n_fft // 2 + 1, bands), applied before the logarithm, or None.
        frames: Frames to return for each clip; those that it does not have are zero.

    Returns:
        (clips, frames, n_fft // 2 + 1 or bands).
    """
    n_fft = window.shape[0]
    padded = _pad(waves, lengths, analysis)
    if (
        analysis.power
        and analysis.onesided
        and torch.jit.is_tracing()
        and torch.onnx.is_in_onnx_export()
    ):
        spec = _magnitudes(padded, window, analysis.hop_length)
    else:
        spec = torch.stft(
            padded,
            n_fft,
            analysis.hop_length,
            window=window,
            center=False,
            onesided=analysis.onesided,
            return_complex=True,
        ).mT
    traced = is_traced()  # A graph must serve lengths on both sides of `frames`.
    spec = spec if traced else spec[:, :frames]
    if analysis.power is not None:
        spec = spec.abs() if analysis.power == 1 else spec.abs().pow(analysis.power)
    if filterbank is not None:
        spec = spec @ filterbank
    if analysis.log_gain:
        spec = analysis.log_gain * (spec + analysis.log_offset).clamp(min=analysis.log_floor).log()
    if lengths is not None:
        valid = count_frames(lengths, n_fft, analysis)
        past_end = torch.arange(spec.shape[1], device=spec.device) >= valid[:, None]
        spec = spec.masked_fill(past_end[..., None], 0)
    missing = frames - spec.shape[1]
    return F.pad(spec, (0, 0, 0, missing)) if traced or missing else spec


def _magnitudes(waves: Tensor, window: Tensor, hop_length: int) -> Tensor:
    """The transform's magnitudes as a convolution, since ONNX has no complex numbers."""
    waves_by_bin = np.fft.rfft(np.eye(int(window.shape[0]))).T
    basis = torch.from_numpy(np.concatenate([waves_by_bin.real, waves_by_bin.imag])).to(window)
    real, imaginary = F.conv1d(waves[:, None], (basis * window)[:, None], stride=hop_length).chunk(
        2, 1
    )
    return (real * real + imaginary * imaginary).sqrt().transpose(1, 2)


def _pad(waves: Tensor, lengths: Tensor | None, analysis: Analysis) -> Tensor:
    """Pad each clip at its own two ends, so that nothing past its length is ever used."""
    padding = analysis.padding
    if lengths is not None:
        positions = torch.arange(waves.shape[1], device=waves.device)
        waves = waves.masked_fill(positions >= lengths[:, None], 0)
    if padding == 0:
        return waves
    if lengths is None or not analysis.reflect:
        return F.pad(waves, (padding, padding), "reflect" if analysis.reflect else "constant")
    positions = torch.arange(-padding, waves.shape[1] + padding, device=waves.device).abs()
    mirrored = torch.minimum(positions, 2 * (lengths[:, None] - 1) - positions)
    return waves.gather(1, mirrored.clamp(0, waves.shape[1] - 1))
