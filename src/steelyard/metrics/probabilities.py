"""How good the probabilities are: cross-entropy, perplexity, Brier score, calibration error; and top-k accuracy."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from steelyard.arrays import Array
from steelyard.core.batch import Batch, Positions
from steelyard.core.exact import Exact, rounded, total, totals_by
from steelyard.core.protocol import Metric, Statistic, ratio
from steelyard.core.rows import Rows, Totals, offsets_of
from steelyard.errors import InputError
from steelyard.metrics import softmax_kernels as kernels
from steelyard.metrics.classes import Outputs, narrow
from steelyard.metrics.means import MeanOverPositions, summed, sums
from steelyard.metrics.proportions import wilson
from steelyard.metrics.registry import check_number, register, register_numbered


def _read(batch: Batch) -> Outputs:
    outputs = Outputs.read(batch, "logits", "probs").with_class_ids()
    outputs.check_sums()
    return outputs


def _given_losses(batch: Batch) -> Rows:
    """Losses that the caller worked out: one a position, or each the sum over a number of `tokens`."""
    positions = batch.positions("target", "values", ignore=True) if "target" in batch else batch.positions("values")
    rows = summed(positions, positions.numbers("values").astype(np.float64))
    if "tokens" not in batch:
        return rows
    counts = summed(positions, _counts(positions, "tokens"))["sum"].astype(np.int64)
    some = np.ones(len(rows), bool) if rows.offsets is None else np.diff(rows.offsets) > 0
    some[some] = counts > 0
    columns = {"sum": rows["sum"][counts > 0], "count": narrow(counts[counts > 0])}
    return Rows(columns, None if some.all() else offsets_of(some))


def _counts(positions: Positions, name: str) -> Array:
    counts = positions.numbers(name, finite=True).astype(np.float64)
    positions.flag((counts < 0) | (counts % 1 != 0), lambda at, who: f"{name} of {who} is {counts[at]:g}, not a count")
    return counts


@dataclass(frozen=True)
class Loss(Statistic):
    """The `sum` of an example's negative log-likelihoods, and their `count`."""

    fields = ("tokens",)
    reductions = ("own", "rest", "sum")

    def measure(self, batch: Batch) -> Rows:
        if "values" in batch and "logits" not in batch and "probs" not in batch:
            return _given_losses(batch)
        if "tokens" in batch:
            raise InputError("tokens= counts the losses summed in values=, and goes with nothing else")
        outputs = _read(batch)
        if outputs.width and outputs.kind == "logits":
            largest, own, rest = outputs.summary("largest", "own", "rest")
            losses = (largest - own) + kernels.log1p(rest)
        elif outputs.width:
            losses = -kernels.log(*outputs.summary("own"))
        elif outputs.kind == "logits":
            losses = kernels.softplus(outputs.single() * (1.0 - 2 * outputs.target.astype(np.float64)))
        else:
            probs = outputs.single().astype(np.float64)
            losses = -np.where(outputs.target == 1, kernels.log(probs), kernels.log1p(-probs))
        return summed(outputs.positions, losses)


@dataclass(frozen=True, kw_only=True)
class CrossEntropy(MeanOverPositions):
    """The mean negative log-likelihood of the targets, in nats, from `logits`, `probs`, or losses given as `values`.

    With `tokens`, each of the `values` is the sum of that many losses. Nothing is clipped: a target of
    probability 0 makes it infinite.
    """

    statistic = Loss()


@dataclass(frozen=True, kw_only=True)
class Perplexity(CrossEntropy):
    """e to the cross-entropy, over all tokens of the set. Shift logits and targets yourself, so that they line up."""

    def score(self, rows: Rows) -> float:
        try:
            return math.exp(rounded(super().score(rows)))
        except OverflowError:
            return math.inf


@dataclass(frozen=True)
class LossAndBytes(Statistic):
    """The `sum` of an example's negative log-likelihoods, and as `count`, the `bytes` of the text that they cover."""

    fields = ("tokens", "bytes")
    reductions = Loss.reductions

    def measure(self, batch: Batch) -> Rows:
        losses, examples = Loss().measure(batch), Positions(batch, (batch.size,), None)
        sizes = _counts(examples, "bytes").astype(np.int64)
        return Rows({"sum": losses["sum"], "count": losses.spread(sizes)}, losses.offsets)


@dataclass(frozen=True, kw_only=True)
class BitsPerByte(MeanOverPositions):
    """The loss in bits over the `bytes` of each example's text. Unlike perplexity, it compares across tokenizers."""

    statistic = LossAndBytes()

    def score(self, rows: Rows) -> float:
        return rounded(super().score(rows)) / math.log(2)


@dataclass(frozen=True)
class SquaredDistance(Statistic):
    """The `sum` of an example's squared distances between probabilities and target, and their `count`."""

    def measure(self, batch: Batch) -> Rows:
        outputs = _read(batch)
        softmax = outputs.kind == "logits"
        if outputs.width:

            def distances(block: Array, target: Array, top: Array) -> Array:
                rests = kernels.rest_of_rows(block, top) if softmax else None
                return kernels.squared_distances(block, target.astype(np.int64), top, rests)

            return summed(outputs.positions, outputs.reduce(distances) / (2 if outputs.width == 2 else 1))
        values, target = outputs.single().astype(np.float64), outputs.target
        gaps = kernels.sigmoid(np.where(target == 1, -values, values)) if softmax else values - target
        return summed(outputs.positions, gaps * gaps)


@dataclass(frozen=True, kw_only=True)
class Brier(MeanOverPositions):
    """The mean squared distance of the probabilities from the target: up to 1 for two classes, and up to 2 for more."""

    statistic = SquaredDistance()


@dataclass(frozen=True)
class Confidence(Statistic):
    """At each position the `confidence`, whether the event that it is about came true (`right`), and its `bin`."""

    bins: int = 15
    reductions = ("rest", "sum")

    def measure(self, batch: Batch) -> Rows:
        outputs = _read(batch)
        softmax = outputs.kind == "logits"
        if outputs.width:
            top, measured = outputs.summary("top", "rest" if softmax else "largest")
            confidence, right = 1 / (1 + measured) if softmax else measured, top == outputs.target
        else:
            confidence, right = outputs.single().astype(np.float64), outputs.target
            confidence = kernels.sigmoid(confidence) if softmax else confidence
        place = narrow(np.minimum(confidence * self.bins, self.bins - 1).astype(np.int64))
        return outputs.positions.rows(confidence=confidence, right=right.astype(np.int8), bin=place)


def calibration_bins(rows: Rows) -> Totals:
    """For each bin, its `mass`, and the totals of `confidence` and `right`."""
    weight, place = rows.entry_weight, rows["bin"]
    size = int(place.max(initial=0)) + 1
    parts = {"mass": totals_by(place, size, weight)}
    for name in ("confidence", "right"):
        parts[name] = totals_by(place, size, rows[name] if weight is None else rows[name] * weight)
    return {at: {name: part[at] for name, part in parts.items()} for at in range(size) if parts["mass"][at]}


@dataclass(frozen=True, kw_only=True)
class CalibrationError(Metric):
    """The mean gap between confidence and frequency, over `bins` equal bins that include their lower edge.

    With a class axis the confidence is the top class's; with one value a position, it is that of class 1.
    """

    bins: int = 15
    greater_is_better = False
    folds = (calibration_bins,)

    def __post_init__(self) -> None:
        check_number(self, "bins", 1, 100_000, whole=True)

    @property
    def statistic(self) -> Statistic:
        return Confidence(self.bins)

    def score(self, rows: Rows) -> Exact:
        bins = rows.totals(calibration_bins).values()
        return ratio(sum(abs(b["confidence"] - b["right"]) for b in bins), sum(b["mass"] for b in bins))


@dataclass(frozen=True)
class InTop(Statistic):
    """How many of an example's targets are among the `k` highest classes (`sum`), and its `count` of targets."""

    k: int
    reductions = ("place",)

    def measure(self, batch: Batch) -> Rows:
        outputs = Outputs.read(batch, "logits", "probs", "scores")
        if not outputs.width:
            raise InputError(f"needs a value for each class on the last axis of {outputs.kind}")
        (place,) = outputs.summary("place")
        return summed(outputs.positions, (place < self.k).astype(np.float64))


def _single_positions(rows: Rows) -> Totals:
    return {"several": total(rows["count"] > 1)}


@dataclass(frozen=True)
class TopKAccuracy(MeanOverPositions):
    """The share of targets among the `k` highest classes. Of equal scores the first class wins, as for accuracy."""

    k: int = 5
    greater_is_better = True
    folds = (sums, _single_positions)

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


register(cross_entropy=CrossEntropy(), perplexity=Perplexity(), brier=Brier(), calibration_error=CalibrationError())
register(bits_per_byte=BitsPerByte())
register_numbered("top_{}_accuracy", TopKAccuracy)
