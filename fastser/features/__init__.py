"""A row of numbers per clip, and their cache."""

from fastser.features.extraction import extract
from fastser.features.extractor import Extractor, get_extractor

__all__ = ["Extractor", "extract", "get_extractor"]
