"""Scores of predicted labels as a whole: accuracy, balanced accuracy and Hamming loss."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from steelyard.arrays import Array, has_rows, to_numpy
from steelyard.errors import InputError, option
from steelyard.metrics.classification.base import ClassificationMetric
from steelyard.metrics.classification.classes import MISSING
from steelyard.metrics.classification.label_resamples import resampled_counts
from steelyard.metrics.classification.label_statistics import (
    Labels,
    agreement,
    class_counts,
    counts_by_class,
    is_multilabel,
)
from steelyard.metrics.classification.layouts import RowsMatter
from steelyard.metrics.confidence import paired_proportions, wilson
from steelyard.metrics.counts import Counts, average_score, trials_of_classes
from steelyard.metrics.evidence import Estimate, ExampleErrors, Predictions
from steelyard.metrics.means import influences_on_mean
from steelyard.metrics.protocol import Statistic, check_number, ratio
from steelyard.metrics.registry import register
from steelyard.metrics.resamples import Resamples
from steelyard.metrics.sample_size import SampleSize, Trials, effective_size, unseen_share, unweighted
from steelyard.record.exact import Exact
from steelyard.record.rows import Rows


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


def single_label_counts(rows: Rows) -> dict[Any, Counts]:
    """Return the counts of each class, for a metric that has no meaning for multilabel targets."""
    if is_multilabel(rows):
        raise InputError(
            "this has no meaning for multilabel targets; if their rows are sequences, "
            f"pass {option('multilabel', False)}"
        )
    return counts_by_class(rows)


def _wholly_right(rows: Rows) -> Array:
    """Return for each entry whether its label, or its whole row of labels, is right."""
    same: Array = rows["target"] == rows["pred"]
    return same[(rows["target"] != MISSING).any(axis=1)].min(axis=1) if is_multilabel(rows) else same


@dataclass(frozen=True, kw_only=True)
class Accuracy(LabelMetric):
    """The share of right labels. Each token or pixel counts, and a multilabel example must be wholly right.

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
    """The share of wrong labels, with each label of a multilabel example counted separately."""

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
    return {label: counts for label, counts in single_label_counts(rows).items() if counts.support}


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


register(
    accuracy=Accuracy(),
    token_accuracy=Accuracy(tokens=True),
    balanced_accuracy=BalancedAccuracy(),
    hamming=Hamming(),
)
