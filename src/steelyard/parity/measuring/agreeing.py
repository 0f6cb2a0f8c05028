"""A first pass for 16-bit results in which both sides are the golden rounded once nearly everywhere.

An *agreed* element is the golden rounded to nearest on both sides, and is neither exact nor small. It adds the same to
both sides' sums, and nothing to many of them, so it is tallied once, in one pass and by half the operations. The few
other elements are gathered for `kernels`. The measures are those that `kernels` would give for the whole chunk.
"""

from __future__ import annotations

import numpy as np

from steelyard.arrays import Array
from steelyard.parity.measures import EDGES
from steelyard.parity.measuring import cancellation as c
from steelyard.parity.measuring import kernels, pieces, rows
from steelyard.parity.measuring import tallies as t
from steelyard.parity.measuring.loading import load, prefetch, read, read_only, store
from steelyard.parity.measuring.pieces import Chunk
from steelyard.parity.measuring.simd import (
    LANES,
    any_lane,
    binade,
    converted,
    inlined,
    larger,
    largest,
    only,
    over_power_of_two,
    remainder,
    repeated,
    total,
    with_sign,
)
from steelyard.parity.measuring.tallies import BLOCK, BOTH
from steelyard.utils.jit import kernel, subroutine

_SHORTEST_ROW = 128  # shorter rows gain nothing from this pass
_MOST_OTHERS = 8  # nor does a chunk in which more than one element in so many is not agreed


@kernel
def measure(
    sides: Chunk, width: int, stand_in: bool, screened: bool, constants: Array, limits: Array, out: t.Outputs
) -> bool:
    """Do as `kernels.measure` does, and take the agreed elements out first where that is quicker."""
    golden_sums, sums, peaks, notes, worst, units = out
    if width >= _SHORTEST_ROW and not (len(units) or limits[t.LEAST_KEPT]):
        room, (starts, table) = len(sides[2]) // _MOST_OTHERS + 2 * BLOCK, rows.empty_rows(len(sides[2]), width)
        x, b, g = np.empty(room, sides[0].dtype), np.empty(room, sides[1].dtype), np.empty(room, sides[2].dtype)
        others, positions = (read_only(x), read_only(b), read_only(g)), np.empty(room, np.int32)
        worst_others = np.zeros((len(worst), 2))
        others_out = golden_sums, sums, peaks, notes, worst_others, units
        if (
            _take_out(sides, starts, table, stand_in, constants, (x, b, g), positions, out)
            and kernels.measure_rows(others, starts, table, stand_in, screened, constants, limits, others_out)
            and _scales_held(table)
        ):
            for i in range(len(worst)):
                if worst_others[i, 0]:
                    t.keep_if_worst(worst_others[i, 0], positions[int(worst_others[i, 1])], worst)
            return True
        golden_sums[:] = sums[:] = peaks[:] = notes[:] = worst[:] = 0.0
    starts, table = rows.empty_rows(len(sides[2]), width)
    return kernels.measure_rows(sides, starts, table, stand_in, screened, constants, limits, out)


@inlined
def _scales_held(table: Array) -> bool:
    """Return whether each row with agreed elements has kept its own scale, by which they were put in units."""
    raised = 0
    for row in range(table.shape[1]):
        raised += table[rows.AGREED_UNITS, row] > 0 and table[c.RAISED, row] != table[c.SCALE, row]
    return not raised


@subroutine
def _take_out(
    sides: Chunk,
    starts: Array,
    table: Array,
    stand_in: bool,
    constants: Array,
    others: Chunk,
    positions: Array,
    out: t.Outputs,
) -> bool:
    """Add a chunk's agreed elements to `out` and `table`. Return False, with the work half done, if too few are agreed.

    The rest go to `others`, with their `positions`, and `starts` is changed to give the rows of these.
    """
    longest = starts[-1] - starts[-2] + LANES  # no row is longer than the last
    errors, values, work = t.aligned(longest, constants), t.aligned(longest, constants), t.aligned(t.WORK, constants)
    mixed, whole_row = np.empty(BLOCK // LANES, np.int64), np.empty((rows.TABLE, 1))
    gathered, count = (read_only(others[0]), read_only(others[1]), read_only(others[2])), 0
    for row in range(table.shape[1]):
        begin, end, starts[row] = starts[row], starts[row + 1], count
        for start in range(begin, end, BLOCK):
            stop, first = min(start + BLOCK, end), start - begin
            square, noise = _keep_agreed(sides, start, stop, constants, errors, values, first)
            found = _tally_errors(sides[2], start, errors, values, first, stop - begin, constants, mixed, out)
            before, count = count, _find_others(values, mixed, found, begin, stop, positions, count)
            if count > stop // _MOST_OTHERS + BLOCK // 8:
                return False
            for i in range(before, count):
                at = np.uint64(positions[i])
                others[0][i], others[1][i], others[2][i] = sides[0][at], sides[1][at], sides[2][at]
            _add_totals(stop - start - (count - before), square, noise, table, row, out)
        if table[rows.MOVED, row]:
            scale = _own_scale(gathered, starts[row], count, stand_in, constants, work, table, row, whole_row)
            for first in range(0, end - begin, BLOCK):
                _tally_units(
                    errors, values, first, min(first + BLOCK, end - begin), begin, scale, constants, table, row, out
                )
    starts[-1] = count
    return True


@inlined
def _keep_agreed(
    sides: Chunk, start: int, stop: int, constants: Array, errors: Array, values: Array, first: int
) -> tuple[float, float]:
    """Keep the errors and goldens of a piece's agreed elements from `first` on, with zeros in place of the others.

    Returns the sums of squares of the goldens and the errors.
    """
    candidate, baseline, golden = sides
    roundoff, floor = constants[t.ROUNDOFF], constants[t.FLOOR]
    square = noise = repeated(constants[t.ZERO])
    whole = (stop - start) // LANES * LANES
    for i in range(0, whole, LANES):
        at = start + i
        prefetch(candidate, at + BLOCK)
        prefetch(baseline, at + BLOCK)
        x, b, exact = read(candidate, at, at + LANES), read(baseline, at, at + LANES), read(golden, at, at + LANES)
        g = converted(exact, x)
        error = x - g - remainder(exact, g)
        agreed = (x == b) & (error != 0) & (abs(error) < binade(g) * roundoff) & (abs(g) >= floor)
        error, g = only(agreed, error), only(agreed, g)
        store(errors, first + i, error)
        store(values, first + i, g)
        square += g * g
        noise += error * error
    if start + whole < stop:  # the end of a row that does not fill a vector is left to the others
        store(errors, first + whole, repeated(constants[t.ZERO]))
        store(values, first + whole, repeated(constants[t.ZERO]))
    return total(square), total(noise)


@inlined
def _find_others(values: Array, mixed: Array, found: int, begin: int, stop: int, positions: Array, count: int) -> int:
    """Add the positions of the other elements in the `mixed` vectors to the `count` so far. Return the new count."""
    for i in range(found):
        for lane in range(LANES):
            place = mixed[i] + lane
            positions[np.uint64(count)] = begin + place
            count += values[np.uint64(place)] == 0
    while count and positions[count - 1] >= stop:
        count -= 1
    return count


@inlined
def _tally_errors(
    golden: Array,
    start: int,
    errors: Array,
    values: Array,
    first: int,
    last: int,
    constants: Array,
    mixed: Array,
    out: t.Outputs,
) -> int:
    """Tally what needs no unit, for a piece. List the vectors that have others in `mixed`, and return how many."""
    sums, peaks = out[1], out[2]
    epsilon, one, step = constants[t.EPSILON], constants[t.ONE], 2 * constants[t.ROUNDOFF]
    relative = balance = along = in_binades = top = top_relative = top_in_binades = repeated(constants[t.ZERO])
    truncated, found = repeated(np.int32(0)), 0
    for place in range(first, last, LANES):
        prefetch(golden, start + place - first + BLOCK)
        error, g = load(errors, place), load(values, place)
        ratio, in_binade = abs(error) / (abs(g) + epsilon), abs(error) * over_power_of_two(1, binade(g))
        relative += ratio
        balance += error / larger(abs(g), one)
        along += error * g
        in_binades += in_binade
        truncated += error * g < 0
        top, top_relative, top_in_binades = (
            larger(top, abs(error)),
            larger(top_relative, ratio),
            larger(top_in_binades, in_binade),
        )
        mixed[np.uint64(found)] = place  # written in any case, since a branch would often be mispredicted
        found += any_lane(g == 0)
    sums[BOTH, t.RELATIVE] += total(relative)
    sums[BOTH, t.LARGE_RELATIVE] += total(relative)
    sums[BOTH, t.BALANCE] += total(balance)
    sums[BOTH, t.DOT] += total(along)
    sums[BOTH, t.NORM] += 2 * total(along)
    sums[BOTH, t.ULPS] += total(in_binades) / step
    sums[BOTH, t.TRUNCATED] += total(truncated)
    peaks[BOTH, t.MAX_ABSOLUTE] = max(peaks[BOTH, t.MAX_ABSOLUTE], largest(top))
    peaks[BOTH, t.MAX_RELATIVE] = max(peaks[BOTH, t.MAX_RELATIVE], largest(top_relative))
    peaks[BOTH, t.MAX_LARGE_RELATIVE] = peaks[BOTH, t.MAX_RELATIVE]
    peaks[BOTH, t.MAX_ULPS] = max(peaks[BOTH, t.MAX_ULPS], largest(top_in_binades) / step)
    return found


@inlined
def _add_totals(count: int, square: float, noise: float, table: Array, row: int, out: t.Outputs) -> None:
    """Tally what follows from a count of agreed elements, and the sums of squares of their goldens and errors."""
    golden_sums, sums = out[0], out[1]
    golden_sums[t.LARGE] += count
    sums[BOTH, t.INEXACT] += count
    sums[BOTH, t.SQUARE] += noise
    sums[BOTH, t.LARGE_SQUARE] += noise
    sums[BOTH, t.DOT] += square
    sums[BOTH, t.NORM] += float(square) + noise
    table[rows.LENGTH, row] += count
    table[rows.MOVED, row] += count
    table[rows.LIVE, row] += count
    table[rows.SQUARE, row] += square
    table[rows.MOVED_SQUARE, row] += square
    table[rows.NOISE, row] += noise


@inlined
def _own_scale(
    others: Chunk,
    begin: int,
    end: int,
    stand_in: bool,
    constants: Array,
    work: Array,
    table: Array,
    row: int,
    whole_row: Array,
) -> float:
    """Return a row's own scale, from its agreed elements, which the table has, and its others."""
    for field in range(rows.TABLE):
        whole_row[field, 0] = table[field, row]
    whole_row[rows.LENGTH, 0] += end - begin
    for start in range(begin, end, BLOCK):
        filled = pieces.subtract(others, start, min(start + BLOCK, end), stand_in, constants, work, 0)
        pieces.survey(others[2], start, work, 0, filled, constants, whole_row, 0)
    rows.own_scales(whole_row, constants)
    return float(whole_row[c.SCALE, 0])


@inlined
def _tally_units(
    errors: Array,
    values: Array,
    first: int,
    last: int,
    begin: int,
    scale: float,
    constants: Array,
    table: Array,
    row: int,
    out: t.Outputs,
) -> None:
    """Put a piece's errors in units, and tally them. Its row starts at `begin` in the chunk."""
    golden_sums, sums, peaks, _, worst, _ = out
    roundoff = constants[t.ROUNDOFF]
    lean = units = square = top = share = step_square = repeated(constants[t.ZERO])
    precision = lean + 1 / roundoff
    over_first = over_second = repeated(np.int32(0))  # an agreed element's error is under one unit, the third edge
    for place in range(first, last, LANES):
        g = load(values, place)
        weight = with_sign(precision, g) / (abs(g) + scale)
        error, binades = load(errors, place) * weight, binade(g) * weight
        store(errors, place, error)
        lean += error
        units += abs(error)
        square += error * error
        share += g * weight
        step_square += binades * binades
        over_first += abs(error) > EDGES[0]
        over_second += abs(error) > EDGES[1]
        top = larger(top, abs(error))
    table[rows.AGREED_LEAN, row] += total(lean)
    table[rows.AGREED_UNITS, row] += total(units)
    golden_sums[t.SHARE] += total(share) * roundoff
    golden_sums[t.STEP_SQUARE] += total(step_square) * (2 * roundoff) ** 2
    sums[BOTH, t.UNIT_SQUARE] += total(square)
    sums[BOTH, t.OVER_EDGE] += total(over_first)
    sums[BOTH, t.OVER_EDGE + 1] += total(over_second)
    peaks[BOTH, t.MAX_UNITS] = max(peaks[BOTH, t.MAX_UNITS], largest(top))
    if largest(top) > worst[-1, 0]:
        t.keep_worst(errors, first, last, begin + first, worst)
