"""Agreement of predicted labels beyond chance: Matthews' correlation coefficient and Cohen's kappa."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from steelyard.arrays import Array
from steelyard.errors import InputError, option
from steelyard.metrics.classification.label_metrics import LabelMetric, one_label_each, single_label_counts
from steelyard.metrics.classification.label_resamples import class_indices, resampled_counts
from steelyard.metrics.classification.label_statistics import (
    TEXT_LABELS,
    class_counts,
    classes_of,
    counts_by_class,
    pair_counts,
)
from steelyard.metrics.counts import Counts, pooled
from steelyard.metrics.protocol import check_choice, ratio
from steelyard.metrics.registry import register
from steelyard.metrics.resamples import Resamples
from steelyard.metrics.sample_size import SampleSize, Trials, effective_size, unseen_share, unweighted
from steelyard.record.exact import Exact, root
from steelyard.record.rows import Rows


def _errors_by_chance(classes: Collection[Counts]) -> Exact:
    """Return the errors of predictions made at random with these frequencies, times the number of decisions."""
    return pooled(classes).support ** 2 - sum(counts.support * counts.predicted for counts in classes)


def _unequal_pairs(a: Array, b: Array) -> Exact:
    """Return the pairs of one from `a` and one from `b` that are of two classes. The last axis has the classes."""
    return (a * (b.sum(axis=-1, keepdims=True) - b)).sum(axis=-1)


def _distances_of_pairs(a: Array, b: Array, places: Array, power: int) -> Exact:
    """Return the sum, over all pairs of one from `a` and one from `b`, of a power of their classes' distance.

    The last axis has the classes, whose `places` rise. The work is linear in their number. A gap between two
    neighbouring classes counts once for each pair that lies across it, and a square expands into three products.
    """
    if power == 1:
        a_below, b_below = np.cumsum(a, axis=-1), np.cumsum(b, axis=-1)
        across = a_below * (b_below[..., -1:] - b_below) + b_below * (a_below[..., -1:] - a_below)
        return (across[..., :-1] * np.diff(places)).sum(axis=-1)
    (a0, a1, a2), (b0, b1, b2) = ([(side * places**k).sum(axis=-1) for k in range(3)] for side in (a, b))
    return a2 * b0 - 2 * a1 * b1 + a0 * b2


def _sample_size_beyond_chance(rows: Rows) -> SampleSize:
    """Return the sample size of a score from -1 to 1 that discounts chance.

    It is worth twice the errors that chance would make, and rests on the examples outside the largest class.
    """

    def trials(own: Rows) -> Exact:
        classes = counts_by_class(own).values()
        return 2 * ratio(_errors_by_chance(classes), pooled(classes).support)

    supports = [counts.support for counts in counts_by_class(unweighted(rows)).values()]
    unseen = unseen_share(sum(supports) - max(supports))
    return SampleSize(Trials(effective_size(rows, trials), one_label_each(rows)), unseen, rows["count"])


@dataclass(frozen=True, kw_only=True)
class MCC(LabelMetric):
    """The Matthews correlation coefficient. It is undefined if all targets or all predictions are one class."""

    bounds = (-1, 1)
    folds = (class_counts,)

    def score(self, rows: Rows) -> float:
        classes = single_label_counts(rows).values()
        whole = pooled(classes)
        covariance = whole.support * whole.true_positives - sum(c.support * c.predicted for c in classes)
        of_targets = whole.support**2 - sum(c.support**2 for c in classes)
        of_predictions = whole.support**2 - sum(c.predicted**2 for c in classes)
        side = "prediction" if of_targets else "target"
        size = root(ratio(covariance**2, of_targets * of_predictions, f"every {side} is the same class"))
        return -size if covariance < 0 else size

    def score_resamples(self, resamples: Resamples) -> Any:
        true_positives, support, predicted, _ = resamples.shared(resampled_counts).counts
        covariance = support.sum(axis=1) * true_positives.sum(axis=1) - (support * predicted).sum(axis=1)
        spreads = _unequal_pairs(support, support) * _unequal_pairs(predicted, predicted)
        return np.where(spreads > 0, np.clip(covariance / np.sqrt(spreads), -1, 1), np.nan)

    def sample_size(self, rows: Rows) -> SampleSize:
        return _sample_size_beyond_chance(rows)


@dataclass(frozen=True, kw_only=True)
class CohenKappa(LabelMetric):
    """Cohen's kappa, the agreement beyond chance. With `weights`, an error counts more between distant classes.

    The classes are those of `ConfusionMatrix`. Text has no order of its own, so it needs `classes=`.
    """

    weights: str | None = None
    bounds = (-1, 1)
    folds = (class_counts, pair_counts)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice(self, "weights", (None, "linear", "quadratic"))

    def score(self, rows: Rows) -> Exact:
        counts = single_label_counts(rows)
        whole = pooled(counts.values())
        if self.weights is None:
            seen, expected = whole.support - whole.true_positives, _errors_by_chance(counts.values())
        else:
            place = self._places(rows)
            pairs = rows.totals(pair_counts).items()
            seen = sum(abs(place[a] - place[b]) ** self._power * n for (a, b), n in pairs)
            columns = np.array([(own.support, own.predicted, place[label]) for label, own in counts.items()], object).T
            expected = _distances_of_pairs(columns[0], columns[1], columns[2], self._power)
        return 1 - ratio(seen * whole.support, expected, "targets and predictions are all one class")

    def score_resamples(self, resamples: Resamples) -> Array:
        labels, target, pred = class_indices(resamples.rows)
        _, support, predicted, _ = resamples.shared(resampled_counts).counts
        if self.weights is None:
            distances, expected = target != pred, _unequal_pairs(support, predicted)
        else:
            places = np.array(list(map(self._places(resamples.rows).get, labels)), np.float64)
            distances = np.abs(places[target] - places[pred]) ** self._power
            expected = _distances_of_pairs(support, predicted, places - places[len(places) // 2], self._power)
        seen = resamples.total(distances * resamples.rows["count"])
        has_two_classes = np.count_nonzero(support + predicted, axis=1) > 1
        return np.where(has_two_classes, 1 - seen * support.sum(axis=1) / expected, np.nan)

    @property
    def _power(self) -> int:
        return 2 if self.weights == "quadratic" else 1

    def _places(self, rows: Rows) -> dict[Any, int]:
        """Return each label's place in the order of the classes."""
        classes = rows.facts.get(self.key) or classes_of(rows)
        if TEXT_LABELS in rows.facts and len(classes) > 2:
            raise InputError(
                f"weights need the labels' order, and text has none; list them in order in {option('classes')}"
            )
        return {label: at for at, label in enumerate(classes)}

    def facts_for_slices(self, rows: Rows) -> dict[str, Any]:
        return {self.key: classes_of(rows)}

    def sample_size(self, rows: Rows) -> SampleSize:
        size = _sample_size_beyond_chance(rows)
        return size if self.weights is None else dataclasses.replace(size, trials=None)


register(
    mcc=MCC(),
    cohen_kappa=CohenKappa(),
    cohen_kappa_linear=CohenKappa(weights="linear"),
    cohen_kappa_quadratic=CohenKappa(weights="quadratic"),
)
