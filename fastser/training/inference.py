"""Class probabilities for a stream of clips of any length."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from fastser.models import ADoGT
from fastser.nn import Clips
from fastser.training.spectrograms import covering_windows
from fastser.training.store import Window, pack

_BATCH_FRAMES = 16_384

LatentSource = Callable[[ADoGT, Sequence[Window]], Clips | None]


@torch.no_grad()
def predict_clips(
    model: ADoGT,
    spectrograms: Iterable[tuple[int, Tensor]],
    latent: LatentSource = lambda model, windows: None,
) -> np.ndarray:
    """Return (clips, classes) probabilities, each clip's the mean over its windows.

    Only one batch is held at a time. It runs in float32, because in bfloat16 rounding would let a
    clip's batch show in its result.

    Args:
        spectrograms: Each clip's number, rising, with all its frames (frames, 129).
        latent: Gives the frozen encoder's output where that is already known.
    """
    if model.training:  # Walking the modules would add a tenth to the time of one clip.
        model.eval()
    device = next(model.parameters()).device
    owners, probabilities = [], []
    for windows in _batches(spectrograms):
        clips = pack(windows).to(device)
        probabilities.append(model(clips, latent=latent(model, windows)).logits.softmax(-1))
        owners += [window.clip for window in windows]
    _, firsts, counts = np.unique(owners, return_index=True, return_counts=True)
    return np.add.reduceat(torch.cat(probabilities).cpu().numpy(), firsts) / counts[:, None]


def _batches(spectrograms: Iterable[tuple[int, Tensor]]) -> Iterator[list[Window]]:
    batch, frames = [], 0
    for clip, spec in spectrograms:
        for window in covering_windows(len(spec)):
            batch.append(Window(clip, spec[window]))
            frames += len(batch[-1].spec)
            if frames >= _BATCH_FRAMES:
                yield batch
                batch, frames = [], 0
    if batch:
        yield batch
