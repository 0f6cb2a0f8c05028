"""Evaluating image models: `evaluate` and `verify`, as for text."""

from steelyard.vision.image import evaluate, verify

__all__ = ["evaluate", "verify"]
