"""The whole-number ids of examples that were folded into totals, kept so that none of them can count twice.

Ids are grouped in pages of about a million. A page that is being filled is a bitmap. Any other is a compressed list of
the steps between its ids, which for consecutive or evenly strided ids takes a few hundred bytes.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from steelyard.arrays import Array
from steelyard.errors import InputError

Block: TypeAlias = tuple[int, Array]  # a number of ids, and their compressed steps
Pages: TypeAlias = Mapping[int, tuple[Block, ...]]  # tuples, so that `add_totals` puts two records' blocks together

_PAGE_BITS = 20
_PAGE = 1 << _PAGE_BITS
_MOST_OPEN = 256  # bitmaps at one time, which is 32 MB


def _compress(offsets: Array) -> Block:
    steps = np.diff(offsets, prepend=0).astype("<u4")
    return len(steps), np.frombuffer(pa.compress(steps.tobytes(), "zstd", asbytes=True), np.uint8)


def _offsets(blocks: tuple[Block, ...]) -> Array:
    steps = (np.frombuffer(pa.decompress(data, 4 * count, "zstd"), "<u4") for count, data in blocks)
    return np.concatenate([np.zeros(0, np.intp), *(np.cumsum(part, dtype=np.intp) for part in steps)])


def _by_page(ids: Array) -> dict[int, Array]:
    """The sorted offsets of the ids in each page."""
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
                self._open[page] = _as_bitmap(self._closed.pop(page, ()))
            bitmap, places, bits = self._open[page], offsets >> 3, (1 << (offsets & 7)).astype(np.uint8)
            repeated = (bitmap[places] & bits).astype(bool) | (np.diff(offsets, prepend=-1) == 0)
            if repeated.any():
                raise _repeat_error(page, offsets[repeated.argmax()])
            np.add.at(bitmap, places, bits)
        return True

    def pages(self) -> Pages:
        """All the ids, in the form that a record stores."""
        return {**self._closed, **{page: _as_blocks(bitmap) for page, bitmap in self._open.items()}}


def _as_bitmap(blocks: tuple[Block, ...]) -> Array:
    flags = np.zeros(_PAGE, bool)
    flags[_offsets(blocks)] = True
    return np.packbits(flags, bitorder="little")


def _as_blocks(bitmap: Array) -> tuple[Block, ...]:
    return (_compress(np.flatnonzero(np.unpackbits(bitmap, bitorder="little").view(bool))),)


def count_ids(pages: Pages) -> int:
    """The number of ids in these pages."""
    return sum(count for blocks in pages.values() for count, _ in blocks)


def check_disjoint(pages: Pages, kept: Array) -> None:
    """Refuse an id that was folded twice, or that was folded and is also among the distinct ids `kept` as rows."""
    rows = _by_page(kept)
    for page, blocks in pages.items():
        if len(blocks) > 1 or page in rows:
            offsets = np.append(_offsets(blocks), rows.get(page, np.zeros(0, np.intp)))
            seen = np.zeros(_PAGE, bool)
            seen[offsets] = True
            if np.count_nonzero(seen) < len(offsets):
                raise _repeat_error(page, int(np.bincount(offsets).argmax()))
