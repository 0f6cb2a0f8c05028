"""Scores that each class has, and their averages: precision, recall, specificity, F-beta and Jaccard."""

from __future__ import annotations

import functools
import math
from abc import abstractmethod
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, ClassVar

from steelyard.errors import InputError
from steelyard.metrics.classification.classes import CLASS_COUNT, check_positive, class_id, class_name, ignored_class
from steelyard.metrics.classification.label_statistics import ONE_SCORE, agreement, class_counts, is_multilabel
from steelyard.metrics.classification.labels import LabelMetric, one_label_each
from steelyard.metrics.classification.layouts import RowsMatter
from steelyard.metrics.classification.rare_classes import unseen_change
from steelyard.metrics.confidence import Trials, wilson
from steelyard.metrics.intervals import effective_size, effective_sizes, share_of, size_of_f_score, trials_of_average
from steelyard.metrics.protocol import Undefined, check_choice, check_number, ratio
from steelyard.metrics.registry import register, register_numbered
from steelyard.record.exact import Exact, quotient, sum_of_quotients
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
    def _fraction(self, hit: Exact, true: Exact, said: Exact, everything: Exact) -> tuple[Exact, Exact]:
        """The numerator and the denominator."""

    def _classes(self, rows: Rows) -> dict[Any, tuple[Exact, ...]]:
        counts = rows.totals(class_counts)
        everything = sum(c["true"] for c in counts.values())
        ignored = None if is_multilabel(rows) else ignored_class(rows)
        return {
            label: (c["hit"], c["true"], c["said"], c.get("all", everything))
            for label, c in sorted(counts.items())
            if label != ignored
        }

    def _pooled(self, rows: Rows) -> tuple[Exact, Exact]:
        return self._fraction(*self._pooled_counts(rows))

    def _pooled_counts(self, rows: Rows) -> tuple[Exact, ...]:
        classes = self._classes(rows)
        if self.average == "micro" or is_multilabel(rows):
            return tuple(sum(counts[at] for counts in classes.values()) for at in range(4))
        if (count := max(len(classes), rows.facts.get(CLASS_COUNT, 0))) > 2:
            name = self.default_name
            raise InputError(f"this is for two classes, and there are {count}; use {name}_macro, _micro or _weighted")
        positive = class_id(self.positive, rows)
        check_positive(positive, list(classes), rows)
        if ONE_SCORE in rows.facts and positive == 0:  # the high scores, which the rows hold as class 1, are class 0's
            hit, _, said, _ = classes.get(1, (0, 0, 0, 0))
            classes[0] = (said - hit, classes.get(0, (0, 0))[1], said, rows.totals(agreement)["all"])
        return classes.get(positive, (0, 0, 0, rows.totals(agreement)["all"]))

    def score(self, rows: Rows) -> Any:
        if self.average in ("binary", "micro"):
            return ratio(*self._pooled(rows), self._empty)
        classes = self._classes(rows)
        fractions = {label: self._fraction(*counts) for label, counts in classes.items()}
        if self.average is None:
            return {class_name(label, rows): quotient(a, b) if b else math.nan for label, (a, b) in fractions.items()}
        if not any(true or said for _, true, said, _ in classes.values()):
            raise Undefined("no class occurs")
        shares = [1 if self.average == "macro" else true for _, true, _, _ in classes.values()]
        weighed = ((share * above, below) for share, (above, below) in zip(shares, fractions.values(), strict=True))
        return ratio(sum_of_quotients(weighed), sum(shares), "no class occurs as a target")

    def _unseen_in_rare_classes(self, rows: Rows) -> float:
        pooled = self.average in ("binary", "micro")
        classes = [self._pooled_counts(rows)] if pooled else list(self._classes(rows).values())
        shares = [true if self.average == "weighted" else 1 for _, true, _, _ in classes]
        changes = (
            unseen_change(functools.partial(self._fraction, everything=everything), hit, true, said, everything - true)
            for hit, true, said, everything in classes
        )
        return float(max(share * change for share, change in zip(shares, changes, strict=True)) / sum(shares))

    def interval(self, rows: Rows, level: float) -> tuple[float, float] | None:
        independent = not (is_multilabel(rows) or rows.totals(agreement)["several"])
        return (
            wilson(*self._pooled(rows), level)
            if self._is_proportion and self.average == "binary" and independent
            else None
        )

    def _size(self, hit: Exact, true: Exact, said: Exact, everything: Exact, *, linked: bool) -> Exact:
        """Return how many trials a class's score is worth. In `linked` classes, one wrong label counts against two."""
        return self._fraction(hit, true, said, everything)[1]

    def _trials(self, rows: Rows) -> Trials | None:
        multilabel = is_multilabel(rows)
        size = functools.partial(self._size, linked=self.average != "binary" and not multilabel)
        if self.average in ("binary", "micro"):
            count = effective_size(rows, lambda own: size(*self._pooled_counts(own)))
            return Trials(count, one_label_each(rows) and not multilabel)
        sizes = effective_sizes(rows, lambda own: {label: size(*c) for label, c in self._classes(own).items()})
        parts = [
            (1 if self.average == "macro" else counts[1], share_of(*self._fraction(*counts)), sizes[label])
            for label, counts in self._classes(rows).items()
        ]
        return trials_of_average(parts, independent=one_label_each(rows))


@dataclass(frozen=True, kw_only=True)
class Precision(ClassMetric):
    """Of the predictions of a class, the share that are right."""

    _empty = "nothing was predicted positive"

    def _fraction(self, hit: Exact, true: Exact, said: Exact, everything: Exact) -> tuple[Exact, Exact]:
        return hit, said


@dataclass(frozen=True, kw_only=True)
class Recall(ClassMetric):
    """Of the targets of a class, the share that were found."""

    _empty = "no target is positive"

    def _fraction(self, hit: Exact, true: Exact, said: Exact, everything: Exact) -> tuple[Exact, Exact]:
        return hit, true


@dataclass(frozen=True, kw_only=True)
class Specificity(ClassMetric):
    """Of the targets outside a class, the share not predicted as it."""

    _empty = "no target is negative"

    def _fraction(self, hit: Exact, true: Exact, said: Exact, everything: Exact) -> tuple[Exact, Exact]:
        return everything - true - said + hit, everything - true


@dataclass(frozen=True, kw_only=True)
class F1(ClassMetric):
    """The harmonic mean of precision and recall."""

    _empty = "no target and no prediction is positive"
    _is_proportion = False

    def _fraction(self, hit: Exact, true: Exact, said: Exact, everything: Exact) -> tuple[Exact, Exact]:
        return 2 * hit, true + said

    def _size(self, hit: Exact, true: Exact, said: Exact, everything: Exact, *, linked: bool) -> Exact:
        return quotient(true + said, 2) if linked else size_of_f_score(hit, true, said)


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

    def _fraction(self, hit: Exact, true: Exact, said: Exact, everything: Exact) -> tuple[Exact, Exact]:
        above, below = (Fraction(self.beta) ** 2).as_integer_ratio()
        return (above + below) * hit, above * true + below * said


@dataclass(frozen=True, kw_only=True)
class Jaccard(ClassMetric):
    """A class's intersection of targets and predictions, over their union."""

    _empty = F1._empty

    def _fraction(self, hit: Exact, true: Exact, said: Exact, everything: Exact) -> tuple[Exact, Exact]:
        return hit, true + said - hit

    def _size(self, hit: Exact, true: Exact, said: Exact, everything: Exact, *, linked: bool) -> Exact:
        union = true + said - hit
        return quotient(union**2, true + said) if linked and union else union


@dataclass(frozen=True, kw_only=True)
class MeanIoU(Jaccard):
    """Each class's intersection over union across all pixels of the set, averaged over the classes that occur."""

    average: str | None = "macro"
    default_name = "mean_iou"
    _rows_matter = "only as positions"


@dataclass(frozen=True, kw_only=True)
class Dice(F1):
    """Each class's Dice coefficient across all pixels of the set, averaged over the classes that occur."""

    average: str | None = "macro"
    default_name = "dice"
    _rows_matter = "only as positions"


for _average, _suffix in _SUFFIXES.items():
    for _kind in (Precision, Recall, Specificity, F1, Jaccard):
        register(**{_kind(average=_average).default_name: _kind(average=_average)})
    register_numbered("f{}" + _suffix, lambda beta, average=_average: FBeta(beta=beta, average=average))  # type: ignore[misc]
register(mean_iou=MeanIoU(), dice=Dice())
