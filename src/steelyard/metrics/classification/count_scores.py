"""Metrics of labels as functions of arrays of counts, which score every possible threshold at once."""

from __future__ import annotations

from typing import Any

import numpy as np

from steelyard.metrics.classification.label_metrics import Accuracy, BalancedAccuracy, Hamming
from steelyard.metrics.classification.mcc_kappa import MCC, CohenKappa
from steelyard.metrics.classification.per_class_metrics import ClassMetric, Recall
from steelyard.metrics.classification.segmentation import OverlapMetric
from steelyard.metrics.counts import Counts, quotient_or_zero
from steelyard.metrics.protocol import Metric


def has_count_score(metric: Metric, *, multilabel: bool) -> bool:
    """Return whether `score_terms` serves this metric."""
    if isinstance(metric, ClassMetric):
        return metric.average is not None and not isinstance(metric, OverlapMetric)
    return isinstance(metric, Hamming if multilabel else Hamming | Accuracy | BalancedAccuracy | MCC | CohenKappa)


def other_class(counts: Counts) -> Counts:
    """Return the counts of class 0, given those of class 1."""
    total = counts.total
    return Counts(total - counts.union, total - counts.support, total - counts.predicted, total)


def score_terms(metric: Metric, counts: Counts, *, multilabel: bool, positive: int = 1) -> tuple[Any, Any]:
    """Return what one label adds to the numerator and to the denominator of a score, so that higher is better.

    `counts` holds arrays of the counts of class 1. `positive` is the class that a binary average is about.
    """
    classes = [counts] if multilabel else [other_class(counts), counts]
    right = counts.true_positives + other_class(counts).true_positives
    if isinstance(metric, BalancedAccuracy):
        return _averaged(Recall(average="macro"), classes)
    if isinstance(metric, ClassMetric):
        return _averaged(metric, [classes[positive]] if metric.average == "binary" and not multilabel else classes)
    if isinstance(metric, Accuracy | Hamming):
        return right, counts.total
    zero, one = classes
    covariance = counts.total * one.true_positives - one.support * one.predicted
    if isinstance(metric, MCC):
        return covariance, np.sqrt(one.support * zero.support) * np.sqrt(np.abs(one.predicted * zero.predicted))
    return 2 * covariance, one.support * zero.predicted + zero.support * one.predicted  # Cohen's kappa


def _averaged(metric: ClassMetric, classes: list[Counts]) -> tuple[Any, Any]:
    terms = [metric._fraction(counts) for counts in classes]
    if metric.average in ("macro", "weighted"):
        weights = [counts.support if metric.average == "weighted" else 1 for counts in classes]
        terms = [
            (weight * quotient_or_zero(*fraction), weight) for weight, fraction in zip(weights, terms, strict=True)
        ]
    return sum(above for above, _ in terms), sum(below for _, below in terms)
