"""spectrogram.cu without a GPU: run on the CPU by its real launcher, and compiled by NVRTC."""

import re
import shutil
import sys

import pytest
import torch

from fastser import use_backend
from fastser.diagnostics.equivalence import assert_equivalent
from fastser.diagnostics.ops.spectrogram import CASES
from fastser.kernels.cuda import spectrogram as launcher
from fastser.ops import dispatch, first_use
from fastser.ops.spectrogram import SCALES, _check_first_use, analyse
from tests.kernels import cuda_emulator

pytestmark = pytest.mark.emulated

STATIC_SHARED_LIMIT = 48 * 1024


@pytest.fixture
def emulate(monkeypatch):
    """Sends the CuPy back end's launches on CPU tensors to the emulator."""
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("needs g++ on Linux")
    real_launcher = launcher.spectrogram
    clips = []

    def note_clips(waves, lengths, *settings):
        rows = waves if waves[0].ndim == 1 else waves[0]
        clips[:] = rows if lengths is None else map(lambda x, n: x[: max(n, 0)], rows, lengths)
        return real_launcher(waves, lengths, *settings)

    def start(reverse=False, edit=lambda source: source):
        def launch(source, name, blocks, threads, arguments):
            arguments[-1].fill_(torch.nan if arguments[-1].is_floating_point() else -1)
            # The first argument of the main kernel is readable only within each clip.
            others = arguments[1:] if name == "spectrogram" else arguments
            buffers = clips + [value for value in others if isinstance(value, torch.Tensor)]
            values = launcher.as_kernel_arguments(arguments)
            cuda_emulator.run(edit(source), name, blocks, threads, values, buffers, reverse)

        monkeypatch.setattr(launcher, "launch", launch)

    monkeypatch.setattr(launcher, "spectrogram", note_clips)
    monkeypatch.setattr(dispatch, "backend_obstacle", lambda *_: None)
    return start


@pytest.mark.parametrize("variant", ["contiguous", "strided, threads reversed"])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_kernel_matches_float64(emulate, case, variant):
    emulate(reverse=variant != "contiguous")
    assert_equivalent(case, "cupy", strided=variant != "contiguous")


def test_unchecked_lengths_and_a_misaligned_window_stay_in_bounds(emulate, monkeypatch):
    emulate()
    monkeypatch.setattr("fastser.ops.waveforms.is_readable", lambda _: False)
    waves, window = torch.randn(4, 700), torch.rand(257)[1:]
    with use_backend("cupy"):
        spec = analyse([waves], window, SCALES["power"], None, torch.tensor([-5, 0, 255, 2**62]))
    assert not spec[:3].any()
    with use_backend("reference"):
        torch.testing.assert_close(spec[3:], analyse([waves[3:]], window, SCALES["power"]))


def test_the_check_on_first_use_passes(emulate, monkeypatch, tmp_path):
    emulate()
    monkeypatch.setattr(first_use, "_describe_card", lambda _: "the emulator")
    monkeypatch.setattr(first_use, "_record", lambda *_: tmp_path / "passed")
    monkeypatch.setattr(_check_first_use, "_settled", set())
    _check_first_use("cupy", torch.ones(1))
    assert (tmp_path / "passed").exists()


@pytest.mark.parametrize(
    ("right", "wrong", "failure"),
    [
        ("TWIDDLES[POINTS + k]", "TWIDDLES[POINTS + k + 1]", "error="),
        ("length + padding - N_FFT", "length + padding + 1 - N_FFT", "output 0"),
        ("i < rows * columns", "i <= rows * columns", "out of bounds"),
        ("POINTS + POINTS / 16]", "POINTS]", "out of bounds"),
        ("% sizeof(Complex) == 0", "% sizeof(float) == 0", "misaligned"),
        ("  }\n  __syncthreads();\n  if constexpr", "  }\n  if constexpr", "error="),
        ("Offset stride,", "int stride,", "wrong argument types"),
    ],
)
def test_a_planted_error_is_caught(emulate, monkeypatch, right, wrong, failure):
    assert right in launcher.build_source(256, 1, False)
    emulate(edit=lambda source: source.replace(right, wrong))
    monkeypatch.setattr("fastser.ops.spectrogram._check_finite", lambda _: None)
    with pytest.raises((AssertionError, cuda_emulator.KernelFault), match=failure):
        assert_equivalent(CASES[0], "cupy")


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize(
    ("n_fft", "power", "banded"),
    [
        *[(256, 1, False), (400, 2, True), (480, 1, False), (512, 0, False)],
        *[(800, 1, True), (1024, 2, False), (2048, 2, True), (4096, 2, False)],
        *[(96, 2, True), (256, 2, True)],
    ],
)
def test_compiles_without_spills(architecture, n_fft, power, banded):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    source = launcher.build_source(n_fft, power, banded).encode()
    # CuPy adds -ftz to every compilation.
    options = [*launcher.OPTIONS, "-ftz=true", f"-arch={architecture}", "--ptxas-options=-v"]
    _, program = nvrtc.nvrtcCreateProgram(source, b"spectrogram.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
    report = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, report)
    nvrtc.nvrtcDestroyProgram(program)
    log = report.decode()

    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill stores|spill loads)", log)) == {"0"}
    assert 0 < max(map(int, re.findall(r"(\d+) bytes smem", log))) <= STATIC_SHARED_LIMIT
