"""What is kept of the probabilities at each position: a loss, a distance, a confidence or a place."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from steelyard.arrays import Array
from steelyard.errors import InputError, option
from steelyard.inputs.batch import Batch, Positions
from steelyard.metrics.classification import softmax_kernels as kernels
from steelyard.metrics.classification.outputs import ClassOutputs
from steelyard.metrics.dtypes import narrow
from steelyard.metrics.means import TOTAL_WEIGHT, summed
from steelyard.metrics.protocol import Statistic
from steelyard.record.exact import totals_by
from steelyard.record.rows import Rows, Totals, offsets_of


def _read(batch: Batch) -> ClassOutputs:
    outputs = ClassOutputs.read(batch, "logits", "probs").with_class_ids()
    outputs.check_sums()
    return outputs


def _given_losses(batch: Batch) -> Rows:
    """Return losses that the caller worked out: one a position, or each the sum over a number of `tokens`."""
    # A target of text beside sums of tokens is another metric's, and may hold several references an example.
    by_target = "target" in batch and not ("tokens" in batch and batch["target"].dtype.kind == "O")
    positions = batch.positions("target", "values", ignore=True) if by_target else batch.positions("values")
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
    continuous = True
    reductions = ("own", "rest", "sum")

    def measure(self, batch: Batch) -> Rows:
        if "values" in batch and "logits" not in batch and "probs" not in batch:
            return _given_losses(batch)
        if "tokens" in batch:
            raise InputError(
                f"{option('tokens')} counts the losses summed in {option('values')}, and goes with nothing else"
            )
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


@dataclass(frozen=True)
class LossAndBytes(Statistic):
    """The `sum` of an example's negative log-likelihoods, and as `count`, the `bytes` of the text that they cover."""

    fields = ("tokens", "bytes")
    continuous = True
    reductions = Loss.reductions

    def measure(self, batch: Batch) -> Rows:
        losses, examples = Loss().measure(batch), Positions(batch, (batch.size,), None)
        sizes = _counts(examples, "bytes").astype(np.int64)
        return Rows({"sum": losses["sum"], "count": losses.spread(sizes)}, losses.offsets)


@dataclass(frozen=True)
class SquaredDistance(Statistic):
    """The `sum` of an example's squared distances between probabilities and target, and their `count`."""

    continuous = True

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


@dataclass(frozen=True)
class Confidence(Statistic):
    """At each position the `confidence`, whether the event that it is about came true (`right`), and its `bin`."""

    bins: int = 15
    continuous = True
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
    """Return for each bin its total weight, and the totals of `confidence` and `right`."""
    weight, place = rows.entry_weight, rows["bin"]
    size = int(place.max(initial=0)) + 1
    parts = {TOTAL_WEIGHT: totals_by(place, size, weight)}
    for name in ("confidence", "right"):
        parts[name] = totals_by(place, size, rows[name], weight)
    return {at: {name: part[at] for name, part in parts.items()} for at in range(size) if parts[TOTAL_WEIGHT][at]}


@dataclass(frozen=True)
class InTop(Statistic):
    """How many of an example's targets are among the `k` highest classes (`sum`), and its `count` of targets."""

    k: int
    reductions = ("place",)

    def measure(self, batch: Batch) -> Rows:
        outputs = ClassOutputs.read(batch, "logits", "probs", "scores")
        if not outputs.width:
            raise InputError(f"needs a value for each class on the last axis of {outputs.kind}")
        (place,) = outputs.summary("place")
        return summed(outputs.positions, (place < self.k).astype(np.float64))
