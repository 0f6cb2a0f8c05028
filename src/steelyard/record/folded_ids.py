"""The whole-number ids of examples that were folded into totals, kept so that none of them can count twice.

Ids are grouped in pages of about a million. A page that is being filled is a bitmap. Any other is a compressed list of
the steps between its ids, which for consecutive or evenly strided ids takes a few hundred bytes.
"""

from __future__ import annotations

import base64
import itertools
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from steelyard.arrays import Array
from steelyard.errors import InputError

# For each page, a list of blocks. A block is a number of ids and their compressed steps in base64: plain JSON, which is
# quick to read for a thousand ranks. `add_totals` puts two records' lists together.
Blocks: TypeAlias = list[list[Any]]
Pages: TypeAlias = Mapping[int, Blocks]

_PAGE_BITS = 20
_PAGE = 1 << _PAGE_BITS
_MOST_OPEN = 256  # bitmaps at one time, which is 32 MB


def _compress(offsets: Array) -> Blocks:
    steps = np.diff(offsets, prepend=0).astype("<u4")
    return [[len(steps), base64.b64encode(pa.compress(steps.tobytes(), "zstd", asbytes=True)).decode()]]


def _decompress(blocks: Blocks) -> Array:
    """Return the offsets in all of a page's blocks. zstd reads their frames in one call."""
    counts = np.array([count for count, _ in blocks])
    frames = b"".join(base64.b64decode(text) for _, text in blocks)
    steps = np.frombuffer(pa.decompress(frames, 4 * int(counts.sum()), "zstd"), "<i4").astype(np.intp)
    starts = np.cumsum(counts) - counts
    steps[starts[1:]] -= np.add.reduceat(steps, starts)[:-1]  # each block counts from 0 again
    return np.cumsum(steps, out=steps)


def _by_page(ids: Array) -> dict[int, Array]:
    """Return the sorted offsets of the ids in each page."""
    ids = np.sort(ids)
    pages, offsets = ids >> _PAGE_BITS, (ids & (_PAGE - 1)).astype(np.intp)
    bounds = [0, *(np.flatnonzero(pages[1:] != pages[:-1]) + 1).tolist(), len(ids)]
    return {int(pages[start]): offsets[start:end] for start, end in itertools.pairwise(bounds) if start < end}


def _repeat_error(page: int, offset: int) -> InputError:
    return InputError(
        f'id {page * _PAGE + int(offset)} came twice, and keep="totals" cannot take an example out of its totals; '
        'give each example once, under an id of its own, or use keep="rows", which drops repeats'
    )


class FoldedIds:
    """A growing set of ids that refuses one that it already holds."""

    def __init__(self, pages: Pages) -> None:
        self._closed = dict(pages)
        self._open: dict[int, Array] = {}

    def add(self, ids: Array) -> bool:
        """Add the ids and return True; or return False if they lie too far apart for bitmaps."""
        pages = _by_page(ids)
        if len(pages) > _MOST_OPEN:
            return False
        for page in self._open.keys() - pages.keys():
            self._closed[page] = _as_blocks(self._open.pop(page))
        for page, offsets in pages.items():
            if page not in self._open:
                self._open[page] = _as_bitmap(self._closed.pop(page, []))
            bitmap, places, bits = self._open[page], offsets >> 3, (1 << (offsets & 7)).astype(np.uint8)
            repeated = (bitmap[places] & bits).astype(bool) | (np.diff(offsets, prepend=-1) == 0)
            if repeated.any():
                raise _repeat_error(page, offsets[repeated.argmax()])
            np.add.at(bitmap, places, bits)
        return True

    def pages(self) -> Pages:
        """Return all the ids, in the form that a record stores."""
        return {**self._closed, **{page: _as_blocks(bitmap) for page, bitmap in self._open.items()}}


def _as_bitmap(blocks: Blocks) -> Array:
    flags = np.zeros(_PAGE, bool)
    if blocks:
        flags[_decompress(blocks)] = True
    return np.packbits(flags, bitorder="little")


def _as_blocks(bitmap: Array) -> Blocks:
    return _compress(np.flatnonzero(np.unpackbits(bitmap, bitorder="little").view(bool)))


def count_ids(pages: Pages) -> int:
    """Return the number of ids in these pages."""
    return sum(count for blocks in pages.values() for count, _ in blocks)


def check_disjoint(pages: Pages, kept: Array) -> None:
    """Refuse an id that was folded twice, or that was folded and is also among the distinct ids `kept` as rows."""
    rows = _by_page(kept)
    for page, blocks in pages.items():
        if len(blocks) > 1 or page in rows:
            folded, own = _decompress(blocks), rows.get(page, np.zeros(0, np.intp))
            seen = np.zeros(_PAGE, bool)
            seen[folded] = seen[own] = True
            if np.count_nonzero(seen) < len(folded) + len(own):
                raise _repeat_error(page, int(np.bincount(np.append(folded, own)).argmax()))
