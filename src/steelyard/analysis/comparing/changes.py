"""The examples whose predicted labels or texts changed."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from steelyard.analysis.comparing.pairing import class_places, hash_sums, spelled
from steelyard.analysis.rescoring import rows_for
from steelyard.arrays import Array
from steelyard.errors import InputError
from steelyard.metrics.classification.class_scores import ClassScores
from steelyard.metrics.classification.label_statistics import is_multilabel
from steelyard.metrics.classification.labels import Accuracy, LabelMetric
from steelyard.metrics.protocol import Metric
from steelyard.record.columns import Column, distinct, from_column, to_column, whole
from steelyard.record.context import CLUSTER, ID, PREDICTION_HASH, QUERY
from steelyard.record.hashing import hash_column, hash_rows
from steelyard.record.record import Record
from steelyard.record.rows import Rows

PREDICTION, TARGET = "predicted.pred", "predicted.target"
"""Columns in which a record may hold labels as they were written, without a statistic of labels."""


@dataclass(frozen=True, eq=False)
class Changes:
    """The examples whose predictions differ.

    Attributes:
        ids: an array of their ids, in order.
        kind: "label", or "prediction" where the records hold only a hash of each, as they do of texts.
    """

    ids: Array
    kind: str
    _moved: Rows = field(repr=False)
    """For each example that has a prediction, a `value` of 1 if it changed and 0 if not."""
    _gain: Array | None = field(repr=False)
    """1 where b has fewer labels wrong than a, -1 where more, else 0; None without labels and targets."""
    _labels: dict[str, Array] = field(repr=False)
    """`a`, `b` and `target` for each, where an example has one label; and its `query`, if there are queries."""

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def broken(self) -> list[Any] | None:
        """The ids of the examples that b made worse."""
        return None if self._gain is None else self.ids[self._gain < 0].tolist()

    @property
    def fixed(self) -> list[Any] | None:
        """The ids of the examples that b made better."""
        return None if self._gain is None else self.ids[self._gain > 0].tolist()

    def examples(self, limit: int | None = None) -> list[dict[str, Any]]:
        """For each, its `id`, its `change` (broken, fixed or changed) and its labels: the broken ones first."""
        gain = np.zeros(len(self), np.int8) if self._gain is None else self._gain
        kinds = [np.flatnonzero(gain == kind)[:limit] for kind in (-1, 1, 0)]
        # The kinds take turns, so that a short list shows some of each.
        turns = np.concatenate([np.arange(len(kind)) for kind in kinds])
        order = np.concatenate(kinds)[np.sort(np.argsort(turns, kind="stable")[:limit])]
        columns = {"id": self.ids, "change": np.array(["changed", "fixed", "broken"])[gain], **self._labels}
        cells = zip(*(column[order].tolist() for column in columns.values()), strict=True)
        return [dict(zip(columns, row, strict=True)) for row in cells]


@dataclass(frozen=True)
class _Said:
    """One side's predictions: a hash an example (0 for none), how many are wrong, and single labels by name."""

    hashes: Array
    wrong: Array | None = None
    pred: Array | None = None
    target: Array | None = None


def by_example(rows: Rows, values: Array) -> Array:
    """The sum of each example's values, given one for each entry."""
    if rows.offsets is None:
        return values
    sums = np.bincount(rows.spread(np.arange(len(rows))), values, len(rows))
    return sums if values.dtype.kind == "f" else sums.astype(np.int64)


def _named(record: Record, rows: Rows, labels: Array) -> Array | None:
    """Each example's label, if it has only one."""
    if labels.ndim > 1 or not len(labels) or (rows.offsets is not None and np.diff(rows.offsets).max() > 1):
        return None
    labels = labels if rows.offsets is None else labels[np.minimum(rows.offsets[:-1], len(labels) - 1)]
    return spelled(record, labels)


def _of_labels(record: Record, rows: Rows, other: Rows, places: Array | None) -> _Said:
    """The hashes hold only what the `other` side's rows can tell too, so that equal predictions hash alike."""
    pred, target = rows["pred"], rows.columns.get("target")
    if target is not None and is_multilabel(rows):
        return _Said(hash_column(to_column(pred, rows.offsets)), by_example(rows, (pred != target).sum(axis=1)))
    count = rows.columns.get("count", np.ones(len(pred), np.int8))
    comparable = spelled(record, pred) if other["pred"].dtype.kind == "O" else pred if places is None else places[pred]
    hits = [] if target is None or "target" not in other.columns else [(pred == target).astype(np.int8)]
    entries = hash_rows(map(to_column, [comparable, *hits]))
    if "count" in rows.columns or "count" in other.columns:  # pairs that are only counted have lost their order
        hashes = hash_sums(entries * count.astype(np.uint64), rows.offsets)
    else:
        hashes = hash_column(to_column(entries, rows.offsets))
    wrong = None if target is None else by_example(rows, (pred != target) * count.astype(np.int64))
    if count.max(initial=1) > 1:
        return _Said(hashes, wrong)
    return _Said(hashes, wrong, _named(record, rows, pred), None if target is None else _named(record, rows, target))


def _large(column: Column) -> Column:
    listed = pa.types.is_list(column.type) or pa.types.is_large_list(column.type)
    item = column.type.value_type if listed else column.type
    item = pa.large_string() if pa.types.is_string(item) else item
    return whole(column.cast(pa.large_list(item) if listed else item))


def _of_columns(record: Record) -> _Said | None:
    if PREDICTION not in record.table.column_names:
        return None
    column = _large(record.table[PREDICTION])
    pred, offsets = from_column(column)
    if pred.dtype.kind == "f":
        return None
    target = from_column(_large(record.table[TARGET]))[0] if TARGET in record.table.column_names else None
    rows = Rows({"pred": pred}, offsets)
    wrong = None if target is None or len(target) != len(pred) else by_example(rows, (pred != target).astype(np.int64))
    return _Said(hash_column(column), wrong, pred, target) if offsets is None else _Said(hash_column(column), wrong)


def value_rows(record: Record, values: Array, offsets: Array | None = None) -> Rows:
    """Values of the record's examples as rows, in the record's clusters."""
    clustered = CLUSTER in record.table.column_names
    return Rows({"value": values}, offsets, cluster=distinct(record.table[CLUSTER])[1] if clustered else None)


def labeller(metrics: Iterable[Metric]) -> LabelMetric:
    """The metric whose threshold decides the labels: the first that has labels."""
    return next((metric for metric in metrics if isinstance(metric, LabelMetric)), Accuracy())


def label_rows(record: Record, metric: LabelMetric) -> Rows | None:
    """The record's `pred` and `target`, position by position where it has class scores; None if it has no labels."""
    if record.holds(ClassScores()) and metric.threshold is None:
        rows = record.rows(ClassScores())
        scores, target = rows["scores"], rows.columns.get("target")
        if scores.ndim == 2 and scores.shape[1] > 1 and (target is None or target.ndim == 1):
            return Rows({"pred": scores.argmax(axis=1), **({} if target is None else {"target": target})}, rows.offsets)
    if not (record.holds(metric.statistic) or record.holds(ClassScores())):
        return None
    try:
        return rows_for(record, metric)
    except InputError:  # scores without a threshold decide no label
        return None


def find_changes(a: Record, b: Record, metrics: tuple[LabelMetric, LabelMetric]) -> Changes | None:
    """The changed predictions of two paired records; None if a side does not tell. These metrics decide the labels."""
    rows, kind = (label_rows(a, metrics[0]), label_rows(b, metrics[1])), "label"
    if rows[0] is not None and rows[1] is not None:
        old, new = _of_labels(a, rows[0], rows[1], None), _of_labels(b, rows[1], rows[0], class_places(a, b))
    elif (first := _of_columns(a)) and (second := _of_columns(b)):
        old, new = first, second
    elif all(PREDICTION_HASH in record.table.column_names for record in (a, b)):
        old, new = (_Said(from_column(record.table[PREDICTION_HASH])[0]) for record in (a, b))
        kind = "prediction"
    else:
        return None
    differs = old.hashes != new.hashes
    changed = np.flatnonzero(differs)
    gain = None if old.wrong is None or new.wrong is None else np.sign(old.wrong - new.wrong)[changed].astype(np.int8)
    queries = from_column(a.table[QUERY])[0] if QUERY in a.table.column_names else None
    named = {QUERY: queries, "target": old.target, "a": old.pred, "b": new.pred}
    labels = {name: values[changed] for name, values in named.items() if values is not None}
    moved = value_rows(a, differs.view(np.int8)).take(np.flatnonzero(old.hashes | new.hashes))
    return Changes(from_column(a.table[ID])[0][changed], kind, moved, gain, labels)
