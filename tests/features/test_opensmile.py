import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastser.errors import BackendError, InputError
from fastser.features.opensmile import OpenSmile

TONE = np.sin(2 * np.pi * 200 / 16000 * np.arange(8000)).astype(np.float32)


@pytest.fixture
def opensmile():
    return pytest.importorskip("opensmile")


def test_gives_the_values_and_names_of_opensmile(opensmile):
    smile = opensmile.Smile(opensmile.FeatureSet.eGeMAPSv02, opensmile.FeatureLevel.Functionals)
    expected = smile.process_signal(TONE / 2, 16000)
    extractor = OpenSmile("egemapsv02")
    assert extractor.columns == list(expected.columns)
    assert_array_equal(extractor([TONE / 2]), expected)


def test_full_scale_does_not_wrap_around(opensmile):
    assert TONE.max() == 1
    full, below = OpenSmile("IS10")([TONE, np.minimum(TONE, np.float32(32767 / 32768))])
    assert_array_equal(full, below)


@pytest.mark.parametrize("length", [0, 8, 256])
def test_a_short_clip_is_refused(opensmile, length):
    with pytest.raises(InputError, match=f"too short for openSMILE: {length} samples"):
        OpenSmile("IS10")([TONE[:length]])


def test_an_unknown_set_lists_the_known_ones(opensmile):
    with pytest.raises(InputError, match=r"'IS99'.*eGeMAPSv02"):
        OpenSmile("IS99")


def test_without_the_package_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "opensmile", None)
    with pytest.raises(BackendError, match=r"\[opensmile\]"):
        OpenSmile("IS10")
