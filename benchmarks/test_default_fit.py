"""A default ADoGT fit from the command line, beside the same command of the first release."""

import os
import subprocess
import sys
import tarfile
import tempfile
from functools import partial
from pathlib import Path

import pytest

from fastser.diagnostics.contest import OURS, Contest

CHECKOUT = Path(__file__).parents[1]
RELEASE = "a376183"


@pytest.fixture
def released(tmp_path):
    archive, folder = tmp_path / "released.tar", tmp_path / "released"
    try:
        subprocess.run(["git", "-C", CHECKOUT, "archive", "-o", archive, RELEASE], check=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"needs a git checkout that has commit {RELEASE}")
    with tarfile.open(archive) as files:
        files.extractall(folder, filter="data")
    return folder


@pytest.mark.parametrize("cached", [False, True], ids=["new recordings", "known recordings"])
def test_default_fit(race, corpora, released, tmp_path, cached):
    """About a minute a side. Kernels are compiled beforehand.

    The cache of `known recordings` holds their audit and their speech, which the release lacks.
    """

    def train(code, source, target, *options):
        scratch = Path(tempfile.mkdtemp(dir=tmp_path))
        command = [sys.executable, "-m", "fastser", "train", source, "--unlabelled", target]
        command += ["--method", "adogt", "--task", "arousal", "--device", "cpu", "--out", "model"]
        places = {
            "PYTHONPATH": str(code),
            "FASTSER_CACHE": str((tmp_path if cached else scratch) / "cache"),
        }
        subprocess.run([*command, *options], cwd=scratch, env=os.environ | places, check=True)

    codes = {OURS: CHECKOUT, RELEASE: released}
    folders = [corpora.resolve() / name for name in ("ravdess", "emodb")]
    for code in codes.values():
        train(code, *folders, "--set", "steps=2", "--set", "autoencoder_steps=1")

    calls = {name: partial(train, code, *folders) for name, code in codes.items()}
    name = f"fastser train, a default ADoGT fit on 1,975 {'known' if cached else 'new'} recordings"
    race(Contest(name, lambda _: calls, speedup_target=1.5, passes=0))
