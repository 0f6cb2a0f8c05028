"""Sums without rounding, and the one rounding at the end."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np

from steelyard.arrays import Array, is_float, to_numpy
from steelyard.errors import InputError
from steelyard.record import exact_kernels as kernels

# An int or a Fraction; a float only where an infinity or NaN went in.
Exact: TypeAlias = Any

HEAVY = 2.0**900  # a weight up to this, times any count, is within the range of float64
_FEW = 256  # values, up to which emptying and reading the bins would be most of the work
_BLOCK = 1 << 15  # narrower values are widened in pieces that stay in the cache


def _scaled(integer: int, exponent: int) -> Exact:
    if not integer:
        return 0
    zeros = (integer & -integer).bit_length() - 1
    integer, exponent = integer >> zeros, exponent + zeros
    return integer << exponent if exponent >= 0 else Fraction(integer, 1 << -exponent)


def _integer(digits: Array) -> int:
    return int.from_bytes(digits.astype("<u4", copy=False).tobytes(), "little")


def is_wide(values: Array) -> bool:
    """Return whether these are integers of which float64 would round some."""
    return (
        values.dtype.kind in "iu"
        and values.itemsize == 8
        and max(-int(values.min(initial=0)), values.max(initial=0)) > 2**53
    )


def total(*factors: Array | None) -> Exact:
    """Return the exact sum of the elementwise product of up to three flat arrays. A factor of None is left out."""
    arrays = [factor for factor in factors if factor is not None]
    if len(arrays) == 1 and arrays[0].dtype.kind in "biu" and arrays[0].itemsize <= 2:  # counts, which cannot overflow
        return int(arrays[0].sum(dtype=np.int64))
    if len(arrays) == 1 and arrays[0].dtype == np.float64 and len(arrays[0]) <= _FEW:
        with contextlib.suppress(OverflowError, ValueError):  # which the bins are made for
            return _total_of_few(arrays[0].tolist())
    for at, array in enumerate(arrays):
        if is_wide(array):
            low, others = array & 0xFFFFFFFF, arrays[:at] + arrays[at + 1 :]
            return total(low, *others) + total((array - low).astype(np.float64), *others)
    bins = np.zeros((2, kernels.EXPONENTS * len(arrays), kernels.LIMBS), np.uint64)
    finite = True
    for start in range(0, len(arrays[0]), _BLOCK):
        first, *rest = (np.ascontiguousarray(array[start : start + _BLOCK], np.float64) for array in arrays)
        if rest:
            finite &= kernels.add_products(bins, first, rest[0], rest[1] if rest[1:] else None)
        else:
            finite &= kernels.add_values(bins, first)
    if not finite:
        return _total_with_infinities(np.array(arrays, np.float64))
    positive, negative = kernels.digits_of(bins)
    return _scaled(_integer(positive) - _integer(negative), -kernels.BIAS * len(arrays))


def _total_of_few(values: list[float]) -> Exact:
    """Return the exact sum, as the rounded sum and then the rounded sums of what is left, which is soon nothing."""
    numerator, denominator = 0, 1
    while part := math.fsum(values):
        above, below = part.as_integer_ratio()  # it refuses NaN and infinities
        common = max(denominator, below)
        numerator, denominator = numerator * (common // denominator) + above * (common // below), common
        values.append(-part)
    return _scaled(numerator, 1 - denominator.bit_length())


def _total_with_infinities(factors: Array) -> Exact:
    factors = factors[:, (factors != 0).all(axis=0)]  # a weight of zero leaves an infinite value out
    odd = ~np.isfinite(factors).all(axis=0)
    if not odd.any():
        return total(*factors)
    with np.errstate(invalid="ignore"):
        return float(np.sign(factors[:, odd]).prod(axis=0).dot(np.full(odd.sum(), np.inf)))


def totals_by(keys: Array, size: int, values: Array | None = None, weight: Array | None = None) -> list[Exact]:
    """Return for each key below `size` the exact sum of its finite, non-negative values, or without any, its count.

    With `weight`, each value is first multiplied by its own, which rounds once and never overflows.
    """
    if values is not None and weight is not None:
        if weight.max(initial=0) <= HEAVY:
            return totals_by(keys, size, values * weight)
        heavy = weight > HEAVY
        light_sums = totals_by(keys[~heavy], size, values[~heavy], weight[~heavy])
        heavy_sums = totals_by(keys[heavy], size, values[heavy], weight[heavy] / HEAVY)
        return [light + int(HEAVY) * scaled for light, scaled in zip(light_sums, heavy_sums, strict=True)]
    if values is None or (values.dtype.kind in "iub" and values.sum(dtype=np.float64) < 2**52):
        counts: list[Exact] = np.bincount(keys, values, size).astype(np.int64).tolist()
        return counts
    digits, exponent = kernels.digits_by_key(keys.astype(np.int64), size, np.ascontiguousarray(values, np.float64))
    return [_scaled(_integer(row), exponent) for row in digits]


def rounded(value: Exact) -> float:
    """Return the nearest float64."""
    try:
        return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf


def quotient(above: Exact, below: Exact) -> Exact:
    """Return the exact quotient."""
    if type(above) in (int, Fraction) and type(below) in (int, Fraction):
        return Fraction(above, below)
    return above if isinstance(above, float) and not math.isfinite(above) else Fraction(above) / Fraction(below)


def root(value: Exact) -> float:
    """Return the square root, rounded once, also of a value beyond the range of float64."""
    if isinstance(value, float):
        return math.sqrt(value)
    shift = max(0, 130 - (value.numerator.bit_length() - value.denominator.bit_length()) // 2)
    return rounded(Fraction(math.isqrt((value.numerator << 2 * shift) // value.denominator), 1 << shift))


def sum_of_quotients(pairs: Iterable[tuple[Exact, Exact]]) -> Exact:
    """Return the sum of above / below, with 0/0 as 0, to 1,200 binary places: an exact one would grow without end."""
    return Fraction(sum(above * (1 << 1200) // below for above, below in pairs if below), 1 << 1200)


def exact_sum(values: object) -> float:
    """Return the sum of an array of any framework, rounded once: the same bits in any order.

    >>> exact_sum([1e100, 1.0, -1e100])
    1.0
    """
    array = to_numpy(values)
    if not (is_float(array.dtype) or array.dtype.kind in "iub"):
        raise InputError(f"exact_sum takes real numbers, not {array.dtype}")
    return rounded(total(array.reshape(-1)))
