"""The examples whose predicted labels or texts changed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from steelyard.analysis.comparing.choosing import MetricPairs
from steelyard.analysis.comparing.pairing import class_places
from steelyard.analysis.evidence import ErrorSizes, example_errors, worsening
from steelyard.analysis.predictions import predicted_rows, rows_by_id, sum_by_example, with_class_names
from steelyard.arrays import Array
from steelyard.metrics.protocol import implements
from steelyard.metrics.sample_size import one_entry_each
from steelyard.record.columns import Column, Table, distinct, from_column, to_column, whole
from steelyard.record.context import CLUSTER, ID, PREDICTION_HASH, QUERY, checksums
from steelyard.record.hashing import hash_column, hash_rows, hash_unordered
from steelyard.record.record import Record
from steelyard.record.rows import Rows

_STORED_PREDICTION = "predicted.pred"
"""The record of a set without targets may hold its predictions in this column, and nothing else."""

Tables: TypeAlias = tuple[Table | None, Table | None]
"""Each side's table of `id`, `prediction` and `target`, as a run writes it, if it was kept."""


@dataclass(frozen=True, eq=False)
class Changes:
    """The examples whose predictions differ.

    Attributes:
        ids: an array of their ids, in order.
        kind: "label", or "prediction" for texts and whatever else was compared only by its hash.
        gain: for each, 1 where b has fewer labels wrong than a, -1 where more, else 0; None without labels and targets.
        by_metric: where metrics decide other labels than each other, the changes by each. The rest is the first one's.
        worse_by: without a `gain`, how much worse each went for b, if a metric can tell.
        flags: rows with a `value` for every example that has a prediction: 1 if it changed, and 0 if not.
    """

    ids: Array
    kind: str
    gain: Array | None = field(repr=False)
    flags: Rows = field(repr=False)
    _labels: dict[str, Array] = field(repr=False)
    """`a`, `b` and `target` for each, where an example has one label; and its `query`, if there are queries."""
    by_metric: Mapping[str, Changes] = field(default_factory=dict, repr=False)
    worse_by: ErrorSizes | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def broken(self) -> list[Any] | None:
        """The ids of the examples that b made worse."""
        return None if self.gain is None else self.ids[self.gain < 0].tolist()

    @property
    def fixed(self) -> list[Any] | None:
        """The ids of the examples that b made better."""
        return None if self.gain is None else self.ids[self.gain > 0].tolist()

    def examples(self, limit: int | None = None) -> list[dict[str, Any]]:
        """Return each one's `id`, its `change` (broken, fixed or changed) and its labels, the broken ones first.

        Examples that have a `worse_by` are ordered by its size, with the largest change in either direction first.
        """
        gain = np.zeros(len(self), np.int8) if self.gain is None else self.gain
        kinds = [np.flatnonzero(gain == kind)[:limit] for kind in (-1, 1, 0)]
        # The kinds take turns, so that a short list shows some of each.
        turns = np.concatenate([np.arange(len(kind)) for kind in kinds])
        order = np.concatenate(kinds)[np.sort(np.argsort(turns, kind="stable")[:limit])]
        columns = {"id": self.ids, "change": np.array(["changed", "fixed", "broken"])[gain], **self._labels}
        if self.worse_by is not None:
            columns["worse_by"] = self.worse_by.sizes
            order = np.argsort(-np.abs(self.worse_by.sizes), kind="stable")[:limit]
        cells = zip(*(column[order].tolist() for column in columns.values()), strict=True)
        return [dict(zip(columns, row, strict=True)) for row in cells]


@dataclass(frozen=True)
class _Predicted:
    """One side's predictions: a hash an example (0 for none), how many are wrong, and single labels by name."""

    hashes: Array
    wrong: Array | None = None
    labels: Array | None = None
    target: Array | None = None


def _single_labels(record: Record, rows: Rows, labels: Array | None) -> Array | None:
    """Return each example's label by its name, if each has only one."""
    if labels is None or labels.ndim > 1 or not len(labels) or not one_entry_each(rows):
        return None
    labels = labels if rows.offsets is None else labels[np.minimum(rows.offsets[:-1], len(labels) - 1)]
    return with_class_names(record, labels)


def _from_labels(record: Record, rows: Rows, other: Rows, places: Array | None) -> _Predicted:
    """Read a metric's labels. The hashes hold only what the `other` side tells too, so that equal ones hash alike."""
    labels, target = rows["predicted"], rows.columns.get("target")
    if labels.ndim == 2:
        wrong = None if target is None else sum_by_example(rows, (labels != target).sum(axis=1))
        return _Predicted(hash_column(to_column(labels, rows.offsets)), wrong)
    count = rows.columns.get("count", np.ones(len(labels), np.int8))
    if other["predicted"].dtype.kind == "O":
        comparable = with_class_names(record, labels)
    else:
        comparable = labels if places is None else places[labels]
    right = [] if target is None or "target" not in other.columns else [(labels == target).astype(np.int8)]
    entries = hash_rows(map(to_column, [comparable, *right]))
    if "count" in rows.columns or "count" in other.columns:  # pairs that are only counted have lost their order
        hashes = hash_unordered(entries * count.astype(np.uint64), rows.offsets)
    else:
        hashes = hash_column(to_column(entries, rows.offsets))
    wrong = None if target is None else sum_by_example(rows, (labels != target) * count.astype(np.int64))
    if count.max(initial=1) > 1:
        return _Predicted(hashes, wrong)
    return _Predicted(hashes, wrong, _single_labels(record, rows, labels), _single_labels(record, rows, target))


def _large(column: Column) -> Column:
    """Return the column in one piece, with the large types that records have."""
    listed = pa.types.is_list(column.type) or pa.types.is_large_list(column.type)
    item = column.type.value_type if listed else column.type
    item = pa.large_string() if pa.types.is_string(item) else item
    return whole(column.cast(pa.large_list(item) if listed else item))


def _table_columns(record: Record, table: Table | None, wanted: Callable[[Any], bool]) -> dict[str, Column] | None:
    """Return the table's `prediction` and `target` in the record's order, if it has every example's and is `wanted`."""
    if table is None or "prediction" not in table.column_names or not wanted(table["prediction"].type):
        return None
    names = [name for name in ("prediction", "target") if name in table.column_names]
    rows = rows_by_id(record, table.select([ID, *names]), record.table[ID])
    return None if rows[ID].null_count else {name: _large(rows[name]) for name in names}


def written_predictions(a: Record, b: Record, tables: Tables, *, labelled: bool) -> list[dict[str, Column]]:
    """Return both sides' `prediction` and perhaps `target` as they were written, or nothing if a side lacks them.

    With targets, only sequences are read, such as tags, since metrics tell all other labels.
    """
    if all(_STORED_PREDICTION in record.table.column_names for record in (a, b)):
        return [{"prediction": _large(record.table[_STORED_PREDICTION])} for record in (a, b)]
    wanted = pa.types.is_nested if labelled else lambda _: True
    first, second = _table_columns(a, tables[0], wanted), _table_columns(b, tables[1], wanted)
    return [first, second] if first and second else []


def _from_written(columns: dict[str, Column]) -> _Predicted | None:
    """Read labels as they were written. Real numbers are none."""
    labels, offsets = from_column(columns["prediction"])
    if labels.dtype.kind == "f":
        return None
    target = from_column(columns["target"])[0] if "target" in columns else None
    hashes, wrong = hash_column(columns["prediction"]), None
    if target is not None and len(target) == len(labels):
        wrong = sum_by_example(Rows({"labels": labels}, offsets), (labels != target).astype(np.int64))
    return _Predicted(hashes, wrong, labels, target) if offsets is None else _Predicted(hashes, wrong)


def _from_texts(record: Record, table: Table | None) -> _Predicted | None:
    """Read the record's hashes of predicted texts, or else make them from the table."""
    if PREDICTION_HASH in record.table.column_names:
        return _Predicted(from_column(record.table[PREDICTION_HASH])[0])
    texts = _table_columns(record, table, lambda kind: kind in (pa.string(), pa.large_string()))
    return None if texts is None else _Predicted(from_column(checksums(hash_column(texts["prediction"])))[0])


def _stores_texts(record: Record) -> bool:
    """Return whether a record without targets holds what a model wrote. A classifier's holds numbers or tag lists."""
    stored = _STORED_PREDICTION in record.table.column_names
    return stored and record.table[_STORED_PREDICTION].type in (pa.string(), pa.large_string())


def _read_both(a: Record, b: Record, chosen: MetricPairs, tables: Tables) -> tuple[_Predicted, _Predicted, str] | None:
    """Return both sides' predictions from the first source that both have, and their kind."""
    first, second = (predicted_rows(r, (both[at] for both in chosen.values())) for at, r in enumerate((a, b)))
    if first is not None and second is not None:
        return _from_labels(a, first, second, None), _from_labels(b, second, first, class_places(a, b)), "label"
    written = written_predictions(a, b, tables, labelled=bool(chosen))
    if written and (old := _from_written(written[0])) and (new := _from_written(written[1])):
        return old, new, "prediction" if _stores_texts(a) else "label"
    if (old := _from_texts(a, tables[0])) and (new := _from_texts(b, tables[1])):
        return old, new, "prediction"
    return None


def value_rows(record: Record, values: Array, offsets: Array | None = None) -> Rows:
    """Return values of the record's examples as rows, in the record's clusters."""
    clustered = CLUSTER in record.table.column_names
    return Rows({"value": values}, offsets, cluster=distinct(record.table[CLUSTER])[1] if clustered else None)


def find_changes(a: Record, b: Record, chosen: MetricPairs, tables: Tables) -> Changes | None:
    """Return the changed predictions of two paired records, or None if a side does not tell its predictions."""
    telling: dict[str, str] = {}
    for name, (metric, _) in chosen.items():
        if implements(metric, "predictions"):
            telling.setdefault(metric.statistic.key, name)
    found = {name: _changes(a, b, {name: chosen[name]}, (None, None)) for name in telling.values() if len(telling) > 1}
    by_metric = {name: changes for name, changes in found.items() if changes is not None and changes.gain is not None}
    if not by_metric:
        return _changes(a, b, chosen, tables)
    return replace(next(iter(by_metric.values())), by_metric=by_metric)


def _changes(a: Record, b: Record, chosen: MetricPairs, tables: Tables) -> Changes | None:
    if (both := _read_both(a, b, chosen, tables)) is None:
        return None
    old, new, kind = both
    differs = old.hashes != new.hashes
    changed = np.flatnonzero(differs)
    gain = None if old.wrong is None or new.wrong is None else np.sign(old.wrong - new.wrong)[changed].astype(np.int8)
    queries = from_column(a.table[QUERY])[0] if QUERY in a.table.column_names else None
    named = {QUERY: queries, "target": old.target, "a": old.labels, "b": new.labels}
    labels = {name: values[changed] for name, values in named.items() if values is not None}
    flags = value_rows(a, differs.view(np.int8)).take(np.flatnonzero(old.hashes | new.hashes))
    worse_by = None
    if gain is None and len(changed) and (moves := worsening(example_errors(a), example_errors(b))):
        worse_by = replace(moves, sizes=moves.sizes[changed] + 0.0)  # Adding 0 turns -0 into 0.
    return Changes(from_column(a.table[ID])[0][changed], kind, gain, flags, labels, worse_by=worse_by)
