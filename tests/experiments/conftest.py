import pytest

from fastser.data.synthetic import synthesise_corpora
from tests.recognizer.spy import register_spy


@pytest.fixture
def clips(tmp_path):
    pytest.importorskip("soundfile")
    return synthesise_corpora(tmp_path / "audio", 3, speakers=3, takes=1, seconds=0.3)


@pytest.fixture
def fits(monkeypatch):
    return register_spy(monkeypatch)
