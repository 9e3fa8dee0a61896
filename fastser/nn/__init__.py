"""Thin modules over the ops."""

from fastser.nn.center_loss import CenterLoss
from fastser.nn.gated_fusion import GatedFusion
from fastser.nn.gradient_reversal import GradientReversal

__all__ = ["CenterLoss", "GatedFusion", "GradientReversal"]
