"""The compiled arithmetic on whole rows: their scales, and the measures that are kept by row."""

from __future__ import annotations

import numpy as np

from steelyard.arrays import Array
from steelyard.parity.measuring import cancellation as c
from steelyard.parity.measuring import tallies as t
from steelyard.parity.measuring.simd import inlined
from steelyard.utils.jit import subroutine

ENOUGH_INEXACT = 16
"""So many inexact values, or an eighth of a row, give its scale. Fewer cap it, at `MASK` times their RMS."""
MASK = 256.0
FEWEST_FOR_LONE = 16
"""A row needs so many values to show how large its errors usually are."""
LEAST_USUAL = 0.04
"""The least that a row's usual error is taken to be, in units."""

# Further rows of `cancellation`'s table, for what the survey finds.
# A value is moved if either side is inexact, and live if it is moved or not zero.
# The sums of squares are of the golden, of its moved values, of the baseline's errors and of its inner errors.
LENGTH, MOVED, LIVE, SQUARE, MOVED_SQUARE, NOISE, INNER_SQUARE = range(c.TABLE, c.TABLE + 7)
# The sums of the signed and unsigned units of the elements that `agreeing` has taken out.
AGREED_LEAN, AGREED_UNITS, TABLE = range(c.TABLE + 7, c.TABLE + 10)

RowUnits = tuple[float, float, float]
"""Of one side's row: the sums of its signed and unsigned errors, and the most by which one passes its slack."""


@subroutine
def empty_rows(size: int, width: int) -> tuple[Array, Array]:
    """Return where a chunk's rows start and the last ends, and their table. A short last row joins the one before."""
    count = max(size // width, 1)
    starts = np.empty(count + 1, np.int64)
    for row in range(count):
        starts[row] = row * width
    starts[count] = size
    return starts, np.zeros((TABLE, count))


@subroutine
def fill_scales(table: Array, least: float, otherwise: float, constants: Array, sums: Array, notes: Array) -> None:
    """Fill in the scales of a chunk's surveyed rows, add the rows to the golden's sums, and note the least scale."""
    own_scales(table, constants)
    square = moved_square = moved = live = live_square = live_rows = 0.0
    for row in range(table.shape[1]):
        square, moved_square = square + table[SQUARE, row], moved_square + table[MOVED_SQUARE, row]
        moved, live = moved + table[MOVED, row], live + table[LIVE, row]
        live_square, live_rows = live_square + table[LIVE, row] ** 2, live_rows + min(table[LIVE, row], 1.0)
    sums[t.GOLDEN_SQUARE], sums[t.SCALE_SQUARE], sums[t.SCALE_COUNT] = square, moved_square, moved
    sums[t.LIVE], sums[t.LIVE_SQUARE], sums[t.LIVE_ROWS] = live, live_square, live_rows
    c.raise_scales(table, np.sqrt(moved_square / max(moved, 1.0)), constants[t.FEW_ROWS])
    least_scale = np.inf
    for row in range(table.shape[1]):
        if table[MOVED, row]:
            least_scale = min(least_scale, table[c.RAISED, row])
        if not table[c.RAISED, row] >= least:
            table[c.RAISED, row] = otherwise
    notes[t.LEAST_SCALE] = least_scale


@inlined
def own_scales(table: Array, constants: Array) -> None:
    """Fill in what follows from each row alone."""
    roundoff, lost = constants[t.ROUNDOFF], constants[t.LOST]
    for row in range(table.shape[1]):
        moved, per_live = table[MOVED, row], 1 / max(table[LIVE, row], 1.0)
        # What both sides have exactly, such as a mask of -10000, says nothing about the scale of the rest.
        # A handful of others may all lie near zero by chance, though, so they can only cap the scale.
        moved_square = table[MOVED_SQUARE, row] / max(moved, 1.0)
        capped = min(table[SQUARE, row] * per_live, MASK**2 * moved_square if moved_square else np.inf)
        size = np.sqrt(capped if moved < min(table[LENGTH, row] / 8, ENOUGH_INEXACT) else moved_square)
        table[c.SIZE, row], table[c.INNER, row] = size, np.sqrt(table[INNER_SQUARE, row] * per_live) * (1 / roundoff)
        # Where even the baseline is far off, cancellation has hidden the true scale, and the baseline's error gives it.
        table[c.SCALE, row] = max(size, np.sqrt(table[NOISE, row] * per_live) * (1 / lost))


@inlined
def tally_row(side: int, row: RowUnits, live: float, sums: Array, peaks: Array) -> None:
    """Add one side's row to the measures of lean and of lone errors."""
    lean, units, top = row
    sums[side, t.LEAN] += lean
    sums[side, t.LEAN_SQUARE] += lean * lean
    sums[side, t.LEAN_LIVE] += lean * live
    if live >= FEWEST_FOR_LONE:
        peaks[side, t.MAX_LONE] = max(peaks[side, t.MAX_LONE], top * live / max(units - top, LEAST_USUAL * live))
