"""The scale of rows whose golden is small because its terms cancel.

Rounding inside an operation leaves errors in proportion to its terms, whatever is left of their sum. The first rows of
attention's query gradient are such rows: each has only a few terms, and in some head they nearly cancel. Measured
against its own size, a sound kernel's error in that row has no bound, and whether the baseline errs as much in the same
row is chance. So such a row takes the scale of the rows around it.

A row may also be small because its inputs are, and must then keep its own scale, or a fault in it would be hidden. The
baseline tells the two apart by its *inner error*: the part of its error that rounding the result cannot explain. A
baseline that rounds only once has none, and no scale is raised. Where rows are small by their inputs, the inner error
shrinks with them, and a scale is raised only a few times over. Where they cancel, it does not shrink, and so shows how
large the terms were.
"""

from __future__ import annotations

import numpy as np

from steelyard.arrays import Array
from steelyard.utils.jit import subroutine

# Rows of the table that has a column for each row of a chunk. `SIZE` is the RMS of the row's golden, and `INNER` that
# of the baseline's inner error over the roundoff.
SIZE, SCALE, INNER, RAISED, TABLE = range(5)

NEIGHBOURS = 4
"""So many rows on each side show how large a row's terms may be."""
BY_CHANCE = 8.0
"""How many times smaller than its due a row's inner error may well be, since a few roundings make all of it."""
FEW_ROWS = 2048
"""The fewer the rows, the likelier it is that none shows cancellation although one cancels. So a row also takes the
scale around it if `BY_CHANCE`, multiplied by this over the number of rows, would raise it all the way. Formats
wider than 16 bits do without this, since their limits leave enough room."""
CANCELS = 3.0
"""A row shows cancellation if its inner error, for its size, is so many times the usual."""
ONE_ROUNDING = 0.4
"""The RMS error of rounding once, over the roundoff and the RMS of the values."""
ALL_BUT_ZERO = 2.0**-30
"""A row this much smaller than the others has no scale of its own."""


@subroutine
def raise_scales(table: Array, typical: float, few_rows: float) -> None:
    """Fill in each row's `RAISED` scale.

    `typical` is the RMS of the chunk's golden, and `few_rows` is `FEW_ROWS` or 0.
    """
    count, inner_square, size_square = table.shape[1], 0.0, 0.0
    for row in range(count):
        inner_square, size_square = inner_square + table[INNER, row] ** 2, size_square + table[SIZE, row] ** 2
    share = np.sqrt(inner_square / size_square) if size_square else 0.0
    usual, shown_inner = max(share, ONE_ROUNDING), 0.0
    for row in range(count):
        if table[INNER, row] > CANCELS * usual * table[SIZE, row]:
            shown_inner = max(shown_inner, table[INNER, row])
    around = _around(table[SCALE], typical)
    for row in range(count):
        scale = table[SCALE, row]
        by_chance = BY_CHANCE * max(table[INNER, row], min(share, 1.0) * scale)
        most = np.inf if scale < ALL_BUT_ZERO * typical else max(by_chance, shown_inner / usual)
        plausible = max(most, by_chance * (few_rows / count))
        table[RAISED, row] = around[row] if around[row] <= plausible else max(most, scale)


@subroutine
def _around(scales: Array, typical: float) -> Array:
    """Return the largest of `typical`, each row's scale and its neighbours'."""
    padded, around = np.zeros(len(scales) + 2 * NEIGHBOURS), np.empty(len(scales))
    for row in range(len(scales)):
        padded[row + NEIGHBOURS] = scales[row]
    for row in range(len(scales)):
        top = typical
        for other in range(2 * NEIGHBOURS + 1):
            top = max(top, padded[row + other])
        around[row] = top
    return around
