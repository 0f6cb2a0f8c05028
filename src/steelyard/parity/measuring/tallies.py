"""The compiled loops that add one block of errors to the sums of every measure.

They compute in the dtype of their buffers, float32 or float64. `constants` has that dtype too, since a literal would
widen the arithmetic. No float32 sum runs over more than `BLOCK` terms before it joins a float64 total.
"""

from __future__ import annotations

import numpy as np

from steelyard.arrays import Array
from steelyard.parity.measures import EDGES
from steelyard.parity.measuring.simd import add, add_product, binade, larger
from steelyard.utils.jit import subroutine

BLOCK = 1024

# Places in `constants`. The last five are multiplied by whatever the values are.
ZERO, UNITY, ROUNDOFF, SLACK, LONE_SLACK, LOST, FEW_ROWS, SMALLEST, EPSILON, ONE, FLOOR, SMALL_ERROR = range(12)
# Rows of `work`. A weight is sign(g) over the element's unit.
OURS, THEIRS, GOLDEN, WEIGHTS, WORK = range(5)
# Rows of `shared`: what both sides need of a block's golden.
PER_SIZE, PER_BALANCE, PER_STEP, ROUNDING, UNITS, SHARED = range(6)
# Places in the golden's sums.
GOLDEN_SQUARE, STEP_SQUARE, SHARE, LARGE, SCALE_SQUARE, SCALE_COUNT, LIVE, LIVE_SQUARE, LIVE_ROWS, GOLDEN_SUMS = range(
    10
)
# Places in a side's sums, and in its peaks.
SQUARE, RELATIVE, BALANCE, LARGE_SQUARE, LARGE_RELATIVE, SMALL_WRONG, ULPS, DOT, NORM, INEXACT, TRUNCATED = range(11)
UNIT_SQUARE, EXCESS, LEAN, LEAN_SQUARE, LEAN_LIVE, OVER_EDGE = range(11, 17)
SUMS = OVER_EDGE + len(EDGES)
MAX_ABSOLUTE, MAX_RELATIVE, MAX_LARGE_RELATIVE, MAX_ULPS, MAX_UNITS, MAX_EXCESS, MAX_STRAY, MAX_LONE, PEAKS = range(9)
# Places in the notes.
LEAST_SCALE, DIFFERS = range(2)

Outputs = tuple[Array, ...]
"""The golden's sums, both sides' sums and peaks, the notes, the (units, position) of the worst elements, and room for
each of the candidate's errors in units, or none."""


@subroutine
def buffers(size: int, constants: Array) -> tuple[Array, Array]:
    """Return `work` for so many elements, and `shared`. Their odd lengths keep rows off the same lines of the cache."""
    return np.empty((WORK, size // 16 * 16 + 80), constants.dtype), np.empty((SHARED, BLOCK + 48), constants.dtype)


@subroutine
def rounding_error(golden: float, constants: Array) -> float:
    """Return the error of the golden rounded to nearest, which stands in for a baseline's where there is none."""
    smallest, roundoff = constants[SMALLEST], constants[ROUNDOFF]
    step = larger(binade(constants.dtype.type(golden)), smallest) * (roundoff + roundoff)
    error: float = np.rint(golden / step) * step - golden
    return error


@subroutine
def tally_block(work: Array, low: int, high: int, constants: Array, shared: Array, out: Outputs) -> float:
    """Add a weighed block to both sides' sums. Leave the candidate's units in `shared`, and return the largest."""
    golden_sums, sums, peaks = out[0], out[1], out[2]
    golden, weights = work[GOLDEN, low:high], work[WEIGHTS, low:high]
    small = _prepare(golden, weights, constants, shared, golden_sums)
    for side in (THEIRS, OURS):
        errors = work[side, low:high]
        _tally_ascend(errors, golden, constants, shared, small, sums[side], peaks[side])
        _tally_steps(errors, golden, constants, shared, sums[side], peaks[side])
        top = _tally_units(errors, weights, constants, shared, sums[side], peaks[side])
    return top


@subroutine
def keep_if_worst(units: float, position: int, worst: Array) -> None:
    """Put an element in its place among the worst, if it has one."""
    place = len(worst)
    while place and units > worst[place - 1, 0]:
        place -= 1
        if place + 1 < len(worst):
            worst[place + 1, 0], worst[place + 1, 1] = worst[place, 0], worst[place, 1]
        worst[place, 0], worst[place, 1] = units, position


@subroutine
def _prepare(golden: Array, weights: Array, constants: Array, shared: Array, sums: Array) -> bool:
    """Fill `shared`, and add to the golden's sums. Return whether any value is under Ascend's floor."""
    zero, unity, roundoff, smallest = constants[ZERO], constants[UNITY], constants[ROUNDOFF], constants[SMALLEST]
    epsilon, one, floor = constants[EPSILON], constants[ONE], constants[FLOOR]
    step_square, share, large = zero, zero, np.int32(0)
    for i in range(len(golden)):
        size = abs(golden[i])
        shared[PER_SIZE, i], shared[PER_BALANCE, i] = unity / (size + epsilon), unity / larger(size, one)
        large = add(large, size >= floor)
    for i in range(len(golden)):
        g, weight = golden[i], weights[i]
        step, rounding = larger(binade(g), smallest) * (roundoff + roundoff), g * weight * roundoff
        shared[PER_STEP, i], shared[ROUNDING, i] = unity / step, rounding
        step_units = step * weight if g != zero else zero
        step_square, share = add_product(step_square, step_units, step_units), add(share, rounding)
    sums[STEP_SQUARE] += step_square
    sums[SHARE] += share
    sums[LARGE] += large
    return bool(large < len(golden))


@subroutine
def _tally_ascend(
    errors: Array, golden: Array, constants: Array, shared: Array, small: bool, sums: Array, peaks: Array
) -> None:
    """Add a block to the sums of Ascend's policies."""
    zero, floor, small_error = constants[ZERO], constants[FLOOR], constants[SMALL_ERROR]
    square = relative = balance = top = top_relative = zero
    for i in range(len(errors)):
        error = abs(errors[i])
        ratio = error * shared[PER_SIZE, i]
        square, relative = add_product(square, error, error), add(relative, ratio)
        balance = add_product(balance, errors[i], shared[PER_BALANCE, i])
        top, top_relative = larger(top, error), larger(top_relative, ratio)
    large_square, large_relative, top_large, wrong = square, relative, top_relative, np.int32(0)
    if small:
        large_square = large_relative = top_large = zero
        for i in range(len(errors)):
            error = abs(errors[i])
            large_error = error if abs(golden[i]) >= floor else zero
            ratio = large_error * shared[PER_SIZE, i]
            large_square, large_relative = add_product(large_square, large_error, error), add(large_relative, ratio)
            top_large, wrong = larger(top_large, ratio), add(wrong, error - large_error > small_error)
    sums[SQUARE] += square
    sums[RELATIVE] += relative
    sums[BALANCE] += balance
    sums[LARGE_SQUARE] += large_square
    sums[LARGE_RELATIVE] += large_relative
    sums[SMALL_WRONG] += wrong
    peaks[MAX_ABSOLUTE], peaks[MAX_RELATIVE] = max(peaks[MAX_ABSOLUTE], top), max(peaks[MAX_RELATIVE], top_relative)
    peaks[MAX_LARGE_RELATIVE] = max(peaks[MAX_LARGE_RELATIVE], top_large)


@subroutine
def _tally_steps(errors: Array, golden: Array, constants: Array, shared: Array, sums: Array, peaks: Array) -> None:
    """Add a block to the sums of the errors in steps of the format, of their direction, and of the cosine."""
    zero, unity = constants[ZERO], constants[UNITY]
    ulps = dot = norm = top = zero
    inexact = truncated = np.int32(0)
    for i in range(len(errors)):
        error, g = errors[i], golden[i]
        signed, value = error * shared[PER_STEP, i], g + error
        steps, outward = abs(signed), signed * value
        ulps, top = add(ulps, steps), larger(top, steps)
        inexact, truncated = add(inexact, outward != zero), add(truncated, (outward < zero) & (steps < unity))
        dot, norm = add_product(dot, value, g), add_product(norm, value, value)
    sums[ULPS] += ulps
    sums[DOT] += dot
    sums[NORM] += norm
    sums[INEXACT] += inexact
    sums[TRUNCATED] += truncated
    peaks[MAX_ULPS] = max(peaks[MAX_ULPS], top)


@subroutine
def _tally_units(errors: Array, weights: Array, constants: Array, shared: Array, sums: Array, peaks: Array) -> float:
    """Add a block to the default policy's sums. Leave each error, in units, in `shared`, and return the largest."""
    zero, slack = constants[ZERO], -constants[SLACK]
    square = excess = top = top_excess = top_stray = zero
    for i in range(len(errors)):
        error, rounding = abs(errors[i] * weights[i]), shared[ROUNDING, i]
        shared[UNITS, i] = error
        beyond = larger(error - rounding, zero)
        square, excess = add_product(square, error, error), add(excess, beyond)
        top, top_excess = larger(top, error), larger(top_excess, beyond)
        top_stray = larger(top_stray, add_product(error, slack, rounding))
    sums[UNIT_SQUARE] += square
    sums[EXCESS] += excess
    peaks[MAX_UNITS], peaks[MAX_EXCESS] = max(peaks[MAX_UNITS], top), max(peaks[MAX_EXCESS], top_excess)
    peaks[MAX_STRAY] = max(peaks[MAX_STRAY], top_stray)
    place, edge = 0, shared.dtype.type(EDGES[0])
    while place < len(EDGES) and top > edge:
        over = np.int32(0)
        for i in range(len(errors)):
            over = add(over, shared[UNITS, i] > edge)
        sums[OVER_EDGE + place] += over
        place, edge = place + 1, edge + edge
    return float(top)
