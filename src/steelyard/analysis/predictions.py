"""What a model predicted for each example, as far as its record or its run's table of predictions tells."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from steelyard.analysis.rescoring import held_sources, revealing_metrics, rows_for
from steelyard.arrays import Array
from steelyard.errors import InputError
from steelyard.metrics.evidence import CLASS_NAMES, Predictions, RawOutputs
from steelyard.metrics.model_options import has_threshold
from steelyard.metrics.protocol import Metric, implements
from steelyard.record.columns import Column, Table, from_column
from steelyard.record.context import ID, QUERY
from steelyard.record.record import Record
from steelyard.record.rows import Rows


def sum_by_example(rows: Rows, values: Array) -> Array:
    """Return the sum of each example's values, given one for each entry."""
    if rows.offsets is None:
        return values
    sums = np.bincount(rows.spread(np.arange(len(rows))), values, len(rows))
    return sums if values.dtype.kind == "f" else sums.astype(np.int64)


def with_class_names(record: Record, labels: Array) -> Array:
    """Return class ids as their names, if the record has a name for each."""
    names = record.facts.get(CLASS_NAMES, ())
    known = labels.dtype.kind == "i" and labels.size and 0 <= labels.min() <= labels.max() < len(names)
    return np.array(names, object)[labels] if known else labels


def ids_at(record: Record, places: Array) -> Array:
    """Return the ids of the examples at these rows. Without ids, an example is named by its row."""
    return from_column(record.table[ID])[0][places] if record.has_ids else places


def raw_outputs(record: Record) -> RawOutputs | None:
    """Return the class scores that the record keeps whole, if it does."""
    found = (source.raw_outputs(record.rows(source)) for source in held_sources(record))
    return next(filter(None, found), None)


def _as_rows(predictions: Predictions, offsets: Array | None) -> Rows:
    columns = {"predicted": predictions.predicted, "target": predictions.target, "count": predictions.counts}
    return Rows({name: np.asarray(column) for name, column in columns.items() if column is not None}, offsets)


def _highest_classes(record: Record) -> Rows | None:
    """Return the labels that class scores decide, position by position, which a metric's counts may not tell."""
    outputs = raw_outputs(record)
    if outputs is None or outputs.known is not None or outputs.values.ndim != 2 or outputs.values.shape[1] < 2:
        return None
    return _as_rows(Predictions(outputs.values.argmax(axis=1), outputs.target), outputs.offsets)


def predicted_rows(record: Record, metrics: Iterable[Metric], *, numbers_too: bool = False) -> Rows | None:
    """Return the labels of the first of these metrics that tells them, or else of any that the record can serve.

    The columns are `predicted`, and where they are known, `target` and `count`. They hold class ids, not names.
    """
    telling = [metric for metric in (*metrics, *revealing_metrics(record)) if implements(metric, "predictions")]
    for metric in telling:
        if not has_threshold(metric) and (highest := _highest_classes(record)) is not None:
            return highest
        try:
            rows = rows_for(record, metric)
        except InputError:  # scores without a threshold, for one, decide no label
            continue
        if (predictions := metric.predictions(rows)) and (predictions.discrete or numbers_too):
            return _as_rows(predictions, rows.offsets)
    return None


def rows_by_id(record: Record, table: Table, ids: Column) -> Table:
    """Return the row of a run's table of predictions for each of these ids of its record, or nulls if it has none."""
    import pyarrow.compute as pc

    if QUERY in record.table.column_names:  # an id that occurs under several queries names no one row
        counts = pc.value_counts(table[ID])
        table = table.filter(pc.is_in(table[ID], counts.field("values").filter(pc.equal(counts.field("counts"), 1))))
    return table.take(pc.index_in(ids, table[ID].combine_chunks().cast(ids.type)))
