"""Spearman's correlation of resamples, without sorting them."""

from __future__ import annotations

import numpy as np

from steelyard.arrays import Array
from steelyard.utils.jit import kernel


@kernel
def rank_correlations(places: Array, resamples: Array) -> Array:
    """Return Spearman's correlation for each row of how often the entries were drawn; NaN if a side is constant.

    `places` has a row an entry: the place of its target among the distinct targets, and likewise of its prediction.
    """
    correlations = np.empty(len(resamples))
    for resample, times in enumerate(resamples):
        ranks, total = np.zeros((2, len(places)), np.int32), int(times.sum())
        for side in range(2):
            own = ranks[side]
            for i in range(len(places)):
                own[places[i, side]] += np.int32(times[i])
            below = 0
            for place, count in enumerate(own):  # a count becomes twice its mean rank, centred
                own[place], below = 2 * below + count - total, below + count
        both = targets = preds = 0.0
        for i in range(len(places)):
            x, y = float(ranks[0, places[i, 0]]), float(ranks[1, places[i, 1]])
            both, targets, preds = both + times[i] * x * y, targets + times[i] * x * x, preds + times[i] * y * y
        correlations[resample] = both / np.sqrt(targets * preds)
    return correlations
