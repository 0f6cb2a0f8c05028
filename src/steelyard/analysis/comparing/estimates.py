"""Paired intervals and tests in closed form: Tango and McNemar for proportions, and DeLong for AUROC."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from steelyard.arrays import Array
from steelyard.metrics.classification.classes import MISSING
from steelyard.metrics.classification.curves import AUROC
from steelyard.metrics.classification.label_statistics import agreement, is_multilabel
from steelyard.metrics.classification.labels import Accuracy
from steelyard.metrics.classification.probabilities import TopKAccuracy
from steelyard.metrics.confidence import critical_value, wilson
from steelyard.metrics.evidence import Estimate, Interval
from steelyard.metrics.protocol import Metric
from steelyard.record.rows import Rows

LEVEL = 0.95
Z = critical_value(LEVEL)


def unknown(method: str, units: int) -> Estimate:
    """The estimate of a method that has nothing to say."""
    return Estimate(method, (math.nan, math.nan), math.nan, lambda _: (math.nan, math.nan), units)


def _tango_low(gains: float, losses: float, count: float, z: float) -> float:
    def rejects(difference: float) -> bool:
        linear = (2 * count - gains + losses) * difference - gains - losses
        under_root = linear**2 + 8 * count * losses * difference * (1 - difference)
        loss_rate = (math.sqrt(max(under_root, 0.0)) - linear) / (4 * count)  # the likeliest, given the difference
        variance = count * (2 * loss_rate + difference * (1 - difference))
        return gains - losses - count * difference > z * math.sqrt(max(variance, 0.0))

    low, high = -1.0, (gains - losses) / count
    for _ in range(100):
        middle = (low + high) / 2
        if middle in (low, high):
            break
        low, high = (middle, high) if rejects(middle) else (low, middle)
    return low


def tango(gains: float, losses: float, count: float, z: float = Z) -> Interval:
    """Tango's score interval (1998) for a difference of paired proportions. It has width even with no disagreement.

    >>> [round(end, 3) for end in tango(0, 0, 20)]
    [-0.161, 0.161]
    """
    return _tango_low(gains, losses, count, z), -_tango_low(losses, gains, count, z)


def mcnemar(gains: int, losses: int) -> float:
    """The exact two-sided p-value that a gain and a loss are equally likely."""
    from scipy.special import betainc

    fewer, more = sorted((gains, losses))
    return 1.0 if more - fewer <= 1 else min(1.0, 2 * float(betainc(more, fewer + 1, 0.5)))


def _of_hits(a: Array, b: Array) -> Estimate:
    gains, losses, count = int((b & ~a).sum()), int((a & ~b).sum()), len(a)

    def grown(times: float) -> Interval:
        return tango(gains * times, losses * times, count * times)

    return Estimate("Tango, exact McNemar", grown(1), mcnemar(gains, losses), grown, count)


def of_share(hits: int, count: int) -> Estimate:
    """Wilson's interval for a share of the examples. There is nothing to test."""

    def grown(times: float) -> Interval:
        return wilson(round(hits * times), round(count * times), LEVEL)

    return Estimate("Wilson", grown(1), math.nan, grown, count)


def _right(rows: Rows) -> Array:
    same: Array = rows["target"] == rows["pred"]
    return same[(rows["target"] != MISSING).any(axis=1)].min(axis=1) if is_multilabel(rows) else same


def _accuracy(a: Rows, b: Rows, difference: float) -> Estimate | None:
    return None if a.totals(agreement)["several"] else _of_hits(_right(a), _right(b))


def _top_k(a: Rows, b: Rows, difference: float) -> Estimate | None:
    return None if a["count"].max() > 1 else _of_hits(a["sum"] > 0, b["sum"] > 0)


def _placements(scores: Array, positive: Array) -> tuple[Array, Array]:
    """The share of the negatives that each positive beats, and of the positives that beat each negative."""
    values, place = np.unique(scores, return_inverse=True)
    sides = place[positive], place[~positive]
    hits, misses = (np.bincount(side, minlength=len(values)) for side in sides)
    beaten, beating = np.cumsum(misses) - misses / 2, len(sides[0]) - np.cumsum(hits) + hits / 2
    return beaten[sides[0]] / len(sides[1]), beating[sides[1]] / len(sides[0])


def _delong(a: Rows, b: Rows, difference: float) -> Estimate | None:
    if a["truth"].ndim > 1 or b["truth"].ndim > 1 or (a.offsets is not None and np.diff(a.offsets).max() > 1):
        return None
    positive = a["truth"].view(bool)
    # Two models may number the classes the other way round, and the area of either class is the same.
    scores = b["scores"] if np.array_equal(a["truth"], b["truth"]) else -b["scores"].astype(np.float64)
    if min(positive.sum(), (~positive).sum()) < 2:
        return unknown("DeLong", len(positive))
    moves = [
        new - old for old, new in zip(_placements(a["scores"], positive), _placements(scores, positive), strict=True)
    ]
    error = math.sqrt(sum(move.var(ddof=1) / len(move) for move in moves))
    if error < 1e-15:
        error, p = 0.0, 1.0 if difference == 0 else math.nan
    else:
        p = math.erfc(abs(difference) / error / math.sqrt(2))

    def grown(times: float) -> Interval:
        reach = Z * error / math.sqrt(times)
        return max(difference - reach, -1.0), min(difference + reach, 1.0)

    return Estimate("DeLong", grown(1), p, grown, len(positive), spread=error > 0)


_CLOSED: dict[Any, Callable[[Rows, Rows, float], Estimate | None]] = {
    Accuracy: _accuracy,
    TopKAccuracy: _top_k,
    AUROC: _delong,
}


def closed_form(metric: Metric, a: Rows, b: Rows, difference: float) -> Estimate | None:
    """The metric's own paired test, if it has one and the examples are independent and unweighted."""
    method = _CLOSED.get(type(metric))
    return None if method is None or a.weight is not None or a.cluster is not None else method(a, b, difference)


def holm(values: list[float]) -> list[float]:
    """The p-values corrected for their number, by Holm's steps. NaN stays NaN, and is not counted.

    >>> holm([0.01, 0.04, 0.02])
    [0.03, 0.04, 0.04]
    """
    order = sorted((at for at, value in enumerate(values) if not math.isnan(value)), key=values.__getitem__)
    corrected, floor = list(values), 0.0
    for step, at in enumerate(order):
        corrected[at] = floor = max(floor, min(1.0, (len(order) - step) * values[at]))
    return corrected
