"""The compiled passes over one chunk of a tensor.

They compute in the dtype of their buffers, float32 or float64. `constants` has that dtype too, since a literal would
widen the arithmetic. No float32 sum runs over more than `BLOCK` terms before it joins a float64 total.
"""

from __future__ import annotations

import numpy as np

from steelyard.arrays import Array
from steelyard.core.jit import kernel
from steelyard.parity.simd import add, binade, float_from_bits, larger

BLOCK = 1024
EDGES = tuple(2.0**power for power in range(-3, 13))
"""Upper edges of the histogram's bins, in units. One more bin holds the rest."""

# Places in `constants`.
ZERO, ROUNDOFF, PRECISION, SLACK, SMALLEST, EPSILON, ONE, FLOOR, SMALL_ERROR, FIRST_EDGE = range(10)
# Places in a side's sums, and in its peaks.
SQUARE, RELATIVE, BALANCE, LARGE_SQUARE, LARGE_RELATIVE, LARGE, SMALL_WRONG = range(7)
ULPS, INEXACT, TRUNCATED, DOT, NORM, UNIT_SQUARE, EXCESS, OVER_EDGE = range(7, 15)
SUMS = OVER_EDGE + len(EDGES)
MAX_ABSOLUTE, MAX_RELATIVE, MAX_LARGE_RELATIVE, MAX_ULPS, MAX_UNITS, MAX_EXCESS, MAX_STRAY, PEAKS = range(8)
# Columns of the table of rows.
GOLDEN_SQUARE, SCALE_SQUARE, SCALE_COUNT, LIVE, SCALE, LEAN, BASELINE_LEAN, STEP_SQUARE, SHARE, ROW_COLUMNS = range(10)


@kernel
def decode_float16(bits: Array, out: Array) -> None:
    """Widen to float32 by shifting bits, which needs no half-precision instruction."""
    for i in range(len(out)):
        sign, rest = np.uint32(bits[i] & 0x8000) << 16, np.uint32(bits[i] & 0x7FFF) << 13
        finite = float_from_bits(sign | rest) * np.float32(2.0**112)
        out[i] = finite if np.uint32(rest) < np.uint32(0x0F800000) else float_from_bits(sign | rest | 0x7F800000)


@kernel
def decode_bfloat16(bits: Array, out: Array) -> None:
    """Widen to float32."""
    for i in range(len(out)):
        out[i] = float_from_bits(np.uint32(bits[i]) << 16)


@kernel
def round_to_format(golden: Array, roundoff: float, smallest: float, out: Array) -> None:
    """Round to the nearest value of a format, ties to even."""
    for i in range(len(out)):
        step = larger(binade(golden[i]), smallest) * (roundoff + roundoff)
        out[i] = np.rint(golden[i] / step) * step


@kernel
def subtract(candidate: Array, baseline: Array, golden: Array, overflow: float, work: Array) -> bool:
    """Fill `work` with both errors and the golden. True if any value is not finite, or does not fit the format."""
    ours, theirs, truth = work[0], work[1], work[2]
    odd = False
    for i in range(len(golden)):
        x, b, g = candidate[i], baseline[i], golden[i]
        ours[i], theirs[i], truth[i] = x - g, b - g, g
        odd |= not ((abs(x) < overflow) & (abs(b) < overflow) & (abs(g) < overflow))
    return odd


@kernel
def weigh(
    work: Array, size: int, width: int, constants: Array, lost: float, least: float, fallback: float, rows: Array
) -> None:
    """Fill `work[3]` with sign(g) over each element's unit, and `rows` with the sums of each row.

    A row's scale is the RMS of its golden. Where the baseline is off by more than `lost` of that, cancellation has
    hidden the true scale, and the baseline's error gives it. A scale under `least` is replaced by `fallback`.
    """
    ours, theirs, golden, weights = work[0], work[1], work[2], work[3]
    zero, roundoff, precision, smallest = (
        constants[ZERO],
        constants[ROUNDOFF],
        constants[PRECISION],
        constants[SMALLEST],
    )
    for row in range(len(rows)):
        start, stop = row * width, size if row == len(rows) - 1 else (row + 1) * width
        square = moved_square = moved = noise = live = 0.0
        for low in range(start, stop, BLOCK):
            a = b = c = d = e = zero
            for i in range(np.uint64(low), np.uint64(min(low + BLOCK, stop))):
                g, inexact = golden[i], (ours[i] != zero) | (theirs[i] != zero)
                a, b, c = add(a, g * g), add(b, g * g if inexact else zero), add(c, inexact)
                d, e = add(d, theirs[i] * theirs[i]), add(e, inexact | (g != zero))
            square, moved_square, moved, noise, live = square + a, moved_square + b, moved + c, noise + d, live + e
        # What both sides have exactly, such as a mask of -10000, says nothing about the scale of the rest.
        scale_square, count = (moved_square, moved) if 8 * moved >= stop - start else (square, live)
        own = np.sqrt(max(scale_square, noise / lost**2) / max(count, 1.0))
        weights[start] = own if own >= least else fallback
        scale = weights[start]
        lean = baseline_lean = step_square = share = 0.0
        for low in range(start, stop, BLOCK):
            a = b = c = d = zero
            for i in range(np.uint64(low), np.uint64(min(low + BLOCK, stop))):
                unit = larger(abs(golden[i]) + scale, smallest)
                weight = np.copysign(precision / unit, golden[i])
                weights[i] = weight
                half_step = larger(binade(golden[i]), smallest) * weight * roundoff if golden[i] != zero else zero
                a, b, c = add(a, ours[i] * weight), add(b, theirs[i] * weight), add(c, half_step * half_step)
                d = add(d, golden[i] * weight)
            lean, baseline_lean, step_square, share = lean + a, baseline_lean + b, step_square + 4 * c, share + d
        rows[row, GOLDEN_SQUARE], rows[row, SCALE_SQUARE], rows[row, SCALE_COUNT] = square, scale_square, count
        rows[row, LIVE], rows[row, SCALE], rows[row, SHARE] = live, own if moved else np.inf, share * roundoff
        rows[row, LEAN], rows[row, BASELINE_LEAN], rows[row, STEP_SQUARE] = lean, baseline_lean, step_square


@kernel
def _tally_ascend(errors: Array, golden: Array, constants: Array, sums: Array, peaks: Array) -> None:
    zero, epsilon, one = constants[ZERO], constants[EPSILON], constants[ONE]
    floor, small_error = constants[FLOOR], constants[SMALL_ERROR]
    square = relative = balance = large_square = large_relative = large = small_wrong = zero
    top = top_relative = top_large = zero
    for i in range(len(errors)):
        error, size = abs(errors[i]), abs(golden[i])
        ratio, is_large = error / (size + epsilon), size >= floor
        large_ratio = ratio if is_large else zero
        square, relative = add(square, error * error), add(relative, ratio)
        balance = add(balance, errors[i] / larger(size, one))
        large_square = add(large_square, error * error if is_large else zero)
        large_relative, large = add(large_relative, large_ratio), add(large, is_large)
        small_wrong = add(small_wrong, (size < floor) & (error > small_error))
        top, top_relative, top_large = larger(top, error), larger(top_relative, ratio), larger(top_large, large_ratio)
    for place, value in enumerate((square, relative, balance, large_square, large_relative, large, small_wrong)):
        sums[SQUARE + place] += value
    for place, value in enumerate((top, top_relative, top_large)):
        peaks[MAX_ABSOLUTE + place] = max(peaks[MAX_ABSOLUTE + place], value)


@kernel
def _tally_steps(errors: Array, golden: Array, weights: Array, constants: Array, sums: Array, peaks: Array) -> None:
    zero, roundoff, smallest = constants[ZERO], constants[ROUNDOFF], constants[SMALLEST]
    ulps = inexact = truncated = dot = norm = top = zero
    for i in range(len(errors)):
        error, g = errors[i], golden[i]
        step = larger(binade(g), smallest) * (roundoff + roundoff)
        steps, value = abs(error) / step, g + error
        rounded = (error != zero) & (value != zero)
        ulps, top, inexact = add(ulps, steps), larger(top, steps), add(inexact, rounded)
        truncated = add(truncated, rounded & (error * weights[i] < zero) & (abs(error) < step))
        dot, norm = add(dot, value * g), add(norm, value * value)
    for place, total in enumerate((ulps, inexact, truncated, dot, norm)):
        sums[ULPS + place] += total
    peaks[MAX_ULPS] = max(peaks[MAX_ULPS], top)


@kernel
def _tally_units(
    errors: Array, golden: Array, weights: Array, constants: Array, sums: Array, peaks: Array, units: Array
) -> float:
    zero, roundoff, slack = constants[ZERO], constants[ROUNDOFF], constants[SLACK]
    square = excess = top = top_excess = top_stray = zero
    for i in range(len(errors)):
        error, rounding = abs(errors[i] * weights[i]), golden[i] * weights[i] * roundoff
        units[i] = error
        beyond = larger(error - rounding, zero)
        square, excess = add(square, error * error), add(excess, beyond)
        top, top_excess = larger(top, error), larger(top_excess, beyond)
        top_stray = larger(top_stray, error - slack * rounding)
    sums[UNIT_SQUARE] += square
    sums[EXCESS] += excess
    for place, value in enumerate((top, top_excess, top_stray)):
        peaks[MAX_UNITS + place] = max(peaks[MAX_UNITS + place], value)
    for place in range(len(EDGES)):
        edge, over = constants[FIRST_EDGE + place], zero
        if top <= edge:
            break
        for i in range(len(errors)):
            over = add(over, units[i] > edge)
        sums[OVER_EDGE + place] += over
    return float(top)


@kernel
def tally(work: Array, side: int, size: int, constants: Array, sums: Array, peaks: Array, worst: Array) -> None:
    """Add one side's errors to its sums and peaks. `worst` gets the (units, position) of the largest, in order."""
    units = np.empty(BLOCK, work.dtype)
    for low in range(0, size, BLOCK):
        high = min(low + BLOCK, size)
        errors, golden, weights = work[side, low:high], work[2, low:high], work[3, low:high]
        _tally_ascend(errors, golden, constants, sums, peaks)
        _tally_steps(errors, golden, weights, constants, sums, peaks)
        top = _tally_units(errors, golden, weights, constants, sums, peaks, units)
        if len(worst) == 0 or top <= worst[-1, 0]:
            continue
        for i in range(high - low):
            place = len(worst)
            while place and units[i] > worst[place - 1, 0]:
                place -= 1
                if place + 1 < len(worst):
                    worst[place + 1, 0], worst[place + 1, 1] = worst[place, 0], worst[place, 1]
                worst[place, 0], worst[place, 1] = units[i], low + i
