"""Softmax and its logarithms in float64, with a row's bits independent of its place, its neighbours and its padding.

The vector routines of NumPy and torch treat the tail of an array apart from its body, so they cannot promise that.
"""

from __future__ import annotations

import math

import numpy as np

from steelyard.arrays import Array
from steelyard.utils.intrinsics import bits_of, float_of, multiply_add
from steelyard.utils.jit import interpretable_kernel, kernel, subroutine

_LANES = 256
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
_LOG2_E = 1 / math.log(2)
_LN2 = math.log(2)
_TAYLOR = tuple(1 / math.factorial(power) for power in range(12))


@subroutine
def _cubic(x: float, square: float, first: int) -> float:
    high = multiply_add(x, _TAYLOR[first + 3], _TAYLOR[first + 2])
    result: float = multiply_add(square, high, multiply_add(x, _TAYLOR[first + 1], _TAYLOR[first]))
    return result


@subroutine
def _exp(x: float) -> float:
    """Return exp(x) for x <= 0 to 1e-13, and 0 below the normal range. It has no branches, so loops vectorise.

    The series is summed as a tree: Horner's rule would leave the processor waiting on one long chain.
    """
    shifted = multiply_add(x, _LOG2_E, _ROUNDER)
    rest = multiply_add(shifted - _ROUNDER, -_LN2, x)
    square = rest * rest
    fourth = square * square
    upper = multiply_add(fourth, _cubic(rest, square, 8), _cubic(rest, square, 4))
    series = multiply_add(fourth, upper, _cubic(rest, square, 0))
    result: float = float_of(bits_of(series) + (bits_of(shifted) << np.uint64(52)))
    return result if x >= -708.0 else 0.0


@interpretable_kernel(lambda logits, top: 20 * logits.size)
def rest_of_rows(logits: Array, top: Array) -> Array:
    """Return, for each row, the sum of exp(logit - largest) over all classes but the largest, whose index is `top`.

    Leaving out that term, which is 1, keeps the digits of a loss near zero.
    """
    rests = np.empty(len(logits))
    width = logits.shape[1]
    lanes, gaps = np.empty(min(width, _LANES)), np.empty(min(width, _LANES))
    for row in range(len(logits)):
        largest = np.float64(logits[row, top[row]])
        lanes[:] = 0.0
        for start in range(0, width, _LANES):
            piece = logits[row, start : start + _LANES]
            for lane in range(len(piece)):
                gaps[lane] = np.float64(piece[lane]) - largest
            if 0 <= top[row] - start < _LANES:
                gaps[top[row] - start] = -np.inf
            for lane in range(len(piece)):
                lanes[lane] += _exp(gaps[lane])
        rest = 0.0
        for lane in range(len(lanes)):
            rest += lanes[lane]
        rests[row] = rest
    return rests


@interpretable_kernel()
def log1p(values: Array) -> Array:
    """Return log(1 + x), and -inf for -1."""
    return np.array([math.log1p(value) if value != -1 else -math.inf for value in values])


@interpretable_kernel()
def log(values: Array) -> Array:
    """Return log(x), and -inf for 0."""
    return np.array([math.log(value) if value else -math.inf for value in values])


@interpretable_kernel()
def softplus(values: Array) -> Array:
    """Return log(1 + exp(x))."""
    return np.array([max(value, 0.0) + math.log1p(math.exp(-abs(value))) for value in values])


@kernel
def sigmoid(values: Array) -> Array:
    """Return 1 / (1 + exp(-x))."""
    return np.array([1 / (1 + math.exp(-value)) for value in values])


@kernel
def squared_distances(values: Array, target: Array, top: Array, rests: Array | None) -> Array:
    """Return each row's squared distance from the target's corner; with `rests`, that of its softmax."""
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
            distance, lost = distance + term, ((distance + term) - distance) - term
        distances[row] = distance
    return distances


@kernel
def log_odds(logits: Array, ordered: Array) -> Array:
    """Return each class's log-odds against the rest, which rank as softmax does but do not saturate.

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
