"""The two means that families share: of values kept whole, and of each example's `sum` and `count`."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from steelyard.arrays import Array
from steelyard.inputs.batch import Batch, Positions
from steelyard.inputs.keywords import entry_name
from steelyard.metrics.dtypes import narrow
from steelyard.metrics.evidence import Scale
from steelyard.metrics.protocol import Metric, Statistic, Undefined, ratio
from steelyard.metrics.resamples import Resamples
from steelyard.metrics.sample_size import SampleSize, one_entry_each, trials_of_flags
from steelyard.metrics.sum_kernels import sums_by_example
from steelyard.record.exact import Exact, total
from steelyard.record.rows import Fold, Rows, Totals, offsets_of

TOTAL_WEIGHT = "mass"  # the key under which records store a total weight


def summed(positions: Positions, values: Array) -> Rows:
    """Return the columns `sum` and `count`: each example's float64 values, added up, and how many there were."""
    offsets = positions.offsets
    if offsets is None:
        return Rows({"sum": values, "count": np.ones(len(values), np.int8)})
    counts = np.diff(offsets)
    some = counts > 0
    columns = {"sum": sums_by_example(values, offsets)[some], "count": narrow(counts[some])}
    return Rows(columns, None if some.all() else offsets_of(some))


def sums(rows: Rows) -> Totals:
    """Return the exact total of each column."""
    return {name: total(column, rows.entry_weight) for name, column in rows.columns.items()}


def scores_from_sums(metric: Metric, resamples: Resamples) -> Array:
    """Return the metric's `score` of each resample, for a metric that reads nothing but the fold `sums`."""
    rows, scores = resamples.rows, np.full(len(resamples.times), np.nan)
    totals = zip(*(resamples.total(column).tolist() for column in rows.columns.values()), strict=True)
    for at, own in enumerate(totals):
        folded = {sums.__name__: dict(zip(rows.columns, own, strict=True))}
        with contextlib.suppress(Undefined):
            scores[at] = metric.score(Rows({}, np.zeros(1, np.int64), facts=rows.facts, folded=folded))
    return scores


def influences_on_mean(rows: Rows, values: Array) -> Array | None:
    """Return each example's influence on the mean of these values, or None unless each example has one of them."""
    if len(values) != len(rows) or not one_entry_each(rows):
        return None
    influences = values.astype(np.float64)
    influences -= influences.mean()
    influences *= 1 / len(values)
    return influences


class MeanOverPositions(Metric):
    """The mean over all positions of the set, for a statistic that returns `summed`: never a mean of means."""

    greater_is_better = False
    folds: ClassVar[tuple[Fold, ...]] = (sums,)

    def score(self, rows: Rows) -> Any:
        totals = rows.totals(sums)
        return ratio(totals["sum"], totals["count"])

    def score_resamples(self, resamples: Resamples) -> Any:
        return resamples.total(resamples.rows["sum"]) / resamples.total(resamples.rows["count"])

    def sample_size(self, rows: Rows) -> SampleSize:
        return SampleSize(value_counts=rows["count"])


def total_weight(entries: int, weight: Array | None) -> Exact:
    """Return the sum of the weights of this many entries, or their number if they have none."""
    return entries if weight is None else total(weight)


def one_score_each(scores: Any) -> Rows:
    """Return the `sum` and `count` from which `MeanOverPositions` makes the mean over examples."""
    return Rows({"sum": np.asarray(scores, np.float64), "count": np.ones(len(scores), np.int8)})


@dataclass(frozen=True)
class Values(Statistic):
    """Each `value` as it came: a sum of an example's values would already be rounded."""

    column: str | None = None
    reductions = ()
    continuous = True

    def measure(self, batch: Batch) -> Rows:
        name = "values" if self.column is None else entry_name("values", self.column)
        positions = batch.positions(name)
        return positions.rows(value=positions.numbers(name))


def value_sum(rows: Rows) -> Totals:
    """Return the values' `sum` and their total weight."""
    values, weight = rows["value"], rows.entry_weight
    return {"sum": total(values, weight), TOTAL_WEIGHT: total_weight(len(values), weight)}


class MeanOfValues(Metric):
    """The mean of the `value` of every entry."""

    folds: ClassVar[tuple[Fold, ...]] = (value_sum,)

    @property
    def statistic(self) -> Values:
        return Values()

    def score(self, rows: Rows) -> Exact:
        totals = rows.totals(value_sum)
        return ratio(totals["sum"], totals[TOTAL_WEIGHT])

    def score_resamples(self, resamples: Resamples) -> Array:
        return resamples.mean(resamples.rows["value"])

    def influences(self, rows: Rows) -> Array | None:
        return influences_on_mean(rows, rows["value"])

    def scale(self, rows: Rows) -> Scale:
        """Return the bounds of a share, if the values are only 0 and 1 with both among them."""
        zeros, ones = (np.count_nonzero(rows["value"] == flag) for flag in (0, 1))
        return Scale((0, 1) if zeros and ones and zeros + ones == len(rows["value"]) else self.bounds)

    def sample_size(self, rows: Rows) -> SampleSize:
        return SampleSize(trials_of_flags(rows, rows["value"]) if self.scale(rows).bounds == (0, 1) else None)
