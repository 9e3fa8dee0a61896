"""Class probabilities for a stream of clips of any length."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from fastser.methods.network.front_end import Heard, covering_windows
from fastser.methods.network.runtime import autocast
from fastser.models import ADoGT
from fastser.nn import Clips
from fastser.ops.backends import requested_backend, use_backend

_BATCH_FRAMES = 16_384
_BATCH_SLOTS = 256  # A GPU is idle under fewer.


@torch.no_grad()
def predict_clips(model: ADoGT, heard: Iterable[Heard]) -> np.ndarray:
    """Return (clips, classes) probabilities, each clip's the mean over its windows.

    Only one batch is held at a time. It runs in float32, and on a GPU in float16, which keeps as
    many bits as its TF32 products would. In bfloat16 a clip's batch would show in its result.
    """
    if model.training:  # Walking the modules would add a tenth to the time of one clip.
        model.eval()
    device = next(model.parameters()).device
    owners, probabilities = [], []
    for clips, windows in _batches(heard, device):
        specs, latents = zip(*windows, strict=True)
        batch = _joined(specs, device)
        given = {} if latents[0] is None else {"latent": _joined(latents, device)}
        with _quick_products(device):
            probabilities.append(model(batch, **given).logits.float().softmax(-1))
        owners += clips
    counts = np.bincount(owners)
    sums = np.add.reduceat(torch.cat(probabilities).cpu().numpy(), counts.cumsum() - counts)
    return sums / counts[:, None]


def _joined(clips: Sequence[torch.Tensor], device: torch.device) -> Clips:
    rows = clips[0] if len(clips) == 1 else torch.cat(list(clips))
    lengths = np.array([clip.shape[0] for clip in clips], np.int64)
    batch = Clips(rows, torch.from_numpy(lengths))
    return batch if rows.device == device else batch.to(device)


@contextmanager
def _quick_products(device: torch.device) -> Iterator[None]:
    if device.type != "cuda":
        with use_backend(requested_backend()):  # Or each op would read the environment.
            yield
        return
    # cuDNN's attention would plan for a third of a second at each new shape.
    attention = sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])
    with attention, autocast("float16", device):
        yield


def _batches(
    heard: Iterable[Heard], device: torch.device
) -> Iterator[tuple[list[int], list[Heard]]]:
    """Windows of at most 700 frames, after the number of the clip that each comes from."""
    clips, windows, frames = [], [], 0
    for clip, whole in enumerate(heard):
        for window in covering_windows(whole.spec.shape[0]):
            clips.append(clip)
            windows.append(whole.window(window))
            frames += windows[-1].spec.shape[0]
            if len(windows) == _BATCH_SLOTS if device.type == "cuda" else frames >= _BATCH_FRAMES:
                yield clips, windows
                clips, windows, frames = [], [], 0
    if windows:
        yield clips, windows
