"""Scores that each class has, and their averages: precision, recall, specificity, F-beta and Jaccard."""

from __future__ import annotations

import functools
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np

from steelyard.errors import InputError
from steelyard.metrics.classification.classes import CLASS_COUNT, check_positive, class_id, class_name, ignored_class
from steelyard.metrics.classification.label_metrics import LabelMetric, one_label_each, position_counts
from steelyard.metrics.classification.label_resamples import resampled_counts
from steelyard.metrics.classification.label_statistics import (
    ONE_SCORE,
    agreement,
    class_counts,
    counts_by_class,
    is_multilabel,
)
from steelyard.metrics.classification.layouts import RowsMatter
from steelyard.metrics.confidence import wilson
from steelyard.metrics.counts import (
    Counts,
    average_score,
    pooled,
    quotient_or_zero,
    rare_class_loss,
    score_each,
    trials_of_classes,
    trials_of_f_score,
)
from steelyard.metrics.protocol import Undefined, check_choice, check_number, ratio
from steelyard.metrics.registry import register, register_numbered
from steelyard.metrics.resamples import Resamples
from steelyard.metrics.sample_size import SampleSize, Trials, effective_size, unweighted
from steelyard.record.exact import Exact
from steelyard.record.rows import Rows

_SUFFIXES = {"binary": "", "macro": "_macro", "micro": "_micro", "weighted": "_weighted", None: "_per_class"}


@dataclass(frozen=True, kw_only=True)
class ClassMetric(LabelMetric):
    """A quotient of one class's counts.

    `average` is `"binary"` for the class `positive` alone (over all labels, if multilabel); `"micro"` to pool the
    counts; `"macro"` or `"weighted"` (by targets) for the mean over the classes that occur, where 0/0 counts as 0; or
    None for a dict by class. `ignore_index` is never one of the classes.
    """

    average: str | None = "binary"
    positive: Any = 1
    folds = (class_counts, agreement)
    _empty: ClassVar[str]  # why the quotient is 0/0
    _is_proportion: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice(self, "average", _SUFFIXES)

    @property
    def default_name(self) -> str:
        return super().default_name + _SUFFIXES[self.average]

    @property
    def _rows_matter(self) -> RowsMatter:
        return "no" if self.average == "binary" and self.positive == 1 else "yes"

    @abstractmethod
    def _fraction(self, counts: Counts) -> tuple[Exact, Exact]:
        """Return the numerator and the denominator."""

    def _scored(self, labels: Iterable[Any], rows: Rows) -> list[Any]:
        """Return those of the labels that take part in the score."""
        ignored = None if is_multilabel(rows) else ignored_class(rows)
        return [label for label in labels if label != ignored]

    def _classes(self, rows: Rows) -> dict[Any, Counts]:
        classes = counts_by_class(rows)
        if is_multilabel(rows) and self.average is not None:  # a label whose every target is missing has no part
            classes = {label: counts for label, counts in classes.items() if counts.total}
        return {label: classes[label] for label in self._scored(classes, rows)}

    def _pooled(self, rows: Rows) -> Counts:
        """Return the counts of the "micro" or the "binary" average."""
        classes = self._classes(rows)
        if self.average == "micro" or is_multilabel(rows):
            return pooled(classes.values())
        if (count := max(len(classes), rows.facts.get(CLASS_COUNT, 0))) > 2:
            name = self.default_name
            raise InputError(f"this is for two classes, and there are {count}; use {name}_macro, _micro or _weighted")
        check_positive(class_id(self.positive, rows), list(classes), rows)
        return self._of_positive(classes, rows.totals(agreement)["all"], rows)

    def _of_positive(self, classes: Mapping[Any, Counts], everything: Exact, rows: Rows) -> Counts:
        """Return the counts of the positive one of two classes, among so many decisions."""
        positive = class_id(self.positive, rows)
        if ONE_SCORE in rows.facts and positive == 0:  # the high scores, which the rows hold as class 1, are class 0's
            high, support = classes.get(1, Counts()), classes.get(0, Counts()).support
            return Counts(high.predicted - high.true_positives, support, high.predicted, everything)
        return classes.get(positive, Counts(total=everything))

    def score(self, rows: Rows) -> Any:
        if self.average in ("binary", "micro"):
            return ratio(*self._fraction(self._pooled(rows)), self._empty)
        classes = self._classes(rows)
        if self.average is None:
            return {class_name(label, rows): score for label, score in score_each(self._fraction, classes).items()}
        if not any(counts.union for counts in classes.values()):
            raise Undefined("no class occurs")
        return average_score(self._fraction, classes.values(), self.average, "no class occurs as a target")

    def score_resamples(self, resamples: Resamples) -> Any:
        if self.average is None:
            return None
        rows, every_class = resamples.rows, resamples.shared(resampled_counts)
        classes = every_class.only(set(self._scored(every_class.labels, rows)))
        if self.average != "binary" or is_multilabel(rows):
            return classes.average(self._fraction, "micro" if self.average == "binary" else self.average)
        everything = every_class.pooled().support
        each = {
            label: Counts(*(count[:, at] for count in classes.counts))._replace(total=everything)
            for at, label in enumerate(classes.labels)
        }
        return np.divide(*self._fraction(self._of_positive(each, everything, rows)), out=np.empty(len(everything)))

    def interval(self, rows: Rows, level: float) -> tuple[float, float] | None:
        if self._is_proportion and self.average == "binary" and one_label_each(rows) and not is_multilabel(rows):
            return wilson(*self._fraction(self._pooled(rows)), level)
        return None

    def _trials(self, counts: Counts, *, linked: bool) -> Exact:
        """Return how many trials a class's score is worth. In `linked` classes, one wrong label counts against two."""
        return self._fraction(counts)[1]

    def sample_size(self, rows: Rows) -> SampleSize:
        multilabel, independent = is_multilabel(rows), one_label_each(rows)
        worth = functools.partial(self._trials, linked=self.average != "binary" and not multilabel)
        if self.average in ("binary", "micro"):
            trials = Trials(effective_size(rows, lambda own: worth(self._pooled(own))), independent and not multilabel)
            classes = [self._pooled(unweighted(rows))]
        else:
            trials = trials_of_classes(
                self._fraction, worth, self._classes, rows, self.average, independent=independent
            )
            classes = list(self._classes(unweighted(rows)).values())
        unseen = rare_class_loss(self._fraction, classes, self.average, lambda counts: counts.total - counts.support)
        return SampleSize(trials, unseen, position_counts(rows))


@dataclass(frozen=True, kw_only=True)
class Precision(ClassMetric):
    """The share of a class's predictions that are right."""

    _empty = "nothing was predicted positive"

    def _fraction(self, counts: Counts) -> tuple[Exact, Exact]:
        return counts.true_positives, counts.predicted


@dataclass(frozen=True, kw_only=True)
class Recall(ClassMetric):
    """The share of a class's targets that were predicted as that class."""

    _empty = "no target is positive"

    def _fraction(self, counts: Counts) -> tuple[Exact, Exact]:
        return counts.true_positives, counts.support


@dataclass(frozen=True, kw_only=True)
class Specificity(ClassMetric):
    """The share of the targets outside a class that were not predicted as that class."""

    _empty = "no target is negative"

    def _fraction(self, counts: Counts) -> tuple[Exact, Exact]:
        return counts.total - counts.support - counts.predicted + counts.true_positives, counts.total - counts.support


@dataclass(frozen=True, kw_only=True)
class F1(ClassMetric):
    """The harmonic mean of precision and recall."""

    _empty = "no target and no prediction is positive"
    _is_proportion = False

    def _fraction(self, counts: Counts) -> tuple[Exact, Exact]:
        return 2 * counts.true_positives, counts.support + counts.predicted

    def _trials(self, counts: Counts, *, linked: bool) -> Exact:
        return (counts.support + counts.predicted) / 2 if linked else trials_of_f_score(counts)


@dataclass(frozen=True, kw_only=True)
class FBeta(F1):
    """The harmonic mean of precision and recall, with recall counting `beta` times as much."""

    beta: float = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number(self, "beta", 0, 1e100)

    @property
    def default_name(self) -> str:
        return f"f{self.beta:g}{_SUFFIXES[self.average]}"

    def _fraction(self, counts: Counts) -> tuple[Exact, Exact]:
        above, below = (Fraction(self.beta) ** 2).as_integer_ratio()
        return (above + below) * counts.true_positives, above * counts.support + below * counts.predicted


@dataclass(frozen=True, kw_only=True)
class Jaccard(ClassMetric):
    """The intersection of a class's targets and predictions, divided by their union."""

    _empty = F1._empty

    def _fraction(self, counts: Counts) -> tuple[Exact, Exact]:
        return counts.true_positives, counts.union

    def _trials(self, counts: Counts, *, linked: bool) -> Exact:
        union = counts.union
        return quotient_or_zero(union**2, counts.support + counts.predicted) if linked else union


for _average, _suffix in _SUFFIXES.items():
    for _kind in (Precision, Recall, Specificity, F1, Jaccard):
        register(**{_kind(average=_average).default_name: _kind(average=_average)})
    register_numbered("f{}" + _suffix, lambda beta, average=_average: FBeta(beta=beta, average=average))  # type: ignore[misc]
