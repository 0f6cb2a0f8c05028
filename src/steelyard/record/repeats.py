"""Rows that share an id: whether they are copies of one example, or different examples that were numbered alike.

A sampler pads its shards with copies of examples, whose outputs may differ through dropout or sampling. Ranks that each
number their own examples from 0 also repeat ids with other outputs, and dropping those rows would lose examples. The
two are told apart by how many rows repeat, and by where these stand in their streams.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from steelyard.arrays import Array
from steelyard.errors import InputError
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

    def unlike_padding(self) -> Array:
        """A flag for each copy that does not stand where a sampler would have put it."""
        starts = offsets_of(np.array(self.sizes, np.int64))
        stream, position = locate(self.copies, starts)
        later = position > locate(self.originals, starts)[1]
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
        """Whether the streams run round and round the set, as when it is too small for one batch on every rank."""
        if len(self.sizes) < 2 or len(set(self.sizes)) > 1 or self.sizes[0] % distinct == 0:
            return False
        return not ((self.copies - self.originals) % distinct).any()


def locate(rows: Array, starts: Array) -> tuple[Array, Array]:
    """The stream that each row is in, and its position there. `starts` says where each stream begins."""
    stream = np.searchsorted(starts, rows, "right") - 1
    return stream, rows - starts[stream]


def _trailing(flags: Array) -> int:
    """The number of True values at the end."""
    return len(flags) if flags.all() else int(flags[::-1].argmin())


def differ(a: Array, b: Array) -> Array:
    """A flag for each pair of values that are unequal by more than the rounding of float32 arithmetic."""
    if a.dtype.kind not in "fc":
        return np.asarray(a != b)
    finite = np.abs(a[np.isfinite(a)]).astype(np.float64)
    typical = finite.mean() if len(finite) else 0  # values near zero carry the rounding of larger ones
    return ~np.isclose(a, b, rtol=_ROUNDING, atol=_ROUNDING * typical, equal_nan=True)


def shared_ids_error(count: int, example: object, advice: str = "") -> InputError:
    """The error for `count` or more rows that repeat an id with other outputs, such as the id `example`."""
    return InputError(
        f"at least {count:,} rows repeat an id with other outputs (id {example!r} is one), which is more than a "
        "sampler pads, so different examples seem to share ids. An id must name one example in the whole set: do not "
        f"number each batch, rank or part from 0{advice}"
    )
