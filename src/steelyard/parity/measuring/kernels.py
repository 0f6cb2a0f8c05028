"""The compiled pass over one chunk of a tensor, a few rows at a time, so that its buffers stay in the cache."""

from __future__ import annotations

import numpy as np

from steelyard.arrays import Array
from steelyard.parity.measuring import tallies as t
from steelyard.parity.measuring.simd import add, add_product, binade, decode, larger
from steelyard.parity.measuring.tallies import prepare, tally_ascend, tally_steps, tally_units
from steelyard.utils.jit import kernel, subroutine

# Rows of `work`. A weight is sign(g) over the element's unit.
OURS, THEIRS, GOLDEN, WEIGHTS, WORK = range(5)
# Places in `notes`.
LEAST_SCALE, DIFFERS = range(2)
ENOUGH_INEXACT = 16
"""So many inexact values, or an eighth of a row, give its scale. Fewer cap it, at `MASK` times their RMS."""
MASK = 256.0


@subroutine
def _subtract(
    candidate: Array, baseline: Array, golden: Array, half: bool, overflow: Array, work: Array
) -> tuple[bool, bool]:
    """Fill in both errors and the golden. Returns whether any value does not fit the format, and the sides differ."""
    odd = unequal = np.int32(0)
    limit = overflow[0]
    for i in range(len(golden)):
        x, b, g = decode(candidate[i], half), decode(baseline[i], half), golden[i]
        work[OURS, i], work[THEIRS, i], work[GOLDEN, i] = x - g, b - g, g
        odd = add(odd, not ((abs(x) < limit) & (abs(b) < limit) & (abs(g) < limit)))
        unequal = add(unequal, x != b)
    return bool(odd), bool(unequal)


@subroutine
def _stand_in(golden: Array, constants: Array, work: Array) -> None:
    """Fill in the errors of the golden rounded to nearest, in place of a baseline's."""
    smallest, roundoff = constants[t.SMALLEST], constants[t.ROUNDOFF]
    for i in range(len(golden)):
        step = larger(binade(work[GOLDEN, i]), smallest) * (roundoff + roundoff)
        work[THEIRS, i] = np.rint(golden[i] / step) * step - golden[i]


@subroutine
def _scale_of_row(work: Array, start: int, stop: int, constants: Array, sums: Array) -> tuple[float, float, bool]:
    """Return the RMS of a row's golden, how many of its values are not zero on all sides, and whether it has errors."""
    zero = constants[t.ZERO]
    square = moved_square = moved = noise = live = 0.0
    for low in range(start, stop, t.BLOCK):
        block_square = block_moved_square = block_noise = zero
        block_moved = block_live = np.int32(0)
        for i in range(np.uint64(low), np.uint64(min(low + t.BLOCK, stop))):
            g, theirs = work[GOLDEN, i], work[THEIRS, i]
            inexact = (work[OURS, i] != zero) | (theirs != zero)
            block_square, block_noise = add_product(block_square, g, g), add_product(block_noise, theirs, theirs)
            block_moved_square = add_product(block_moved_square, g if inexact else zero, g)
            block_moved, block_live = add(block_moved, inexact), add(block_live, inexact | (g != zero))
        square, moved_square, noise = square + block_square, moved_square + block_moved_square, noise + block_noise
        moved, live = moved + block_moved, live + block_live
    # What both sides have exactly, such as a mask of -10000, says nothing about the scale of the rest.
    # A handful of others may all lie near zero by chance, though, so they can only cap the scale.
    scale_square = moved_square / max(moved, 1.0)
    if moved < min((stop - start) / 8, ENOUGH_INEXACT):
        scale_square = min(square / max(live, 1.0), MASK**2 * scale_square if scale_square else np.inf)
    sums[t.GOLDEN_SQUARE] += square
    sums[t.SCALE_SQUARE] += moved_square
    sums[t.SCALE_COUNT] += moved
    sums[t.LIVE] += live
    sums[t.LIVE_SQUARE] += live * live
    sums[t.LIVE_ROWS] += live > 0
    # Where even the baseline is far off, cancellation has hidden the true scale, and the baseline's error gives it.
    return np.sqrt(max(scale_square, noise / max(live, 1.0) / constants[t.LOST] ** 2)), live, moved > 0


@subroutine
def _weigh_row(work: Array, start: int, stop: int, scale: float, live: float, constants: Array, sums: Array) -> None:
    """Fill in a row's weights, and add its signed errors to both sides' sums."""
    zero, smallest, precision = constants[t.ZERO], constants[t.SMALLEST], constants[t.UNITY] / constants[t.ROUNDOFF]
    offset, our_lean, their_lean = work.dtype.type(scale), 0.0, 0.0
    for low in range(start, stop, t.BLOCK):
        ours = theirs = zero
        for i in range(np.uint64(low), np.uint64(min(low + t.BLOCK, stop))):
            g = work[GOLDEN, i]
            work[WEIGHTS, i] = weight = np.copysign(precision / larger(abs(g) + offset, smallest), g)
            ours, theirs = add_product(ours, work[OURS, i], weight), add_product(theirs, work[THEIRS, i], weight)
        our_lean, their_lean = our_lean + ours, their_lean + theirs
    for side, lean in enumerate((our_lean, their_lean)):
        sums[side, t.LEAN] += lean
        sums[side, t.LEAN_SQUARE] += lean * lean
        sums[side, t.LEAN_LIVE] += lean * live


@subroutine
def _keep_worst(units: Array, start: int, worst: Array) -> None:
    for i in range(len(units)):
        place = len(worst)
        while place and units[i] > worst[place - 1, 0]:
            place -= 1
            if place + 1 < len(worst):
                worst[place + 1, 0], worst[place + 1, 1] = worst[place, 0], worst[place, 1]
            worst[place, 0], worst[place, 1] = units[i], start + i


@subroutine
def _tally_rows(
    work: Array,
    size: int,
    start: int,
    width: int,
    scales: Array,
    constants: Array,
    shared: Array,
    out: tuple[Array, ...],
) -> None:
    golden_sums, sums, peaks, notes, worst, units = out
    rows = max(size // width, 1)
    for row in range(rows):
        low, high = row * width, size if row == rows - 1 else (row + 1) * width
        scale, live, moved = _scale_of_row(work, low, high, constants, golden_sums)
        if moved:
            notes[LEAST_SCALE] = min(notes[LEAST_SCALE], scale)
        _weigh_row(work, low, high, scale if scale >= scales[0] else scales[1], live, constants, sums)
    for low in range(0, size, t.BLOCK):
        high = min(low + t.BLOCK, size)
        golden, weights = work[GOLDEN, low:high], work[WEIGHTS, low:high]
        small = prepare(golden, weights, constants, shared, golden_sums)
        for side in (THEIRS, OURS):
            errors = work[side, low:high]
            tally_ascend(errors, golden, constants, shared, small, sums[side], peaks[side])
            tally_steps(errors, golden, constants, shared, sums[side], peaks[side])
            top = tally_units(errors, weights, constants, shared, sums[side], peaks[side])
        if top > worst[-1, 0]:
            _keep_worst(shared[t.UNITS, : high - low], start + low, worst)
        for i in range(min(len(units), high - low)):
            units[start + low + i] = shared[t.UNITS, i]


@kernel
def measure(
    sides: tuple[Array, Array, Array],
    half: bool,
    stand_in: bool,
    overflow: Array,
    width: int,
    scales: Array,
    constants: Array,
    out: tuple[Array, ...],
) -> bool:
    """Add a chunk to `out`. Return False, with the work half done, if a value is NaN or overflows the format.

    A row is `width` values; a last, shorter one joins the one before. A row's scale, if under `scales[0]`, is replaced
    by `scales[1]`. `out` is the golden's sums, both sides' sums and peaks, the notes, the (units, position) of the
    worst elements, and room for each of the candidate's errors in units, or none.
    """
    candidate, baseline, golden = sides
    size, tile = len(golden), max(t.BLOCK // width, 1) * width
    # The odd lengths keep the rows from falling on the same lines of the cache.
    work = np.empty((WORK, min(tile + width, size) // 16 * 16 + 80), constants.dtype)
    shared = np.empty((t.SHARED, t.BLOCK + 48), constants.dtype)
    start = 0
    while start < size:
        stop = size if size - start < tile + width else start + tile
        odd, unequal = _subtract(candidate[start:stop], baseline[start:stop], golden[start:stop], half, overflow, work)
        if odd:
            return False
        if stand_in:
            _stand_in(golden[start:stop], constants, work)
        out[3][DIFFERS] += unequal
        _tally_rows(work, stop - start, start, width, scales, constants, shared, out)
        start = stop
    return True
