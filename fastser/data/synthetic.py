"""Speech-like corpora from a source-filter model, for the demo and the tests.

Emotions differ in prosody and voice quality, speakers in pitch and vocal tract, and corpora in
their channel. Scores on this audio show that the code runs; they say nothing about real speech.
"""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from fastser.data.audio import SAMPLE_RATE


@dataclass(frozen=True)
class Voice:
    """A speaker: the usual pitch in hertz, and a factor on the formants' frequencies."""

    pitch: float = 150.0
    formant_scale: float = 1.0


@dataclass(frozen=True)
class _Style:
    pitch_factor: float
    pitch_swing: float  # octaves
    syllables_per_second: float
    tilt: float  # decibels per octave
    breath: float


@dataclass(frozen=True)
class _Channel:
    corpus: str
    language: str
    band: tuple[float, float]
    noise: float
    echo_seconds: float
    gain: float


_STYLES = {
    "anger": _Style(1.35, 0.15, 6.0, -3.0, 0.05),
    "happiness": _Style(1.45, 0.40, 5.0, -6.0, 0.10),
    "neutral": _Style(1.00, 0.10, 4.2, -9.0, 0.05),
    "sadness": _Style(0.88, 0.05, 2.8, -12.0, 0.35),
}
_CHANNELS = [
    _Channel("studio", "alpha", (50, 7800), 0.001, 0.002, 0.08),
    _Channel("telephone", "beta", (300, 3400), 0.010, 0.002, 0.12),
    _Channel("hall", "gamma", (120, 6000), 0.004, 0.030, 0.04),
    _Channel("street", "delta", (200, 5000), 0.040, 0.008, 0.06),
]
_VOWEL_FORMANTS = np.array(
    [[750, 1200, 2600], [450, 2000, 2700], [300, 2300, 3000], [480, 850, 2500], [330, 800, 2300]]
)


def synthesise_clip(
    emotion: str, voice: Voice, seconds: float, rng: np.random.Generator
) -> np.ndarray:
    """Return a float32 string of vowels (samples,) at 16 kHz with a deviation of 0.1."""
    style = _STYLES[emotion]
    samples = round(seconds * SAMPLE_RATE)
    pitch = voice.pitch * style.pitch_factor * rng.lognormal(sigma=0.06)
    tilt = style.tilt + rng.normal(scale=1.0)
    length = round(SAMPLE_RATE / (style.syllables_per_second * rng.lognormal(sigma=0.1)))
    frequencies = np.fft.rfftfreq(length, 1 / SAMPLE_RATE)
    slope = (1 + frequencies / 300) ** (tilt / 6)

    syllables = []
    for _ in range(-(-samples // length)):
        onset, offset = rng.normal(scale=style.pitch_swing, size=2)
        contour = pitch * 2 ** np.linspace(onset, offset, length)
        pulses = np.diff(np.floor(np.cumsum(contour) / SAMPLE_RATE), prepend=0)
        source = pulses + style.breath * pulses.std() * rng.standard_normal(length)
        formants = voice.formant_scale * rng.choice(_VOWEL_FORMANTS)
        tract = (1 / (1 + 1j * (frequencies[:, None] - formants) / 70)).sum(axis=1)
        syllables.append(np.fft.irfft(np.fft.rfft(source) * slope * tract, length))
    waveform = (np.array(syllables) * np.hanning(length)).ravel()[:samples]
    return np.asarray(0.1 * waveform / waveform.std(), np.float32)


def synthesise_corpora(
    folder: str | os.PathLike[str],
    corpora: int = 3,
    speakers: int = 4,
    takes: int = 2,
    seconds: float = 1.0,
    seed: int = 0,
) -> pd.DataFrame:
    """Write up to four corpora of four emotions, and return their table as `load_corpus` would.

    Corpus NAME (studio, telephone, hall, street) is `folder/NAME/` and the manifest
    `folder/NAME.csv`. Clips last between 0.8 and 1.2 times `seconds`.
    """
    import soundfile

    root = Path(folder).absolute()
    rng = np.random.default_rng(seed)
    rows = []
    for channel in _CHANNELS[:corpora]:
        (root / channel.corpus).mkdir(parents=True, exist_ok=True)
        for speaker in range(speakers):
            gender, pitch, scale = [("female", 200, 1.12), ("male", 120, 0.96)][speaker % 2]
            voice = Voice(pitch * rng.lognormal(sigma=0.1), scale * rng.lognormal(sigma=0.04))
            for take, emotion in enumerate(list(_STYLES) * takes):
                clip = synthesise_clip(emotion, voice, seconds * rng.uniform(0.8, 1.2), rng)
                path = root / channel.corpus / f"speaker{speaker}_take{take:02}.wav"
                soundfile.write(path, _transmit(clip, channel, rng), SAMPLE_RATE)
                rows.append(
                    {
                        "path": str(path),
                        "corpus": channel.corpus,
                        "speaker": f"{channel.corpus}/{speaker}",
                        "gender": gender,
                        "language": channel.language,
                        "elicitation": "synthetic",
                        "emotion": emotion,
                    }
                )
    table = pd.DataFrame(rows, dtype=object)
    for name, clips in table.groupby("corpus"):
        clips.to_csv(root / f"{name}.csv", index=False)
    return table


def _transmit(clip: np.ndarray, channel: _Channel, rng: np.random.Generator) -> np.ndarray:
    times = np.arange(len(clip)) / SAMPLE_RATE
    room = 0.05 * rng.standard_normal(len(clip)) * np.exp(-times / channel.echo_seconds)
    room[0] = 1
    frequencies = np.fft.rfftfreq(len(clip), 1 / SAMPLE_RATE) + 1
    low, high = channel.band
    band = 1 / (1 + (low / frequencies) ** 4) / (1 + (frequencies / high) ** 8)
    heard = np.fft.irfft(np.fft.rfft(clip) * np.fft.rfft(room) * band, len(clip))
    heard = heard / heard.std() + channel.noise * rng.standard_normal(len(clip))
    return np.clip(channel.gain * heard, -1, 1)
