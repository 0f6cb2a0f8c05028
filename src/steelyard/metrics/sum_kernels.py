"""Compensated sums of floats, in a fixed order."""

from __future__ import annotations

import math

import numpy as np

from steelyard.arrays import Array
from steelyard.utils.jit import interpretable_kernel


@interpretable_kernel()
def sums_by_example(values: Array, offsets: Array) -> Array:
    """Return each example's sum, compensated, in the order of its own entries."""
    sums = np.empty(len(offsets) - 1)
    for example in range(len(sums)):
        total = lost = 0.0
        for entry in values[offsets[example] : offsets[example + 1]]:
            value = np.float64(entry)
            new = total + value
            lost += (total - new) + value if abs(total) >= abs(value) else (value - new) + total
            total = new
        sums[example] = total + lost if math.isfinite(total) else total
    return sums


@interpretable_kernel()
def running(values: Array) -> Array:
    """Return the running sum of values that are not negative, compensated."""
    sums = np.empty(len(values))
    so_far = lost = 0.0
    for at in range(len(values)):
        term = np.float64(values[at]) - lost
        so_far, lost = so_far + term, ((so_far + term) - so_far) - term
        sums[at] = so_far
    return sums
