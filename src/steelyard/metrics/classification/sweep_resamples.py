"""The sweep of a threshold through many resamples. The scores are sorted once, and a resample only weighs them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from steelyard.arrays import Array
from steelyard.metrics.classification.classes import ignored_class
from steelyard.record.rows import Rows, once_for_rows


def _falling(scores: Array, chosen: Array) -> tuple[Array, Array]:
    """Return the indices of the chosen scores from the highest down, and those scores negated, so that they rise."""
    indices = np.flatnonzero(chosen)
    negated = -scores[indices].astype(np.result_type(scores, np.float32))
    order = np.argsort(negated)
    return indices[order], negated[order]


def _running(weights: Array) -> Array:
    """Return for each row the sum of its first 0, 1, 2, ... weights."""
    sums = np.empty((len(weights), weights.shape[1] + 1), weights.dtype)
    sums[:, 0] = 0
    np.cumsum(weights, axis=1, dtype=sums.dtype, out=sums[:, 1:])
    return sums


class Ranked:
    """The entries of one class and of the rest, each from the highest score down.

    The methods take a row of the entries' weights for each resample, and return a value for each.
    """

    def __init__(self, scores: Array, truth: Array) -> None:
        self._positives, self._own = _falling(scores, truth == 1)
        self._negatives, self._others = _falling(scores, truth == 0)

    @cached_property
    def _negatives_above(self) -> Array:
        return np.searchsorted(self._others, self._own, "left")

    @cached_property
    def _negatives_down_to(self) -> Array:
        return np.searchsorted(self._others, self._own, "right")

    @cached_property
    def _positives_down_to(self) -> Array:
        return np.searchsorted(self._own, self._own, "right")

    def area(self, weights: Array) -> Array:
        """Return the area under the ROC curve, or NaN if a class is missing."""
        positives, false = weights.take(self._positives, axis=1), _running(weights.take(self._negatives, axis=1))
        doubled_losses = false.take(self._negatives_above, axis=1) + false.take(self._negatives_down_to, axis=1)
        doubled_pairs = 2.0 * positives.sum(axis=1) * false[:, -1]
        area: Array = 1 - np.multiply(positives, doubled_losses, dtype=np.float64).sum(axis=1) / doubled_pairs
        return area

    def average_precision(self, weights: Array) -> Array:
        """Return the mean, over the positives, of the precision at their score; or NaN if there is no positive."""
        positives = weights.take(self._positives, axis=1)
        found = _running(positives).take(self._positives_down_to, axis=1)
        predicted = _running(weights.take(self._negatives, axis=1)).take(self._negatives_down_to, axis=1)
        predicted += found
        predicted[predicted == 0] = 1  # no positive was drawn down to here, so this precision has no weight
        precision: Array = (found / predicted * positives).sum(axis=1) / positives.sum(axis=1)
        return precision


@dataclass(frozen=True, eq=False)
class RankedClasses:
    """Condensed `scores` and `truth` with a column for each class that is scored, sorted when first asked for."""

    scores: Array
    truth: Array

    @cached_property
    def each(self) -> list[Ranked]:
        """Each class against the rest."""
        return [Ranked(*columns) for columns in zip(self.scores.T, self.truth.T, strict=True)]

    @cached_property
    def pooled(self) -> Ranked:
        """All classes as one, with the cells of an entry side by side."""
        return Ranked(self.scores.reshape(-1), self.truth.reshape(-1))


def scored_classes(rows: Rows) -> list[int]:
    """Return the columns of condensed rows that take part in a score: all but that of `ignore_index`."""
    ignored = None if rows.facts["all count"] else ignored_class(rows)
    return [at for at in range(rows["truth"].shape[1]) if at != ignored]


@once_for_rows
def ranked_classes(rows: Rows) -> RankedClasses:
    """Return the classes of condensed rows. Two classes make one column."""
    columns = None if rows["truth"].ndim == 1 else scored_classes(rows)
    return RankedClasses(rows["scores"][:, columns], rows["truth"][:, columns])
