"""The `quantized` policy, for results whose error comes from quantised operands and not from their own dtype.

Sound kernels have errors of nearly one size, so the limits are tight, and the same for every dtype.
benchmarks/parity_quantized.py measures what they let through and what they reject.
"""

from __future__ import annotations

import math

from steelyard.parity.formats import FloatFormat, format_of
from steelyard.parity.measures import Errors, Measures
from steelyard.parity.policies.criteria import Criterion, Limits, ratio, unexplained_bias

LIMITS = {"rms_ratio": 1.25, "max_ratio": 3.0, "bias_ratio": 0.4, "row_ratio": 4.0}
_LONG_ROW = 32  # values; in a shorter row, the baseline's error may be small by chance
_ROUNDINGS_IN_A_WIDE_SUM = 32


def limits(_: FloatFormat) -> dict[str, float]:
    """Return the limits."""
    return LIMITS


def roundings_in_sum(form: FloatFormat) -> int:
    """Return how many roundings in the result's dtype a sound sum may be off by. A 16-bit one is taken in float32."""
    return _ROUNDINGS_IN_A_WIDE_SUM if form.wide else 1


def criteria(measures: Measures, ours: Errors, theirs: Errors, limits: Limits) -> list[Criterion]:
    """Bound the size of the errors, their lean, and their size in rows whose values are small."""
    form = format_of(measures.dtype)
    assert form is not None
    roundings = roundings_in_sum(form)
    # Where the scheme holds the operands exactly, a few roundings in the result's own dtype are all that is left.
    floor = roundings * form.roundoff * measures.golden_rms
    count = max(measures.live, 1)
    few = 1 + 2 / math.sqrt(count) + 8 / count
    found = [
        ratio("rms_ratio", ours.rmse, theirs.rmse, floor, limits["rms_ratio"] * few),
        ratio("max_ratio", ours.max_absolute, theirs.max_absolute, 4 * floor, limits["max_ratio"] * few),
    ]
    if not measures.shape or measures.shape[-1] < _LONG_ROW:
        return found
    bias = unexplained_bias(ours, theirs) / max(theirs.rms_units, roundings / 2)
    return [
        *found,
        Criterion("bias_ratio", ours.bias_units, theirs.bias_units, bias, limits["bias_ratio"]),
        ratio("row_ratio", ours.max_units, theirs.max_units, roundings, limits["row_ratio"]),
    ]
