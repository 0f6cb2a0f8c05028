"""The result of choosing a threshold."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from steelyard.analysis.report import Report
from steelyard.analysis.run import FORMAT
from steelyard.metrics.protocol import Metric, options_of
from steelyard.metrics.registry import named
from steelyard.render.blocks import Document
from steelyard.render.layouts.thresholds import lay_out_threshold
from steelyard.render.text import Displayable
from steelyard.utils.strict_json import jsonable


@dataclass(frozen=True)
class LabelThreshold:
    """One label's threshold, its number of positive targets, and its precision and recall on held-out examples."""

    threshold: float
    positives: int
    precision: float
    recall: float


@dataclass(frozen=True, repr=False)
class ThresholdChoice(Displayable):
    """A threshold, and the scores to expect from it.

    Attributes:
        threshold: the lowest score that counts as class 1, as `threshold=` takes it; or a tuple with one a label.
        metric: the metric that was made best, with that threshold.
        at_least: the precision, recall or specificity that the threshold had to reach.
        held_out: the report on examples that had no part in choosing their threshold.
        in_sample: the report on the examples that it was chosen on, which flatters it.
        folds: the number of folds of the cross-fitting, or None if a second set was held out.
        labels: for a multilabel set, each label's threshold and scores, by its name.
    """

    threshold: float | tuple[float, ...]
    metric: Metric
    at_least: Mapping[str, float]
    held_out: Report
    in_sample: Report
    folds: int | None
    labels: Mapping[Any, LabelThreshold]
    warnings: Sequence[str] = ()

    def to_document(self) -> Document:
        """Return the layout that a terminal, `print` and a notebook show."""
        return lay_out_threshold(self)

    def to_json(self) -> dict[str, Any]:
        """Return what `--json` prints. An infinite threshold is None there, and `inf` in the text of `metric`."""
        found = {
            "format": FORMAT,
            "kind": "threshold",
            "threshold": self.threshold,
            "metric": self.metric_text,
            "at_least": self.at_least,
            "folds": self.folds,
            "held_out": self.held_out.to_json(),
            "in_sample": self.in_sample.to_json(),
            "labels": {name: vars(label) for name, label in self.labels.items()},
            "warnings": list(self.warnings),
        }
        return dict(jsonable(found))

    @property
    def metric_text(self) -> str:
        """The metric with its threshold, as `--metrics` and `Evaluator` take it, such as `f1(threshold=0.3)`."""
        name = self.metric.default_name
        implied = options_of(named(name))
        options = {key: value for key, value in options_of(self.metric).items() if implied.get(key, math.nan) != value}
        texts = (f"{key}={list(value) if isinstance(value, tuple) else value!r}" for key, value in options.items())
        return f"{name}({', '.join(texts)})"
