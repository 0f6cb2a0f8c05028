"""Counting pairs of labels in one pass, with no array of keys."""

from __future__ import annotations

import numpy as np

from steelyard.arrays import Array
from steelyard.utils.jit import interpretable_kernel


@interpretable_kernel()
def confusions(target: Array, pred: Array, offsets: Array, low: int, size: int) -> Array:
    """Return a confusion matrix for each run between two offsets. Every label is from `low` up to `low + size - 1`."""
    counts = np.zeros((len(offsets) - 1, size * size), np.int64)
    for run in range(len(counts)):
        start, end = offsets[run], offsets[run + 1]
        matrix, targets, preds = counts[run], target[start:end], pred[start:end]
        for at in range(len(targets)):
            matrix[np.uint64((np.int64(targets[at]) - low) * size + (np.int64(preds[at]) - low))] += 1
    return counts.reshape(len(counts), size, size)
