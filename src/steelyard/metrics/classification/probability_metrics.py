"""How good the probabilities are: cross-entropy, perplexity, Brier score, calibration error; and top-k accuracy."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from steelyard.arrays import Array
from steelyard.metrics.classification.base import ClassificationMetric
from steelyard.metrics.classification.classes import CLASS_COUNT
from steelyard.metrics.classification.probability_statistics import (
    Confidence,
    InTop,
    Loss,
    LossAndBytes,
    SquaredDistance,
    calibration_bins,
)
from steelyard.metrics.confidence import paired_proportions, wilson
from steelyard.metrics.evidence import Estimate, ExampleErrors, Plot, Scale, XYPlot
from steelyard.metrics.means import TOTAL_WEIGHT, MeanOverPositions, influences_on_mean, sums
from steelyard.metrics.protocol import Statistic, check_number, ratio
from steelyard.metrics.registry import register, register_numbered
from steelyard.metrics.resamples import Resamples, sums_by_key
from steelyard.metrics.sample_size import SampleSize, Trials, effective_size
from steelyard.record.exact import Exact, rounded, total
from steelyard.record.rows import Rows, Totals


class _OfMeanLoss(ClassificationMetric, MeanOverPositions):
    """A score that follows from the mean loss."""

    def _of_mean(self, loss: Exact) -> Exact:
        return loss

    def score(self, rows: Rows) -> Exact:
        return self._of_mean(super().score(rows))

    def score_resamples(self, resamples: Resamples) -> Array:
        return np.array(list(map(self._of_mean, super().score_resamples(resamples).tolist())))


@dataclass(frozen=True, kw_only=True)
class CrossEntropy(_OfMeanLoss):
    """The mean negative log-likelihood of the targets, in nats, from `logits`, `probs`, or losses given as `values`.

    With `tokens`, each of the `values` is the sum of that many losses. Nothing is clipped: a target of
    probability 0 makes it infinite.
    """

    statistic = Loss()
    bounds = (0, math.inf)

    def rows_of_windows(self, windows: Rows) -> Rows:
        return Rows({"sum": windows["loss"], "count": windows["tokens"]}, facts=windows.facts)

    def why_incomparable(self, a: Rows, b: Rows) -> str | None:
        if np.array_equal(a["count"], b["count"]):
            return None
        return "a and b count other tokens in the same examples, as two tokenizers do; judge bits_per_byte instead"

    def example_errors(self, rows: Rows) -> ExampleErrors:
        rows = self.condense(rows)
        return ExampleErrors("loss", rows["sum"] / rows["count"])


@dataclass(frozen=True, kw_only=True)
class Perplexity(CrossEntropy):
    """The exponential of the cross-entropy of all tokens. Shift logits and targets yourself, so that they line up."""

    bounds = (1, math.inf)

    def scale(self, rows: Rows) -> Scale:
        return Scale(self.bounds, logarithmic=True)

    def _of_mean(self, loss: Exact) -> float:
        try:
            return math.exp(rounded(loss))
        except OverflowError:
            return math.inf


@dataclass(frozen=True, kw_only=True)
class BitsPerByte(_OfMeanLoss):
    """The loss in bits, divided by the `bytes` of the text. Unlike perplexity, it is comparable across tokenizers."""

    statistic = LossAndBytes()
    bounds = (0, math.inf)

    def _of_mean(self, loss: Exact) -> float:
        return rounded(loss) / math.log(2)

    def rows_of_windows(self, windows: Rows) -> Rows:
        return Rows({"sum": windows["loss"], "count": windows["bytes"]}, facts=windows.facts)


@dataclass(frozen=True, kw_only=True)
class Brier(ClassificationMetric, MeanOverPositions):
    """The mean squared error of the probabilities. It is at most 1 for two classes, and at most 2 for more."""

    statistic = SquaredDistance()
    bounds = (0, 2)

    def scale(self, rows: Rows) -> Scale:
        return Scale(self.bounds if rows.facts.get(CLASS_COUNT, 2) > 2 else (0, 1))


@dataclass(frozen=True, kw_only=True)
class CalibrationError(ClassificationMetric):
    """The expected calibration error: the mean gap between confidence and observed frequency, in equal bins.

    With a class axis the confidence is the top class's; with one value a position, it is that of class 1. A bin
    includes its lower edge.
    """

    bins: int = 15
    greater_is_better = False
    folds = (calibration_bins,)
    bounds = (0, 1)

    def __post_init__(self) -> None:
        check_number(self, "bins", 1, 100_000, whole=True)

    @property
    def statistic(self) -> Statistic:
        return Confidence(self.bins)

    def score(self, rows: Rows) -> Exact:
        bins = rows.totals(calibration_bins).values()
        return ratio(sum(abs(b["confidence"] - b["right"]) for b in bins), sum(b[TOTAL_WEIGHT] for b in bins))

    def score_resamples(self, resamples: Resamples) -> Any:
        rows, weights = resamples.rows, resamples.weights
        bins, place = np.unique(rows["bin"], return_inverse=True)
        gaps = sums_by_key(place, len(bins), weights * (rows["confidence"] - rows["right"]))
        return np.abs(gaps).sum(axis=1) / weights.sum(axis=1)

    def plots(self, rows: Rows) -> list[Plot]:
        bins = [totals for _, totals in sorted(self.condense(rows).totals(calibration_bins).items())]
        x, y = (np.array([float(b[name] / b[TOTAL_WEIGHT]) for b in bins]) for name in ("confidence", "right"))
        style = {"diagonal": True, "markers": True, "unit_square": True}
        return [XYPlot("Calibration", "confidence", "frequency", {"": (x, y)}, **style)] if bins else []


def _single_positions(rows: Rows) -> Totals:
    return {"several": total(rows["count"] > 1)}


@dataclass(frozen=True)
class TopKAccuracy(MeanOverPositions):
    """The share of targets that are among the `k` classes with the highest scores. In a tie, the first class wins."""

    k: int = 5
    greater_is_better = True
    folds = (sums, _single_positions)
    bounds = (0, 1)
    target_kind = "classes"

    def __post_init__(self) -> None:
        check_number(self, "k", 1, whole=True)

    @property
    def default_name(self) -> str:
        return f"top_{self.k}_accuracy"

    @property
    def statistic(self) -> Statistic:
        return InTop(self.k)

    def interval(self, rows: Rows, level: float) -> tuple[float, float] | None:
        totals = rows.totals(sums)
        return None if rows.totals(_single_positions)["several"] else wilson(totals["sum"], totals["count"], level)

    def sample_size(self, rows: Rows) -> SampleSize:
        count = effective_size(rows, lambda own: own.totals(sums)["count"])
        return SampleSize(Trials(count, not rows.totals(_single_positions)["several"]), value_counts=rows["count"])

    def paired_test(self, a: Rows, b: Rows, difference: float) -> Estimate | None:
        return None if a["count"].max() > 1 else paired_proportions(a["sum"], b["sum"])

    def influences(self, rows: Rows) -> Array | None:
        return None if rows["count"].max() > 1 else influences_on_mean(rows, rows["sum"])


register(cross_entropy=CrossEntropy(), perplexity=Perplexity(), brier=Brier(), calibration_error=CalibrationError())
register(bits_per_byte=BitsPerByte())
register_numbered("top_{}_accuracy", TopKAccuracy)
