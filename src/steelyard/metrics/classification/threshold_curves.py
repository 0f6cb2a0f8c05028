"""The ROC curve, and the curve of precision and recall."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from steelyard.arrays import Array
from steelyard.metrics.classification.classes import CLASS_COUNT
from steelyard.metrics.classification.softmax_kernels import sigmoid
from steelyard.metrics.classification.sweep_metrics import SweepMetric
from steelyard.metrics.classification.sweep_statistics import KIND, Sweep
from steelyard.metrics.evidence import SIDE_BY_SIDE, Plot, XYPlot
from steelyard.metrics.protocol import check_choice
from steelyard.metrics.registry import register
from steelyard.metrics.sum_kernels import running
from steelyard.record.rows import Rows

_MOST_CURVES = 10  # more classes than this are pooled into one curve
_MOST_PLOTTED = 2e7  # class scores; beyond that, sorting them for a plot takes too long


@dataclass(frozen=True, kw_only=True)
class Curve(SweepMetric):
    """A dict of arrays, or such a dict for each class.

    Its `thresholds` are scores as they were given, and log-odds for logits. Its `decision_thresholds` are the same
    points as the `threshold=` of a metric of labels takes them.
    """

    def __post_init__(self) -> None:
        check_choice(self, "average", ("macro", "micro", None))

    def score(self, rows: Rows) -> Any:
        each = rows["truth"].ndim > 1 and self.average == "macro"
        found = SweepMetric.score(dataclasses.replace(self, average=None) if each else self, rows)
        for curve in found.values() if rows["truth"].ndim > 1 and self.average != "micro" else [found]:
            if isinstance(curve, dict):
                curve["decision_thresholds"] = _decision_thresholds(curve["thresholds"], rows)
        return found

    def _lines(self, rows: Rows, x: str, y: str) -> dict[Any, tuple[Array, Array]]:
        """Return the curves to plot: one for each of a few classes, or else one in all, under the label ""."""
        classes = rows.facts.get(CLASS_COUNT, 2)
        if classes > 2 and classes * len(rows) > _MOST_PLOTTED:
            return {}
        rows = self.condense(rows)
        if rows["truth"].ndim == 1:
            curves = {"": self.score(rows)}
        elif self.average == "micro" or SIDE_BY_SIDE in rows.facts or rows["truth"].shape[1] > _MOST_CURVES:
            curves = {"": dataclasses.replace(self, average="micro").score(rows)}
        else:
            curves = self.score(rows)
        return {label: (curve[x], curve[y]) for label, curve in curves.items() if isinstance(curve, dict)}


def _decision_thresholds(thresholds: Array, rows: Rows) -> Array:
    """Return for each point of a curve the `threshold=` that decides the same labels."""
    of_class_zero = rows.facts["of class 0"]
    if of_class_zero is not None:
        thresholds = -thresholds if of_class_zero == "negated" else 1 - thresholds
    limits = thresholds.copy()
    if rows.facts[KIND] == "logits":
        limits = np.where(np.isfinite(thresholds) | (thresholds < 0), sigmoid(thresholds), np.inf)
    if of_class_zero is None:
        return limits
    # Class 0 is what stays below the threshold, which must then lie between this point's score and the next one.
    order = np.argsort(limits, kind="stable")
    rising = limits[order]
    limits[order] = np.append((rising[:-1] + rising[1:]) / 2, np.inf)
    return np.where(thresholds == -np.inf, 0, limits)


@dataclass(frozen=True, kw_only=True)
class ROCCurve(Curve):
    """The ROC curve, as `fpr` and `tpr` at each of its `thresholds`. It starts at (0, 0)."""

    default_name = "roc_curve"

    def _read(self, sweep: Sweep) -> dict[str, Array]:
        thresholds, positives, negatives = sweep.steps
        found, false = np.append(0, running(positives)), np.append(0, running(negatives))
        return {"fpr": false / false[-1], "tpr": found / found[-1], "thresholds": np.append(np.inf, thresholds) + 0.0}

    def plots(self, rows: Rows) -> list[Plot]:
        lines, axes = self._lines(rows, "fpr", "tpr"), ("false positive rate", "true positive rate")
        return [XYPlot("ROC curve", *axes, lines, diagonal=True, unit_square=True)] if lines else []


@dataclass(frozen=True, kw_only=True)
class PRCurve(Curve):
    """The precision-recall curve, as `precision` and `recall` at rising `thresholds`. It ends with (1, 0)."""

    default_name = "pr_curve"
    _needs_negatives = False

    def _read(self, sweep: Sweep) -> dict[str, Array]:
        thresholds, positives, negatives = sweep.steps
        found = running(positives)
        return {
            "precision": np.append(1, found / (found + running(negatives)))[::-1],
            "recall": np.append(0, found / found[-1])[::-1],
            "thresholds": thresholds[::-1].astype(np.float64) + 0.0,
        }

    def plots(self, rows: Rows) -> list[Plot]:
        lines = self._lines(rows, "recall", "precision")
        return [XYPlot("Precision and recall", "recall", "precision", lines, unit_square=True)] if lines else []


register(roc_curve=ROCCurve(), pr_curve=PRCurve())
