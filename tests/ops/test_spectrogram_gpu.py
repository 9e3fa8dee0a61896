"""What only a GPU can show: streams, graphs and CuPy's arrays."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close

import fastser
from fastser.compat.transforms import MFCC, MelSpectrogram

pytestmark = pytest.mark.gpu

LENGTHS = [9001, 256, 4000]
BUSY_CYCLES = 50_000_000


def power(waves, lengths=None):
    return fastser.spectrogram(waves, lengths, "power", 80)


def assert_right(spec, waves):
    with fastser.use_backend("reference"):
        exact, _ = power(waves.cpu().double(), LENGTHS)
    assert_close(spec.cpu().double(), exact, rtol=0, atol=2e-6 * float(exact.max()))


@pytest.fixture
def waves():
    torch.manual_seed(0)
    waves = torch.randn(3, 9001, device="cuda")
    with fastser.use_backend("cupy"):
        power(waves)
        torch.cuda.synchronize()
        yield waves


def test_it_waits_its_turn_on_the_callers_stream(waves):
    late = torch.zeros_like(waves)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(BUSY_CYCLES)
        spec, _ = power(late.copy_(waves), LENGTHS)
        assert_right(spec, waves)


def test_a_new_thread_can_launch_it(waves):
    with ThreadPoolExecutor(1) as thread:
        spec, _ = thread.submit(power, waves, LENGTHS).result()
    assert_right(spec, waves)


def test_it_never_waits_for_the_device(waves):
    on_device = torch.tensor(LENGTHS, device="cuda")
    clips = [wave[:length] for wave, length in zip(waves, LENGTHS, strict=True)]
    torch.cuda.set_sync_debug_mode("error")
    try:
        results = [power(waves, LENGTHS), power(waves, on_device), power(clips)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    for spec, frames in results:
        assert_right(spec, waves)
        assert frames.tolist() == [69, 1, 30]


def test_a_captured_graph_replays_on_new_samples(waves):
    lengths, graph = torch.tensor(LENGTHS, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        spec, _ = power(waves, lengths)
    waves.normal_()
    graph.replay()
    assert_right(spec, waves)


@pytest.mark.parametrize("own_stream", [False, True])
def test_cupy_arrays_in_give_cupy_arrays_out(waves, own_stream):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True) if own_stream else cupy.cuda.Stream.null:
        backwards = cupy.asarray(waves.flip(1).cpu().numpy())
        for samples in (backwards[:, ::-1], backwards[:, ::-1].copy()):
            spec, frames = power(samples, cupy.asarray(LENGTHS))
            assert isinstance(spec, cupy.ndarray)
            assert frames.get().tolist() == [69, 1, 30]
            assert_right(torch.from_numpy(spec.get()), waves)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_it_runs_on_the_inputs_device(waves):
    spec, _ = power(waves.to("cuda:1"), LENGTHS)
    assert spec.device == torch.device("cuda:1")
    assert_right(spec, waves)


@pytest.mark.parametrize("n_fft", [400, 448, 1024], ids=["400", "through cuFFT", "1024"])
def test_drop_ins_match_the_cpu(n_fft):
    waves, settings = torch.randn(2, 5000), {"n_fft": n_fft, "n_mels": 40}
    for transform in (MelSpectrogram(**settings), MFCC(melkwargs=settings)):
        expected = transform(waves)
        ours = transform.cuda()(waves.cuda()).cpu()
        assert_close(ours, expected, rtol=0, atol=1e-5 * float(expected.abs().max()))
