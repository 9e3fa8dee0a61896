"""The spectrogram and mel drop-ins at every common size, against torch, SciPy and librosa."""

from functools import partial

import pytest

from fastser.diagnostics.contest import Contest
from fastser.diagnostics.ops.spectrogram import drop_in_entrants


def eager_entrants(*settings):
    """Compiling a peer for each of these contests would take minutes."""
    entrants = drop_in_entrants(*settings)
    del entrants["torch.compile"]
    return entrants


@pytest.mark.parametrize("n_fft", [256, 400, 512, 800, 1024, 2048])
@pytest.mark.parametrize("transform", ["Spectrogram", "MelSpectrogram"])
@pytest.mark.parametrize(
    ("size", "clips", "samples", "target"),
    [("32 clips of 3 s", 32, 48_000, 2), ("one clip of 1 s", 1, 16_000, 1)],
    ids=["batch", "short"],
)
def test_drop_in(race, n_fft, transform, size, clips, samples, target):
    entrants = partial(eager_entrants, n_fft, transform == "MelSpectrogram", clips, samples)
    name = f"{transform} drop-in, n_fft {n_fft}, {size}"
    race(Contest(name, entrants, speedup_target=target, passes=1))
