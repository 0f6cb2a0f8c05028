"""What metrics know of their own uncertainty: effective sample sizes, and intervals in closed form."""

from __future__ import annotations

import bisect
import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from steelyard.arrays import Array
from steelyard.metrics.classification.class_scores import Sweep
from steelyard.metrics.confidence import Trials, critical_value
from steelyard.metrics.protocol import Undefined
from steelyard.record.exact import Exact, quotient, rounded, total
from steelyard.record.rows import Rows

# DeLong's interval is too narrow with a small class, or with few of its examples ranked wrongly.
_DELONG_CLASS_SIZE, _DELONG_ERRORS = 30, 5


def one_entry_each(rows: Rows) -> bool:
    """Return whether no example has several entries."""
    return rows.offsets is None or bool(np.diff(rows.offsets).max(initial=0) <= 1)


def effective_sizes(rows: Rows, sizes: Callable[[Rows], Mapping[Any, Exact]]) -> dict[Any, float]:
    """Return Kish's effective sample size for each of the weighted counts that `sizes` makes of rows."""
    if rows.weight is None:
        return {key: rounded(size) for key, size in sizes(rows).items()}
    weight = np.ldexp(rows.weight.astype(np.float64), -math.frexp(rows.weight.max())[1])  # no square overflows
    sums, squares = (sizes(dataclasses.replace(rows, weight=own)) for own in (weight, weight * weight))
    return {key: rounded(quotient(size**2, squares[key])) if squares.get(key) else 0.0 for key, size in sums.items()}


def effective_size(rows: Rows, size: Callable[[Rows], Exact]) -> float:
    """Return Kish's effective sample size for one weighted count, and at least 1."""
    return max(effective_sizes(rows, lambda own: {None: size(own)})[None], 1.0)


def trials_of_average(parts: Iterable[tuple[Exact, Exact, float]], *, independent: bool) -> Trials:
    """Return the trials behind a weighted mean of proportions, from each one's weight, score and effective size.

    A rare class decides them: the mean recall of 5 positives and 495 negatives is worth 20.

    >>> round(trials_of_average([(1, 0.8, 5), (1, 0.9, 495)], independent=True).count)
    20
    """
    parts = list(parts)
    whole = sum(weight for weight, _, _ in parts)
    classes = tuple((rounded(quotient(weight, whole)), rounded(score), max(size, 1)) for weight, score, size in parts)
    return Trials(1 / math.fsum(share**2 / size for share, _, size in classes), independent, classes)


def share_of(above: Exact, below: Exact) -> Exact:
    """Return a class's score as an average counts it, with 0/0 as 0."""
    return quotient(above, below) if below else 0


def trials_of_flags(rows: Rows, values: Array, counted: Array | None = None) -> Trials | None:
    """Return the trials behind a mean of these values, if each is 0 or 1. `counted` marks the entries in the mean."""
    if not ((values == 0) | (values == 1)).all():
        return None
    counts = np.ones(len(values), np.int8) if counted is None else counted
    return Trials(effective_size(rows, lambda own: total(counts, own.entry_weight)), one_entry_each(rows))


def size_of_f_score(hit: Exact, true: Exact, predicted: Exact) -> Exact:
    """Return the number of trials whose proportion varies as much as the F1 score of these counts."""
    return quotient((true + predicted) ** 2, 2 * (true + predicted - hit)) if true + predicted else 0


def class_sizes(rows: Rows, truth: Array) -> tuple[list[float], list[float]]:
    """Return the effective numbers of positives and of negatives in each column of `truth`."""

    def sizes(side: int, own: Rows) -> dict[int, Exact]:
        return {at: total(column == side, own.entry_weight) for at, column in enumerate(truth.T)}

    positives, negatives = (list(effective_sizes(rows, partial(sizes, side)).values()) for side in (1, 0))
    return positives, negatives


def size_of_area(positives: float, negatives: float) -> float:
    """Return the number of trials whose proportion varies as the Mann-Whitney statistic does at chance."""
    return 3 * positives * negatives / (positives + negatives + 1)


def area_interval(sweep: Sweep, level: float) -> tuple[float, float]:
    """Return DeLong's interval for the area under a ROC curve, widened to Wilson's where it would be too narrow."""
    sizes = len(sweep.positives), len(sweep.negatives)
    if min(sizes) < 2:
        raise Undefined("a class has only one example")
    area, reach = rounded(sweep.area()), critical_value(level) * math.sqrt(sweep.area_variance())
    low, high = max(area - reach, 0.0), min(area + reach, 1.0)
    if reach and min(sizes) >= _DELONG_CLASS_SIZE and min(sizes) * min(area, 1 - area) >= _DELONG_ERRORS:
        return low, high
    lower, higher = Trials(size_of_area(*sizes), independent=True).interval(area, level)
    return min(low, lower), max(high, higher)


def quantile_interval(values: Array, q: float, level: float) -> tuple[float, float]:
    """Return the distribution-free interval for a quantile: two order statistics, chosen by the binomial law."""
    from scipy.special import bdtr

    size, tail = len(values), (1 - level) / 2

    def outside(share: float) -> int:
        """Return how many values lie beyond the end that has this share of the distribution beyond it, less one."""
        return bisect.bisect_right(range(size), tail, key=lambda count: float(bdtr(count, size, share))) - 1

    below, above = outside(q), outside(1 - q)
    if min(below, above) < 0:
        needed = math.ceil(math.log(tail) / math.log1p(-min(q, 1 - q)))
        raise Undefined(f"this quantile may lie beyond all {size:,} values; it takes {needed:,}")
    ends = [below, size - 1 - above]
    low, high = np.partition(values, ends)[ends].tolist()
    return float(low) + 0.0, float(high) + 0.0
