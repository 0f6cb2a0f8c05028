"""Whether two records hold the same measurements, and how much that proves."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, TypeAlias

import numpy as np

from steelyard.analysis.comparing.changes import PREDICTION, Changes
from steelyard.metrics.classification.class_scores import ClassScores
from steelyard.metrics.protocol import Statistic
from steelyard.record.columns import Column, from_column
from steelyard.record.digest import columns_of
from steelyard.record.hashing import hash_column
from steelyard.record.record import Record

Sameness: TypeAlias = Literal["outputs", "labels", "predictions", "scores"]
_MOST_GRADES = 10


def _is_real_valued(column: Column) -> bool:
    """Whether it holds real numbers, and not a few grades such as 0 and 1, on which two models can agree by luck."""
    values = from_column(column)[0]
    if values.dtype.kind != "f":
        return False
    distinct = np.unique(values)
    return len(distinct) > _MOST_GRADES or (2 * len(distinct) > values.size and bool((distinct % 1).any()))


def find_sameness(a: Record, b: Record, statistics: Iterable[Statistic], changes: Changes | None) -> Sameness | None:
    """What is known to be the same in two paired records, if all that both measured is. Otherwise None.

    Only the same "outputs" show that the models compute the same. The same "labels" or "predictions" may be luck. With
    the same "scores" for each example, the predictions differ, or the records do not tell.
    """
    measured = [name for key in a.statistics for name in columns_of(a.table, key) if name in b.table.column_names]
    if not measured or not all(np.array_equal(hash_column(a.table[n]), hash_column(b.table[n])) for n in measured):
        return None
    if changes:
        return "scores"
    keys = {statistic.key for statistic in (*statistics, ClassScores()) if statistic.continuous}
    outputs = {PREDICTION, *(name for key in keys for name in columns_of(a.table, key) if name != f"{key}.target")}
    if any(_is_real_valued(a.table[name]) for name in measured if name in outputs):
        return "outputs"
    if changes is None:
        return "scores"
    return "labels" if changes.kind == "label" else "predictions"
