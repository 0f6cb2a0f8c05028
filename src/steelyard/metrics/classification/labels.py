"""Scores of predicted labels as a whole: accuracy, Hamming loss, MCC, kappa and the confusion matrix."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from steelyard.arrays import Array
from steelyard.errors import InputError
from steelyard.metrics.classification.base import ClassificationMetric
from steelyard.metrics.classification.classes import class_name
from steelyard.metrics.classification.label_statistics import (
    TEXT_LABELS,
    Labels,
    agreement,
    class_counts,
    classes_of,
    is_multilabel,
    pair_counts,
)
from steelyard.metrics.classification.layouts import RowsMatter
from steelyard.metrics.classification.rare_classes import unseen_share
from steelyard.metrics.confidence import Trials, wilson
from steelyard.metrics.evidence import ExampleErrors, MatrixPlot, Plot, Predictions, TablePlot
from steelyard.metrics.intervals import effective_size, effective_sizes, trials_of_average
from steelyard.metrics.protocol import Statistic, Undefined, check_choice, check_number, ratio
from steelyard.metrics.registry import register
from steelyard.record.exact import Exact, root, rounded, sum_of_quotients
from steelyard.record.rows import Rows, Totals

_MOST_IN_MATRIX, _MOST_CONFUSIONS = 30, 15


@dataclass(frozen=True, kw_only=True)
class LabelMetric(ClassificationMetric):
    """A metric of `preds`, or of the labels that `logits`, `probs` or `scores` decide.

    `threshold` is for two classes or multilabel: the lowest score that counts as class 1. For `probs` and `logits` it
    is a probability, and without it class 1 is above 0.5.
    """

    threshold: float | None = None
    greater_is_better = True
    bounds = (0, 1)

    def __post_init__(self) -> None:
        if self.threshold is not None:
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

    def _value_counts(self, rows: Rows) -> Array:
        return super()._value_counts(rows) if is_multilabel(rows) else rows["count"]

    def predictions(self, rows: Rows) -> Predictions:
        return Predictions(rows["pred"], rows["target"], rows.columns.get("count"))

    def example_errors(self, rows: Rows) -> ExampleErrors:
        wrong = rows["pred"] != rows["target"]
        return ExampleErrors("labels wrong", wrong.sum(axis=1) if is_multilabel(rows) else wrong * rows["count"])


def one_label_each(rows: Rows) -> bool:
    """Return whether no example has several positions."""
    return not rows.totals(agreement)["several"]


def _trials_beyond_chance(rows: Rows) -> Trials:
    """Return the trials of a score from -1 to 1 that discounts chance: twice the errors that chance would make."""

    def size(own: Rows) -> Exact:
        counts = own.totals(class_counts).values()
        everything = sum(c["true"] for c in counts)
        return 2 * ratio(everything**2 - sum(c["true"] * c["said"] for c in counts), everything)

    return Trials(effective_size(rows, size), one_label_each(rows))


def _single_label(rows: Rows) -> Rows:
    if is_multilabel(rows):
        raise InputError(
            "this has no meaning for multilabel targets; if their rows are sequences, pass multilabel=False"
        )
    return rows


def _unseen_outside_the_largest_class(rows: Rows) -> float:
    """For scores that discount chance, and so rest on the examples that the commonest answer would get wrong."""
    sizes = [counts["true"] for counts in rows.totals(class_counts).values()]
    return unseen_share(sum(sizes) - max(sizes))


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

    def interval(self, rows: Rows, level: float) -> tuple[float, float] | None:
        totals = rows.totals(agreement)
        return None if totals["several"] else wilson(totals["right"], totals["all"], level)

    def _trials(self, rows: Rows) -> Trials | None:
        return Trials(effective_size(rows, lambda own: own.totals(agreement)["all"]), one_label_each(rows))


@dataclass(frozen=True, kw_only=True)
class Hamming(LabelMetric):
    """The share of wrong labels, with each label of a multilabel example counted apart."""

    greater_is_better = False
    folds = (agreement,)
    _rows_matter = "no"

    def score(self, rows: Rows) -> Exact:
        totals = rows.totals(agreement)
        return ratio(totals["wrong_cells"], totals["cells"])

    def _trials(self, rows: Rows) -> Trials | None:
        count = effective_size(rows, lambda own: own.totals(agreement)["cells"])
        return Trials(count, one_label_each(rows) and not is_multilabel(rows))


@dataclass(frozen=True, kw_only=True)
class BalancedAccuracy(LabelMetric):
    """The mean recall of the classes that occur as targets."""

    folds = (class_counts,)

    def score(self, rows: Rows) -> Exact:
        recalls = [(c["hit"], c["true"]) for c in _single_label(rows).totals(class_counts).values() if c["true"]]
        return ratio(sum_of_quotients(recalls), len(recalls))

    def _unseen_in_rare_classes(self, rows: Rows) -> float:
        sizes = [counts["true"] for counts in rows.totals(class_counts).values() if counts["true"]]
        return unseen_share(min(sizes)) / len(sizes)

    def _trials(self, rows: Rows) -> Trials | None:
        sizes = effective_sizes(rows, lambda own: {label: c["true"] for label, c in own.totals(class_counts).items()})
        counts = rows.totals(class_counts)
        parts = [(1, ratio(c["hit"], c["true"]), sizes[label]) for label, c in counts.items() if c["true"]]
        return trials_of_average(parts, independent=one_label_each(rows))


@dataclass(frozen=True, kw_only=True)
class MCC(LabelMetric):
    """Matthews' correlation coefficient, for any number of classes. Undefined if either side has one class only."""

    bounds = (-1, 1)
    folds = (class_counts,)

    def score(self, rows: Rows) -> float:
        counts = _single_label(rows).totals(class_counts).values()
        everything = sum(c["true"] for c in counts)
        covariance = everything * sum(c["hit"] for c in counts) - sum(c["true"] * c["said"] for c in counts)
        spreads = [everything**2 - sum(c[side] ** 2 for c in counts) for side in ("true", "said")]
        side = "prediction" if spreads[0] else "target"
        size = root(ratio(covariance**2, spreads[0] * spreads[1], f"every {side} is the same class"))
        return -size if covariance < 0 else size

    def _unseen_in_rare_classes(self, rows: Rows) -> float:
        return _unseen_outside_the_largest_class(rows)

    def _trials(self, rows: Rows) -> Trials | None:
        return _trials_beyond_chance(rows)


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
        counts = _single_label(rows).totals(class_counts)
        everything = sum(c["true"] for c in counts.values())
        if self.weights is None:
            seen = everything - sum(c["hit"] for c in counts.values())
            expected = everything**2 - sum(c["true"] * c["said"] for c in counts.values())
        else:
            classes, power = rows.facts.get(self.key) or classes_of(rows), 1 + (self.weights == "quadratic")
            if TEXT_LABELS in rows.facts and len(classes) > 2:
                raise InputError("weights need the labels' order, and text has none; list them in order in classes=")
            place = {label: at for at, label in enumerate(classes)}
            seen = sum(abs(place[a] - place[b]) ** power * n for (a, b), n in rows.totals(pair_counts).items())
            expected = sum(
                abs(place[a] - place[b]) ** power * counts[a]["true"] * counts[b]["said"]
                for a in counts
                for b in counts
            )
        return 1 - ratio(seen * everything, expected, "targets and predictions are all one class")

    def _facts_for_slices(self, rows: Rows) -> dict[str, Any]:
        return {self.key: classes_of(rows)}

    def _unseen_in_rare_classes(self, rows: Rows) -> float:
        return _unseen_outside_the_largest_class(rows)

    def _trials(self, rows: Rows) -> Trials | None:
        return _trials_beyond_chance(rows) if self.weights is None else None


@dataclass(frozen=True, kw_only=True)
class ConfusionMatrix(LabelMetric):
    """Counts, with a row for each target and a column for each prediction.

    The classes are 0, 1, ... if their number is known, and else those that occur, sorted; a slice has those of the
    whole set. Multilabel targets give a 2 by 2 matrix for each label.
    """

    folds = (class_counts, pair_counts)

    def score(self, rows: Rows) -> Array:
        if is_multilabel(rows):
            cells = [_two_by_two(counts) for _, counts in sorted(rows.totals(class_counts).items())]
            return np.array([[rounded(n) for n in four] for four in cells], self._dtype(rows)).reshape(-1, 2, 2)
        place = {label: at for at, label in enumerate(rows.facts.get(self.key) or classes_of(rows))}
        if len(place) > 10_000:
            raise Undefined(f"a matrix of {len(place):,} classes is too large; use f1_per_class")
        matrix: Array = np.zeros((len(place), len(place)), self._dtype(rows))
        for (target, pred), mass in rows.totals(pair_counts).items():
            matrix[place[target], place[pred]] = mass if rows.weight is None else rounded(mass)
        return matrix

    def _facts_for_slices(self, rows: Rows) -> dict[str, Any]:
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


def _two_by_two(counts: Totals) -> tuple[Exact, ...]:
    hit, true, said = counts["hit"], counts["true"], counts["said"]
    return counts["all"] - true - said + hit, said - hit, true - hit, hit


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
