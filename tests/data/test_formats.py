import io
import sys
import tracemalloc

import numpy as np
import pytest
import soundfile

from fastser.data import formats
from fastser.data.audio import count_channels, read_audio, stream_audio
from fastser.errors import InputError
from tests.data.media import AMR, CODECS, Pipe, encode, sweep


def pitch(waveform):
    return np.abs(np.fft.rfft(waveform, 16000)).argmax()


def written(waveform, rate, container, subtype=None, **options):
    soundfile.write(file := io.BytesIO(), waveform, rate, subtype, format=container, **options)
    return file.getvalue()


@pytest.mark.parametrize("extension", CODECS)
def test_what_libsndfile_cannot_read_is_decoded_whatever_its_name(tmp_path, capfd, extension):
    path = encode(str(tmp_path / "a.mp3"), *CODECS[extension])
    whole = read_audio(path)
    assert abs(len(whole) - 96000) < 2400
    assert abs(pitch(whole[80000:84000]) - 610) < 15
    for start in (1, 5):
        stretch = read_audio(f"{path}#t={start},{start + 0.25}")
        assert len(stretch) == 4000
        assert abs(pitch(stretch) - pitch(whole[start * 16000 :][:4000])) <= 2
    with pytest.raises(InputError, match=r"ends at [56]\.\d\d s"):
        read_audio(f"{path}#t=50,51")
    assert capfd.readouterr().err == ""


def test_a_tag_that_is_not_utf_8_is_no_fault(tmp_path):
    clean = encode(io.BytesIO(), *CODECS["m4a"]).getvalue()
    assert clean.count(b"SoundHandler") == 1
    (tmp_path / "clean.m4a").write_bytes(clean)
    (tmp_path / "a.m4a").write_bytes(
        clean.replace(b"SoundHandler", "Tonspur Köln".encode("cp1252"))
    )
    assert np.array_equal(read_audio(tmp_path / "a.m4a"), read_audio(tmp_path / "clean.m4a"))


@pytest.mark.parametrize("first", [b"\x7c", b"\x44" + bytes(5)], ids=["no data", "comfort noise"])
def test_a_pause_in_amr_keeps_its_length(tmp_path, first):
    """A telephone sends no speech frames while its talker is silent."""
    (tmp_path / "a.amr").write_bytes(AMR + first + b"\x7c" * 49 + AMR.removeprefix(b"#!AMR\n"))
    waveform = read_audio(tmp_path / "a.amr")
    assert len(waveform) == 48000
    assert min(waveform[:16000].std(), waveform[32000:].std()) > 0.01
    if first == b"\x7c":
        assert np.abs(waveform[28000:31000]).max() < 1e-6


def test_a_film_may_outlast_its_sound(tmp_path):
    path = encode(str(tmp_path / "a.mkv"), *CODECS["mka"], seconds=2, video_seconds=5)
    np.testing.assert_allclose(read_audio(path), sweep(16000, 2), atol=1e-4)


@pytest.mark.parametrize("extension", ["m4a", "mp4", "webm", "mka", "wma", "wav", "wv"])
def test_a_container_that_was_cut_short_is_refused(tmp_path, extension):
    options = {"movflags": "faststart"} if extension == "mp4" else {}
    path = tmp_path / f"a.{extension}"
    encode(str(path), *CODECS[extension], **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match="cut short"):
        read_audio(path)


def test_a_playlist_is_not_followed(tmp_path):
    soundfile.write(tmp_path / "b.wav", sweep(16000), 16000)
    (tmp_path / "a.wav").write_text("ffconcat version 1.0\nfile b.wav\n")
    with pytest.raises(InputError, match="not readable"):
        read_audio(tmp_path / "a.wav")


@pytest.mark.parametrize(
    ("container", "codec", "options"),
    [
        ("flac", "flac", {}),
        ("wav", "pcm_s16le", {"rf64": "always"}),
        ("wav", "pcm_s16le", {}),
        ("w64", "pcm_s16le", {}),
        ("au", "pcm_s16be", {}),
        ("aiff", "pcm_s16be", {}),
        ("matroska", "flac", {}),
    ],
)
def test_a_file_that_was_written_to_a_pipe_is_read_to_its_end(tmp_path, container, codec, options):
    path = tmp_path / "a.wav"
    path.write_bytes(encode(Pipe(), container, codec, 16000, **options).getvalue())
    np.testing.assert_allclose(read_audio(path), sweep(16000), atol=1e-4)
    np.testing.assert_allclose(read_audio(f"{path}#t=4.5,5"), sweep(16000)[72000:80000], atol=1e-4)


@pytest.mark.parametrize("second_rate", [16000, 48000])
@pytest.mark.parametrize("tag", [b"", b"ID3\3\0\0\0\0\2\1" + bytes(257)], ids=["bare", "tagged"])
@pytest.mark.parametrize(
    "form", [("MP3",), ("OGG", "VORBIS"), ("OGG", "OPUS"), ("FLAC",)], ids=lambda form: form[-1]
)
def test_files_joined_by_cat_are_both_read(tmp_path, capfd, form, tag, second_rate):
    tag = tag if form == ("MP3",) else b""
    second = np.stack([sweep(second_rate, 2)] * (second_rate // 16000 // 2 + 1), axis=1)
    path = tmp_path / "a.wav"
    path.write_bytes(
        tag + written(sweep(16000, 3), 16000, *form) + tag + written(second, second_rate, *form)
    )
    whole = read_audio(path)
    assert 0 <= len(whole) - 80000 <= (4000 if form == ("MP3",) else 0)
    assert abs(pitch(whole[64000:68000]) - 290) < 20
    assert abs(pitch(read_audio(f"{path}#t=4,4.25")) - 290) < 20
    assert {len(block) for block in stream_audio(path)} == {1}
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("subtype", ["GSM610", "G721_32", "IMA_ADPCM", "MS_ADPCM"])
def test_a_stretch_of_a_telephone_codec_is_that_second(tmp_path, subtype):
    soundfile.write(tmp_path / "call.wav", sweep(16000), 16000, subtype)
    whole = read_audio(tmp_path / "call.wav")
    np.testing.assert_array_equal(read_audio(tmp_path / "call.wav#t=1,2"), whole[16000:32000])


def test_stretches_of_an_mp3_are_exact_and_print_nothing(tmp_path, capfd, monkeypatch):
    monkeypatch.setattr(formats, "_BLOCK_SAMPLES", 10_000)
    noise = np.random.default_rng(0).normal(0, 0.1, 192_000) * sweep(16000, 12) ** 2
    soundfile.write(tmp_path / "a.mp3", noise, 16000)
    whole = read_audio(tmp_path / "a.mp3")
    for start in range(12):
        stretch = read_audio(tmp_path / f"a.mp3#t={start},{start + 1}")
        np.testing.assert_allclose(stretch, whole[16000 * start :][:16000], atol=1e-5)
    assert capfd.readouterr().err == ""


def test_channels_stay_apart_or_are_picked(tmp_path):
    path = tmp_path / "call.wav"
    soundfile.write(path, np.stack([sweep(8000), -0.5 * sweep(8000)], axis=1), 8000, "FLOAT")
    left, right = np.concatenate(list(stream_audio(path)), axis=1)
    np.testing.assert_allclose(left[800:-800], sweep(16000)[800:-800], atol=1e-4)
    np.testing.assert_allclose(read_audio(f"{path}#channel=1"), right, atol=1e-6)
    picked = read_audio(f"{path}#t=1,2&channel=1")
    np.testing.assert_allclose(picked[800:-800], -0.5 * left[16800:31200], atol=1e-4)
    assert count_channels(path) == 2
    with pytest.raises(InputError, match=r"channel=2: has 2 channel.*from 0"):
        read_audio(f"{path}#channel=2")


def test_streaming_holds_one_block_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "_BLOCK_SAMPLES", 10_000)
    soundfile.write(tmp_path / "a.wav", np.zeros((1_000_000, 2), np.int16), 8000)
    read_audio(tmp_path / "a.wav#t=0,1")  # Imports are not part of it.
    tracemalloc.start()
    samples = sum(block.shape[1] for block in stream_audio(tmp_path / "a.wav"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert samples == 2_000_000
    assert peak < 1_000_000


@pytest.mark.parametrize("container", ["WAV", "FLAC", "OGG", "MP3", "m4a"])
def test_open_files_and_pipes_give_what_a_path_does(tmp_path, monkeypatch, container):
    path = tmp_path / "a"
    if container in CODECS:
        encode(str(path), *CODECS[container], seconds=1)
    else:
        path.write_bytes(written(sweep(8000, 1), 8000, container))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(Pipe(path.read_bytes())))
    with path.open("rb") as file:
        for source in (
            file,
            file,
            io.BytesIO(path.read_bytes()),
            Pipe(path.read_bytes()),
            "-",
            "-",
        ):
            np.testing.assert_array_equal(read_audio(source), read_audio(path))
    with path.open() as text, pytest.raises(InputError, match="binary mode"):
        read_audio(text)
