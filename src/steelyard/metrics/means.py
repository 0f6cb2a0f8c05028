"""Rows that hold a `sum` and a `count`, and the mean over all positions that is made of them."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from steelyard.arrays import Array
from steelyard.inputs.batch import Positions
from steelyard.metrics.classification.classes import narrow
from steelyard.metrics.protocol import Metric, ratio
from steelyard.metrics.sum_kernels import sums_by_example
from steelyard.record.exact import Exact, total
from steelyard.record.rows import Fold, Rows, Totals, offsets_of


def summed(positions: Positions, values: Array) -> Rows:
    """The columns `sum` and `count`: each example's float64 values, added up, and how many there were."""
    offsets = positions.offsets
    if offsets is None:
        return Rows({"sum": values, "count": np.ones(len(values), np.int8)})
    counts = np.diff(offsets)
    some = counts > 0
    columns = {"sum": sums_by_example(values, offsets)[some], "count": narrow(counts[some])}
    return Rows(columns, None if some.all() else offsets_of(some))


def sums(rows: Rows) -> Totals:
    """The exact total of each column."""
    return {name: total(column, rows.entry_weight) for name, column in rows.columns.items()}


class MeanOverPositions(Metric):
    """The mean over all positions of the set, for a statistic that returns `summed`: never a mean of means."""

    greater_is_better = False
    folds: ClassVar[tuple[Fold, ...]] = (sums,)

    def score(self, rows: Rows) -> Any:
        totals = rows.totals(sums)
        return ratio(totals["sum"], totals["count"])

    def _value_counts(self, rows: Rows) -> Array:
        return rows["count"]


def mass_of(entries: int, weight: Array | None) -> Exact:
    """How much this many entries count for."""
    return entries if weight is None else total(weight)


def one_score_each(scores: Any) -> Rows:
    """The `sum` and `count` from which `MeanOverPositions` makes the mean over examples."""
    return Rows({"sum": np.asarray(scores, np.float64), "count": np.ones(len(scores), np.int8)})
