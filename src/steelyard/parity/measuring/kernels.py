"""The compiled passes over one chunk of a tensor.

A row's scale depends on the other rows, so the chunk is read twice, the second time from the cache. The survey takes
every measure that needs no unit, and the second pass takes the rest. Both go row by row, a long row in pieces, and
leave the errors in `work`. Once that holds a block, however many rows that is, `tallies` adds it up.
"""

from __future__ import annotations

import numpy as np

from steelyard.arrays import Array
from steelyard.parity.measuring import cancellation as c
from steelyard.parity.measuring import pieces, rows
from steelyard.parity.measuring import tallies as t
from steelyard.parity.measuring.pieces import Chunk
from steelyard.parity.measuring.simd import larger, largest, repeated, total
from steelyard.parity.measuring.tallies import BLOCK, OURS, THEIRS
from steelyard.utils.jit import kernel, subroutine


@kernel
def measure(
    sides: Chunk, width: int, stand_in: bool, screened: bool, constants: Array, limits: Array, out: t.Outputs
) -> bool:
    """Add a chunk to `out`. Unless it is `screened`, stop and return False if a value is NaN or overflows the format.

    Args:
        width: the number of values in a row.
        stand_in: whether the golden rounded to nearest takes the place of the baseline.
    """
    starts, table = rows.empty_rows(len(sides[2]), width)
    return measure_rows(sides, starts, table, stand_in, screened, constants, limits, out)


@subroutine
def measure_rows(
    sides: Chunk,
    starts: Array,
    table: Array,
    stand_in: bool,
    screened: bool,
    constants: Array,
    limits: Array,
    out: t.Outputs,
) -> bool:
    """Do as `measure` does, for rows of any lengths, whose table has what `agreeing` has taken out of them."""
    golden_sums, _, peaks, notes, _, _ = out
    work = t.aligned(t.WORK, constants)
    top = _survey(sides, starts, table, stand_in, constants, work, out)
    finite = peaks[OURS, t.MAX_ABSOLUTE] < np.inf and peaks[THEIRS, t.MAX_ABSOLUTE] < np.inf
    if not (screened or (finite and top < limits[t.OVERFLOW])):
        return False
    notes[t.DIFFERS] = pieces.differ(sides[0], sides[1], starts[-1])
    rows.fill_scales(table, limits[t.LEAST_KEPT], limits[t.OTHERWISE], constants, golden_sums, notes)
    _weigh(sides, starts, table, stand_in, constants, work, out)
    return True


@subroutine
def _survey(
    sides: Chunk, starts: Array, table: Array, stand_in: bool, constants: Array, work: Array, out: t.Outputs
) -> float:
    """Survey the rows, and tally what needs no unit. Return the size of the largest golden."""
    golden_sums, sums, peaks, _, _, _ = out
    filled, top = 0, repeated(constants[t.ZERO])
    for row in range(table.shape[1]):
        table[rows.LENGTH, row] += starts[row + 1] - starts[row]
        for start in range(starts[row], starts[row + 1], BLOCK):
            stop, first = min(start + BLOCK, starts[row + 1]), filled
            filled = pieces.subtract(sides, start, stop, stand_in, constants, work, first)
            top = larger(top, pieces.survey(sides[2], start, work, first, filled, constants, table, row))
            if filled >= BLOCK or stop == starts[-1]:
                for side in range(t.BOTH):
                    t.tally_sizes(work, filled, side, constants, sums, peaks)
                    t.tally_steps(work, filled, side, constants, sums, peaks)
                golden_sums[t.LARGE] += filled - t.tally_small(work, filled, constants, sums, peaks)
                filled = 0
    return float(largest(top))


@subroutine
def _weigh(
    sides: Chunk, starts: Array, table: Array, stand_in: bool, constants: Array, work: Array, out: t.Outputs
) -> None:
    """Put the errors in units, by the scale of each row, and tally them."""
    golden_sums, sums, peaks, _, worst, units = out
    filled, roundoff = 0, constants[t.ROUNDOFF]
    share = step_square = zeros = repeated(constants[t.ZERO])
    for row in range(table.shape[1]):
        ours = theirs = (table[rows.AGREED_LEAN, row], table[rows.AGREED_UNITS, row], 0.0)
        for start in range(starts[row], starts[row + 1], BLOCK):
            stop, first = min(start + BLOCK, starts[row + 1]), filled
            filled = pieces.subtract(sides, start, stop, stand_in, constants, work, first)
            share, step_square = pieces.weigh(work, first, filled, table[c.RAISED, row], constants, share, step_square)
            ours, theirs, has_worst = pieces.add_to_row(work, first, filled, constants, worst[-1, 0], ours, theirs)
            if has_worst:
                t.keep_worst(work, t.OUR_ERRORS + first, t.OUR_ERRORS + filled, start, worst)
            for i in range(min(len(units), stop - start)):
                units[start + i] = abs(work[t.OUR_ERRORS + first + i])
            if filled >= BLOCK or stop == starts[-1]:
                for side in range(t.BOTH):
                    t.tally_units(work, filled, side, constants, sums, peaks)
                golden_sums[t.SHARE] += total(share) * roundoff
                golden_sums[t.STEP_SQUARE] += total(step_square) * (2 * roundoff) ** 2
                filled, share, step_square = 0, zeros, zeros
        rows.tally_row(OURS, ours, table[rows.LIVE, row], sums, peaks)
        rows.tally_row(THEIRS, theirs, table[rows.LIVE, row], sums, peaks)
