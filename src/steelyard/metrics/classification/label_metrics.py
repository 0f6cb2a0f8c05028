"""Scores of predicted labels as a whole: accuracy, Hamming loss, MCC, kappa and the confusion matrix."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from steelyard.arrays import Array, has_rows, to_numpy
from steelyard.errors import InputError, option
from steelyard.metrics.classification.base import ClassificationMetric
from steelyard.metrics.classification.classes import MISSING, class_name
from steelyard.metrics.classification.label_resamples import class_indices, resampled_counts
from steelyard.metrics.classification.label_statistics import (
    TEXT_LABELS,
    Labels,
    agreement,
    class_counts,
    classes_of,
    counts_by_class,
    is_multilabel,
    pair_counts,
)
from steelyard.metrics.classification.layouts import RowsMatter
from steelyard.metrics.confidence import paired_proportions, wilson
from steelyard.metrics.counts import (
    Counts,
    average_score,
    pooled,
    trials_of_classes,
)
from steelyard.metrics.evidence import Estimate, ExampleErrors, MatrixPlot, Plot, Predictions, TablePlot
from steelyard.metrics.means import influences_on_mean
from steelyard.metrics.protocol import Statistic, Undefined, check_choice, check_number, ratio
from steelyard.metrics.registry import register
from steelyard.metrics.resamples import Resamples
from steelyard.metrics.sample_size import (
    SampleSize,
    Trials,
    effective_size,
    unseen_share,
    unweighted,
)
from steelyard.record.exact import Exact, root, rounded
from steelyard.record.rows import Rows

_MOST_IN_MATRIX, _MOST_CONFUSIONS = 30, 15


@dataclass(frozen=True, kw_only=True)
class LabelMetric(ClassificationMetric):
    """A metric of `preds`, or of the labels that `logits`, `probs` or `scores` decide.

    `threshold` is for two classes or multilabel: the lowest score that counts as class 1. For `probs` and `logits` it
    is a probability, and without it class 1 is above 0.5. With multilabel targets it may be a list, which has a
    threshold for each label.
    """

    threshold: float | Sequence[float] | None = None
    greater_is_better = True
    bounds = (0, 1)

    def __post_init__(self) -> None:
        if isinstance(self.threshold, list | tuple) or (
            has_rows(self.threshold) and to_numpy(self.threshold).size != 1
        ):
            object.__setattr__(self, "threshold", _read_thresholds(self.threshold, type(self).__name__))
        elif self.threshold is not None:
            check_number(self, "threshold", -math.inf)

    @property
    def statistic(self) -> Statistic:
        return Labels(self.threshold)

    @property
    def _reads_preds(self) -> bool:
        return self.threshold is None

    @property
    def _rows_matter(self) -> RowsMatter:
        return "yes"

    def predictions(self, rows: Rows) -> Predictions:
        return Predictions(rows["pred"], rows["target"], rows.columns.get("count"))

    def example_errors(self, rows: Rows) -> ExampleErrors:
        wrong = rows["pred"] != rows["target"]
        return ExampleErrors("labels wrong", wrong.sum(axis=1) if is_multilabel(rows) else wrong * rows["count"])


def _read_thresholds(given: Any, owner: str) -> tuple[float, ...]:
    """Return a list or an array of one threshold a label as a tuple, which a frozen metric can hold."""
    items = to_numpy(given).tolist() if has_rows(given) else given
    if not (items and all(isinstance(item, Real) and not math.isnan(item) for item in items)):
        raise InputError(f"{owner}: threshold={given!r} is neither a number nor a list with one number a label")
    return tuple(map(float, items))


def one_label_each(rows: Rows) -> bool:
    """Return whether no example has several positions."""
    return not rows.totals(agreement)["several"]


def position_counts(rows: Rows) -> Array | None:
    """Return how many positions each entry stands for, or None if each is one multilabel example."""
    return None if is_multilabel(rows) else rows["count"]


def _single_label_counts(rows: Rows) -> dict[Any, Counts]:
    if is_multilabel(rows):
        raise InputError(
            "this has no meaning for multilabel targets; if their rows are sequences, "
            f"pass {option('multilabel', False)}"
        )
    return counts_by_class(rows)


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


def _wholly_right(rows: Rows) -> Array:
    """Return for each entry whether its label, or its whole row of labels, is right."""
    same: Array = rows["target"] == rows["pred"]
    return same[(rows["target"] != MISSING).any(axis=1)].min(axis=1) if is_multilabel(rows) else same


@dataclass(frozen=True, kw_only=True)
class Accuracy(LabelMetric):
    """The share of right labels: over positions for sequences and images, and of wholly right rows for multilabel.

    `tokens` says that the rows of a 2-D target are sequences, as the name `token_accuracy` does.
    """

    tokens: bool = False
    folds = (agreement,)

    @property
    def _rows_matter(self) -> RowsMatter:
        return "only as positions" if self.tokens else "yes"

    def score(self, rows: Rows) -> Exact:
        totals = rows.totals(agreement)
        return ratio(totals["right"], totals["all"])

    def score_resamples(self, resamples: Resamples) -> Any:
        rows = resamples.rows
        right = rows["target"] == rows["pred"]
        if not is_multilabel(rows):
            return resamples.total(right * rows["count"]) / resamples.total(rows["count"])
        asked = (rows["target"] != MISSING).any(axis=1)
        return resamples.total(asked & right.all(axis=1)) / resamples.total(asked)

    def interval(self, rows: Rows, level: float) -> tuple[float, float] | None:
        totals = rows.totals(agreement)
        return None if totals["several"] else wilson(totals["right"], totals["all"], level)

    def sample_size(self, rows: Rows) -> SampleSize:
        count = effective_size(rows, lambda own: own.totals(agreement)["all"])
        return SampleSize(Trials(count, one_label_each(rows)), value_counts=position_counts(rows))

    def paired_test(self, a: Rows, b: Rows, difference: float) -> Estimate | None:
        return paired_proportions(_wholly_right(a), _wholly_right(b)) if one_label_each(a) else None

    def influences(self, rows: Rows) -> Array | None:
        return influences_on_mean(rows, _wholly_right(rows)) if one_label_each(rows) else None


@dataclass(frozen=True, kw_only=True)
class Hamming(LabelMetric):
    """The share of wrong labels, with each label of a multilabel example counted apart."""

    greater_is_better = False
    folds = (agreement,)
    _rows_matter = "no"

    def score(self, rows: Rows) -> Exact:
        totals = rows.totals(agreement)
        return ratio(totals["wrong_cells"], totals["cells"])

    def score_resamples(self, resamples: Resamples) -> Any:
        rows = resamples.rows
        cells = (rows["target"] != MISSING).sum(axis=1) if is_multilabel(rows) else rows["count"]
        return resamples.total(self.example_errors(rows).sizes) / resamples.total(cells)

    def sample_size(self, rows: Rows) -> SampleSize:
        count = effective_size(rows, lambda own: own.totals(agreement)["cells"])
        independent = one_label_each(rows) and not is_multilabel(rows)
        return SampleSize(Trials(count, independent), value_counts=position_counts(rows))


def _recall(counts: Counts) -> tuple[Exact, Exact]:
    return counts.true_positives, counts.support


def _occurring(rows: Rows) -> dict[Any, Counts]:
    return {label: counts for label, counts in _single_label_counts(rows).items() if counts.support}


@dataclass(frozen=True, kw_only=True)
class BalancedAccuracy(LabelMetric):
    """The mean recall of the classes that occur as targets."""

    folds = (class_counts,)

    def score(self, rows: Rows) -> Exact:
        return average_score(_recall, _occurring(rows).values(), "macro", "no example was scored")

    def score_resamples(self, resamples: Resamples) -> Array:
        classes = resamples.shared(resampled_counts)
        return classes._replace(occurs=classes.counts.support > 0).average(_recall, "macro")

    def sample_size(self, rows: Rows) -> SampleSize:
        independent = one_label_each(rows)
        trials = trials_of_classes(_recall, lambda c: c.support, _occurring, rows, "macro", independent=independent)
        supports = [counts.support for counts in _occurring(unweighted(rows)).values()]
        return SampleSize(trials, unseen_share(min(supports)) / len(supports), rows["count"])


@dataclass(frozen=True, kw_only=True)
class MCC(LabelMetric):
    """Matthews' correlation coefficient, for any number of classes. Undefined if either side has one class only."""

    bounds = (-1, 1)
    folds = (class_counts,)

    def score(self, rows: Rows) -> float:
        classes = _single_label_counts(rows).values()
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
    """Agreement beyond chance. With `weights`, classes are as far apart as their places in the order of the classes.

    The classes are those of `ConfusionMatrix`. Text has no order of its own, so it needs `classes=`.
    """

    weights: str | None = None
    bounds = (-1, 1)
    folds = (class_counts, pair_counts)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice(self, "weights", (None, "linear", "quadratic"))

    def score(self, rows: Rows) -> Exact:
        counts = _single_label_counts(rows)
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


@dataclass(frozen=True, kw_only=True)
class ConfusionMatrix(LabelMetric):
    """Counts, with a row for each target and a column for each prediction.

    The classes are 0, 1, ... if their number is known, and else those that occur, sorted; a slice has those of the
    whole set. Multilabel targets give a 2 by 2 matrix for each label.
    """

    folds = (class_counts, pair_counts)

    def score(self, rows: Rows) -> Array:
        if is_multilabel(rows):
            cells = map(_two_by_two, counts_by_class(rows).values())
            return np.array([[rounded(n) for n in four] for four in cells], self._dtype(rows)).reshape(-1, 2, 2)
        place = {label: at for at, label in enumerate(rows.facts.get(self.key) or classes_of(rows))}
        if len(place) > 10_000:
            raise Undefined(f"a matrix of {len(place):,} classes is too large; use f1_per_class")
        matrix: Array = np.zeros((len(place), len(place)), self._dtype(rows))
        for (target, pred), weight in rows.totals(pair_counts).items():
            matrix[place[target], place[pred]] = weight if rows.weight is None else rounded(weight)
        return matrix

    def facts_for_slices(self, rows: Rows) -> dict[str, Any]:
        return {self.key: classes_of(rows)}

    def plots(self, rows: Rows) -> list[Plot]:
        if is_multilabel(self.condense(rows)):
            return []
        if len(classes := classes_of(rows)) <= _MOST_IN_MATRIX:
            return [MatrixPlot("Confusion matrix", self.score(rows), [class_name(label, rows) for label in classes])]
        confusions = [(float(count), *pair) for pair, count in rows.totals(pair_counts).items() if pair[0] != pair[1]]
        lines = [
            (str(class_name(target, rows)), str(class_name(pred, rows)), f"{count:,.10g}")
            for count, target, pred in sorted(confusions, reverse=True)[:_MOST_CONFUSIONS]
        ]
        return [TablePlot("Most frequent confusions", ("target", "predicted", "count"), lines)]

    @staticmethod
    def _dtype(rows: Rows) -> type:
        return np.int64 if rows.weight is None else np.float64


def _two_by_two(counts: Counts) -> tuple[Exact, ...]:
    right = counts.true_positives
    return counts.total - counts.union, counts.predicted - right, counts.support - right, right


register(
    accuracy=Accuracy(),
    token_accuracy=Accuracy(tokens=True),
    balanced_accuracy=BalancedAccuracy(),
    hamming=Hamming(),
    mcc=MCC(),
    cohen_kappa=CohenKappa(),
    cohen_kappa_linear=CohenKappa(weights="linear"),
    cohen_kappa_quadratic=CohenKappa(weights="quadratic"),
    confusion_matrix=ConfusionMatrix(),
)
