"""Protocols that score methods across corpora, the papers' experiments, and their results."""

from fastser.experiments.evaluation import evaluate
from fastser.experiments.folder import load_results
from fastser.experiments.pretraining import pretrain
from fastser.experiments.reproduction import reproduce
from fastser.experiments.results import summarise

__all__ = ["evaluate", "load_results", "pretrain", "reproduce", "summarise"]
