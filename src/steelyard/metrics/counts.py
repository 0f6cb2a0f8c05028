"""The counts of one class or type of span, and the quotients that precision, recall and F1 make of them."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from steelyard.arrays import Array
from steelyard.metrics.protocol import ratio
from steelyard.metrics.resamples import row_sums
from steelyard.metrics.sample_size import Trials, scaled_weights, trials_of_average, unseen_share
from steelyard.record.exact import Exact, quotient, sum_of_quotients
from steelyard.record.rows import Rows, Totals

# The names under which records store these counts, as columns and in totals.
TRUE_POSITIVES, SUPPORT, PREDICTED = "hit", "true", "said"


class Counts(NamedTuple):
    """How often a class was predicted rightly, was the target, and was predicted; and among how many decisions.

    The counts are exact numbers, or arrays of floats that hold those of many classes or resamples.
    """

    true_positives: Exact = 0
    support: Exact = 0
    predicted: Exact = 0
    total: Exact = 0

    @classmethod
    def of(cls, totals: Totals, total: Exact = 0) -> Counts:
        """Read one class's counts from a fold's totals."""
        return cls(totals[TRUE_POSITIVES], totals[SUPPORT], totals[PREDICTED], total)

    @property
    def union(self) -> Exact:
        """How often the class was the target, or was predicted, or both."""
        return self.support + self.predicted - self.true_positives


Quotient: TypeAlias = Callable[[Counts], tuple[Exact, Exact]]
"""Gives a score of one class as its numerator and its denominator."""


def pooled(classes: Iterable[Counts]) -> Counts:
    """Return the sums of the classes' counts."""
    return Counts(*map(sum, zip(*classes, strict=True)))


def _share(counts: Counts, average: str | None) -> Exact:
    return counts.support if average == "weighted" else 1


def score_each(fraction: Quotient, classes: Mapping[Any, Counts]) -> dict[Any, Exact]:
    """Return each class's score, with NaN for 0/0."""
    fractions = {label: fraction(counts) for label, counts in classes.items()}
    return {label: quotient(above, below) if below else math.nan for label, (above, below) in fractions.items()}


def average_score(fraction: Quotient, classes: Iterable[Counts], average: str, reason: str) -> Exact:
    """Return the "macro" or "weighted" mean of the classes' scores, where 0/0 counts as 0.

    If no class has a share in it, this raises `Undefined` with the reason.
    """
    parts = [(_share(counts, average), *fraction(counts)) for counts in classes]
    weighted = sum_of_quotients((share * above, below) for share, above, below in parts)
    return ratio(weighted, sum(share for share, _, _ in parts), reason)


def quotient_or_zero(above: Any, below: Any) -> Any:
    """Return the quotient of two numbers or arrays, with 0/0 as 0."""
    return above / (below + (below == 0))


class ResampledCounts(NamedTuple):
    """The counts of the classes in many resamples, as arrays with a row a resample and a column a class.

    Attributes:
        occurs: whether a class is one of a resample's. All its counts are 0 where it is not.
    """

    labels: list[Any]
    counts: Counts
    occurs: Array

    def only(self, labels: Collection[Any]) -> ResampledCounts:
        """Return the counts of these classes, which are among its own."""
        if len(labels) == len(self.labels):
            return self
        kept = [at for at, label in enumerate(self.labels) if label in labels]
        counts = Counts(*(count[:, kept] for count in self.counts))
        return ResampledCounts([self.labels[at] for at in kept], counts, self.occurs[:, kept])

    def pooled(self) -> Counts:
        """Return the sums of the classes' counts."""
        return Counts(*map(row_sums, self.counts))

    def average(self, fraction: Quotient, average: str) -> Array:
        """Return the "micro", "macro" or "weighted" average of the classes' scores, or NaN if no class has a count."""
        if average == "micro":
            pooled_scores: Array = np.divide(*fraction(self.pooled()))
            return pooled_scores
        scores, support = quotient_or_zero(*fraction(self.counts)), self.counts.support
        if average == "weighted":
            weighted: Array = row_sums(scores * support) / row_sums(support)
            return weighted
        counted = row_sums(support) + row_sums(self.counts.predicted) > 0
        return np.where(counted, row_sums(scores) / row_sums(self.occurs), np.nan)


def _side_by_side(classes: Collection[Counts]) -> Counts:
    """Return the classes' counts as arrays of floats."""
    counts = np.fromiter(itertools.chain.from_iterable(classes), np.float64)
    return Counts(*counts.reshape(len(classes), len(Counts._fields)).T)


def trials_of_f_score(counts: Counts) -> Exact:
    """Return the number of trials whose proportion varies as much as the F1 score of these counts."""
    return quotient_or_zero((counts.support + counts.predicted) ** 2, 2 * counts.union)


def trials_of_classes(
    fraction: Quotient,
    trials: Callable[[Counts], Exact],
    classes_of: Callable[[Rows], Mapping[Any, Counts]],
    rows: Rows,
    average: str | None,
    *,
    independent: bool,
) -> Trials:
    """Return the trials behind an average over classes, given how many `trials` one class's counts are worth."""
    weight = None if rows.weight is None else scaled_weights(rows.weight)
    classes = classes_of(rows if weight is None else dataclasses.replace(rows, weight=weight))
    counts = _side_by_side(classes.values())
    sizes = trials(counts)
    if weight is not None:  # Kish's effective number
        squared = classes_of(dataclasses.replace(rows, weight=weight * weight))
        sizes = quotient_or_zero(sizes**2, trials(_side_by_side([squared.get(label, Counts()) for label in classes])))
    shares = np.broadcast_to(_share(counts, average), len(classes))
    return trials_of_average(shares, quotient_or_zero(*fraction(counts)), sizes, independent=independent)


def rare_class_loss(
    fraction: Quotient, classes: Collection[Counts], average: str | None, others: Callable[[Counts], Exact]
) -> float:
    """Return the most that unseen errors in one class could move the average of these unweighted classes.

    `others` gives the number of examples outside a class, in which false positives could have gone unseen.
    """
    counts = _side_by_side(classes)

    def scores(more_right: Exact, more_wrong: Exact) -> Exact:
        true_positives, predicted = counts.true_positives + more_right, counts.predicted + more_right + more_wrong
        return quotient_or_zero(*fraction(counts._replace(true_positives=true_positives, predicted=predicted)))

    inside, outside = (unseen_share(count) * count for count in (counts.support, others(counts)))
    found, missed = counts.true_positives, counts.support - counts.true_positives
    moved = np.array([scores(-np.minimum(inside, found), 0), scores(np.minimum(inside, missed), 0), scores(0, outside)])
    shares = np.broadcast_to(_share(counts, average), len(classes))
    return float((shares * np.abs(moved - scores(0, 0))).max() / shares.sum())
