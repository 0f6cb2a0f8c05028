"""Intervals for a few long documents: their windows are resampled in their place, and single tokens never are."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from steelyard.analysis.intervals import FEWEST_UNITS
from steelyard.arrays import Array
from steelyard.metrics.protocol import Metric
from steelyard.metrics.sample_size import effective_count
from steelyard.record.columns import WINDOWS, from_column
from steelyard.record.context import CLUSTER, WEIGHT
from steelyard.record.record import Record
from steelyard.record.rows import UNIT, Rows

_FEWEST_STRETCHES, _MOST_STRETCHES = 12, 100
_TOKENS = f"{WINDOWS}tokens"


def _has_enough_documents(tokens: Array) -> bool:
    """Return whether documents with these numbers of scored tokens can be resampled themselves."""
    return not tokens.any() or effective_count(tokens) >= FEWEST_UNITS


def _stretches(windows: int) -> Array:
    """Return for each of so many consecutive windows the stretch of text that it is resampled with.

    Neighbouring windows share a subject, so they are drawn together, as in the block bootstrap. A longer text gets both
    longer stretches and more of them: twice the square root of its windows.
    """
    stretches = min(max(math.isqrt(4 * windows), _FEWEST_STRETCHES), _MOST_STRETCHES, windows)
    return np.arange(windows) * stretches // windows


def resampled_together(documents: Array, tokens: Array) -> Array:
    """Return the cluster of each window, given its document and its scored tokens: the document, or else a stretch."""
    return documents if _has_enough_documents(np.bincount(documents, tokens)) else _stretches(len(documents))


def _stretches_of(record: Record) -> Rows | None:
    """Return the sums over each stretch of a record's windows, if its documents are too few to be resampled."""
    names = record.table.column_names
    if _TOKENS not in names or WEIGHT in names or CLUSTER in names:
        return None
    tokens, offsets = from_column(record.table[_TOKENS])
    windows = Rows({}, offsets)
    documents = windows.spread(np.arange(len(windows)))
    if len(np.unique(documents)) == len(documents) or _has_enough_documents(np.bincount(documents, tokens)):
        return None
    stretches = _stretches(len(tokens))
    kept = {name.removeprefix(WINDOWS): record.table[name] for name in names if name.startswith(WINDOWS)}
    sums = {name: np.bincount(stretches, from_column(column)[0]) for name, column in kept.items()}
    return Rows(sums, facts={UNIT: "window"})


def rows_to_resample(
    record: Record, metrics: Mapping[str, Metric], rows: Mapping[str, Rows | None]
) -> dict[str, Rows | None]:
    """Return the rows that each metric's interval is made from: its `rows`, or those of the windows in their place."""
    if (stretches := _stretches_of(record)) is None:
        return dict(rows)
    return {name: metric.rows_of_windows(stretches) or rows[name] for name, metric in metrics.items()}


def have_same_windows(a: Record, b: Record) -> bool:
    """Return whether two paired records' documents were cut into the same windows, which can then be paired too."""
    ours, theirs = (record.table[_TOKENS] if _TOKENS in record.table.column_names else None for record in (a, b))
    return ours is not None and theirs is not None and bool(ours.equals(theirs))
