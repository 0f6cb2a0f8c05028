"""The compiled loops that add a block of errors to the sums that take no account of rows.

The loops compute in the dtype of `work` and `constants`, float32 or float64. A lane's sum runs over one block before it
joins a float64 total. A row is padded to whole vectors with zeros, which add nothing to any sum.
"""

from __future__ import annotations

import numpy as np

from steelyard.arrays import Array
from steelyard.parity.measures import EDGES
from steelyard.parity.measuring.loading import load
from steelyard.parity.measuring.simd import (
    LANES,
    any_lane,
    binade,
    inlined,
    larger,
    largest,
    only,
    over_power_of_two,
    repeated,
    total,
)
from steelyard.utils.jit import subroutine

BLOCK = 2048
"""A block is tallied once it has so many values. It never has twice as many."""

# Places in `constants`. The last five are multiplied by the scan's gain, as the values are.
ZERO, ROUNDOFF, SLACK, LONE_SLACK, LOST, FEW_ROWS, SMALLEST, EPSILON, ONE, FLOOR, SMALL_ERROR = range(11)
# The first axis of the sums and peaks. What `agreeing` finds is added to `BOTH`.
OURS, THEIRS, BOTH, SIDES = range(4)
# Where the parts of `work` start. In the second pass, all three are put in units.
_PART = 2 * BLOCK + 336  # parts that lay a power of two apart would evict each other from the cache
OUR_ERRORS, THEIR_ERRORS, GOLDEN, WORK = range(0, 4 * _PART, _PART)
_CACHE_LINE = 64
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
LEAST_SCALE, DIFFERS, NOTES = range(3)
# Places in `limits`: the format's overflow, the least scale that a row may keep, and the scale that it otherwise gets.
OVERFLOW, LEAST_KEPT, OTHERWISE = range(3)

Outputs = tuple[Array, ...]
"""The golden's sums, each side's sums and peaks, the notes, the (units, position) of the worst elements, and room for
each of the candidate's errors in units, or none."""


@subroutine
def aligned(length: int, constants: Array) -> Array:
    """Return room for so many values or more, in which no vector lies on two lines of the cache."""
    room = np.empty(length + _CACHE_LINE, constants.dtype)
    return room[-np.int64(room.ctypes.data) % _CACHE_LINE // room.itemsize :]


@subroutine
def tally_sizes(work: Array, length: int, side: int, constants: Array, sums: Array, peaks: Array) -> None:
    """Tally the largest error, the cosine, and the absolute and relative errors of values that reach Ascend's floor."""
    errors, epsilon, floor = _errors_of(side), constants[EPSILON], constants[FLOOR]
    square = relative = dot = norm = top = top_relative = repeated(constants[ZERO])
    for place in range(0, length, LANES):
        error, g = load(work, errors + place), load(work, GOLDEN + place)
        large_error, value = only(abs(g) >= floor, abs(error)), g + error
        ratio = large_error / (abs(g) + epsilon)
        square += large_error * large_error
        relative += ratio
        dot += value * g
        norm += value * value
        top, top_relative = larger(top, abs(error)), larger(top_relative, ratio)
    sums[side, SQUARE] += total(square)
    sums[side, LARGE_SQUARE] += total(square)
    sums[side, RELATIVE] += total(relative)
    sums[side, LARGE_RELATIVE] += total(relative)
    sums[side, DOT] += total(dot)
    sums[side, NORM] += total(norm)
    peaks[side, MAX_ABSOLUTE] = np.maximum(peaks[side, MAX_ABSOLUTE], largest(top))  # which keeps a NaN
    peaks[side, MAX_RELATIVE] = max(peaks[side, MAX_RELATIVE], largest(top_relative))
    peaks[side, MAX_LARGE_RELATIVE] = max(peaks[side, MAX_LARGE_RELATIVE], largest(top_relative))


@subroutine
def tally_steps(work: Array, length: int, side: int, constants: Array, sums: Array, peaks: Array) -> None:
    """Tally the errors in steps of the format, and their direction."""
    errors, smallest, one = _errors_of(side), constants[SMALLEST], constants[ONE]
    steps_a_binade = 0.5 / constants[ROUNDOFF]
    balance = ulps = top = repeated(constants[ZERO])
    inexact = truncated = repeated(np.int32(0))
    for place in range(0, length, LANES):
        error, g = load(work, errors + place), load(work, GOLDEN + place)
        signed = error * over_power_of_two(steps_a_binade, larger(binade(g), smallest))
        steps, outward = abs(signed), signed * (g + error)
        balance += error / larger(abs(g), one)
        ulps += steps
        inexact += outward != 0
        truncated += (outward < 0) & (steps < 1)
        top = larger(top, steps)
    sums[side, BALANCE] += total(balance)
    sums[side, ULPS] += total(ulps)
    sums[side, INEXACT] += total(inexact)
    sums[side, TRUNCATED] += total(truncated)
    peaks[side, MAX_ULPS] = max(peaks[side, MAX_ULPS], largest(top))


@subroutine
def tally_small(work: Array, length: int, constants: Array, sums: Array, peaks: Array) -> int:
    """Tally Ascend's measures of the values under its floor. Return how many there are, with the padding."""
    epsilon, floor, small_error = constants[EPSILON], constants[FLOOR], constants[SMALL_ERROR]
    listed, count, small = np.empty(length // LANES, np.int64), 0, repeated(np.int32(0))
    for place in range(0, length, LANES):  # most tensors have few, so the vectors that hold one are found first
        is_small = abs(load(work, GOLDEN + place)) < floor
        listed[np.uint64(count)] = place
        count, small = count + any_lane(is_small), small + is_small
    for side in range(BOTH):
        square = relative = top_relative = repeated(constants[ZERO])
        wrong = repeated(np.int32(0))
        for i in range(count):
            size = abs(load(work, GOLDEN + listed[i]))
            error = only(size < floor, abs(load(work, _errors_of(side) + listed[i])))
            ratio = error / (size + epsilon)
            square += error * error
            relative += ratio
            wrong += error > small_error
            top_relative = larger(top_relative, ratio)
        sums[side, SQUARE] += total(square)
        sums[side, RELATIVE] += total(relative)
        sums[side, SMALL_WRONG] += total(wrong)
        peaks[side, MAX_RELATIVE] = max(peaks[side, MAX_RELATIVE], largest(top_relative))
    return int(total(small))


@subroutine
def tally_units(work: Array, length: int, side: int, constants: Array, sums: Array, peaks: Array) -> None:
    """Tally the default policy's measures of errors that are in units."""
    errors, roundoff, slack = _errors_of(side), constants[ROUNDOFF], constants[SLACK] * constants[ROUNDOFF]
    square = excess = top = top_excess = top_stray = repeated(constants[ZERO])
    over_first = over_second = over_third = over_fourth = repeated(np.int32(0))  # the edges that sound results pass
    for place in range(0, length, LANES):
        error, size = abs(load(work, errors + place)), load(work, GOLDEN + place)
        beyond = larger(error - size * roundoff, 0)
        square += error * error
        excess += beyond
        over_first += error > EDGES[0]
        over_second += error > EDGES[1]
        over_third += error > EDGES[2]
        over_fourth += error > EDGES[3]
        top, top_excess = larger(top, error), larger(top_excess, beyond)
        top_stray = larger(top_stray, error - size * slack)
    sums[side, UNIT_SQUARE] += total(square)
    sums[side, EXCESS] += total(excess)
    sums[side, OVER_EDGE] += total(over_first)
    sums[side, OVER_EDGE + 1] += total(over_second)
    sums[side, OVER_EDGE + 2] += total(over_third)
    sums[side, OVER_EDGE + 3] += total(over_fourth)
    peaks[side, MAX_UNITS] = max(peaks[side, MAX_UNITS], largest(top))
    peaks[side, MAX_EXCESS] = max(peaks[side, MAX_EXCESS], largest(top_excess))
    peaks[side, MAX_STRAY] = max(peaks[side, MAX_STRAY], largest(top_stray))
    for edge in range(4, len(EDGES), 2):
        lower, upper = EDGES[edge], EDGES[edge + 1]
        if not largest(top) > lower:
            break
        over_lower = over_upper = repeated(np.int32(0))
        for place in range(0, length, LANES):
            error = abs(load(work, errors + place))
            over_lower += error > lower
            over_upper += error > upper
        sums[side, OVER_EDGE + edge] += total(over_lower)
        sums[side, OVER_EDGE + edge + 1] += total(over_upper)


@subroutine
def keep_worst(errors: Array, first: int, last: int, position: int, worst: Array) -> None:
    """Put each of some errors in its place among the worst, if it has one. The first is at `position` in the chunk."""
    for vector in range(first, last, LANES):
        if not any_lane(abs(load(errors, vector)) > worst[-1, 0]):
            continue
        for at in range(vector, vector + LANES):
            keep_if_worst(abs(errors[at]), position + at - first, worst)


@inlined
def keep_if_worst(units: float, position: int, worst: Array) -> None:
    """Put an element in its place among the worst, if it has one. Of two equal errors, the earlier comes first."""
    place = len(worst)
    while place and (units, -position) > (worst[place - 1, 0], -worst[place - 1, 1]):
        place -= 1
        if place + 1 < len(worst):
            worst[place + 1, 0], worst[place + 1, 1] = worst[place, 0], worst[place, 1]
        worst[place, 0], worst[place, 1] = units, position


@subroutine
def _errors_of(side: int) -> int:
    return THEIR_ERRORS if side == THEIRS else OUR_ERRORS
