"""Reading a tensor of any strides a piece at a time, so that memory does not grow with it."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from steelyard.arrays import Array

CHUNK = 1 << 19
_MOST_THREADS = 8  # more threads would only wait for memory

Part = TypeVar("Part")
ChunkBounds = tuple[int, int]


def spans(size: int, row: int = 1) -> list[ChunkBounds]:
    """Cut `size` elements into chunks of whole rows. What is left of a row at the end joins the last chunk."""
    starts = range(0, max(size - row, 0) + 1, max(CHUNK // row, 1) * row)
    return [span for span in itertools.pairwise([*starts, size]) if span[0] < span[1]]


def read(array: Array, start: int, stop: int) -> Array:
    """Return the elements from `start` to `stop` in row-major order. Only these are copied, and only if strided."""
    if array.flags.c_contiguous:
        return array.reshape(-1)[start:stop]
    inner = array.size // len(array)
    first, last = -(-start // inner), stop // inner
    if first > last:
        return read(array[last], start - last * inner, stop - last * inner)
    pieces = [np.ascontiguousarray(array[first:last]).reshape(-1)]
    if start < first * inner:
        pieces.insert(0, read(array[first - 1], start % inner, inner))
    if stop > last * inner:
        pieces.append(read(array[last], 0, stop % inner))
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def in_order(work: Callable[[int], Part], count: int, threads: int | None) -> Iterator[Part]:
    """Yield the result of the work on each of so many chunks in turn, whichever thread computed it."""
    numbers = range(count)
    if threads is None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        asked = os.environ.get("OMP_NUM_THREADS", "")
        threads = min(cores, _MOST_THREADS, int(asked) if asked.isdecimal() else cores)
    if threads <= 1 or count < 4:
        yield from map(work, numbers)
        return
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, count, 256):  # a pool would queue the whole of a huge tensor at once
            yield from pool.map(work, numbers[start : start + 256])
