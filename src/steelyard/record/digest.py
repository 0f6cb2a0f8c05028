"""The digest: a hash of a table's scored rows that ignores their order, and survives folding."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping

from steelyard.arrays import Array
from steelyard.record.columns import Table, is_optional
from steelyard.record.context import INPUT_HASH
from steelyard.record.hashing import hash_rows, sum_hashes

_BLOCK = 1 << 15  # rows hashed at a time, so that the work stays in the cache


def columns_of(table: Table, statistic: str) -> list[str]:
    """Return the names of the columns that the statistic with this key measured, in order."""
    return sorted(name for name in table.column_names if name.startswith(f"{statistic}."))


def row_hashes(table: Table, statistics: Iterable[str]) -> Array:
    """Return a hash of each row; 0 for an example with nothing scored."""
    measured = [name for key in sorted(statistics) for name in columns_of(table, key)]
    beside = sorted(set(table.column_names) - {*measured, INPUT_HASH})
    return hash_rows(*([table[name] for name in names if not is_optional(name)] for names in (measured, beside)))


def hash_sums(table: Table, statistics: Iterable[str]) -> dict[int, int]:
    """Return two sums of the rows' hashes. Like any totals, those of disjoint examples add."""
    first = second = 0
    for block in table.to_batches(_BLOCK):
        more = sum_hashes(row_hashes(block, statistics))
        first, second = first + int(more[0]), second + int(more[1])
    return {0: first % 2**64, 1: second % 2**64}


def digest_of(table: Table, statistics: Iterable[str], folded: Mapping[int, int]) -> str:
    """Return the digest of the table's rows, and of those whose `hash_sums` are `folded`."""
    sums = [(value + folded.get(lane, 0)) % 2**64 for lane, value in hash_sums(table, statistics).items()]
    return hashlib.sha256(repr(sums).encode()).hexdigest()[:32]
