"""`evaluate` and `verify` for text."""

from steelyard.runner.evaluation import evaluate
from steelyard.runner.verification import verify

__all__ = ["evaluate", "verify"]
