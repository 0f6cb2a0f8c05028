"""Numerical parity: verdicts on tensors, functions and whole models, with no tolerance to guess."""

from steelyard.parity.checking import check, judge
from steelyard.parity.functions import check_function
from steelyard.parity.models import dump_layers, layers
from steelyard.parity.models.results import LayersResult
from steelyard.parity.quantized.scheme import Quantization
from steelyard.parity.results import Result

__all__ = ["LayersResult", "Quantization", "Result", "check", "check_function", "dump_layers", "judge", "layers"]
