"""The metrics of other tools' logs.

A log may hold one metric several times, as for each filter. So each of these keeps its rows under its `name`, and takes
its direction from the log.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from steelyard.inputs.batch import Batch
from steelyard.metrics.classification.mcc_kappa import MCC
from steelyard.metrics.classification.per_class_metrics import F1
from steelyard.metrics.classification.probability_metrics import BitsPerByte, Perplexity
from steelyard.metrics.evidence import ExampleErrors, Predictions
from steelyard.metrics.grades import MeanGrade, is_right_or_wrong
from steelyard.metrics.protocol import Metric, Statistic
from steelyard.metrics.registry import register_unnamed
from steelyard.metrics.text.metrics import BLEU, ChrF
from steelyard.record.rows import Rows


@dataclass(frozen=True)
class Named(Statistic):
    """Another statistic, under a key of its own."""

    inner: Statistic
    name: str

    @property
    def fields(self) -> tuple[str, ...]:
        return self.inner.fields

    @property
    def key(self) -> str:
        return f"{self.inner.key} of {self.name!r}"

    def measure(self, batch: Batch) -> Rows:
        return self.inner.measure(batch)


class NamedContinuous(Named):
    """The same, for a statistic that is continuous."""

    continuous = True


@dataclass(frozen=True, kw_only=True)
class Logged(Metric):
    """What turns the next base class, which is a metric, into one of a log."""

    name: str = ""
    greater_is_better: bool | None = None

    @property
    def statistic(self) -> Statistic:
        inner: Statistic = super().statistic  # type: ignore[safe-super]
        return (NamedContinuous if inner.continuous else Named)(inner, self.name)


@dataclass(frozen=True, kw_only=True)
class LoggedMean(Logged, MeanGrade):  # type: ignore[misc]  # `Logged` wraps the statistic, whose type then differs.
    """The mean of the samples' scores."""

    def predictions(self, rows: Rows) -> Predictions | None:
        """Return whether each example is right, as a row of one label, so that the log's answers are shown for it."""
        if not (self.greater_is_better and is_right_or_wrong(rows)):
            return None
        right = (rows["value"] == 1)[:, None]
        return Predictions(right, np.ones_like(right))

    def example_errors(self, rows: Rows) -> ExampleErrors:
        # As whole numbers, right and wrong get no histogram.
        sizes = rows["value"].astype(np.int8) if is_right_or_wrong(rows) else rows["value"]
        return ExampleErrors(self.name, sizes, are_scores=True)


@dataclass(frozen=True, kw_only=True)
class LoggedPerplexity(Logged, Perplexity):  # type: ignore[misc]
    """Perplexity by document, word or byte."""


@dataclass(frozen=True, kw_only=True)
class LoggedBitsPerByte(Logged, BitsPerByte):  # type: ignore[misc]
    """Bits per byte."""


@dataclass(frozen=True, kw_only=True)
class LoggedF1(Logged, F1):
    """The F1 of class 1."""


@dataclass(frozen=True, kw_only=True)
class LoggedMCC(Logged, MCC):
    """Matthews' correlation coefficient."""


@dataclass(frozen=True, kw_only=True)
class LoggedBLEU(Logged, BLEU):
    """Corpus BLEU."""


@dataclass(frozen=True, kw_only=True)
class LoggedChrF(Logged, ChrF):
    """Corpus chrF."""


register_unnamed(LoggedMean, LoggedPerplexity, LoggedBitsPerByte, LoggedF1, LoggedMCC, LoggedBLEU, LoggedChrF)
