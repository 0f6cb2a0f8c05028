"""Where the errors that stand out lie: a row, a column, a tail."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from steelyard.arrays import Array

_SAMPLE = 1 << 16
_MOST = 0.9
_BEYOND_CHANCE = 30  # errors that an even spread would put in a place


def describe(positions: Iterable[Array], shape: tuple[int, ...], what: str = "errors stand out") -> tuple[str, ...]:
    """Say in words where the flat positions lie. They come in rising order, in pieces; many are thinned at random."""
    size, count, first, share = math.prod(shape), 0, None, 1.0
    sample: Array = np.empty(0, np.int64)
    random = np.random.default_rng(0)
    for piece in positions:
        if first is None and len(piece):
            first = int(piece[0])
        count += len(piece)
        sample = np.concatenate([sample, piece if share == 1 else piece[random.random(len(piece)) < share]])
        while len(sample) > _SAMPLE:
            sample, share = sample[random.random(len(sample)) < 0.5], share / 2
    if first is None or count < 2:
        return ()
    axes = list(enumerate(np.unravel_index(sample, shape)))
    places = _concentrations(sample, shape)
    tail = size - first
    if tail <= size // 2 and count >= 0.6 * tail and (tail % shape[-1] or not places):
        places = [f"in the tail: the last {tail:,} elements"]
    places = places or [place for axis, indices in axes if (place := _error_free_end(indices, axis, shape))]
    return tuple(f"{count:,} {what}, {place}" for place in places)


def _concentrations(sample: Array, shape: tuple[int, ...]) -> list[str]:
    """Describe the positions along each axis that hold most of the errors."""
    indices = list(np.unravel_index(sample, shape))
    if len(shape) > 2:
        # A row often errs as a whole, so it is one piece of evidence against its head or batch, however long it is.
        rows = np.unravel_index(np.unique(sample // shape[-1]), shape[:-1])
        if len(rows[0]) == 1:
            return [f"all in row {rows[-1][0]} of {[int(axis[0]) for axis in rows[:-1]]}"]
        indices[:-2] = rows[:-1]
    return [place for axis, along in enumerate(indices) if (place := _concentration(along, axis, shape))]


def _span(low: int, high: int, axis: int, shape: tuple[int, ...]) -> str:
    return f"{_word(axis, shape)} {low}" if low == high else f"{_word(axis, shape)}s {low} to {high}"


def _word(axis: int, shape: tuple[int, ...]) -> str:
    return {len(shape) - 1: "column", len(shape) - 2: "row"}.get(axis, f"axis {axis} position")


def _error_free_end(indices: Array, axis: int, shape: tuple[int, ...]) -> str | None:
    """Describe the start or the end of an axis, if it is free of errors and chance cannot explain that."""
    low, high, length = int(indices.min()), int(indices.max()), shape[axis]
    start, stop = (0, low) if low > length - 1 - high else (high + 1, length)
    # A row often errs as a whole, so a gap means little unless nearly all the other positions have errors.
    dense = len(np.unique(indices)) >= _MOST * (high - low + 1) >= 8
    expected = len(indices) * (stop - start) / length
    return f"none in {_span(start, stop - 1, axis, shape)}" if dense and expected >= _BEYOND_CHANCE else None


def _concentration(indices: Array, axis: int, shape: tuple[int, ...]) -> str | None:
    """Describe the few positions along an axis that hold most of the errors, if there are such positions."""
    values, counts = np.unique(indices, return_counts=True)
    busy = counts >= counts.max() / 4
    values, held = values[busy], counts[busy].sum() / len(indices)
    if held < _MOST or len(values) > shape[axis] / 2 or len(indices) < max(3 * len(values), 6 - shape[axis] // 4):
        return None
    low, high = int(values[0]), int(values[-1])
    if high - low + 1 == len(values):
        where = _span(low, high, axis, shape)
    else:
        more = f" and {len(values) - 6} more" if len(values) > 6 else ""
        where = f"{_word(axis, shape)}s {', '.join(map(str, values[:6]))}{more}"
    tail = " (the tail)" if high == shape[axis] - 1 == low + len(values) - 1 else ""
    return f"{'all' if held == 1 else 'nearly all'} in {where}{tail}"
