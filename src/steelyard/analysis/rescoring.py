"""The metrics that a record was made for, and the rows that it can give to any other."""

from __future__ import annotations

import dataclasses

import numpy as np

from steelyard.arrays import Array
from steelyard.errors import InputError
from steelyard.inputs.batch import Batch
from steelyard.inputs.keywords import Inputs
from steelyard.metrics.classification.class_scores import KIND, ClassScores
from steelyard.metrics.classification.classes import MISSING
from steelyard.metrics.protocol import Metric
from steelyard.metrics.registry import rebuild
from steelyard.metrics.regression.pairs import Pairs
from steelyard.record.record import Record
from steelyard.record.rows import Rows


def built_in(record: Record) -> dict[str, Metric]:
    """The built-in ones among the metrics that the record was made for. It holds no code, so no user's own."""
    return {name: metric for name, stored in record.metrics.items() if (metric := rebuild(stored))}


def stored_metrics(record: Record) -> dict[str, Metric]:
    """The metrics to score a record by when none are named."""
    metrics = built_in(record)
    if record.metrics and not metrics:
        raise InputError(f"the record was made for your own metrics ({', '.join(record.metrics)}); pass them again")
    return metrics


def _padded(columns: dict[str, Array], lengths: Array) -> dict[str, Array]:
    """Flat entries as (examples, positions), with their `mask`."""
    mask = np.arange(max(lengths.max(), 1)) < lengths[:, None]
    arrays = {name: np.zeros(mask.shape + entries.shape[1:], entries.dtype) for name, entries in columns.items()}
    for name, entries in columns.items():
        arrays[name][mask] = entries
    return {**arrays, "mask": mask}


def _replay(record: Record) -> tuple[Rows, Inputs] | None:
    """The inputs again, if the record kept them whole."""
    for source in (ClassScores(), Pairs(columns=True), Pairs()):
        if record.holds(source) and record.folded is None:
            rows = record.rows(source)
            if source == Pairs() and rows.offsets is not None:  # pooled, so outputs and positions cannot be told apart
                return None
            if "target" not in rows.columns:
                raise InputError("needs targets, and the record has none; evaluate again with target=")
            arrays = {"target": rows["target"]}
            arrays.update({rows.facts[KIND]: rows["scores"]} if "scores" in rows.columns else {"preds": rows["pred"]})
            multilabel = "scores" in rows.columns and rows["target"].ndim == 2
            columns = rows["target"].ndim == 2
            if rows.offsets is not None:
                arrays = _padded(arrays, np.diff(rows.offsets))
            if columns:  # an example has one row of labels or outputs, or none
                arrays = {name: array.reshape(len(rows), -1) for name, array in arrays.items()}
                known = arrays["target"] != MISSING if multilabel else ~np.isnan(arrays["target"])
                arrays["mask"] = known & arrays.get("mask", True)
            return rows, Inputs(arrays, len(rows), multilabel=multilabel)
    return None


def rows_for(record: Record, metric: Metric) -> Rows:
    """The rows of the metric's statistic: those held, or else measured now from the class scores or values held."""
    statistic = metric.statistic
    if record.folded and (
        not metric.folds
        or any(fold.__name__ not in record.folded["totals"].get(statistic.key, {}) for fold in metric.folds)
    ):
        raise InputError('the record was made with keep="totals", for other metrics; evaluate again with this one')
    replayed = None if record.holds(statistic) else _replay(record)
    if replayed is not None:
        source, inputs = replayed
        try:
            measured = statistic.measure(Batch(inputs, ignore_index=None, first=0))
        except InputError as error:
            raise InputError(
                f"cannot be made from what the record holds ({', '.join(record.statistics)}): {error}; "
                "evaluate again with this metric"
            ) from None
        return dataclasses.replace(source, columns=measured.columns, offsets=measured.offsets)
    return record.rows(statistic)
