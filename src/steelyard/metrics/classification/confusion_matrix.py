"""The confusion matrix, and its plot."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from steelyard.arrays import Array
from steelyard.metrics.classification.classes import class_name
from steelyard.metrics.classification.label_metrics import LabelMetric
from steelyard.metrics.classification.label_statistics import (
    class_counts,
    classes_of,
    counts_by_class,
    is_multilabel,
    pair_counts,
)
from steelyard.metrics.counts import Counts
from steelyard.metrics.evidence import MatrixPlot, Plot, TablePlot
from steelyard.metrics.protocol import Undefined
from steelyard.metrics.registry import register
from steelyard.record.exact import Exact, rounded
from steelyard.record.rows import Rows

_MOST_IN_MATRIX, _MOST_CONFUSIONS = 30, 15


@dataclass(frozen=True, kw_only=True)
class ConfusionMatrix(LabelMetric):
    """A matrix of counts, with a row for each target class and a column for each predicted class.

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


register(confusion_matrix=ConfusionMatrix())
