"""Audio in, emotions out."""

from fastser.recognizer.recognizer import Recognizer

__all__ = ["Recognizer"]
