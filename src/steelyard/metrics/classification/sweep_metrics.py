"""How well scores rank the classes: AUROC and average precision."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from steelyard.arrays import Array
from steelyard.errors import InputError, option
from steelyard.metrics.classification.base import ClassificationMetric
from steelyard.metrics.classification.classes import MISSING, check_positive, class_id, class_name
from steelyard.metrics.classification.delong import area_influences, area_interval, paired_areas, trials_of_area
from steelyard.metrics.classification.layouts import RowsMatter
from steelyard.metrics.classification.softmax_kernels import log_odds
from steelyard.metrics.classification.sweep_resamples import Ranked, ranked_classes, scored_classes
from steelyard.metrics.classification.sweep_statistics import KIND, ClassScores, Sweep
from steelyard.metrics.evidence import Estimate
from steelyard.metrics.protocol import Undefined, check_choice, ratio
from steelyard.metrics.registry import register
from steelyard.metrics.resamples import Resamples
from steelyard.metrics.sample_size import (
    SampleSize,
    Trials,
    effective_sizes,
    one_entry_each,
    scaled_weights,
    trials_of_average,
    unseen_share,
    unweighted,
)
from steelyard.record.exact import Exact, sum_of_quotients, total
from steelyard.record.rows import Rows


def _two_labels(target: Array) -> list[Any]:
    """Return the distinct labels, if there are at most two."""
    if target.dtype.kind == "i" and len(target) and int(high := target.max()) - int(low := target.min()) < 2:
        return sorted({int(low), int(high)})
    labels = sorted(set(target)) if target.dtype.kind == "O" else np.unique(target).tolist()
    if len(labels) > 2:
        raise InputError(f"one score an example serves two classes, and target has {len(labels)}; give one a class")
    return labels


def class_sizes(rows: Rows, truth: Array) -> tuple[list[float], list[float]]:
    """Return the effective numbers of positives and of negatives in each column of `truth`."""

    def sizes(side: int, own: Rows) -> dict[int, Exact]:
        return {at: total(column == side, own.entry_weight) for at, column in enumerate(truth.T)}

    positives, negatives = (list(effective_sizes(rows, functools.partial(sizes, side)).values()) for side in (1, 0))
    return positives, negatives


@dataclass(frozen=True, kw_only=True)
class SweepMetric(ClassificationMetric):
    """A metric of how `scores`, `logits` or `probs` order the examples. Equal scores share a threshold.

    With one value a position or two classes, it is that of the class `positive`, or 1; one probability or logit is
    class 1's. With more classes, each stands against the rest: `average` is `"macro"` or `"weighted"` over those that
    occur as targets (if multilabel, over all labels with a known target), `"micro"` to pool them, or None for a dict by
    class.
    """

    average: str | None = "macro"
    positive: Any = None
    statistic = ClassScores()
    _needs_negatives: ClassVar[bool] = True
    greater_is_better = True
    bounds = (0, 1)

    def __post_init__(self) -> None:
        check_choice(self, "average", ("macro", "weighted", "micro", None))

    @property
    def _rows_matter(self) -> RowsMatter:
        return "no" if self.average == "micro" else "yes"

    def _one_hot_matters(self, rows: Rows) -> bool:
        """Return whether the reading of one-hot rows changes the ranking. Only a softmax makes it do so."""
        by_label = rows.facts["all count"] if "truth" in rows.columns else rows["target"].ndim == 2
        return rows.facts[KIND] == "logits" or not by_label

    def condense(self, rows: Rows) -> Rows:
        """Return `scores` and `truth` (1, 0, or -1 for missing): flat for two classes, or else a column a class."""
        if "target" not in rows.columns:
            raise InputError(f"needs {option('target')}, which these examples lack")
        rows = super().condense(rows)
        target, scores, kind = rows["target"], rows["scores"], rows.facts[KIND]
        of_class_zero = None  # how the scores were turned into class 0's, if they were
        positive = 1 if self.positive is None else class_id(self.positive, rows)
        if target.ndim == 2:
            truth = target
        elif scores.ndim == 1:
            labels = _two_labels(target)
            check_positive(positive, labels, rows)
            if self.positive is None and len(labels) == 2 and labels[1] != 1:
                raise InputError(
                    f"the labels are {labels[0]} and {labels[1]}; say which is positive with {option('positive')}"
                )
            truth = (target == positive).view(np.int8)
            if kind != "scores" and positive == 0:
                scores, of_class_zero = -scores, "negated"
        elif scores.shape[1] == 2 and self.average is not None:
            check_positive(positive, [0, 1], rows)
            truth, own, other = (
                (target == positive).view(np.int8),
                scores[:, int(positive)],
                scores[:, 1 - int(positive)],
            )
            scores = own.astype(np.float64) - other if kind == "logits" else own
            if kind != "scores" and positive == 0:
                of_class_zero = "negated" if kind == "logits" else "complement"
        else:
            truth = (target[:, None] == np.arange(scores.shape[1])).view(np.int8)
            scores = log_odds(scores, np.sort(scores, axis=1)) if kind == "logits" else scores
        facts = {**rows.facts, "all count": target.ndim == 2, "of class 0": of_class_zero}
        return dataclasses.replace(rows, columns={"truth": truth, "scores": scores}, facts=facts)

    @abstractmethod
    def _read(self, sweep: Sweep) -> Any:
        """Return the value for one class."""

    def _value(self, truth: Array, scores: Array, weight: Array | None) -> Any:
        if truth.min(initial=0) == MISSING:
            known = truth != MISSING
            truth, scores, weight = truth[known], scores[known], None if weight is None else weight[known]
        sweep = Sweep.of(scores, truth.view(bool), weight)
        if not len(sweep.positives) or (self._needs_negatives and not len(sweep.negatives)):
            raise Undefined(f"no target is {'negative' if len(sweep.positives) else 'positive'}")
        return self._read(sweep)

    def score(self, rows: Rows) -> Any:
        truth, scores, weight = rows["truth"], rows["scores"], rows.entry_weight
        if truth.ndim == 1:
            return self._value(truth, scores, weight)
        classes = scored_classes(rows)
        truth, scores = truth.T[classes], scores.T[classes]
        if self.average == "micro":
            return self._value(truth.ravel(), scores.ravel(), None if weight is None else np.tile(weight, len(classes)))
        values: dict[Any, Any] = {}
        shares: list[Exact] = []
        for at, column, own in zip(classes, truth, scores, strict=True):
            name, support = class_name(at, rows), total(column == 1, weight)
            counts = bool(support) or (rows.facts["all count"] and bool(total(column == 0, weight)))
            shares.append(support if self.average == "weighted" else int(counts))
            try:
                values[name] = self._value(column, own, weight)
            except Undefined as reason:
                if shares[-1] and self.average is not None and self._needs_negatives:
                    raise Undefined(f"for class {name!r}, {reason}") from None
                values[name] = math.nan if self.average is None else 0
        if self.average is None:
            return values
        weighed = ((share * value, 1) for share, value in zip(shares, values.values(), strict=True))
        return ratio(sum_of_quotients(weighed), sum(shares), "no target is positive")

    def _resampled(self, read: Callable[[Ranked, Array], Array], resamples: Resamples) -> Any:
        """Return the resamples' scores, given what `_read` is for resamples."""
        rows, weights, classes = resamples.rows, resamples.weights, ranked_classes(resamples.rows)
        if rows.weight is None:  # integers are gathered and accumulated several times as fast
            weights = weights.astype(np.int32)
        if rows["truth"].ndim == 1:
            return read(classes.pooled, weights)
        if self.average == "micro":
            return read(classes.pooled, np.repeat(weights, classes.truth.shape[1], axis=1))
        if self.average is None:
            return None
        support, values = resamples.total(classes.truth == 1), np.array([read(own, weights) for own in classes.each]).T
        occurs = resamples.total(classes.truth != MISSING) > 0 if rows.facts["all count"] else support > 0
        shares = support if self.average == "weighted" else occurs
        values[(shares if self._needs_negatives else support) == 0] = 0
        return (shares * values).sum(axis=1) / shares.sum(axis=1)

    def sample_size(self, rows: Rows) -> SampleSize:
        return SampleSize(self._trials(rows), self._rare_class_loss(unweighted(rows)))

    def _rare_class_loss(self, rows: Rows) -> float:
        truth = rows["truth"].reshape(len(rows["truth"]), -1)
        positives, negatives = ((truth == side).sum(axis=0) for side in (1, 0))
        sizes = (np.minimum(positives, negatives) if self._needs_negatives else positives)[positives > 0]
        if self.average == "macro" and len(sizes):
            return float(unseen_share(sizes.min())) / len(sizes)
        return float(unseen_share(sizes.sum()))

    @staticmethod
    def _trials_of_class(positives: float, negatives: float) -> float:
        """Return how many trials one class's score is worth. For average precision, see Boyd, Eng and Page (2013)."""
        return positives

    def _trials(self, rows: Rows) -> Trials | None:
        truth = rows["truth"].reshape(len(rows["truth"]), -1)
        positives, negatives = class_sizes(rows, truth)
        if self.average == "micro" or truth.shape[1] == 1:
            count = max(self._trials_of_class(sum(positives), sum(negatives)), 1)
            return Trials(count, one_entry_each(rows) and not (rows.facts["all count"] and truth.shape[1] > 1))
        parts, weight = [], rows.entry_weight
        scaled = None if weight is None else scaled_weights(weight)
        for column, scores, *sizes in zip(truth.T, rows["scores"].T, positives, negatives, strict=True):
            share = total(column == 1, scaled) if self.average == "weighted" else 1
            with contextlib.suppress(Undefined):  # a class without a score has no trials
                parts.append((share, self._value(column.copy(), scores, weight), self._trials_of_class(*sizes)))
        return trials_of_average(*np.array(parts, np.float64).T, independent=one_entry_each(rows)) if parts else None


@dataclass(frozen=True, kw_only=True)
class AUROC(SweepMetric):
    """The area under the ROC curve: the chance that a positive scores above a negative, with ties counting half."""

    def _read(self, sweep: Sweep) -> Exact:
        return sweep.area()

    def score_resamples(self, resamples: Resamples) -> Any:
        return self._resampled(Ranked.area, resamples)

    def interval(self, rows: Rows, level: float) -> tuple[float, float] | None:
        if rows["truth"].ndim > 1 or not one_entry_each(rows):
            return None
        return area_interval(Sweep.of(rows["scores"], rows["truth"].view(bool), None), level)

    def paired_test(self, a: Rows, b: Rows, difference: float) -> Estimate | None:
        if a["truth"].ndim > 1 or b["truth"].ndim > 1 or not one_entry_each(a):
            return None
        # Two models may number the classes the other way round, and the area of either class is the same.
        scores = b["scores"] if np.array_equal(a["truth"], b["truth"]) else -b["scores"].astype(np.float64)
        return paired_areas(a["scores"], scores, a["truth"].view(bool), difference)

    def influences(self, rows: Rows) -> Array | None:
        if rows["truth"].ndim > 1 or rows.offsets is not None:
            return None
        return area_influences(rows["scores"], rows["truth"].view(bool))

    _trials_of_class = staticmethod(trials_of_area)


@dataclass(frozen=True, kw_only=True)
class AveragePrecision(SweepMetric):
    """The area under the precision-recall curve: the mean precision at the positives' scores, not interpolated."""

    _needs_negatives = False

    def _read(self, sweep: Sweep) -> Exact:
        return sweep.average_precision()

    def score_resamples(self, resamples: Resamples) -> Any:
        return self._resampled(Ranked.average_precision, resamples)


for _name, _kind in (("auroc", AUROC), ("average_precision", AveragePrecision)):
    register(**{_name: _kind(), f"{_name}_per_class": _kind(average=None)})
    register(**{f"{_name}_{average}": _kind(average=average) for average in ("macro", "weighted", "micro")})
