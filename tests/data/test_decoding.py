import shutil

import numpy as np
import pandas as pd
import pytest

from fastser.data import decoding
from fastser.data.audit import distinct_clips
from fastser.data.decoding import map_audio, process_audio
from fastser.errors import InputError

soundfile = pytest.importorskip("soundfile")


def write_noise(path, samples, seed=0):
    soundfile.write(path, np.random.default_rng(seed).integers(-9999, 9999, samples, "i2"), 16000)
    return str(path)


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_results_keep_the_order_of_the_paths(tmp_path, n_jobs):
    paths = [write_noise(tmp_path / f"{length}.wav", length) for length in range(10, 20)] * 30
    assert map_audio(len, paths, n_jobs=n_jobs) == list(range(10, 20)) * 30


@pytest.mark.parametrize(("samples", "most_clips"), [(10, 5 * 32), (100_000, 2)])
def test_threads_do_not_run_far_ahead_of_their_consumer(tmp_path, monkeypatch, samples, most_clips):
    monkeypatch.setattr(decoding, "_CHUNK_BYTES", 100_000)
    monkeypatch.setattr(decoding, "_AHEAD_BYTES", 300_000)
    decoded = []
    paths = [write_noise(tmp_path / "a.wav", samples)] * 2000
    outcomes = process_audio(lambda batch: map(decoded.append, batch), paths, "", n_jobs=2)
    next(outcomes)
    outcomes.close()
    assert len(decoded) <= most_clips


def test_one_error_names_every_bad_file(tmp_path):
    write_noise(tmp_path / "good.wav", 4000)
    write_noise(tmp_path / "tiny.wav", 8)
    soundfile.write(tmp_path / "silent.wav", np.zeros(4000), 16000)
    (tmp_path / "empty.wav").touch()
    (tmp_path / "stub.wav").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(InputError) as raised:
        distinct_clips(pd.DataFrame({"path": sorted(map(str, tmp_path.iterdir()))}))
    message = str(raised.value)
    assert "3 of 5" in message and "good.wav" not in message
    for line in ["tiny.wav: too short", "silent.wav: silent", "empty.wav: ", "stub.wav: a Git LFS"]:
        assert line in message


def test_a_silent_file_is_used_and_named(tmp_path, caplog):
    soundfile.write(tmp_path / "quiet.wav", np.zeros(100), 16000)
    assert map_audio(len, [tmp_path / "quiet.wav"]) == [100]
    assert "quiet.wav: silent" in caplog.text


def test_one_sound_counts_once_under_any_name_or_lossless_format(tmp_path, caplog):
    original = write_noise(tmp_path / "a.wav", 4000)
    other = write_noise(tmp_path / "b.wav", 4000, seed=1)
    copies = [shutil.copy(original, f"{tmp_path}/c.wav"), write_noise(tmp_path / "d.flac", 4000)]
    [kept] = distinct_clips(pd.DataFrame({"path": [original, *copies, original, other]}))
    assert list(kept["path"]) == [original, other]
    assert f"d.flac repeats {original}" in caplog.text
