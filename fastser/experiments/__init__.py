"""Protocols that score methods across corpora, and their results."""

from fastser.experiments.evaluation import evaluate
from fastser.experiments.results import summarise

__all__ = ["evaluate", "summarise"]
