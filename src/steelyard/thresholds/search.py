"""Finding the thresholds that best meet a goal on some of a set's entries."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from steelyard.arrays import Array
from steelyard.metrics.classification.count_scores import other_class, score_terms
from steelyard.metrics.classification.per_class_metrics import Precision, Recall, Specificity
from steelyard.metrics.counts import Counts, quotient_or_zero
from steelyard.metrics.protocol import Metric
from steelyard.metrics.sample_size import scaled_weights
from steelyard.thresholds.scores import LabelScores

CONSTRAINTS: dict[str, type[Precision | Recall | Specificity]] = {
    "precision": Precision,
    "recall": Recall,
    "specificity": Specificity,
}
_ROUNDING = 1e-12  # values this close are taken as equal, since sums of weights are rounded


@dataclass(frozen=True)
class Goal:
    """The best `metric` among the thresholds that reach the values in `at_least`, which has keys of `CONSTRAINTS`.

    `positive` is the class, 0 or 1, that they are about. With `per_label`, each label has a threshold of its own.
    """

    metric: Metric
    at_least: Mapping[str, float]
    positive: int
    per_label: bool


@dataclass(frozen=True, eq=False)
class Candidates:
    """Every distinct decision that one threshold can make, from no entry as class 1 to all of them.

    Attributes:
        edges: candidate i counts the values from `edges[i]` up as class 1, and `edges[i + 1]` is the next lower value.
        counts: those of the positive class, as arrays with a value for each candidate.
        above, below: what each candidate adds to the numerator and to the denominator of the score.
    """

    edges: Array
    counts: Counts
    above: Array
    below: Array

    def rate(self, constraint: str) -> Array:
        """Return each candidate's precision, recall or specificity."""
        return np.asarray(quotient_or_zero(*score_terms(CONSTRAINTS[constraint](), self.counts, multilabel=True)))


@dataclass(frozen=True)
class Found:
    """One threshold, and why it predicts nothing, if the goal could not be met."""

    threshold: float
    reason: str | None = None


class Search:
    """Searches the entries of one set, or any part of them. The scores are sorted only once."""

    def __init__(self, scores: LabelScores, goal: Goal) -> None:
        self._scores, self._goal = scores, goal
        weight = scores.rows.entry_weight
        self._weight = np.ones(len(scores.truth)) if weight is None else scaled_weights(weight)
        self._sorted = [np.unique(-column, return_inverse=True) for column in scores.values.T]

    def thresholds(self, among: Array | bool = True) -> list[Found]:
        """Return the best threshold of each label, or the one that all share, for the entries that `among` flags."""
        weight = self._weight * among
        candidates = [self._of_label(label, weight) for label in range(len(self._sorted))]
        if not self._goal.per_label and len(candidates) > 1:
            candidates = [_shared(candidates)]
        allowed, reasons = zip(*map(self._allowed, candidates), strict=True)
        chosen = _best_together(candidates, list(allowed))
        return [
            Found(self._scores.threshold_between(*own.edges[at : at + 2].tolist()), reason)
            for own, at, reason in zip(candidates, chosen, reasons, strict=True)
        ]

    def _of_label(self, label: int, weight: Array) -> Candidates:
        (negated, place), truth = self._sorted[label], self._scores.truth[:, label]
        positives, negatives = (np.bincount(place, weight * (truth == side), len(negated)) for side in (1, 0))
        occurs = positives + negatives > 0
        found, false = (np.append(0, np.cumsum(side[occurs])) for side in (positives, negatives))
        support, total = (np.full(len(found), size) for size in (found[-1], found[-1] + false[-1]))
        counts: Any = Counts(found, support, found + false, total)
        goal = self._goal
        terms = score_terms(goal.metric, counts, multilabel=self._scores.multilabel, positive=goal.positive)
        above, below = (term * (total > 0) for term in terms)  # a label with no known target has no part in a score
        edges = np.concatenate([[np.inf], -negated[occurs], [-np.inf]])
        return Candidates(edges, counts if goal.positive else other_class(counts), above, below)

    def _allowed(self, candidates: Candidates) -> tuple[Array, str | None]:
        """Return the candidates that may be chosen. If none can meet the goal, it is the one that predicts nothing."""
        counts: Any = candidates.counts
        allowed = self._scores.can_part(candidates.edges[:-1], candidates.edges[1:])
        reason, beside = None if counts.support[0] else "no target is positive", ""
        for name, least in self._goal.at_least.items() if reason is None else ():
            rate = candidates.rate(name)
            if not (allowed & (rate >= least - _ROUNDING)).any():
                reason = f"no threshold reaches a {name} of {least:g}{beside}; the highest is {rate[allowed].max():.4g}"
                break
            allowed &= rate >= least - _ROUNDING
            beside += f" {'and' if beside else 'with'} a {name} of {least:g}"
        return (np.flatnonzero(allowed), None) if reason is None else (counts.predicted.argmin(keepdims=True), reason)


def _shared(labels: list[Candidates]) -> Candidates:
    """Return the candidates for a threshold that all labels share. Each value changes only its own label's terms."""
    negated, place = np.unique(np.concatenate([-own.edges[1:-1] for own in labels]), return_inverse=True)

    def summed(*terms: Array) -> Any:
        steps = np.bincount(place, np.concatenate([np.diff(term) for term in terms]), len(negated))
        return sum(term[0] for term in terms) + np.append(0, np.cumsum(steps))

    counts = Counts(*map(summed, *(own.counts for own in labels)))
    above, below = summed(*(own.above for own in labels)), summed(*(own.below for own in labels))
    return Candidates(np.concatenate([[np.inf], -negated, [-np.inf]]), counts, above, below)


def _best(candidates: Candidates, allowed: Array, values: Array) -> int:
    """Return the allowed candidate with the highest value. Of equal ones it has the fewest errors, or else is first."""
    counts: Any = candidates.counts
    tied = allowed[values[allowed] >= values[allowed].max() - _ROUNDING * np.abs(values[allowed]).max()]
    return int(tied[(2 * counts.true_positives[tied] - counts.predicted[tied]).argmax()])


def _best_together(labels: list[Candidates], allowed: list[Array]) -> list[int]:
    """Return each label's candidate, so that the sum of their numerators over that of their denominators is highest.

    Each label starts at its own best, which is the answer for a macro average. Dinkelbach's (1967) method then reaches
    the best for pooled counts, where one label's choice depends on the others'.
    """

    def score(chosen: list[int]) -> float:
        terms = [(own.above[at], own.below[at]) for own, at in zip(labels, chosen, strict=True)]
        return float(quotient_or_zero(*np.sum(terms, axis=0)))

    both = list(zip(labels, allowed, strict=True))
    chosen = [_best(own, may, quotient_or_zero(own.above, own.below)) for own, may in both]
    while True:
        reached = score(chosen)
        better = [_best(own, may, own.above - reached * own.below) for own, may in both]
        if score(better) <= reached + _ROUNDING:
            return chosen
        chosen = better
