"""Each of these fails if Numba changes a private name that we rely on."""

import re
from pathlib import Path

import numba
import numpy as np
import pytest

from fastser.kernels.numba import internals
from fastser.kernels.numba.internals import (
    NO_REFERENCE_COUNTS,
    awaits_caching,
    cache_on_disk,
    floats_at,
)


def increment(value):
    return value + 1


def test_the_disk_cache_follows_the_added_key(monkeypatch, tmp_path):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    seen = set()

    def is_found(key):
        dispatcher = numba.njit(increment)
        cache_on_disk(dispatcher, lambda: (key,))
        assert awaits_caching(dispatcher) == (key not in seen)
        assert dispatcher(1) == 2
        seen.add(key)
        return bool(dispatcher.stats.cache_hits)

    assert [is_found(key) for key in "aab"] == [False, True, False]
    first, second = sorted(tmp_path.rglob("*.nbc"))
    first.write_bytes(second.read_bytes())  # As two processes that save at once can leave it.
    assert [is_found(key) for key in "baa"] == [True, False, True]


def test_reference_counts_can_be_left_out():
    with pytest.raises(Exception, match="NRT required but not enabled"):
        numba.njit(**NO_REFERENCE_COUNTS)(lambda: [1.0][0])()


def test_an_address_becomes_an_array():
    values = np.arange(4, dtype=np.float32)

    @numba.njit(**NO_REFERENCE_COUNTS)
    def last_and_length(address):
        view = floats_at(address, 3)
        return view[-1], len(view)

    assert last_and_length(values.ctypes.data) == (2, 3)


def test_the_code_generators_that_the_kernels_use_are_there():
    sources = "".join(file.read_text() for file in Path(internals.__file__).parent.rglob("*.py"))
    used = set(re.findall(r"\bcgutils\.(\w+)", sources))
    assert used and used <= set(dir(internals.cgutils))
