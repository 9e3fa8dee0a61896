"""Each command in a new process, on so little audio that start-up is nearly all of its time."""

import os
import subprocess
import sys
import tempfile

import pytest

import fastser
from benchmarks.results import standing
from fastser.data.synthetic import synthesise_corpora
from fastser.diagnostics.contest import OURS, Contest

ONE_STEP = {"steps": 1, "batch_size": 4, "unlabelled_batch_size": 2, "autoencoder_steps": 1}
SET_ONE_STEP = " ".join(f"--set {name}={value}" for name, value in ONE_STEP.items())
MOST_SECONDS_COMPILING = 10
CORPORA = "studio.csv telephone.csv"
CLIP = "telephone/speaker0_take00.wav"

WITHOUT_KERNELS = {"--help": "--help", "corpus": "corpus studio.csv"}
WITH_KERNELS = {
    "evaluate (mutcl)": f"evaluate {CORPORA} --target telephone --method mutcl --features is10 "
    f"--set n_components=8 --no-baseline --out OUT",
    "train (adogt)": f"train studio.csv --unlabelled telephone.csv --method adogt {SET_ONE_STEP} "
    f"--out OUT",
    "predict (adogt)": f"predict adogt {CLIP}",
    "adapt (self-training)": "adapt self-training telephone.csv --mix even --out OUT",
    "predict (self-training)": f"predict self-training {CLIP}",
    "pretrain": "pretrain telephone --steps 1 --out OUT",
    "reproduce (adogt)": f"reproduce adogt-cross-corpus {CORPORA} --target telephone "
    f"--task arousal {SET_ONE_STEP} --out OUT",
    "doctor": "doctor",
}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """A folder with two small corpora and a model of each kind."""
    folder = tmp_path_factory.mktemp("inputs")
    synthesise_corpora(folder, corpora=2, takes=1, seconds=0.3)
    for method, settings in {"adogt": ONE_STEP, "self-training": {"features": "is10"}}.items():
        fastser.Recognizer(method, **settings).fit(folder / "studio.csv").save(folder / method)
    return folder


def command_contest(name, arguments, inputs, kernel_cache):
    def run():
        with tempfile.TemporaryDirectory() as scratch:
            caches = {"NUMBA_CACHE_DIR": str(kernel_cache), "FASTSER_CACHE": scratch}
            words = [f"{scratch}/out" if word == "OUT" else word for word in arguments.split()]
            subprocess.run(
                [sys.executable, "-m", "fastser", *words],
                cwd=inputs,
                env=os.environ | caches,
                stdout=subprocess.DEVNULL,
                check=True,
            )

    return Contest(f"Start-up: {name}", lambda _: {OURS: run}, passes=0)


@pytest.mark.parametrize("name", WITHOUT_KERNELS)
def test_start_up(race, inputs, tmp_path, name):
    race(command_contest(name, WITHOUT_KERNELS[name], inputs, tmp_path))
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("name", WITH_KERNELS)
def test_start_up_with_kernels(race, inputs, tmp_path, name):
    cold, warm = (  # The first run fills the empty cache for the second.
        race(command_contest(f"{name}, {cache} kernel cache", WITH_KERNELS[name], inputs, tmp_path))
        for cache in ("cold", "warm")
    )
    if name == "train (adogt)":
        cold["seconds_target"] = standing(warm).seconds[OURS] + MOST_SECONDS_COMPILING
    assert any(tmp_path.iterdir())
