"""Drop-in replacements for the modules in existing speech emotion code."""

from fastser.compat.librosa import melspectrogram, stft
from fastser.compat.transforms import MFCC, AmplitudeToDB, MelScale, MelSpectrogram, Spectrogram

__all__ = [
    "MFCC",
    "AmplitudeToDB",
    "MelScale",
    "MelSpectrogram",
    "Spectrogram",
    "melspectrogram",
    "stft",
]
