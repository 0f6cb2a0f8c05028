"""What statistics ask of a row of class scores, by name. `arrays.device` gives the same names on an accelerator."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from steelyard.arrays import Array
from steelyard.metrics.classification.softmax_kernels import rest_of_rows
from steelyard.utils.jit import kernel, subroutine

_FEW = 1024  # rows that NumPy has done before a kernel is loaded
_NARROW = 32  # NumPy's vector argmax wins on wider rows, and pays for a call on each


def pick(block: Array, columns: Array | int) -> Array:
    """Return one value from each row, in float64."""
    return np.asarray(block.reshape(-1)[np.arange(len(block)) * block.shape[1] + columns], np.float64)


@subroutine
def _challenge(column: Array, at: int, best: Array, where: Array) -> None:
    """Let one class take the lead in each of some rows. With rows side by side it vectorises, and never branches."""
    for row in range(len(best)):
        value, held, place = column[row], best[row], where[row]
        wins = (value > held) | (value != value)
        best[row], where[row] = (value if wins else held), (np.int32(at) if wins else place)


@kernel
def _winners_of_rows(scores: Array, columns: tuple[int, ...]) -> tuple[Array, Array]:
    """Return the winners of flat rows, which have a score for each of the `columns`.

    A tuple's length is part of its type, so each width is compiled apart, with its loop unrolled and free of branches.
    """
    width = len(columns)
    top, largest = np.empty(len(scores) // width, np.int32), np.empty(len(scores) // width, scores.dtype)
    for row in range(len(top)):
        best, where = scores[np.uint64(row * width)], np.int32(0)  # unsigned, or each index is checked for a sign
        for at in range(1, width):
            value = scores[np.uint64(row * width + at)]
            wins = (value > best) | (value != value)
            best, where = (value if wins else best), (np.int32(at) if wins else where)
        top[row], largest[row] = where, best
    return top, largest


@kernel
def _winners_of_planes(planes: Array) -> tuple[Array, Array]:
    """Return the winners of scores that lie class by class, as a segmentation's do."""
    top, largest = np.zeros(planes.shape[1], np.int32), np.full(planes.shape[1], -np.inf, planes.dtype)
    for at in range(len(planes)):
        _challenge(np.ascontiguousarray(planes[at]), at, largest, top)  # no copy: it tells the compiler the stride
    return top, largest


def winners(block: Array) -> tuple[Array, Array]:
    """Return the index and the value of each row's first largest score. A NaN wins, so that it is found here."""
    if block.strides[0] == block.itemsize and not block.flags.c_contiguous:
        return _winners_of_planes(block.T)
    block = np.ascontiguousarray(block)
    if block.shape[1] <= _NARROW and len(block) > _FEW:
        return _winners_of_rows(block.reshape(-1), tuple(range(block.shape[1])))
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
