"""Finding speech, on synthetic voices and, where they are at hand, on real ones."""

import os
import subprocess
import sys
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.degradations import DEGRADATIONS, RATE, between_noise, call, non_speech
from fastser.data.coding import as_if_coded
from fastser.data.pieces import find_pieces, speech_table, with_degraded_copies
from fastser.data.samples import Samples
from fastser.data.sources import gather_audio
from fastser.data.speech import _utterances, find_speech
from fastser.data.synthetic import Voice, synthesise_clip
from fastser.data.voice import FRAME, VoiceDetector


def voice(seconds=1.5, pitch=150, seed=0):
    return synthesise_clip("anger", Voice(pitch), seconds, np.random.default_rng(seed))


def spans(*channels):
    return find_speech(Samples([np.stack(channels, dtype=np.float32)]))


def pieces(waveform):
    [found] = find_pieces(gather_audio([waveform], RATE))
    return [piece.read() for piece in found.result]


def test_the_detector_gives_the_makers_probabilities_in_blocks_of_any_size():
    waveform = between_noise(voice(), 1e-3)[: 100 * FRAME]
    detect = VoiceDetector()
    found = np.concatenate([detect(block) for block in np.split(waveform, [FRAME, 40 * FRAME])])
    threads = torch.get_num_threads()
    from silero_vad import load_silero_vad

    torch.set_num_threads(threads)
    expected = load_silero_vad().audio_forward(torch.tensor(waveform)[None], RATE)[0]
    assert found.min() < 0.1 and found.max() > 0.9
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_finding_speech_imports_no_torch_and_so_leaves_its_threads_alone():
    code = (
        "import sys, numpy; from fastser.data import samples, speech;"
        "speech.find_speech(samples.Samples([numpy.ones((1, 9000), 'f')]));"
        "assert not {'torch', 'silero_vad'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("name", non_speech())
def test_other_sounds_are_not_speech(name):
    assert not spans(non_speech()[name])


@pytest.mark.parametrize("samples", [1, 511, 513])
def test_a_scrap_is_not_speech(samples):
    assert not spans(voice()[4000 : 4000 + samples])
    assert not spans(voice()[4000 : 4000 + samples], voice()[:samples])


@settings(max_examples=10)
@given(st.floats(-3, 25), st.floats(-0.2, 0.2))
def test_gain_and_offset_change_nothing(exponent, offset):
    [expected], [found] = pieces(voice()), pieces((voice() + offset) * 10**exponent)
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("noise", [0, 1e-4])
def test_the_ends_are_left_out(noise):
    [span] = spans(between_noise(voice(), noise))
    assert (span.start / RATE, span.end / RATE) == pytest.approx((1, 2.5), abs=0.06)


@given(st.integers(5, 2000), st.integers(0, 9))
def test_speech_without_pauses_is_cut_up_and_none_is_lost(frames, seed):
    power = np.random.default_rng(seed).lognormal(size=frames)
    starts, ends = np.array(list(_utterances(np.ones(frames), power))).T
    assert [0, *ends] == [*starts, frames]
    assert min(frames, 31) <= min(ends - starts) and max(ends - starts) * FRAME <= 5 * RATE


def test_the_telephones_band_is_recognised():
    narrow = {name for name, change in DEGRADATIONS.items() if spans(change(voice()))[0].telephone}
    assert narrow == {"Resampled to 8 kHz", "Telephone, G.711", "Telephone, GSM 6.10"}


@pytest.mark.parametrize("gain", [1, 0.2])
def test_talkers_stay_apart_and_their_leaks_are_not_heard(gain):
    clips = [voice(pitch=(120, 220)[turn % 2], seed=turn) for turn in range(4)]
    audio, turns = call(clips, np.random.default_rng(0))
    found = spans(audio[0], gain * audio[1])
    places = [(span.channel, span.start / RATE, span.end / RATE) for span in found]
    np.testing.assert_allclose(places, turns, atol=0.2)


def test_talkers_who_speak_at_once_stay_apart():
    found = spans(voice(3), np.r_[np.zeros(RATE), voice(2, 220, seed=1)])
    assert [span.channel for span in found] == [0, 1]


@pytest.mark.parametrize("gain", [1, 0.3, -1, 0])
def test_one_talker_on_two_channels_is_heard_once_as_if_alone(gain):
    [expected], [found] = pieces(voice()), pieces(np.stack([voice(), gain * voice()]))
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("hiss", [0, 1e-4])
def test_a_channel_without_a_talker_hides_no_soft_speech(hiss):
    talker = np.r_[voice(), np.zeros(4 * RATE), 0.05 * voice(seed=1)]
    idle = np.random.default_rng(0).normal(0, hiss, len(talker))
    found, alone = ([span[:2] for span in spans(talker, *other)] for other in ([idle], []))
    assert found == alone and len(alone) == 2


def test_two_microphones_on_one_talker_are_joined():
    [span] = spans(voice(), 0.5 * np.roll(voice(), 25) + 0.2 * np.roll(voice(), 400))
    assert span.channel is None


def test_opposite_phase_is_not_silence_to_the_audit():
    [recording] = gather_audio([np.stack([voice(), -voice()])], RATE)
    np.testing.assert_array_equal(recording.read(), voice())


def test_memory_does_not_follow_the_length():
    block, peaks = np.r_[voice(2), np.zeros(8 * RATE, "f")][None], []
    spans(block[0])
    for blocks in (15, 60):
        tracemalloc.start()
        assert len(find_speech(Samples(block for _ in range(blocks)))) == blocks
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 45 * block.nbytes / 20


@pytest.mark.skipif("FASTSER_CORPORA" not in os.environ, reason="needs real recordings")
@pytest.mark.parametrize("corpus", ["emodb", "nemo", "tess"])
def test_real_voices_are_found_in_the_full_band(corpus):
    recordings = gather_audio(Path(os.environ["FASTSER_CORPORA"], corpus))[::10]
    for clip in find_pieces(recordings):
        assert clip.result and not clip.result[0].span.telephone


def test_degraded_copies_keep_their_labels_and_differ_in_sound_and_in_the_cache(tmp_path):
    soundfile.write(tmp_path / "a.wav", voice(), RATE)
    table = with_degraded_copies(
        speech_table(pd.DataFrame({"path": [tmp_path / "a.wav"], "label": 3}))
    )
    plain, *copies = (piece.read() for piece in table["recording"])
    assert list(table["label"]) == [3] * 3 and len({p.key for p in table["recording"]}) == 3
    for copy in copies:
        assert 0.5 < np.corrcoef(plain, copy)[0, 1] < 0.999


@pytest.mark.parametrize("length", [2560, 9001])
def test_coding_that_drops_nothing_gives_the_sound_back(length):
    lenient = SimpleNamespace(uniform=lambda low, _: 0 if low < 1 else 400, integers=max)
    waveform = voice()[:length].astype(np.float32)
    np.testing.assert_allclose(as_if_coded(waveform, lenient), waveform, atol=1e-6)
