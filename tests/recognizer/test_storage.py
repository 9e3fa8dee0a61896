"""Models saved in format version 1 must load, and predict what they did, in every later fastser.

Never regenerate the archives in `saved_models`: a new format gets new ones beside them. Each holds
a folder as `Recognizer.save` wrote it. So that they pack into a few kilobytes, the network's
weights repeat one short pattern, and the linear model uses only IS10's mean MFCCs.
"""

import tarfile
from pathlib import Path

import numpy as np
import pytest

from fastser import Recognizer

soundfile = pytest.importorskip("soundfile")

PROBABILITIES = {
    "self-training-v1": [[0.3718, 0.1947, 0.1678, 0.2656], [0.7114, 0.1127, 0.1314, 0.0444]],
    "adogt-v1": [[0.2634, 0.1286, 0.0792, 0.5287], [0.2082, 0.1463, 0.0838, 0.5617]],
}


def write_chirps(folder):
    times = np.arange(8000) / 16000
    paths = [folder / "low.wav", folder / "high.wav"]
    for path, pitch in zip(paths, (110, 330), strict=True):
        soundfile.write(path, (pitch * (times + times**2)) % 1 * pitch / 500 - 0.1, 16000)
    return paths


@pytest.fixture(params=PROBABILITIES)
def saved(request, tmp_path):
    with tarfile.open(
        Path(__file__).with_name("saved_models") / f"{request.param}.tar.xz"
    ) as packed:
        (folder := tmp_path / request.param).mkdir()
        for member in packed:
            (folder / member.name).write_bytes(packed.extractfile(member).read())
    return folder


def test_an_old_model_predicts_what_it_did(saved, tmp_path):
    recognizer = Recognizer.load(saved, "cpu")
    assert list(recognizer.classes_) == ["anger", "happiness", "neutral", "sadness"]
    found = recognizer.predict_proba(write_chirps(tmp_path))
    np.testing.assert_allclose(found, PROBABILITIES[saved.name], atol=1e-3)


def test_saving_it_again_gives_the_same_arrays(saved, tmp_path):
    Recognizer.load(saved, "cpu").save(tmp_path / "again")
    names = [{file.name for file in folder.iterdir()} for folder in (saved, tmp_path / "again")]
    assert names[0] == names[1]  # The arrays' file is named after its checksum.
