"""What statistics ask of a row of class scores, by name. `arrays.device` gives the same names on an accelerator."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from steelyard.arrays import Array
from steelyard.core.jit import kernel
from steelyard.metrics.kernels.softmax import rest_of_rows

_NARROW = 32  # NumPy's vector argmax wins on wider rows, and pays for a call on each


def pick(block: Array, columns: Array | int) -> Array:
    """One value from each row, in float64."""
    return np.asarray(block.reshape(-1)[np.arange(len(block)) * block.shape[1] + columns], np.float64)


@kernel
def _winners(block: Array) -> tuple[Array, Array]:
    rows, width = block.shape
    top, largest = np.zeros(rows, np.int32), np.empty(rows, block.dtype)
    column = np.empty(256, block.dtype)
    for start in range(0, rows, 256):  # rows side by side, so that the comparisons vectorise and never branch
        piece, best, where = block[start : start + 256], largest[start : start + 256], top[start : start + 256]
        for row in range(len(piece)):
            best[row] = piece[row, 0]
        for at in range(1, width):
            for row in range(len(piece)):
                column[row] = piece[row, at]
            for row in range(len(piece)):
                wins = (column[row] > best[row]) | (column[row] != column[row])
                best[row] = column[row] if wins else best[row]
                where[row] = at if wins else where[row]
    return top, largest


def winners(block: Array) -> tuple[Array, Array]:
    """The index and the value of each row's first largest score. A NaN wins, so one look at these finds it."""
    if block.shape[1] <= _NARROW:
        return _winners(block)
    top = block.argmax(axis=1).astype(np.int32)
    return top, pick(block, top)


@kernel
def _places(block: Array, target: Array) -> Array:
    before = np.empty(len(block), np.int64)
    for row in range(len(block)):
        own, count = block[row, target[row]], 0
        earlier, later = block[row, : target[row]], block[row, target[row] :]
        for at in range(len(earlier)):
            count += earlier[at] >= own
        for at in range(len(later)):
            count += later[at] > own
        before[row] = count
    return before


# Each takes the rows, their targets and their winners.
REDUCTIONS: dict[str, Callable[[Array, Array, Array], Array]] = {
    "top": lambda block, target, top: top,
    "largest": lambda block, target, top: pick(block, top),
    "own": lambda block, target, top: pick(block, target),
    "rest": lambda block, target, top: rest_of_rows(block, top),
    # How many classes come before the target: the higher ones, and the equal ones of lower index.
    "place": lambda block, target, top: _places(block, target.astype(np.int64)),
    "sum": lambda block, target, top: block.sum(axis=1),
}
