"""Integer accumulators behind the exact sums.

A finite float64 is a 53-bit integer times 2 ** (exponent - 1075). Those integers are added into bins, one for each sign
and exponent, so nothing is rounded and order cannot matter. A bin is `LIMBS` 64-bit words, lowest first.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from steelyard.arrays import Array
from steelyard.utils.intrinsics import bits_of, high_product
from steelyard.utils.jit import interpretable_kernel, subroutine

BIAS = 1075
EXPONENTS = 2048
LIMBS = 4
_U = np.uint64
_FRACTION = _U((1 << 52) - 1)
_LOW = _U((1 << 32) - 1)


@subroutine
def _split(value: float) -> tuple[Any, Any, Any]:
    bits = bits_of(value)
    exponent = (bits >> _U(52)) & _U(2047)
    return bits >> _U(63), max(exponent, _U(1)), (bits & _FRACTION) | (_U(exponent != 0) << _U(52))


@interpretable_kernel()
def add_values(bins: Array, values: Array) -> bool:
    """Add values to bins[sign, exponent], and return whether all were finite."""
    words = bins.reshape(-1)
    for value in values:
        bits = bits_of(value)
        top = bits >> _U(52)
        integer = (bits & _FRACTION) | _U(1 << 52)
        if top & _U(2047) == 0:  # zero or subnormal
            integer, top = bits & _FRACTION, top + _U(1)
        at = top * _U(LIMBS)
        word = words[at] + integer
        words[at] = word
        if word < integer:
            words[at + _U(1)] += _U(1)
    return not (bins[0, 2047, 0] | bins[0, 2047, 1] | bins[1, 2047, 0] | bins[1, 2047, 1])


@interpretable_kernel(lambda bins, first, *_: 4 * len(first))
def add_products(bins: Array, first: Array, second: Array, third: Array | None) -> bool:
    """Add products to bins[sign, sum of exponents], and return whether all factors were finite."""
    largest = _U(0)
    for i in range(len(first)):
        sign, exponent, a = _split(first[i])
        other_sign, other_exponent, b = _split(second[i])
        largest = max(largest, exponent, other_exponent)
        sign, exponent = sign ^ other_sign, exponent + other_exponent
        low, middle, high = a * b, high_product(a, b), _U(0)
        if third is not None:
            other_sign, other_exponent, c = _split(third[i])
            largest = max(largest, other_exponent)
            sign, exponent = sign ^ other_sign, exponent + other_exponent
            spill = high_product(low, c)
            low, middle, high = low * c, middle * c + spill, high_product(middle, c)
            high += _U(middle < spill)
        word = bins[sign, exponent, 0] + low
        bins[sign, exponent, 0] = word
        carried = middle + _U(word < low)
        high += _U(carried < middle)
        word = bins[sign, exponent, 1] + carried
        bins[sign, exponent, 1] = word
        high += _U(word < carried)
        if high:
            word = bins[sign, exponent, 2] + high
            bins[sign, exponent, 2] = word
            bins[sign, exponent, 3] += _U(word < high)
    return bool(largest < 2047)


@subroutine
def _add_shifted(digits: Array, word: Any, shift: int) -> None:
    """Add word * 2 ** shift to 32-bit digits that have room for carries."""
    at, by = shift >> 5, _U(shift & 31)
    low, high = (word & _LOW) << by, (word >> _U(32)) << by
    digits[at] += low & _LOW
    digits[at + 1] += (low >> _U(32)) + (high & _LOW)
    digits[at + 2] += high >> _U(32)


@subroutine
def _carried(digits: Array) -> Array:
    for row in digits:
        for at in range(len(row) - 1):
            row[at + 1] += row[at] >> _U(32)
    return digits.astype(np.uint32)


@interpretable_kernel(lambda bins: bins.shape[1])
def digits_of(bins: Array) -> Array:
    """Return the positive and the negative part, each as the 32-bit digits of one integer."""
    digits = np.zeros((2, bins.shape[1] // 32 + 2 * LIMBS + 4), np.uint64)
    for sign in range(2):
        for exponent in range(bins.shape[1]):
            if bins[sign, exponent, 0] | bins[sign, exponent, 1] | bins[sign, exponent, 2] | bins[sign, exponent, 3]:
                for limb in range(LIMBS):
                    _add_shifted(digits[sign], bins[sign, exponent, limb], exponent + 64 * limb)
    return _carried(digits)


@interpretable_kernel(lambda keys, size, values: 3 * len(values) + 10 * size)
def digits_by_key(keys: Array, size: int, values: Array) -> tuple[Array, int]:
    """Return for each key the digits of the sum of its absolute values, and the exponent of the lowest digit."""
    lowest, highest = EXPONENTS, 0
    for value in values:
        if value != 0:
            exponent = np.int64(_split(value)[1])
            lowest, highest = min(lowest, exponent), max(highest, exponent)  # type: ignore[assignment]
    digits = np.zeros((size, max(highest - lowest, 0) // 32 + 5), np.uint64)
    for i in range(len(values)):
        if values[i] != 0:
            _, exponent, integer = _split(values[i])
            _add_shifted(digits[keys[i]], integer, int(np.int64(exponent) - lowest))
    return _carried(digits), lowest - BIAS
