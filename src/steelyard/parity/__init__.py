"""Is the faster variant still right? A verdict on tensors, functions and whole models, with no tolerance to guess."""

from steelyard.parity.checking import check, judge
from steelyard.parity.functions import check_function
from steelyard.parity.results import Result, TensorResult

__all__ = ["Result", "TensorResult", "check", "check_function", "judge"]
