"""Whether two records hold the same measurements, and how much that proves."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Literal, TypeAlias

import numpy as np

from steelyard.analysis.comparing.changes import Changes
from steelyard.analysis.predictions import raw_outputs
from steelyard.arrays import Array
from steelyard.metrics.protocol import Statistic
from steelyard.record.columns import Column, from_column
from steelyard.record.digest import columns_of
from steelyard.record.hashing import hash_column
from steelyard.record.record import Record

Sameness: TypeAlias = Literal["outputs", "labels", "predictions", "scores"]
SAMPLE = "sample"
"""The entry of a record's signature which says that it holds only a random part of its set."""
_MOST_GRADES = 10


def _is_real_valued(values: Array) -> bool:
    """Return whether these are real numbers, and not a few grades such as 0 and 1, on which models agree by luck."""
    if values.dtype.kind != "f":
        return False
    distinct = np.unique(values)
    has_fractions = bool((distinct > np.floor(distinct)).any())
    return len(distinct) > _MOST_GRADES or (2 * len(distinct) > values.size and has_fractions)


def find_sameness(
    a: Record, b: Record, statistics: Iterable[Statistic], changes: Changes | None, predicted: Sequence[Column] = ()
) -> Sameness | None:
    """Return what is known to be the same in two paired records, if all that both measured is. Otherwise None.

    Only the same "outputs" show that the models compute the same. The same "labels" or "predictions" may be luck. With
    the same "scores" for each example, the predictions differ, or the records do not tell. On a sample
    of a set, even the same outputs show nothing of the rest, and so count only as the same scores.

    For a set without targets, the two sides' columns of `predicted` values count as measurements too.
    """
    measured = [name for key in a.statistics for name in columns_of(a.table, key) if name in b.table.column_names]
    pairs = [(a.table[name], b.table[name]) for name in measured] + ([tuple(predicted)] if predicted else [])
    if not pairs or not all(np.array_equal(hash_column(ours), hash_column(theirs)) for ours, theirs in pairs):
        return None
    if changes:
        return "scores"
    keys = {statistic.key for statistic in statistics if statistic.continuous}
    names = [name for key in keys for name in columns_of(a.table, key) if name != f"{key}.target" and name in measured]
    outputs = [from_column(column)[0] for column in (*(a.table[name] for name in names), *predicted[:1])]
    if (kept := raw_outputs(a)) and raw_outputs(b):
        outputs.append(kept.values)
    if any(map(_is_real_valued, outputs)):
        return "scores" if SAMPLE in a.signature else "outputs"
    if changes is None:
        return "scores"
    return "labels" if changes.kind == "label" else "predictions"
