"""Exact quantiles, and their intervals."""

from __future__ import annotations

import bisect
import math
from fractions import Fraction

import numpy as np

from steelyard.arrays import Array
from steelyard.metrics.protocol import Undefined
from steelyard.record.exact import Exact


def quantile(values: Array, q: float) -> Exact:
    """Return the quantile, interpolated exactly between the two nearest values."""
    if not len(values):
        raise Undefined("no example was scored")
    place = Fraction(str(q)) * (len(values) - 1)  # 0.9 means nine tenths, not the float nearest to it
    below, above = math.floor(place), math.ceil(place)
    low, high = np.partition(values, [below, above])[[below, above]].tolist()
    if not (math.isfinite(low) and math.isfinite(high)):
        return low + high
    return Fraction(low) + (Fraction(high) - Fraction(low)) * (place - below)


def quantile_interval(values: Array, q: float, level: float) -> tuple[float, float]:
    """Return the distribution-free interval for a quantile: two order statistics, chosen by the binomial law."""
    from scipy.special import bdtr

    size, tail = len(values), (1 - level) / 2

    def outside(share: float) -> int:
        """Return how many values lie beyond the end that has this share of the distribution beyond it, less one."""
        return bisect.bisect_right(range(size), tail, key=lambda count: float(bdtr(count, size, share))) - 1

    below, above = outside(q), outside(1 - q)
    if min(below, above) < 0:
        needed = math.ceil(math.log(tail) / math.log1p(-min(q, 1 - q)))
        raise Undefined(f"this quantile may lie beyond all {size:,} values; it takes {needed:,}")
    ends = [below, size - 1 - above]
    low, high = np.partition(values, ends)[ends].tolist()
    return float(low) + 0.0, float(high) + 0.0
