"""The counts of one class or type of span, and the quotients that precision, recall and F1 make of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from steelyard.metrics.protocol import ratio
from steelyard.metrics.sample_size import Trials, effective_sizes, trials_of_average, unseen_share
from steelyard.record.exact import Exact, quotient, sum_of_quotients
from steelyard.record.rows import Rows, Totals

# The names under which records store these counts, as columns and in totals.
TRUE_POSITIVES, SUPPORT, PREDICTED = "hit", "true", "said"


class Counts(NamedTuple):
    """How often a class was predicted rightly, was the target, and was predicted; and among how many decisions."""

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


def trials_of_f_score(counts: Counts) -> Exact:
    """Return the number of trials whose proportion varies as much as the F1 score of these counts."""
    both = counts.support + counts.predicted
    return quotient(both**2, 2 * counts.union) if both else 0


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
    sizes = effective_sizes(rows, lambda own: {label: trials(counts) for label, counts in classes_of(own).items()})
    parts = []
    for label, counts in classes_of(rows).items():
        above, below = fraction(counts)
        parts.append((_share(counts, average), quotient(above, below) if below else 0, sizes.get(label, 0)))
    return trials_of_average(parts, independent=independent)


def _unseen_change(fraction: Quotient, counts: Counts, others: Exact) -> float:
    """Return how far one class's score could move, if examples too rare to be seen had other predictions."""

    def value(more_right: float, more_wrong: float) -> float:
        true_positives, predicted = counts.true_positives + more_right, counts.predicted + more_right + more_wrong
        above, below = fraction(counts._replace(true_positives=true_positives, predicted=predicted))
        return float(above / below) if below else 0.0

    inside, outside = (unseen_share(count) * count for count in (counts.support, others))
    found, missed = counts.true_positives, counts.support - counts.true_positives
    moved = value(-min(inside, found), 0), value(min(inside, missed), 0), value(0, outside)
    return max(abs(each - value(0, 0)) for each in moved)


def rare_class_loss(
    fraction: Quotient, classes: Iterable[Counts], average: str | None, others: Callable[[Counts], Exact]
) -> float:
    """Return the most that unseen errors in one class could move the average of these unweighted classes.

    `others` gives the number of examples outside a class, in which false positives could have gone unseen.
    """
    parts = [(_share(counts, average), _unseen_change(fraction, counts, others(counts))) for counts in classes]
    return float(max(share * change for share, change in parts) / sum(share for share, _ in parts))
