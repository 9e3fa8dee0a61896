import contextlib
import errno
import itertools
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch

from fastser import Recognizer
from fastser.array_file import Snapshot
from fastser.data.pieces import Piece
from fastser.data.recording import as_recordings
from fastser.data.speech import Span
from fastser.errors import InputError
from fastser.methods.network import checkpoints as checkpoint_module
from fastser.methods.network import trainer as trainer_module
from fastser.methods.network.checkpoints import Checkpoint, Checkpoints
from fastser.methods.network.trainer import Trainer

soundfile = pytest.importorskip("soundfile")

TINY = {"steps": 2, "batch_size": 2, "device": "cpu"}


@pytest.fixture
def corpus(tables, tmp_path):
    """A copy of the source, with lengths that vary and some clips past the window."""
    table = tables[0].copy()
    rng = np.random.default_rng(0)
    for row, path in table["path"].items():
        samples, rate = soundfile.read(path)
        table.loc[row, "path"] = copy = str(tmp_path / f"{row}.wav")
        length = 6 * rate if row % 16 == 0 else rng.integers(2000, 6000)
        soundfile.write(copy, np.resize(samples, length), rate)
    return table


class InterruptedAfterEachWrite(Checkpoint):
    def write(self, snapshot):
        super().write(snapshot)
        raise KeyboardInterrupt


def test_a_run_broken_at_every_step_ends_bit_for_bit_alike(
    make_trainer, corpus, tmp_path, monkeypatch
):
    monkeypatch.setattr(checkpoint_module, "SECONDS_BETWEEN_WRITES", 0)
    scores = itertools.cycle([80, 70, 75])
    monkeypatch.setattr(trainer_module, "uar", lambda truth, predicted: next(scores))
    settings = {"steps": 9, "validate_every": 2, "patience": 2, "reversal": "ramp"}
    unbroken = make_trainer(labelled=corpus, **settings).run()
    resumed, starts = None, 0
    while resumed is None:
        starts += 1
        with contextlib.suppress(KeyboardInterrupt):
            checkpoint = InterruptedAfterEachWrite(tmp_path / "run", {})
            resumed = make_trainer(labelled=corpus, checkpoint=checkpoint, **settings).run()
    assert (resumed.step, resumed.best_step) == (6, 2)
    assert starts == 2 + 6 + 1  # After each of the autoencoder's steps too.
    actual, expected = resumed.snapshot(), unbroken.snapshot()
    assert actual.values == expected.values
    torch.testing.assert_close(actual.arrays, expected.arrays, rtol=0, atol=0)


def test_only_the_same_run_resumes_and_no_other_harms_its_checkpoint(corpus, tmp_path):
    folder = tmp_path / "model"
    Recognizer("cnn", **TINY).fit(corpus, checkpoints=folder)
    [file] = folder.iterdir()
    saved = file.read_bytes()

    def refuses(reason, method="cnn", table=corpus, **changes):
        with pytest.raises(InputError, match=f"checkpoint of another run .*{reason}.*delete it"):
            Recognizer(method, **TINY | changes).fit(table, checkpoints=folder)

    refuses("steps was 2 and is now 3", steps=3)
    refuses("seed was 0", seed=1)
    refuses("method was 'cnn'", method="tgfm")
    refuses("the labels' checksum", table=corpus.assign(label=np.roll(corpus["label"], 1)))
    moved = corpus.copy()
    moved.loc[1, "path"] = shutil.copy(corpus["path"][1], str(tmp_path / "moved.wav"))
    soundfile.write(corpus["path"][1], soundfile.read(corpus["path"][1])[0] / 2, 16000)
    refuses("the audio's checksum")
    Recognizer("cnn", seed=1, **TINY).fit(corpus).save(folder)
    assert file.read_bytes() == saved

    Recognizer("cnn", **TINY).fit(moved, checkpoints=folder).save(folder, overwrite=True)
    assert not file.exists()


def test_a_piece_counts_by_its_sound_its_span_and_its_degradation(corpus):
    first, second = as_recordings(corpus[:2])
    piece = Piece(first.path, whole=first, span=Span(0, 1800, None, [1.0], False))
    others = [
        replace(piece, whole=second),
        replace(piece, span=piece.span._replace(end=1801)),
        replace(piece, coded=True),
        piece.by_telephone(),
        first,
    ]
    assert len({checkpoint_module._audio_checksum([each]) for each in [piece, *others]}) == 6


def test_selection_repeats_no_step_of_any_of_its_runs(tables, tmp_path, monkeypatch):
    recognizer = Recognizer("cnn", select={"learning_rate": [0.1, 1]}, **TINY)
    first = recognizer.fit(tables[0], checkpoints=tmp_path).method_.state().arrays
    assert len(list(tmp_path.iterdir())) >= 3
    monkeypatch.delattr(Trainer, "train_step")
    again = recognizer.fit(tables[0], checkpoints=tmp_path).method_.state().arrays
    np.testing.assert_equal(again, first)
    recognizer.save(tmp_path)
    assert not list(tmp_path.glob("checkpoint*"))


def written(folder, step=1):
    checkpoint = Checkpoints(folder).next_run({"seed": 0})
    checkpoint.write(Snapshot({"step": step}, {"weights": np.ones(100)}))
    return checkpoint


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "truncated"),
        (lambda data: data[:-8], "truncated"),
        (lambda data: data[:-1] + b"\0", "checksum"),
        (lambda data: data.replace(b'step\\": 1', b'step\\": 7'), "checksum"),
        (lambda data: data.replace(b'version":"1"', b'version":"2"'), "newer"),
        (lambda data: safetensors.numpy.save({"other": np.ones(1)}), "not written by fastser"),
    ],
)
def test_a_damaged_or_foreign_file_is_named_and_kept(tmp_path, damage, message):
    checkpoint = written(tmp_path)
    checkpoint.file.write_bytes(damage(checkpoint.file.read_bytes()))
    with pytest.raises(InputError, match=rf"checkpoint-1\.safetensors: .*{message}"):
        checkpoint.read()
    assert checkpoint.file.exists()


def test_two_runs_started_in_one_folder_do_not_replace_each_other(tmp_path):
    slower = Checkpoints(tmp_path).next_run({"seed": 1})
    faster = written(tmp_path)
    with pytest.raises(InputError, match="another run"):
        slower.write(Snapshot({}, {}))
    slower.discard()
    assert faster.read().values == {"step": 1}


def test_a_full_disk_keeps_the_last_checkpoint(tmp_path, monkeypatch):
    checkpoint, write_bytes = written(tmp_path), Path.write_bytes

    def fill_up(path, data):
        write_bytes(path, data[:20])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    with pytest.raises(OSError, match=r"No space left.*checkpoint-1"):
        written(tmp_path, step=2)
    assert list(tmp_path.iterdir()) == [checkpoint.file]
    assert checkpoint.read().values == {"step": 1}
