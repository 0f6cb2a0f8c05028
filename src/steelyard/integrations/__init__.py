"""Validation and early stopping in trainers: `Validation` for a loop of your own, and one module a trainer."""

from steelyard.integrations.validation import Validation

__all__ = ["Validation"]
