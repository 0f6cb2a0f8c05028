"""A quicker pass for the usual sound 16-bit result, in which both sides are the golden rounded once nearly everywhere.

An *agreed* element is the golden rounded to nearest on both sides, and is not exact, small or near overflow. It adds
the same to both sides' sums, and nothing to many of them, so it is tallied once and by fewer operations. The few other
elements are gathered, and go through the loops that `kernels` uses. The measures are those of `kernels`.
"""

from __future__ import annotations

import numpy as np

from steelyard.arrays import Array
from steelyard.parity.measures import EDGES
from steelyard.parity.measuring import cancellation as c
from steelyard.parity.measuring import tallies as t
from steelyard.parity.measuring.rows import settle_scales, survey_row, weigh_row
from steelyard.parity.measuring.simd import (
    LANES,
    add,
    add_product,
    binade,
    decode,
    larger,
    lowest_bit,
    over_binade,
    times_sign,
    zero_bits,
)
from steelyard.parity.measuring.tallies import GOLDEN, OURS, THEIRS, keep_if_worst, rounding_error, tally_block
from steelyard.utils.jit import kernel, subroutine

Sides = tuple[Array, Array, Array]

# Rows of `kept`, which has the agreed elements of a tile, and zeros in place of the others. The last three hold
# intermediate values.
_ERROR, _VALUE, _UNITS, _NARROW_ERROR, _NARROW_VALUE, _KEPT = range(6)
_HUGE = np.float32(2.0**110)
_MOST_OTHERS = 16  # if more than one element in so many is not agreed, the general pass is quicker


@subroutine
def _keep_agreed(
    sides: Sides, start: int, low: int, high: int, half: bool, constants: Array, kept: Array
) -> tuple[float, float]:
    """Fill in a block of `kept`, and return the sums of squares of its golden and of its errors."""
    candidate, baseline, golden = sides
    zero, roundoff, floor = constants[t.ZERO], constants[t.ROUNDOFF], constants[t.FLOOR]
    square = noise = zero
    length, first = np.uint64(high - low), np.uint64(start + low)
    wide = np.finfo(golden.dtype).bits == 64
    if wide:  # narrowed beforehand, since one float64 in a loop halves the number of values in all its vectors
        for i in range(length):
            g = golden[first + i]
            kept[_NARROW_ERROR, i], kept[_NARROW_VALUE, i] = decode(candidate[first + i], half) - g, g
    for i in range(length):
        at, place = first + i, np.uint64(low) + i
        g = kept[_NARROW_VALUE, i] if wide else np.float32(golden[at])
        error = kept[_NARROW_ERROR, i] if wide else decode(candidate[at], half) - g
        # A test of 16-bit values would narrow the other tests too, so a difference is made to count as a huge error.
        worse = add_product(abs(error), np.float32(np.uint16(candidate[at] ^ baseline[at])), _HUGE)
        agreed = (error != zero) & (worse < roundoff * binade(g)) & (abs(g) >= floor)
        kept[_ERROR, place] = error = error if agreed else zero
        kept[_VALUE, place] = g = g if agreed else zero
        square, noise = add_product(square, g, g), add_product(noise, error, error)
    return square, noise


@subroutine
def _find_others(kept: Array, start: int, low: int, high: int, positions: Array, count: int) -> int:
    """Add the positions of a block's other elements to the `count` so far, and return the new count."""
    for first in range(low, high, LANES):
        others = zero_bits(kept, kept.shape[1] * _VALUE + first)
        if high - first < LANES:
            others &= (1 << (high - first)) - 1
        while True:
            # Three are written whether they exist or not, since a branch on each would often be mispredicted.
            for _ in range(3):
                positions[np.uint64(count)] = start + first + lowest_bit(others)
                others, count = others & (others - 1), count + (others != 0)
            if not others:
                break
    return count


@subroutine
def _gather(sides: Sides, half: bool, positions: Array, low: int, high: int, work: Array) -> int:
    """Put the elements at some of the positions in `work`, and return in how many of them the sides differ."""
    candidate, baseline, golden = sides
    unequal = 0
    for i in range(np.uint64(low), np.uint64(high)):
        at = np.uint64(positions[i])
        x, b, g = decode(candidate[at], half), decode(baseline[at], half), golden[at]
        work[OURS, i], work[THEIRS, i], work[GOLDEN, i] = x - g, b - g, g
        unequal += x != b
    return unequal


@subroutine
def _tally_units(
    kept: Array, start: int, low: int, high: int, scale: float, constants: Array, out: t.Outputs
) -> tuple[float, float]:
    """Tally what depends on the row's scale, for a block. Return the sums of its signed and unsigned units."""
    golden_sums, sums, peaks, _, worst, _ = out
    zero, roundoff = constants[t.ZERO], constants[t.ROUNDOFF]
    offset, precision = np.float32(scale), constants[t.UNITY] / roundoff
    lean = total = square = top = share = step_square = zero
    over_first = over_second = np.int32(0)  # an agreed element's error is under one unit, the third edge
    for i in range(np.uint64(low), np.uint64(high)):
        g = kept[_VALUE, i]
        weight = precision / (abs(g) + offset)
        signed, step = times_sign(kept[_ERROR, i], g) * weight, binade(g) * weight
        units = abs(signed)
        lean, total, square, top = (
            add(lean, signed),
            add(total, units),
            add_product(square, units, units),
            larger(top, units),
        )
        share, step_square = add_product(share, abs(g), weight), add_product(step_square, step, step)
        over_first = add(over_first, units > np.float32(EDGES[0]))
        over_second = add(over_second, units > np.float32(EDGES[1]))
    golden_sums[t.SHARE] += share * roundoff
    golden_sums[t.STEP_SQUARE] += step_square * (2 * roundoff) ** 2
    for side in (OURS, THEIRS):
        sums[side, t.UNIT_SQUARE] += square
        sums[side, t.OVER_EDGE] += over_first
        sums[side, t.OVER_EDGE + 1] += over_second
        peaks[side, t.MAX_UNITS] = max(peaks[side, t.MAX_UNITS], top)
    if top > worst[-1, 0]:
        for i in range(np.uint64(low), np.uint64(high)):
            kept[_UNITS, i] = abs(kept[_ERROR, i]) * (precision / (abs(kept[_VALUE, i]) + offset))
        for at in range(low, high):
            if kept[_UNITS, at] > worst[-1, 0]:
                keep_if_worst(kept[_UNITS, at], start + at, worst)
    return lean, total


@subroutine
def _tally_plain(kept: Array, low: int, high: int, constants: Array, sums: Array, peaks: Array) -> None:
    """Tally what does not depend on the row's scale, for a block."""
    zero, epsilon, one, step = constants[t.ZERO], constants[t.EPSILON], constants[t.ONE], 2 * constants[t.ROUNDOFF]
    relative = balance = along = steps = top = top_relative = top_steps = zero
    truncated = np.int32(0)
    for i in range(np.uint64(low), np.uint64(high)):
        signed, g = kept[_ERROR, i], kept[_VALUE, i]
        error, product = abs(signed), signed * g
        ratio, in_binade = error / (abs(g) + epsilon), error * over_binade(g)
        relative, balance = add(relative, ratio), add(balance, signed / larger(abs(g), one))
        along, steps, truncated = add(along, product), add(steps, in_binade), add(truncated, product < zero)
        top, top_relative, top_steps = larger(top, error), larger(top_relative, ratio), larger(top_steps, in_binade)
    for side in (OURS, THEIRS):
        sums[side, t.RELATIVE] += relative
        sums[side, t.LARGE_RELATIVE] += relative
        sums[side, t.BALANCE] += balance
        sums[side, t.DOT] += along
        sums[side, t.NORM] += 2 * along
        sums[side, t.ULPS] += steps / step
        sums[side, t.TRUNCATED] += truncated
        peaks[side, t.MAX_ABSOLUTE] = max(peaks[side, t.MAX_ABSOLUTE], top)
        peaks[side, t.MAX_RELATIVE] = max(peaks[side, t.MAX_RELATIVE], top_relative)
        peaks[side, t.MAX_LARGE_RELATIVE] = max(peaks[side, t.MAX_LARGE_RELATIVE], top_relative)
        peaks[side, t.MAX_ULPS] = max(peaks[side, t.MAX_ULPS], top_steps / step)


@subroutine
def _add_totals(count: float, square: float, noise: float, golden_sums: Array, sums: Array) -> None:
    """Tally what follows from the count of agreed elements, and the sums of squares of their golden and errors."""
    golden_sums[t.LARGE] += count
    for side in (OURS, THEIRS):
        sums[side, t.INEXACT] += count
        sums[side, t.SQUARE] += noise
        sums[side, t.LARGE_SQUARE] += noise
        sums[side, t.DOT] += square
        sums[side, t.NORM] += square + noise


@subroutine
def _tally_others(work: Array, positions: Array, limit: float, constants: Array, shared: Array, out: t.Outputs) -> bool:
    """Tally the gathered elements. Return False if any is NaN or near overflow."""
    worst = out[4]
    for i in range(len(positions)):
        if not abs(work[OURS, i]) + abs(work[THEIRS, i]) + abs(work[GOLDEN, i]) < limit:
            return False
    for low in range(0, len(positions), t.BLOCK):
        high = min(low + t.BLOCK, len(positions))
        if tally_block(work, low, high, constants, shared, out) > worst[-1, 0]:
            for i in range(low, high):
                keep_if_worst(shared[t.UNITS, i - low], positions[i], worst)
    return True


@kernel
def measure(
    sides: Sides, half: bool, stand_in: bool, overflow: float, width: int, constants: Array, out: t.Outputs
) -> bool:
    """Add a chunk to `out` as `kernels.measure` does. Return False, with the work half done, if that must do it."""
    golden_sums, sums, peaks, notes, _, _ = out
    size, limit = len(sides[2]), np.float32(overflow / 2)
    rows, tile = max(size // width, 1), max(t.BLOCK // width, 1)
    room = size // _MOST_OTHERS + 2 * t.BLOCK
    positions, table, (work, shared) = np.empty(room, np.int64), np.empty((c.TABLE, rows)), t.buffers(room, constants)
    kept = np.empty((_KEPT, min((tile + 1) * width, size) // 16 * 16 + 16 + LANES), np.float32)
    count, all_square, all_noise = 0, 0.0, 0.0
    for first in range(0, rows, tile):
        last = min(first + tile, rows)
        start, stop = first * width, size if last == rows else last * width
        for row in range(first, last):
            low, high = row * width - start, (size if row == rows - 1 else (row + 1) * width) - start
            before, square, noise, lean, total = count, 0.0, 0.0, 0.0, 0.0
            for at in range(low, high, t.BLOCK):
                end = min(at + t.BLOCK, high)
                block = _keep_agreed(sides, start, at, end, half, constants, kept)
                square, noise = square + block[0], noise + block[1]
                count = _find_others(kept, start, at, end, positions, count)
                if count > (start + end) // _MOST_OTHERS + t.BLOCK // 4 or not np.sqrt(block[0]) < limit:
                    return False
            notes[t.DIFFERS] += _gather(sides, half, positions, before, count, work)
            if stand_in:
                for i in range(before, count):
                    work[THEIRS, i] = rounding_error(sides[2][positions[i]], constants)
            agreed = float(high - low - (count - before))
            survey_row(work, before, count, (agreed, square, noise), constants, table, row, golden_sums)
            scale, live = table[c.SCALE, row], table[c.LIVE, row]
            for at in range(low, high, t.BLOCK):
                end = min(at + t.BLOCK, high)
                block = _tally_units(kept, start, at, end, scale if agreed else 1.0, constants, out)
                lean, total = lean + block[0], total + block[1]
            weigh_row(work, before, count, (agreed, lean, total), scale, live, constants, out)
            all_square, all_noise = all_square + square, all_noise + noise
        for at in range(0, stop - start, t.BLOCK):
            _tally_plain(kept, at, min(at + t.BLOCK, stop - start), constants, sums, peaks)
    _add_totals(size - count, all_square, all_noise, golden_sums, sums)
    fits = _tally_others(work, positions[:count], limit, constants, shared, out)
    return fits and not settle_scales(table, constants, golden_sums, notes)
