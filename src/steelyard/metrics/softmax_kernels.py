"""Softmax and its logarithms in float64, with a row's bits independent of its place, its neighbours and its padding.

The vector routines of NumPy and torch treat the tail of an array apart from its body, so they cannot promise that.
"""

from __future__ import annotations

import math

import numpy as np

from steelyard.arrays import Array
from steelyard.core.intrinsics import bits_of, float_of, multiply_add
from steelyard.core.jit import kernel

_LANES = 256
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
_LOG2_E = 1 / math.log(2)
_LN2_HIGH = float.fromhex("0x1.62e42fee00000p-1")  # short enough that its product with an exponent is exact
_LN2_LOW = float.fromhex("0x1.a39ef35793c76p-33")
_TAYLOR = tuple(1 / math.factorial(power) for power in range(10, -1, -1))
_HIGHEST_TERM = 1 / math.factorial(11)


@kernel
def _exp(x: float) -> float:
    """exp(x) for x <= 0 to 1e-14, and 0 below the normal range; without calls or branches, so that loops vectorise."""
    shifted = multiply_add(x, _LOG2_E, _ROUNDER)
    power = shifted - _ROUNDER
    rest = multiply_add(power, -_LN2_LOW, multiply_add(power, -_LN2_HIGH, x))
    series = _HIGHEST_TERM
    for coefficient in _TAYLOR:
        series = multiply_add(series, rest, coefficient)
    result: float = float_of(bits_of(series) + (bits_of(shifted) << np.uint64(52)))
    return result if x >= -708.0 else 0.0


@kernel
def rest_of_rows(logits: Array, top: Array) -> Array:
    """For each row, the sum of exp(logit - largest) over all classes but the largest, whose index is `top`.

    Leaving out that term, which is 1, keeps the digits of a loss near zero.
    """
    rests = np.empty(len(logits))
    width = logits.shape[1]
    lanes = np.empty(min(width, _LANES))
    for row in range(len(logits)):
        largest = np.float64(logits[row, top[row]])
        lanes[:] = 0.0
        for start in range(0, width, _LANES):
            piece, skip = logits[row, start : start + _LANES], top[row] - start
            for lane in range(len(piece)):
                term = _exp(np.float64(piece[lane]) - largest)
                lanes[lane] += 0.0 if lane == skip else term
        rest = 0.0
        for lane in range(len(lanes)):
            rest += lanes[lane]
        rests[row] = rest
    return rests


@kernel
def log1p(values: Array) -> Array:
    """log(1 + x)."""
    return np.array([math.log1p(value) for value in values])


@kernel
def log(values: Array) -> Array:
    """log(x), and -inf for 0."""
    return np.array([math.log(value) if value else -math.inf for value in values])


@kernel
def softplus(values: Array) -> Array:
    """log(1 + exp(x))."""
    return np.array([max(value, 0.0) + math.log1p(math.exp(-abs(value))) for value in values])


@kernel
def sigmoid(values: Array) -> Array:
    """1 / (1 + exp(-x))."""
    return np.array([1 / (1 + math.exp(-value)) for value in values])


@kernel
def squared_distances(values: Array, target: Array, top: Array, rests: Array | None) -> Array:
    """Each row's squared distance from the target's corner; with `rests`, that of its softmax."""
    distances = np.empty(len(values))
    for row in range(len(values)):
        largest, distance, lost = np.float64(values[row, top[row]]), 0.0, 0.0
        for column in range(values.shape[1]):
            gap = np.float64(values[row, column])
            if rests is not None:
                gap = np.float64(math.exp(gap - largest) / (1 + rests[row]))
            if column == target[row]:
                gap -= 1
                if rests is not None and column == top[row]:
                    gap = rests[row] / (1 + rests[row])
            term = gap * gap - lost
            distance, lost = distance + term, ((distance + term) - distance) - term  # type: ignore[assignment]
        distances[row] = distance
    return distances


@kernel
def log_odds(logits: Array, ordered: Array) -> Array:
    """Each class's log-odds against the rest, which rank as softmax does but do not saturate.

    `ordered` is `logits` sorted along each row: summed in that order, rows that tie in truth also tie here.
    """
    odds = np.empty(logits.shape)
    for row in range(len(logits)):
        first, second = np.float64(ordered[row, -1]), np.float64(ordered[row, -2])
        below_first = 0.0
        for logit in ordered[row, :-1]:
            below_first += math.exp(logit - second) if logit > -math.inf else 0.0
        everything = 1 + below_first * math.exp(second - first)
        for column, logit in enumerate(logits[row]):
            if logit == first:
                odds[row, column] = first - second - math.log(below_first) if below_first else math.inf
            else:
                odds[row, column] = logit - first - math.log(everything - math.exp(logit - first))
    return odds


@kernel
def sums_by_example(values: Array, offsets: Array) -> Array:
    """Each example's sum, compensated, in the order of its own entries."""
    sums = np.empty(len(offsets) - 1)
    for example in range(len(sums)):
        total = lost = 0.0
        for value in values[offsets[example] : offsets[example + 1]]:
            new = total + value
            lost += (total - new) + value if abs(total) >= abs(value) else (value - new) + total
            total = new
        sums[example] = total + lost if math.isfinite(total) else total
    return sums
