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


def test_default_fit(race, corpora, released, tmp_path):
    """Kernels are compiled beforehand, but no recording is in the cache: about a minute a side."""

    def train(code, source, target, *options):
        scratch = Path(tempfile.mkdtemp(dir=tmp_path))
        command = [sys.executable, "-m", "fastser", "train", source, "--unlabelled", target]
        command += ["--method", "adogt", "--task", "arousal", "--device", "cpu", "--out", "model"]
        places = {"PYTHONPATH": str(code), "FASTSER_CACHE": str(scratch / "cache")}
        subprocess.run([*command, *options], cwd=scratch, env=os.environ | places, check=True)

    codes = {OURS: CHECKOUT, RELEASE: released}
    folders = [corpora.resolve() / name for name in ("ravdess", "emodb")]
    for code in codes.values():
        train(code, *folders, "--set", "steps=2", "--set", "autoencoder_steps=1")

    calls = {name: partial(train, code, *folders) for name, code in codes.items()}
    name = "fastser train, a default ADoGT fit on RAVDESS with EmoDB unlabelled"
    race(Contest(name, lambda _: calls, speedup_target=1.5, passes=0))
