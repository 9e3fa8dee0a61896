import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal

from benchmarks.is10_agreement import agreement
from fastser.data.corpus import list_recordings
from fastser.errors import InputError
from fastser.features import extract
from fastser.features.is10 import IS10, MAX_AMPLITUDE, MIN_SAMPLES
from fastser.kernels.numba.simd import LANES

is10 = IS10()


def buzz(frequency, length):
    wave = signal.sawtooth(2 * np.pi * frequency / 16000 * np.arange(length))
    return (0.3 * wave).astype(np.float32)


def test_columns_have_the_usual_names_and_order():
    assert len(set(is10.columns)) == len(is10.columns) == 1582
    assert [is10.columns[index] for index in (0, 23, 713, 735, 1444, 1504, 1581)] == [
        "pcm_loudness_sma_maxPos",
        "mfcc_sma[0]_amean",
        "voicingFinalUnclipped_sma_upleveltime90",
        "mfcc_sma_de[0]_maxPos",
        "F0final_sma_percentile99.0",
        "F0final_sma_de_maxPos",
        "F0final__Turn_duration",
    ]


def test_values_stand_under_their_names():
    syllables = np.tile(np.pad(buzz(200, 4800), 1600), 3)
    row = pd.Series(is10([syllables])[0], is10.columns)
    assert row["F0final_sma_quartile2"] == pytest.approx(200, rel=0.005)
    assert row["F0finEnv_sma_quartile2"] == pytest.approx(200, rel=0.005)
    assert row["voicingFinalUnclipped_sma_quartile3"] == pytest.approx(0.8, abs=0.05)
    assert row["logMelFreqBand_sma[7]_percentile1.0"] == pytest.approx(np.log(1e-12))
    assert row["lspFreq_sma[7]_percentile99.0"] == pytest.approx(8 * np.pi / 9)
    assert row["F0final__Turn_numOnsets"] == 3
    assert row["F0final__Turn_duration"] == pytest.approx(1.44)


@given(
    shape=st.sampled_from([np.sin, signal.square, signal.sawtooth, np.ones_like]),
    frequency=st.floats(20, 8000),
    amplitude=st.sampled_from([0, 1e-42, 1e-22, 1e-5, 1, 32768, MAX_AMPLITUDE]),
    length=st.integers(MIN_SAMPLES, 5000),
)
def test_degenerate_signals_give_finite_values(shape, frequency, amplitude, length):
    wave = amplitude * shape(2 * np.pi * frequency / 16000 * np.arange(length))
    assert np.isfinite(is10([wave])).all()


@pytest.mark.parametrize(
    ("waveform", "message"),
    [
        *((np.zeros(length), "minimum is 1440") for length in (0, 8, 255, 256, 1439)),
        (np.zeros((16000, 2)), r"mono float samples, not float64 of shape \(16000, 2\)"),
        (np.zeros(16000, np.int16), "not int16"),
        *((np.r_[np.zeros(2000), bad], "NaN or larger") for bad in (np.nan, np.inf, -1e30)),
    ],
)
def test_unusable_clips_are_refused(waveform, message):
    with pytest.raises(InputError, match=message):
        is10([waveform])


def test_a_row_depends_on_its_samples_alone():
    clips = [buzz(120 + 40 * index, 2000 + 777 * index) for index in range(8)]
    together = is10(clips)
    with ThreadPoolExecutor(4) as pool:
        alone = np.concatenate(list(pool.map(lambda clip: is10([clip]), clips)))
    assert_array_equal(alone, together)
    strided = np.repeat(clips[0], 2)[::2]
    read_only = np.frombuffer(clips[0].tobytes(), np.float32)
    assert_array_equal(is10([strided, read_only, clips[0].astype(float)]), together[[0, 0, 0]])


def test_a_long_clip_takes_little_more_memory_than_its_samples():
    samples = np.tile(buzz(200, 16000), 120)
    is10([samples[:MIN_SAMPLES]])
    tracemalloc.start()
    row = is10([samples])[0]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.5 * samples.nbytes
    assert row[is10.columns.index("F0final_sma_amean")] == pytest.approx(200, rel=0.005)


def test_both_vector_widths_agree_within_bounds(tmp_path):
    """Voiced to the last sample, at the extremes of pitch, with frames that leave lanes over."""
    noise = np.random.default_rng(0).normal(0, 1e-3, 4000).astype(np.float32)
    sizes = [(53, 4000), (110, 3521), (250, MIN_SAMPLES), (610, 3360)]
    clips = [buzz(frequency, length) + noise[:length] for frequency, length in sizes]
    np.savez(tmp_path / "clips.npz", *clips)
    script = (
        "import numpy as np; from fastser.features.is10 import IS10;"
        "np.save('rows.npy', IS10()(list(np.load('clips.npz').values())))"
    )
    settings = {"FASTSER_LANES": str(24 - LANES), "NUMBA_BOUNDSCHECK": "1"}
    subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=os.environ | settings, check=True
    )
    assert_allclose(np.load(tmp_path / "rows.npy"), is10(clips), rtol=1e-3, atol=1e-3)


def test_agrees_with_opensmile_on_real_recordings(corpora):
    pytest.importorskip("opensmile")
    paths = list_recordings([corpora])[7::65]
    ours, theirs = (extract(paths, name, cache=False) for name in ("is10", "opensmile:IS10"))
    assert list(ours.columns) == list(theirs.columns)
    medians = agreement(ours, theirs)["median"]
    perturbations = ["- Local jitter", "- DDP jitter", "- Shimmer"]
    assert medians[perturbations].min() > 0.4
    assert medians["Pitch and voicing, all"] > 0.8
    assert medians.drop([*perturbations, "Pitch and voicing, all"]).min() > 0.99
    # Correlation is blind to scale and offset.
    distances = (ours - theirs).abs().median() / theirs.std()
    assert distances[~distances.index.str.contains("jitter|shimmer")].max() < 0.25
