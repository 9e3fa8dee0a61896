import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fastser.methods.network import front_end

DECIBEL = math.log(10) / 20
SILENCE = math.log(1e-6)


def condition(spec):
    [speech], [(start, end)] = front_end.conditioned(spec[None], torch.tensor([len(spec)]))
    return speech[start:end]


def speech(frames, seed=0):
    """Log magnitudes within 20 dB of each other, so that none is silent or under the floor."""
    return 20 * DECIBEL * torch.rand(frames, 129, generator=torch.Generator().manual_seed(seed))


def silence(frames):
    return torch.full((frames, 129), SILENCE)


@given(st.integers(8, 200), st.integers(0, 50), st.integers(0, 50), st.integers(0, 99))
def test_above_the_floor_silent_ends_the_gain_and_the_channel_change_nothing(
    frames, before, after, seed
):
    clean = speech(frames, seed)
    channel = speech(1, seed + 1) - 5
    recorded = torch.cat([silence(before), clean + channel, silence(after)])
    torch.testing.assert_close(condition(recorded), clean - clean.mean(0))


def test_a_pause_stays_and_its_depth_below_the_floor_does_not_matter():
    quiet, digital = (
        condition(torch.cat([speech(20), torch.full((10, 129), level), speech(20, 1)]))
        for level in (-40 * DECIBEL, SILENCE)
    )
    assert len(quiet) == 50
    assert torch.equal(quiet, digital)


def test_a_bang_does_not_turn_speech_into_silence():
    spec = speech(100)
    spec[50:54] += 60 * DECIBEL
    torch.testing.assert_close(condition(spec), spec - spec.mean(0))


@pytest.mark.parametrize("place", [0, 4, 9])
def test_the_shortest_sound_still_gives_the_network_its_eight_frames(place):
    spec = silence(10)
    spec[place] = 0
    conditioned = condition(spec)
    assert len(conditioned) == 8
    assert conditioned.max() > 0


def test_silence_is_finite_and_the_input_is_left_alone():
    spec = silence(30)
    assert torch.equal(condition(spec), torch.zeros(30, 129))
    assert torch.equal(spec, silence(30))


@pytest.mark.parametrize("conditioning", [False, True])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_batch_gives_each_clip_its_own_spectrogram(device, conditioning):
    rng = np.random.default_rng(0)
    sizes = [(1200, 0), (9000, 2000), (3000, 700)]
    waves = [np.pad(rng.normal(size=size), pad).astype("f") / (1 + pad) for size, pad in sizes]

    def hear(batch, device):
        heard = front_end._hear([], batch, conditioning, torch.device(device), encoder=None)
        return [clip.spec for clip in heard]

    alone, together = [hear([wave], "cpu")[0] for wave in waves], hear(waves, device)
    torch.testing.assert_close(together, alone, check_device=False, rtol=0, atol=5e-3)


@given(st.integers(8, 200), st.floats(0.1, 20), st.integers(0, 99))
def test_one_clip_on_the_host_is_conditioned_as_in_a_batch(frames, spread, seed):
    generator = torch.Generator().manual_seed(seed)
    spec = 5 * speech(frames, seed) + spread * torch.randn(frames, 1, generator=generator)
    expected = condition(spec)
    torch.testing.assert_close(front_end.conditioned_in_place(spec.numpy()), expected.numpy())
