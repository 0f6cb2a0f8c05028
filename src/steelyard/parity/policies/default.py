"""The `default` policy. benchmarks/parity_calibration.py measures what it lets through and what it rejects.

Errors are in units of roundoff times (abs(g) + the RMS of g's row). So nothing explodes where the golden is near zero,
every row counts whatever its scale, and no limit is absolute. A row that is small by cancellation takes the scale of
the rows around it; `measuring.cancellation` says how.
"""

from __future__ import annotations

import math

from steelyard.parity.formats import FloatFormat
from steelyard.parity.measures import Errors, Measures
from steelyard.parity.policies.criteria import Criterion, Limits, quotient, ratio, unexplained_bias

# Each limit for 16 bits or fewer, and for more. A sound 16-bit kernel computes in float32 and rounds once or twice, so
# it stays close to its baseline. In float32 the order of a sum shows: in order, 16,000 terms have over a hundred times
# the error of one rounding, and a whole row may share it.
_LIMITS = {
    "rms_ratio": (2.0, 8.0),
    "even_share": (0.74, 1.0),
    "rms_floor": (0.0, 4.0),
    "max_ratio": (4.0, 16.0),
    "max_floor": (0.75, 12.0),
    "bias_ratio": (0.25, 0.25),
    "bias_floor": (0.0, 8.0),
    "stray_ratio": (4.0, 4.0),
    "stray_floor": (1 / 64, 32.0),
    "lone_ratio": (2.0, math.inf),
    "lone_floor": (7.0, 7.0),
    "truncated_share": (0.95, 0.95),
}
_USUAL_ROUNDING = 0.2  # in units, for values of like size
_STRAY_OVER_USUAL = 100
_FEWEST_TO_TELL = 24
_FEWEST_TO_BE_EVEN = 8
_EVEN = 0.99  # sizes within about 15% of each other


def limits(form: FloatFormat) -> dict[str, float]:
    """Return the limits for a format."""
    return {name: pair[form.wide] for name, pair in _LIMITS.items()}


def composite_limits(form: FloatFormat, count: int) -> dict[str, float]:
    """Return wider limits for `count` outputs of a chain of operators, whose errors are more correlated."""
    usual, few = limits(form), 1 + 16 / max(count, 1)
    return {"rms_ratio": 1.5 * usual["rms_ratio"], "max_ratio": 2 * few * usual["max_ratio"], "bias_ratio": 1.5}


def criteria(measures: Measures, ours: Errors, theirs: Errors, limits: Limits) -> list[Criterion]:
    """Bound the size of the errors, their lean, errors that stand alone, and rounding that only goes one way."""
    # The same error everywhere is one piece of evidence, however often it is repeated.
    repeated = ours.max_units <= abs(ours.bias_units) * (1 + 1e-5)
    count = 1 if repeated else max(measures.live, 1)
    # The RMS of few errors is noisy. So is that of many, if a few large values carry it.
    carrying = max(count * min(max(measures.rounding_units, theirs.rms_units) / _USUAL_ROUNDING, 1) ** 2, 1)
    allowance = max(0.76 + 3 / math.sqrt(carrying) + 6 / carrying, 1)
    if measures.evenness > _EVEN and count >= _FEWEST_TO_BE_EVEN:
        # One more rounding costs 1.8 times the error where terms cancel, but 1.45 times where values are all alike.
        allowance = limits["even_share"] * (1 + 2 / math.sqrt(count))
    rms_floor = max(limits["rms_floor"], measures.rounding_units)
    found = [
        ratio("rms_ratio", ours.rms_units, theirs.rms_units, rms_floor, limits["rms_ratio"] * allowance),
        ratio("max_ratio", ours.max_units, theirs.max_units, limits["max_floor"], limits["max_ratio"]),
    ]
    if count < _FEWEST_TO_TELL:
        return found
    return [
        *found,
        _bias(measures, ours, theirs, limits),
        _stray(ours, theirs, limits),
        ratio("lone_ratio", ours.max_lone, theirs.max_lone, limits["lone_floor"], limits["lone_ratio"]),
        *_truncation(ours, theirs, limits),
    ]


def _bias(measures: Measures, ours: Errors, theirs: Errors, limits: Limits) -> Criterion:
    """Bound the bias that neither the baseline's own nor chance explains, relative to the baseline's RMS."""
    # A row often shares the error of one sum, such as softmax's. Few rows cannot show how much that varies.
    shared = limits["rms_floor"] * limits["rms_ratio"] if limits["rms_floor"] else 0.0  # 0 times no limit is NaN
    bias = unexplained_bias(ours, theirs, shared / max(measures.rows, 1))
    value = quotient(bias, max(theirs.rms_units, limits["bias_floor"], measures.rounding_units))
    return Criterion("bias_ratio", ours.bias_units, theirs.bias_units, value, limits["bias_ratio"])


def _stray(ours: Errors, theirs: Errors, limits: Limits) -> Criterion:
    """Bound the error of a small element, which the largest error hides, if all the others are well rounded."""
    floor = max(limits["stray_floor"], _STRAY_OVER_USUAL * ours.mean_excess)
    return ratio("stray_ratio", ours.max_stray, theirs.max_stray, floor, limits["stray_ratio"])


def _truncation(ours: Errors, theirs: Errors, limits: Limits) -> list[Criterion]:
    """Bound the share of values rounded toward zero, unless the baseline shows that the data itself causes that."""
    share, usual = (side.truncated / max(side.inexact, 1) for side in (ours, theirs))
    if ours.inexact < _FEWEST_TO_TELL or usual > 0.75:
        return []
    return [Criterion("truncated_share", share, usual, share, limits["truncated_share"])]
