"""Rows that share an id: which of them stays, and whether the others are copies of it or different examples.

A sampler pads its shards with copies of examples, whose outputs may differ through dropout or sampling. Ranks that each
number their own examples from 0 also repeat ids with other outputs, and dropping those rows would lose examples. The
two are told apart by how many rows repeat, and by where these stand in their streams.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from steelyard.arrays import Array
from steelyard.errors import InputError
from steelyard.record.columns import Column, from_column, whole
from steelyard.record.rows import offsets_of

_FEW = 8  # this many copies pass for padding without the pattern of a sampler, if they come after their originals
_ROUNDING = 1e-5  # the relative difference up to which two outputs count as the same


@dataclass(frozen=True)
class Repeats:
    """The rows that repeat an id, in streams that were put one after another.

    Attributes:
        sizes: the number of rows in each stream.
        copies: the rows that are to be dropped.
        originals: for each copy, the row with its id that stays.
    """

    sizes: Sequence[int]
    copies: Array
    originals: Array

    @property
    def allowance(self) -> int:
        """How many copies may stand anywhere: `DistributedSampler` pads all ranks but one with an example each."""
        return max(1, len(self.sizes) - 1)

    def check_same_examples(
        self,
        suspects: Array,
        compare: Callable[[Array, Array], Array],
        id_of: Callable[[int], object],
        advice: str = "",
    ) -> None:
        """Refuse the copies if more of them have other outputs than a sampler's padding explains.

        Args:
            suspects: a flag for each copy that may be another example than its original.
            compare: takes some copies and their originals, and returns those copies whose outputs differ.
            id_of: gives the id of a row.
            advice: ends the message.
        """
        if suspects.sum() <= self.allowance:
            return
        suspects = suspects & self._unlike_padding()
        others = compare(self.copies[suspects], self.originals[suspects])
        if len(others) > self.allowance:
            raise InputError(
                f"at least {len(others):,} rows repeat an id with other outputs (id {id_of(int(others[0]))!r} is one), "
                "which is more than a sampler pads, so different examples seem to share ids. An id must name one "
                f"example in the whole set: do not number each batch, rank or part from 0{advice}"
            )

    def _unlike_padding(self) -> Array:
        """Return a flag for each copy that does not stand where a sampler would have put it."""
        starts = offsets_of(np.array(self.sizes, np.int64))
        stream, position = _locate(self.copies, starts)
        later = position > _locate(self.originals, starts)[1]
        distinct = int(starts[-1]) - len(self.copies)
        if self._cycles(distinct):
            return np.zeros(len(later), bool)
        if len(later) <= min(_FEW, distinct / 2):
            return ~later
        is_later = np.zeros(starts[-1], bool)
        is_later[self.copies[later]] = True
        tails = np.array([_trailing(is_later[start:end]) for start, end in itertools.pairwise(starts)])
        # Padding fills up the last batch of the later ranks. Tails of one length everywhere are a second pass instead.
        uneven = tails.min() == 0 or tails[0] < tails[-1]
        tails[2 * tails > self.sizes] = 0
        return position < (self.sizes - tails)[stream] if uneven else np.ones(len(later), bool)

    def _cycles(self, distinct: int) -> bool:
        """Return whether the streams go round the set, as when it is too small for one batch on every rank."""
        if len(self.sizes) < 2 or len(set(self.sizes)) > 1 or self.sizes[0] % distinct == 0:
            return False
        return not ((self.copies - self.originals) % distinct).any()


def sort_keys(ids: Column) -> Array:
    """Return numbers that sort as these integers or strings do, and are equal where they are."""
    if pa.types.is_integer(ids.type):
        return from_column(ids)[0]
    import pyarrow.compute as pc

    return from_column(pc.rank(whole(ids), tiebreaker="dense"))[0]


def find_repeats(
    keys: Array, order: Array, sizes: Sequence[int], is_filler: Callable[[Array], Array] = np.zeros_like
) -> tuple[Array, Repeats]:
    """Return `order` with one row for each key, and the rows that were dropped from it.

    Of the rows with one key, the earliest in its own stream stays, and then that of the first stream.

    Args:
        keys: each row's key, as `sort_keys` gives it.
        order: the rows that count, sorted by their keys.
        sizes: the number of rows in each stream.
        is_filler: takes rows that share keys, and flags those that stay only if no other can.
    """
    keys = keys[order]
    follows = np.zeros(len(order) + 1, bool)  # whether a row has the key of the row before it
    follows[1:-1] = keys[1:] == keys[:-1]
    del keys
    involved = np.flatnonzero(follows[:-1] | follows[1:])
    if not len(involved):
        return order, Repeats(sizes, involved, involved)
    dropped = follows[involved]
    run = np.cumsum(~dropped)
    stream, position = _locate(order[involved], offsets_of(np.array(sizes, np.int64)))
    involved = involved[np.lexsort((stream, position, is_filler(order[involved]), run))]  # each run's best row first
    rows = order[involved]
    return np.delete(order, involved[dropped]), Repeats(sizes, rows[dropped], rows[~dropped][run[dropped] - 1])


def _locate(rows: Array, starts: Array) -> tuple[Array, Array]:
    """Return the stream that each row is in, and its position there. `starts` says where each stream begins."""
    stream = np.searchsorted(starts, rows, "right") - 1
    return stream, rows - starts[stream]


def _trailing(flags: Array) -> int:
    """Return the number of True values at the end."""
    return len(flags) if flags.all() else int(flags[::-1].argmin())


def differ(a: Array, b: Array) -> Array:
    """Return a flag for each pair of values that are unequal by more than the rounding of float32 arithmetic."""
    if a.dtype.kind not in "fc":
        return np.asarray(a != b)
    finite = np.abs(a[np.isfinite(a)]).astype(np.float64)
    typical = finite.mean() if len(finite) else 0  # values near zero carry the rounding of larger ones
    return ~np.isclose(a, b, rtol=_ROUNDING, atol=_ROUNDING * typical, equal_nan=True)
