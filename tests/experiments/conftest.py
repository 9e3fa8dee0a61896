import numpy as np
import pandas as pd
import pytest

from fastser.data.synthetic import synthesise_corpora
from tests.recognizer.spy import register_spy


@pytest.fixture
def clips(tmp_path):
    pytest.importorskip("soundfile")
    return synthesise_corpora(tmp_path / "audio", 3, speakers=3, takes=1, seconds=0.3)


@pytest.fixture
def features(clips, tmp_path):
    """A file of a few noisy features that follow the class, where IS10's width is of no use."""
    noise = np.random.default_rng(0).normal(scale=0.5, size=(len(clips), 8))
    rows = pd.DataFrame(np.tile(pd.get_dummies(clips["emotion"]), 2) + noise).add_prefix("f")
    rows.assign(path=clips["path"]).to_csv(tmp_path / "features.csv", index=False)
    return str(tmp_path / "features.csv")


@pytest.fixture
def fits(monkeypatch):
    return register_spy(monkeypatch)
