"""Counting pairs of labels in one pass, with no array of keys."""

from __future__ import annotations

import numpy as np

from steelyard.arrays import Array
from steelyard.utils.jit import interpretable_kernel


@interpretable_kernel()
def confusions(target: Array, pred: Array, offsets: Array, low: int, size: int) -> Array:
    """A confusion matrix for each run between two offsets. Every label is from `low` up to `low + size - 1`."""
    counts = np.zeros((len(offsets) - 1, size * size), np.int64)
    for run in range(len(counts)):
        own, true, said = counts[run], target[offsets[run] : offsets[run + 1]], pred[offsets[run] : offsets[run + 1]]
        for at in range(len(true)):
            own[np.uint64((np.int64(true[at]) - low) * size + (np.int64(said[at]) - low))] += 1
    return counts.reshape(len(counts), size, size)
