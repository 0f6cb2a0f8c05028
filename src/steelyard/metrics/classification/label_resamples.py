"""The counts of each class in many resamples of predicted labels."""

from __future__ import annotations

from typing import Any

import numpy as np

from steelyard.arrays import Array
from steelyard.metrics.classification.classes import MISSING
from steelyard.metrics.classification.label_statistics import encode_labels, is_multilabel
from steelyard.metrics.counts import Counts, ResampledCounts
from steelyard.metrics.resamples import Resamples, row_sums, sums_by_key
from steelyard.record.rows import Rows, once_for_rows


@once_for_rows
def class_indices(rows: Rows) -> tuple[list[Any], Array, Array]:
    """Return the labels that occur, in order, and the index among them of each target and each prediction."""
    labels, target, pred = encode_labels(rows["target"], rows["pred"])
    occurring, indices = np.unique(np.stack([target, pred]), return_inverse=True)
    return [labels[at] for at in occurring.tolist()], indices[0], indices[1]


def _multilabel_counts(resamples: Resamples) -> ResampledCounts:
    target, pred = resamples.rows["target"], resamples.rows["pred"]
    known = target != MISSING
    counts = Counts(*map(resamples.total, ((target == 1) & (pred == 1), target == 1, known & (pred == 1), known)))
    return ResampledCounts(list(range(target.shape[1])), counts, counts.total > 0)


def resampled_counts(resamples: Resamples) -> ResampledCounts:
    """Return what `counts_by_class` would for each resample."""
    rows = resamples.rows
    if is_multilabel(rows):
        return _multilabel_counts(resamples)
    labels, target, pred = class_indices(rows)
    size, weights = len(labels), resamples.weights
    if rows["count"].max(initial=1) > 1:
        weights = weights * rows["count"]
    right, wrong = np.flatnonzero(target == pred), np.flatnonzero(target != pred)
    of_wrong = weights.take(wrong, axis=1)
    true_positives = sums_by_key(target[right], size, weights.take(right, axis=1))
    support, predicted = (true_positives + sums_by_key(side[wrong], size, of_wrong) for side in (target, pred))
    if rows.weight is None or rows.weight.all():
        occurs = support + predicted > 0
    else:  # a class occurs even if its examples weigh nothing
        occurs = sum(sums_by_key(side, size, resamples.entry_times) for side in (target, pred)) > 0
    total = occurs * row_sums(support)[:, None]
    return ResampledCounts(labels, Counts(true_positives, support, predicted, total), occurs)
