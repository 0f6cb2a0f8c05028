"""A threshold lowered through the scores of two classes: what AUROC, average precision and the curves are read from.

Each class is sorted by value alone, which is several times faster than sorting indices, and one pass merges the two.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from steelyard.arrays import Array
from steelyard.core.exact import Exact, quotient, rounded, total
from steelyard.core.jit import kernel
from steelyard.metrics.softmax_kernels import sums_by_example


@kernel
def _partition(scores: Array, positive: Array) -> tuple[Array, Array]:
    both = np.empty(len(scores), scores.dtype)
    low, high = 0, len(scores) - 1
    for at in range(len(scores)):  # writing to both ends spares a branch that could not be predicted
        both[low] = both[high] = scores[at]
        low += positive[at]
        high -= 1 - positive[at]
    return both[:low], both[low:]


@kernel
def _doubled_wins(positives: Array, negatives: Array) -> int:
    """Twice the pairs in which the positive is higher, plus those that tie; both sorted."""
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


@kernel
def _merge(positives: Array, negatives: Array) -> tuple[Array, Array, Array]:
    """The distinct values from the lowest up, and where each starts in the two sorted arrays."""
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


@kernel
def running(masses: Array) -> Array:
    """The running sum of values that are not negative, compensated."""
    sums = np.empty(len(masses))
    so_far = lost = 0.0
    for at in range(len(masses)):
        term = masses[at] - lost
        so_far, lost = so_far + term, ((so_far + term) - so_far) - term
        sums[at] = so_far
    return sums


@dataclass(frozen=True, eq=False)
class Sweep:
    """The scores of the positives and of the negatives, each sorted, with their weights or None."""

    positives: Array
    negatives: Array
    weights: tuple[Array, Array] | None = None

    @classmethod
    def of(cls, scores: Array, positive: Array, weight: Array | None) -> Sweep:
        """Examples of weight zero are left out."""
        if weight is None:
            positives, negatives = _partition(
                np.ascontiguousarray(scores), np.ascontiguousarray(positive).view(np.uint8)
            )
            positives.sort()
            negatives.sort()
            return cls(positives, negatives)
        # Whole weights add exactly. Others are put in order within a tie, so that their sum does not depend on ours.
        order = np.argsort(scores) if weight.dtype.kind == "i" else np.lexsort((weight, scores))
        scores, positive, weight = scores[order], positive[order], weight[order]
        weight = np.ldexp(weight.astype(np.float64), -math.frexp(weight.max(initial=0))[1])
        sides = [side & (weight > 0) for side in (positive, ~positive)]
        return cls(scores[sides[0]], scores[sides[1]], (weight[sides[0]], weight[sides[1]]))

    @cached_property
    def steps(self) -> tuple[Array, Array, Array]:
        """The distinct scores from the highest down, and the mass of positives and of negatives at each."""
        values, *starts = _merge(self.positives, self.negatives)
        if self.weights is None:
            masses = [np.diff(start) for start in starts]
        else:
            masses = [sums_by_example(weight, start) for weight, start in zip(self.weights, starts, strict=True)]
        return values[::-1], masses[0][::-1].astype(np.float64), masses[1][::-1].astype(np.float64)

    def area(self) -> Exact:
        """The area under the ROC curve. Both classes must occur."""
        if self.weights is None:
            return quotient(
                _doubled_wins(self.positives, self.negatives), 2 * len(self.positives) * len(self.negatives)
            )
        _, hits, misses = self.steps
        above = running(hits)
        return quotient(total(misses, above - hits / 2), total(misses) * total(above[-1:]))

    def area_variance(self) -> float:
        """DeLong's variance of that area, for unweighted examples, two or more of each class."""
        (_, hits, misses), area, variance = self.steps, rounded(self.area()), 0.0
        count, other = len(self.positives), len(self.negatives)
        beaten = 1 - (running(misses) - misses / 2) / other
        beating = (running(hits) - hits / 2) / count
        for mass, share, size in ((hits, beaten, count), (misses, beating, other)):
            variance += rounded(total(mass, share - area, share - area)) / (size * (size - 1))
        return variance

    def average_precision(self) -> Exact:
        """The mean, over the positives, of the precision at their score. A positive must occur."""
        _, hits, misses = self.steps
        found = running(hits)
        return quotient(total(hits, found / (found + running(misses))), total(hits))
