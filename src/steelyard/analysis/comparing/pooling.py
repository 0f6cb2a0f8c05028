"""One test over the examples of several sets, which shows a small loss that no set can show alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from steelyard.analysis.comparing.comparison import compare_silently
from steelyard.analysis.comparing.results import Comparison, Difference
from steelyard.analysis.many_runs.panel import runs_of
from steelyard.analysis.many_runs.seeds import compare_recipes
from steelyard.analysis.rescoring import built_in, rows_for
from steelyard.arrays import Array
from steelyard.metrics.grades import MeanGrade
from steelyard.record.columns import from_column
from steelyard.record.context import CLUSTER, ID, INPUT_HASH
from steelyard.record.hashing import hash_column
from steelyard.record.record import Record

_POOLED = "pooled"

Sides = tuple[Sequence[Record], Sequence[Record]]
"""The records of one set in id order: those of a's runs, and those of b's."""


@dataclass(frozen=True)
class Pooled:
    """The difference in the mean grade of all examples of several sets.

    Attributes:
        sets: the sets that took part, each with the metric that gave its grades.
        change: its margin is the mean of the examples' margins, so a failure here shows one in some set.
        broken, fixed: how many examples got a lower grade, and how many a higher one, in the mean over the runs.
    """

    sets: Mapping[str, str]
    examples: int
    change: Difference
    broken: int
    fixed: int

    def to_json(self) -> dict[str, Any]:
        """Return plain values for strict JSON."""
        counts = {"examples": self.examples, "broken": self.broken, "fixed": self.fixed}
        return {"sets": dict(self.sets), **counts, **self.change.to_json()}


def _grades(record: Record, name: str) -> Array | None:
    """Return the examples' own scores, if the metric is their plain mean and they lie between 0 and 1."""
    metric = built_in(record).get(name)
    return None if metric is None else metric.grades(rows_for(record, metric))


def _leading_grades(comparison: Comparison, sides: Sides) -> tuple[str, Array, Array] | None:
    """Return the first metric that grades each example, and each side's grades by run. Judged metrics come first."""
    for name in sorted(comparison.metrics, key=lambda name: comparison.metrics[name].verdict is None):
        old, new = ([_grades(record, name) for record in side] for side in sides)
        if all(grades is not None for grades in (*old, *new)):
            return name, np.array(old), np.array(new)
    return None


def _shared_inputs(records: Sequence[Record]) -> Array | None:
    """Return a group for each example if some sets ask the same questions, as two prompts for one task do."""
    if not all(INPUT_HASH in record.table.column_names for record in records):
        return None
    inputs = [from_column(record.table[INPUT_HASH])[0] for record in records]
    distinct, group = np.unique(np.concatenate(inputs), return_inverse=True)
    return group if len(distinct) < sum(len(np.unique(own)) for own in inputs) else None


def _clusters(records: Sequence[Record]) -> Array | None:
    """Return a cluster for each example of the sets. It joins those that share an input, or a cluster of their set."""
    shared = _shared_inputs(records)
    if not any(CLUSTER in record.table.column_names for record in records):
        return shared
    from scipy.sparse import coo_array, csgraph

    own, count = [], 0
    for record in records:
        column = record.table[CLUSTER if CLUSTER in record.table.column_names else ID]
        own.append(count + np.unique(hash_column(column), return_inverse=True)[1])
        count += len(record)
    clusters = np.concatenate(own)
    if shared is None:
        return clusters
    links = coo_array((np.ones(count), (clusters, count + shared)), shape=(2 * count, 2 * count))
    return np.asarray(csgraph.connected_components(links, directed=False)[1][clusters])


def _record_of(grades: Array, cluster: Array | None) -> Record:
    statistic = MeanGrade().statistic
    columns = {ID: np.arange(len(grades)), f"{statistic.key}.value": grades}
    table = pa.table(columns if cluster is None else {**columns, CLUSTER: cluster})
    return Record(table, {statistic.key: statistic.version})


def pool(sets: Mapping[str, Comparison], records: Mapping[str, Sides], confidence: float) -> Pooled | None:
    """Return the pooled test of the sets that have grades, if there are several. Every example counts alike."""
    found = {name: own for name in sets if len(sets) > 1 and (own := _leading_grades(sets[name], records[name]))}
    if len(found) < 2:
        return None
    names, olds, news = zip(*found.values(), strict=True)
    metrics, sizes = dict(zip(found, names, strict=True)), [grades.shape[1] for grades in olds]
    margins = [margin for name in found if (margin := sets[name].metrics[metrics[name]].margin) is not None]
    margin = float(np.average(margins, weights=sizes)) if len(margins) == len(found) else None
    old, new, cluster = np.hstack(olds), np.hstack(news), _clusters([records[name][0][0] for name in found])
    a, b = ([_record_of(grades, cluster) for grades in side] for side in (old, new))
    if len(a) == len(b) == 1:
        compared = compare_silently(a[0], b[0], {_POOLED: MeanGrade()}, margin, confidence=confidence)
    else:
        compared = compare_recipes(runs_of("a", a), runs_of("b", b), {_POOLED: MeanGrade()}, margin, (), (), confidence)
    before, after = old.mean(axis=0), new.mean(axis=0)
    broken, fixed = int((after < before).sum()), int((after > before).sum())
    return Pooled(metrics, sum(sizes), compared.metrics[_POOLED], broken, fixed)
