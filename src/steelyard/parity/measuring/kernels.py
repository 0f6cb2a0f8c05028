"""The compiled pass over one chunk of a tensor, a few rows at a time so that its buffers stay in the cache."""

from __future__ import annotations

import numpy as np

from steelyard.arrays import Array
from steelyard.parity.measuring import cancellation as c
from steelyard.parity.measuring import tallies as t
from steelyard.parity.measuring.rows import NONE_AGREED, settle_scales, survey_row, weigh_row
from steelyard.parity.measuring.simd import add, decode
from steelyard.parity.measuring.tallies import GOLDEN, OURS, THEIRS, keep_if_worst, rounding_error, tally_block
from steelyard.utils.jit import kernel, subroutine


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
def _tally_tile(work: Array, size: int, start: int, constants: Array, shared: Array, out: t.Outputs) -> None:
    worst, units = out[4], out[5]
    for low in range(0, size, t.BLOCK):
        high = min(low + t.BLOCK, size)
        if tally_block(work, low, high, constants, shared, out) > worst[-1, 0]:
            for i in range(high - low):
                keep_if_worst(shared[t.UNITS, i], start + low + i, worst)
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
    out: t.Outputs,
) -> bool:
    """Add a chunk to `out`. Return False, with the work half done, if a value is NaN or overflows the format.

    A row is `width` values; a last, shorter one joins the one before. A row's scale depends on the other rows, so the
    chunk is read twice: to survey them all, and then to tally them. A scale under `scales[0]` becomes `scales[1]`.
    """
    candidate, baseline, golden = sides
    golden_sums, notes = out[0], out[3]
    size, rows, tile = len(golden), max(len(golden) // width, 1), max(t.BLOCK // width, 1)
    work, shared = t.buffers(min((tile + 1) * width, size), constants)
    table = np.empty((c.TABLE, rows))
    for surveying in (True, False):
        for first in range(0, rows, tile):
            last = min(first + tile, rows)
            start, stop = first * width, size if last == rows else last * width
            piece = golden[start:stop]
            odd, unequal = _subtract(candidate[start:stop], baseline[start:stop], piece, half, overflow, work)
            if odd:
                return False
            if stand_in:
                for i in range(len(piece)):
                    work[THEIRS, i] = rounding_error(piece[i], constants)
            notes[t.DIFFERS] += unequal
            for row in range(first, last):
                low, high = row * width - start, (size if row == rows - 1 else (row + 1) * width) - start
                if surveying:
                    survey_row(work, low, high, NONE_AGREED, constants, table, row, golden_sums)
                else:
                    scale = table[c.RAISED, row] if table[c.RAISED, row] >= scales[0] else scales[1]
                    weigh_row(work, low, high, NONE_AGREED, scale, table[c.LIVE, row], constants, out)
            if not surveying:
                _tally_tile(work, stop - start, start, constants, shared, out)
        if surveying:
            settle_scales(table, constants, golden_sums, notes)
    return True
