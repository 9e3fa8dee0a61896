"""Thin modules over the ops."""
