"""Loops over the scores of two classes, each sorted by value alone, which is several times faster than by index."""

from __future__ import annotations

import numpy as np

from steelyard.arrays import Array
from steelyard.utils.jit import interpretable_kernel


@interpretable_kernel()
def partition(scores: Array, positive: Array) -> tuple[Array, Array]:
    """Return copies of the positives' scores and of the negatives'."""
    both = np.empty(len(scores), scores.dtype)
    low, high = 0, len(scores) - 1
    for at in range(len(scores)):  # writing to both ends spares a branch that could not be predicted
        both[low] = both[high] = scores[at]
        low += int(positive[at])
        high -= 1 - int(positive[at])
    return both[:low], both[low:]


@interpretable_kernel()
def doubled_wins(positives: Array, negatives: Array) -> int:
    """Return twice the pairs in which the positive is higher, plus those that tie; both sorted."""
    wins = below = i = 0
    while i < len(positives) and below < len(negatives):
        if positives[i] == negatives[below]:
            value, start = positives[i], below
            while below < len(negatives) and negatives[below] == value:
                below += 1
            while i < len(positives) and positives[i] == value:
                wins, i = wins + start + below, i + 1
        else:
            step = positives[i] < negatives[below]
            wins, i, below = wins + 2 * below * step, i + step, below + 1 - step
    return wins + 2 * below * (len(positives) - i)


@interpretable_kernel()
def merge_sorted(positives: Array, negatives: Array) -> tuple[Array, Array, Array]:
    """Return the distinct values from the lowest up, and where each starts in the two sorted arrays."""
    size = len(positives) + len(negatives)
    values = np.empty(size, positives.dtype)
    positive_starts, negative_starts = np.empty(size + 1, np.int64), np.empty(size + 1, np.int64)
    i = j = found = 0
    while i + j < size:
        take = j == len(negatives) or (i < len(positives) and positives[i] <= negatives[j])
        value = positives[i] if take else negatives[j]
        if found == 0 or value != values[found - 1]:
            values[found], positive_starts[found], negative_starts[found] = value, i, j
            found += 1
        i, j = i + take, j + 1 - take
    positive_starts[found], negative_starts[found] = i, j
    return values[:found], positive_starts[: found + 1], negative_starts[: found + 1]
