from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.signal
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close
from torch.utils.data import DataLoader

import fastser
from fastser.errors import BackendError, InputError
from fastser.ops.spectrogram import Analysis, _cached_window, analyse

BACKENDS = ["reference", "numba"]


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def power(waves, lengths=None, max_frames=None):
    return fastser.spectrogram(waves, lengths, "power", max_frames)[0]


def assert_near(ours, exact):
    assert_close(ours.to(exact.dtype), exact, rtol=0, atol=2e-6 * float(exact.detach().abs().max()))


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_convention_is_matlabs(backend):
    wave, window = noise(16_000), np.hamming(256)
    framing = {"noverlap": 128, "detrend": False, "mode": "complex", "scaling": "spectrum"}
    *_, expected = scipy.signal.spectrogram(wave.double().numpy(), window=window, **framing)
    expected = torch.from_numpy(np.abs(expected.T) * window.sum())
    with fastser.use_backend(backend):
        spec, frames = fastser.spectrogram([wave])
    assert spec.shape == (1, 700, 129)
    assert frames.tolist() == [124]
    assert_near(spec[0, :124].exp() - 1e-6, expected)
    assert not spec[0, 124:].any()


@pytest.mark.parametrize("backend", BACKENDS)
def test_silence_sits_at_the_logarithms_offset(backend):
    with fastser.use_backend(backend):
        spec, _ = fastser.spectrogram(torch.zeros(1, 256), max_frames=None)
    assert_close(spec, torch.full((1, 1, 129), 1e-6).log())


@settings(max_examples=100)
@given(data=st.data(), n_fft=st.sampled_from([16, 48, 96, 256, 400, 480, 800, 1024, 2048, 4096]))
def test_any_setting_matches_each_clip_alone_in_float64(data, n_fft):
    hop = data.draw(st.integers(max(1, n_fft // 16), 2 * n_fft))
    padding = data.draw(st.sampled_from([0, 5, n_fft // 2]))
    analysis = Analysis(
        hop, padding, data.draw(st.booleans()), data.draw(st.sampled_from([None, 1, 2]))
    )
    shortest = max(n_fft - 2 * padding, padding + 1)
    lengths = data.draw(
        st.lists(st.integers(shortest, shortest + 40 * hop), min_size=1, max_size=4)
    )
    bands = data.draw(st.sampled_from([0, 4, 7, 33])) if analysis.power else 0
    bank = noise(n_fft // 2 + 1, bands).sub(1.5).relu() if bands else None
    frames = data.draw(st.integers(1, 45))
    waves, window = noise(len(lengths), max(lengths)), noise(n_fft)
    for backend in BACKENDS:
        with fastser.use_backend(backend):
            spec = analyse([waves], window, analysis, bank, torch.tensor(lengths), frames)
        for ours, wave, length in zip(spec, waves.double(), lengths, strict=True):
            exact_bank = bank.double() if bands else None
            alone = analyse(
                [wave[None, :length]], window.double(), analysis, exact_bank, None, frames
            )
            assert_near(ours, alone[0])


def test_the_result_does_not_depend_on_the_thread_count():
    lengths = torch.linspace(256, 60_000, 24).long()
    waves, before = noise(24, 60_000), torch.get_num_threads()
    try:
        torch.set_num_threads(1)
        serial = power(waves, lengths, 333)
        torch.set_num_threads(4)
        assert torch.equal(power(waves, lengths, 333), serial)
        with ThreadPoolExecutor(3) as pool:
            results = pool.map(lambda _: power(waves, lengths, 333), range(6))
            assert all(torch.equal(result, serial) for result in results)
    finally:
        torch.set_num_threads(before)


@pytest.mark.filterwarnings("ignore:.*(fork|worker)")
def test_forked_workers_give_equal_values():
    clips = list(noise(4, 150_000))
    expected = power(clips)
    loader = DataLoader(
        clips, 2, num_workers=2, collate_fn=power, timeout=120, multiprocessing_context="fork"
    )
    assert torch.equal(torch.cat(list(loader)), expected)


@pytest.mark.parametrize(
    "arrange",
    [
        lambda x: x.numpy(),
        lambda x: x.double().numpy(),
        lambda x: x.numpy().astype(">f4"),
        lambda x: x.flip(1).numpy()[:, ::-1],
        lambda x: np.broadcast_to(x[0].numpy(), x.shape),
        lambda x: x[0].expand(2, -1),
        lambda x: x.T.contiguous().T,
        lambda x: (-1j * x).conj().imag,
        lambda x: (x[0].numpy(), x[1]),
        lambda x: x.tolist(),
    ],
)
def test_any_container_and_layout_gives_the_same_bits(arrange):
    waves = noise(900).repeat(2, 1)
    assert torch.equal(power(arrange(waves)), power(waves))


def test_integer_samples_are_scaled_as_in_a_file(tmp_path):
    soundfile = pytest.importorskip("soundfile")
    tone = np.round(32767 * np.sin(np.arange(2000) * np.pi / 8)).astype(np.int16)
    soundfile.write(tmp_path / "tone.wav", tone, 16_000)
    expected = power([fastser.load_audio(tmp_path / "tone.wav")])
    for samples in (tone, torch.from_numpy(tone), tone.astype(np.int32) << 16, tone / 32768):
        assert torch.equal(power([samples]), expected)
    assert not power([np.full(256, 128, np.uint8)]).any()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("backend", BACKENDS)
def test_half_samples_and_autocast_give_float32(backend, dtype):
    waves = noise(2, 900).to(dtype)
    with fastser.use_backend(backend):
        expected = power(waves.float())
        with torch.autocast("cpu", dtype):
            assert_close(power(waves), expected, rtol=0, atol=0)


def spoiled(value):
    waves = noise(3, 1024)
    waves[2, 700] = value
    return waves


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        *[(([noise(300), noise(n)],), f"clip 1 has {n} samples.* 256") for n in (0, 8, 255)],
        ((noise(2, 0),), "clip 0 has 0 samples.* 256"),
        ((noise(16_000, 2),), "2 samples.* 256.*mono"),
        (([noise(16_000, 2)],), r"waves\[0\] must be mono"),
        ((noise(1, 2, 300),), "waves must have shape"),
        ((noise(0, 300),), "waves must have shape"),
        (([],), "empty"),
        (("clip.wav",), "waves must be numbers"),
        ((torch.ones(1, 300, dtype=torch.int64),), "PCM"),
        ((torch.ones(1, 300, dtype=torch.complex64),), "PCM"),
        ((spoiled(torch.nan),), "clip 2 has a NaN.* 512 and 768"),
        ((spoiled(-torch.inf), None, "power"), "clip 2 has a NaN or infinite"),
        ((noise(2, 300), [300, 301]), r"lengths\[1\] is 301"),
        ((noise(2, 300), [300, -1]), "clip 1 has -1 samples"),
        ((noise(2, 300), [300]), "lengths must be 2 whole numbers"),
        ((noise(2, 300), [1.0, 0.9]), "lengths must be 2 whole numbers"),
        (([noise(300)], [300]), "lengths goes with a padded batch"),
        ((noise(2, 300), None, "dB"), "scale must be"),
        ((noise(2, 300), None, "log", 0), "max_frames must be"),
        ((noise(2, 300), None, "log", 7.5), "max_frames must be"),
    ],
)
def test_bad_input_is_named(backend, arguments, message):
    with fastser.use_backend(backend), pytest.raises(InputError, match=message):
        fastser.spectrogram(*arguments)


def test_unchecked_lengths_stay_in_bounds(monkeypatch):
    monkeypatch.setattr("fastser.ops.waveforms.is_readable", lambda _: False)
    waves = noise(4, 700)
    spec, frames = fastser.spectrogram(waves, [-5, 0, 255, 2**62], "power", 9)
    assert frames.tolist() == [0, 0, 0, 4]
    assert not spec[:3].any()
    assert torch.equal(spec[3:], power(waves[3:], max_frames=9))


def test_gradients_go_through_pytorch_and_ignore_the_padding():
    with torch.inference_mode():
        power(noise(1, 256).double())
    waves = noise(2, 390).double()
    waves[1, 260:] = torch.nan
    waves.requires_grad_()
    assert torch.autograd.gradcheck(lambda x: power(x, [390, 260]), waves, fast_mode=True)
    single = waves.detach().float().requires_grad_()
    assert power(single, [390, 260]).requires_grad
    with fastser.use_backend("numba"), pytest.raises(BackendError, match="needs gradients"):
        power(single, [390, 260])


def test_the_module_compiles_to_one_graph_and_exports_standard_operators():
    module, waves, lengths = (
        fastser.nn.Spectrogram("power", 9),
        noise(2, 900),
        torch.tensor([900, 300]),
    )
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
    for arguments in [(waves, lengths), (noise(3, 700),), ([noise(300), noise(500)],)]:
        assert_close(compiled(*arguments), module(*arguments), rtol=0, atol=0)
    exported = torch.export.export(module, (waves, lengths))
    assert "fastser" not in str(exported.graph)
    assert_near(exported.module()(waves, lengths.flip(0))[0], module(waves, lengths.flip(0))[0])


@pytest.mark.new_torch
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("max_frames", ["auto", 100])
@pytest.mark.parametrize("samples", [2000, 95_000])
def test_a_graph_serves_lengths_on_both_sides_of_the_padding(max_frames, samples):
    module, example = fastser.nn.Spectrogram("power", max_frames), (noise(2, samples),)
    exported = torch.export.export(module, example, dynamic_shapes=({1: torch.export.Dim.AUTO},))
    for graph in (exported.module(), torch.jit.trace(module, example)):
        for waves in (noise(2, 900), noise(2, 91_000)):
            (spec, frames), expected = graph(waves), module(waves)
            assert_near(spec, expected[0])
            assert torch.equal(frames, expected[1])


@pytest.mark.filterwarnings("ignore")
def test_function_transforms_and_tracing_see_plain_pytorch():
    waves = noise(2, 900)
    assert_near(torch.vmap(power)(waves[:, None])[:, 0], power(waves))
    _cached_window.cache_clear()  # As when a process begins with a trace.
    assert_near(torch.jit.trace(power, 2 * waves)(waves), power(waves))


def test_real_recordings_match_float64(corpora):
    pytest.importorskip("soundfile")
    clips = [fastser.load_audio(path) for path in fastser.load_corpus(corpora / "emodb").path[:6]]
    assert_near(power(clips), power([clip.double() for clip in clips]))


@pytest.mark.parametrize("front_end", [fastser.spectrogram, fastser.nn.Spectrogram()])
@pytest.mark.parametrize("count", [1, 699, 700, 701, 2000])
def test_the_default_keeps_every_frame_and_pads_to_the_papers(front_end, count):
    waves = noise(2, 128 + count * 128)
    whole, _ = fastser.spectrogram(waves, max_frames=None)
    for arguments in ([waves], [list(waves)], [waves, torch.tensor([waves.shape[1]] * 2)]):
        spec, frames = front_end(*arguments)
        assert spec.shape == (2, max(count, 700), 129)
        assert frames.tolist() == [count, count]
        assert torch.equal(spec[:, :count], whole)
        assert not spec[:, count:].any()
    assert fastser.spectrogram(waves, max_frames=700)[0].shape == (2, 700, 129)


@pytest.mark.filterwarnings("ignore")
def test_a_graph_made_on_a_short_clip_keeps_all_of_a_long_one():
    module, short, long = fastser.nn.Spectrogram("power"), noise(2, 900), noise(2, 100_000)
    compiled = torch.compile(module, fullgraph=True, dynamic=True, backend="aot_eager")
    for graph in (torch.jit.trace(module, short), compiled):
        for waves in (short, long):
            (spec, frames), expected = graph(waves), module(waves)
            assert_near(spec, expected[0])
            assert torch.equal(frames, expected[1])
