"""The compiled loops over a piece of a row: from `start` to `stop` in the chunk, and `first` to `last` in `work`.

Each loop is small enough for its sums to stay in registers. Joining two of them makes them slower.
The next block is prefetched meanwhile, so that waiting for memory overlaps with arithmetic.
"""

from __future__ import annotations

import numpy as np

from steelyard.arrays import Array
from steelyard.parity.measuring import rows
from steelyard.parity.measuring import tallies as t
from steelyard.parity.measuring.loading import load, prefetch, read, store
from steelyard.parity.measuring.rows import RowUnits
from steelyard.parity.measuring.simd import (
    LANES,
    Vector,
    any_lane,
    binade,
    converted,
    inlined,
    larger,
    largest,
    nearest_integer,
    only,
    remainder,
    repeated,
    total,
    with_sign,
)

Chunk = tuple[Array, Array, Array]
"""One chunk of the candidate, the baseline and the golden, flat."""


@inlined
def subtract(sides: Chunk, start: int, stop: int, stand_in: bool, constants: Array, work: Array, first: int) -> int:
    """Put both sides' errors and the golden in `work`, padded to whole vectors. Return where they end."""
    candidate, baseline, golden = sides
    whole = (stop - start) // LANES * LANES
    for i in range(0, whole, LANES):
        at = start + i
        prefetch(candidate, at + t.BLOCK)
        prefetch(baseline, at + t.BLOCK)
        _put(
            read(candidate, at, at + LANES),
            read(baseline, at, at + LANES),
            read(golden, at, at + LANES),
            work,
            first + i,
        )
    at, last = start + whole, first + whole
    if at < stop:
        _put(read(candidate, at, stop), read(baseline, at, stop), read(golden, at, stop), work, last)
        last += LANES
    if stand_in:
        smallest, roundoff = constants[t.SMALLEST], constants[t.ROUNDOFF]
        for i in range(0, last - first, LANES):
            exact = read(golden, start + i, stop)
            step = larger(binade(exact), smallest) * (2 * roundoff)
            error = nearest_integer(exact / step) * step - exact
            store(work, t.THEIR_ERRORS + first + i, converted(error, repeated(smallest)))
    return last


@inlined
def _put(x: Vector, b: Vector, exact: Vector, work: Array, place: int) -> None:
    g = converted(exact, x)
    rest = remainder(exact, g)
    store(work, t.OUR_ERRORS + place, x - g - rest)
    store(work, t.THEIR_ERRORS + place, b - g - rest)
    store(work, t.GOLDEN + place, g)


@inlined
def differ(candidate: Array, baseline: Array, stop: int) -> bool:
    """Return whether the sides differ anywhere before `stop`. Their errors would not tell, since they are rounded."""
    at = 0
    while at < stop and not any_lane(read(candidate, at, stop) != read(baseline, at, stop)):
        at += LANES
    return at < stop


@inlined
def survey(
    golden: Array, start: int, work: Array, first: int, last: int, constants: Array, table: Array, row: int
) -> Vector:
    """Add to what the table knows of a row. Return the size of the largest golden in each lane."""
    smallest, roundoff = constants[t.SMALLEST], constants[t.ROUNDOFF]
    square = moved_square = noise = inner = top = repeated(constants[t.ZERO])
    moved = live = repeated(np.int32(0))
    for place in range(first, last, LANES):
        prefetch(golden, start + place - first + t.BLOCK)
        theirs, g = load(work, t.THEIR_ERRORS + place), load(work, t.GOLDEN + place)
        inexact = (load(work, t.OUR_ERRORS + place) != 0) | (theirs != 0)
        beyond = larger(abs(theirs) - larger(abs(g), smallest) * roundoff, 0)
        square += g * g
        moved_square += only(inexact, g) * g
        noise += theirs * theirs
        inner += beyond * beyond
        moved += inexact
        live += inexact | (g != 0)
        top = larger(top, abs(g))
    table[rows.MOVED, row] += total(moved)
    table[rows.LIVE, row] += total(live)
    table[rows.SQUARE, row] += total(square)
    table[rows.MOVED_SQUARE, row] += total(moved_square)
    table[rows.NOISE, row] += total(noise)
    table[rows.INNER_SQUARE, row] += total(inner)
    return top


@inlined
def weigh(
    work: Array, first: int, last: int, scale: float, constants: Array, share: Vector, step_square: Vector
) -> tuple[Vector, Vector]:
    """Put the errors and the golden in units, positive away from zero. Return two of the golden's sums, added to."""
    smallest, precision = constants[t.SMALLEST], repeated(constants[t.ZERO]) + 1 / constants[t.ROUNDOFF]
    for place in range(first, last, LANES):
        g = load(work, t.GOLDEN + place)
        weight = with_sign(precision, g) / larger(abs(g) + scale, smallest)
        size, binades = g * weight, only(g != 0, larger(binade(g), smallest)) * weight
        store(work, t.OUR_ERRORS + place, load(work, t.OUR_ERRORS + place) * weight)
        store(work, t.THEIR_ERRORS + place, load(work, t.THEIR_ERRORS + place) * weight)
        store(work, t.GOLDEN + place, size)
        share += size
        step_square += binades * binades
    return share, step_square


@inlined
def add_to_row(
    work: Array, first: int, last: int, constants: Array, bound: float, ours: RowUnits, theirs: RowUnits
) -> tuple[RowUnits, RowUnits, bool]:
    """Add errors that are in units to each side's row. Also return whether one of ours passes `bound`."""
    slack = constants[t.LONE_SLACK] * constants[t.ROUNDOFF]
    our_lean = their_lean = our_units = their_units = our_top = their_top = worst = repeated(constants[t.ZERO])
    for place in range(first, last, LANES):
        our_error, their_error = load(work, t.OUR_ERRORS + place), load(work, t.THEIR_ERRORS + place)
        allowed = load(work, t.GOLDEN + place) * slack
        our_lean, their_lean = our_lean + our_error, their_lean + their_error
        our_units, their_units = our_units + abs(our_error), their_units + abs(their_error)
        our_top, their_top = larger(our_top, abs(our_error) - allowed), larger(their_top, abs(their_error) - allowed)
        worst = larger(worst, abs(our_error))
    return (
        (ours[0] + total(our_lean), ours[1] + total(our_units), max(ours[2], largest(our_top))),
        (theirs[0] + total(their_lean), theirs[1] + total(their_units), max(theirs[2], largest(their_top))),
        any_lane(worst > bound),
    )
