"""Spearman's correlation of a resample, without sorting it."""

from __future__ import annotations

import numpy as np

from steelyard.arrays import Array
from steelyard.utils.jit import kernel


@kernel
def rank_correlation(places: Array, examples: Array, times: Array) -> float:
    """Return Spearman's correlation of the `examples`, each taken so many `times`; NaN if a side is constant.

    `places` has a row an example: the place of its target among the distinct targets, and likewise of its prediction.
    """
    drawn = np.empty((len(examples), 2), np.int32)
    for i, example in enumerate(examples):
        drawn[i, 0], drawn[i, 1] = places[example, 0], places[example, 1]
    ranks, total = np.zeros((2, len(places)), np.int32), times.sum()
    for side in range(2):
        own = ranks[side]
        for i in range(len(drawn)):
            own[drawn[i, side]] += times[i]
        below = 0
        for place, count in enumerate(own):  # a count becomes twice its mean rank, centred
            own[place], below = 2 * below + count - total, below + count
    both = targets = preds = 0.0
    for i in range(len(drawn)):
        x, y = float(ranks[0, drawn[i, 0]]), float(ranks[1, drawn[i, 1]])
        both, targets, preds = both + times[i] * x * y, targets + times[i] * x * x, preds + times[i] * y * y
    return float(both / np.sqrt(targets * preds))
