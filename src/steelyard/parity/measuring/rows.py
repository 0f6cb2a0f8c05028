"""The compiled loops over one row: its scale, the weights that follow from it, and the sums that are kept by row."""

from __future__ import annotations

import numpy as np

from steelyard.arrays import Array
from steelyard.parity.measuring import cancellation as c
from steelyard.parity.measuring import tallies as t
from steelyard.parity.measuring.simd import add, add_product, larger
from steelyard.parity.measuring.tallies import GOLDEN, OURS, THEIRS, WEIGHTS
from steelyard.utils.jit import subroutine

ENOUGH_INEXACT = 16
"""So many inexact values, or an eighth of a row, give its scale. Fewer cap it, at `MASK` times their RMS."""
MASK = 256.0
FEWEST_FOR_LONE = 16
"""A row needs so many values to show how large its errors usually are."""
LEAST_USUAL = 0.04
"""The least that a row's usual error is taken to be, in units."""

Agreed = tuple[float, float, float]
"""Of a row's values that are not in `work`, but tallied by `agreeing`: their count, and two sums."""
NONE_AGREED = (0.0, 0.0, 0.0)


@subroutine
def survey_row(
    work: Array, start: int, stop: int, agreed: Agreed, constants: Array, table: Array, row: int, sums: Array
) -> None:
    """Fill in a row's column of the table. `agreed` has the sums of squares of the golden and of the errors."""
    zero, smallest, roundoff = constants[t.ZERO], constants[t.SMALLEST], constants[t.ROUNDOFF]
    moved, square, noise = agreed
    live, moved_square, inner, length = moved, square, 0.0, moved + stop - start
    for low in range(start, stop, t.BLOCK):
        block_square = block_moved_square = block_noise = block_inner = zero
        block_moved = block_live = np.int32(0)
        for i in range(np.uint64(low), np.uint64(min(low + t.BLOCK, stop))):
            g, theirs = work[GOLDEN, i], work[THEIRS, i]
            inexact = (work[OURS, i] != zero) | (theirs != zero)
            beyond = larger(abs(theirs) - roundoff * larger(abs(g), smallest), zero)
            block_square, block_noise = add_product(block_square, g, g), add_product(block_noise, theirs, theirs)
            block_moved_square = add_product(block_moved_square, g if inexact else zero, g)
            block_inner = add_product(block_inner, beyond, beyond)
            block_moved, block_live = add(block_moved, inexact), add(block_live, inexact | (g != zero))
        square, moved_square, noise = square + block_square, moved_square + block_moved_square, noise + block_noise
        moved, live, inner = moved + block_moved, live + block_live, inner + block_inner
    # What both sides have exactly, such as a mask of -10000, says nothing about the scale of the rest.
    # A handful of others may all lie near zero by chance, though, so they can only cap the scale.
    size_square = moved_square / max(moved, 1.0)
    if moved < min(length / 8, ENOUGH_INEXACT):
        size_square = min(square / max(live, 1.0), MASK**2 * size_square if size_square else np.inf)
    sums[t.GOLDEN_SQUARE] += square
    sums[t.SCALE_SQUARE] += moved_square
    sums[t.SCALE_COUNT] += moved
    sums[t.LIVE] += live
    sums[t.LIVE_SQUARE] += live * live
    sums[t.LIVE_ROWS] += live > 0
    table[c.SIZE, row], table[c.INNER, row] = np.sqrt(size_square), np.sqrt(inner / max(live, 1.0)) / roundoff
    table[c.LIVE, row], table[c.MOVED, row] = live, moved
    # Where even the baseline is far off, cancellation has hidden the true scale, and the baseline's error gives it.
    table[c.SCALE, row] = max(table[c.SIZE, row], np.sqrt(noise / max(live, 1.0)) / constants[t.LOST])


@subroutine
def settle_scales(table: Array, constants: Array, sums: Array, notes: Array) -> bool:
    """Raise the scales of a chunk's surveyed rows, and note the least. Return whether any was raised."""
    typical = np.sqrt(sums[t.SCALE_SQUARE] / max(sums[t.SCALE_COUNT], 1.0))
    any_raised = c.raise_scales(table, typical, constants[t.FEW_ROWS])
    for row in range(table.shape[1]):
        if table[c.MOVED, row]:
            notes[t.LEAST_SCALE] = min(notes[t.LEAST_SCALE], table[c.RAISED, row])
    return any_raised


@subroutine
def weigh_row(
    work: Array, start: int, stop: int, agreed: Agreed, scale: float, live: float, constants: Array, out: t.Outputs
) -> None:
    """Fill in a row's weights, and tally it for both sides. `agreed` has the sums of signed and of unsigned units."""
    zero, smallest, precision = constants[t.ZERO], constants[t.SMALLEST], constants[t.UNITY] / constants[t.ROUNDOFF]
    offset, slack = work.dtype.type(scale), -constants[t.LONE_SLACK] * constants[t.ROUNDOFF]
    our_lean = their_lean = agreed[1]
    our_total = their_total = agreed[2]
    our_top = their_top = zero
    for low in range(start, stop, t.BLOCK):
        our_signed = their_signed = our_unsigned = their_unsigned = zero
        for i in range(np.uint64(low), np.uint64(min(low + t.BLOCK, stop))):
            g = work[GOLDEN, i]
            work[WEIGHTS, i] = weight = np.copysign(precision / larger(abs(g) + offset, smallest), g)
            ours, theirs, share = work[OURS, i] * weight, work[THEIRS, i] * weight, g * weight
            our_signed, their_signed = add(our_signed, ours), add(their_signed, theirs)
            our_unsigned, their_unsigned = add(our_unsigned, abs(ours)), add(their_unsigned, abs(theirs))
            our_top = larger(our_top, add_product(abs(ours), slack, share))
            their_top = larger(their_top, add_product(abs(theirs), slack, share))
        our_lean, their_lean = our_lean + our_signed, their_lean + their_signed
        our_total, their_total = our_total + our_unsigned, their_total + their_unsigned
    _add_row(OURS, our_lean, our_total, our_top, live, out[1], out[2])
    _add_row(THEIRS, their_lean, their_total, their_top, live, out[1], out[2])


@subroutine
def _add_row(side: int, lean: float, total: float, top: float, live: float, sums: Array, peaks: Array) -> None:
    sums[side, t.LEAN] += lean
    sums[side, t.LEAN_SQUARE] += lean * lean
    sums[side, t.LEAN_LIVE] += lean * live
    if live >= FEWEST_FOR_LONE:
        peaks[side, t.MAX_LONE] = max(peaks[side, t.MAX_LONE], top / max((total - top) / live, LEAST_USUAL))
