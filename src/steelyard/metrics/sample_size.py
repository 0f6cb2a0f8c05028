"""How much data a score rests on, and how far errors that are too rare to show in a set could move it."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from steelyard.arrays import Array
from steelyard.metrics.confidence import wilson
from steelyard.metrics.evidence import Interval
from steelyard.record.exact import Exact, quotient, rounded, total
from steelyard.record.rows import Rows

RISK = 0.05
"""How often a candidate whose loss is as large as the margin may pass."""
_NEXT_TO_NONE = 1e-9  # so few draws miss every example

Size = TypeVar("Size", float, Array)


@dataclass(frozen=True)
class Trials:
    """How many right-or-wrong trials a score is worth, seen as a share of the way between its bounds.

    A bootstrap knows only of errors that occurred: five positives that were all found look certain. Wilson's interval
    at this effective sample size allows for the errors that did not occur.

    Attributes:
        independent: whether each trial is an example of its own, and not one of several positions in an example.
        classes: for an average over classes, each one's share of it, its score and its number of trials.
    """

    count: float
    independent: bool
    classes: tuple[tuple[float, float, float], ...] = ()

    def interval(self, value: float, level: float, bounds: Interval = (0, 1)) -> Interval:
        """Return Wilson's interval around the score, widened to Zou and Donner's MOVER of the classes' intervals."""
        lowest, span = bounds[0], bounds[1] - bounds[0]
        low, high = wilson(min(max((value - lowest) / span, 0), 1) * self.count, self.count, level)
        ends = [(share, score, wilson(score * size, size, level)) for share, score, size in self.classes]
        down = math.sqrt(math.fsum((share * (score - own[0])) ** 2 for share, score, own in ends))
        up = math.sqrt(math.fsum((share * (own[1] - score)) ** 2 for share, score, own in ends))
        return min(lowest + span * low, value - down), max(lowest + span * high, value + up)

    @property
    def widening(self) -> float:
        """How many times as much the score varies between sets as between resamples, which often lack a tiny class.

        A class of n trials adds 1 / (n + 1) to its part of the variance. That figure was chosen by simulation.
        """
        parts = [(share**2 / size, size) for share, _, size in self.classes]
        added = math.fsum(variance / (size + 1) for variance, size in parts)
        return math.sqrt(1 + added * self.count)


@dataclass(frozen=True)
class SampleSize:
    """What a metric knows of the amount of data behind its score, beyond the number of examples.

    Attributes:
        trials: for a score that behaves like a proportion, the trials that it is worth. They widen its interval.
        rare_class_loss: how far errors could move the score that a class has too few examples to show. A verdict
            allows for that much.
        value_counts: how many scored values, such as tokens, each entry stands for; None for one each.
        depends_on_size: whether smaller sets score higher or lower on average, as for COCO's AP. Its interval is then
            for the mean score of sets of this size, and takes only its spread from the resamples. An average over
            classes need not say so, since its `trials` do.
    """

    trials: Trials | None = None
    rare_class_loss: float = 0.0
    value_counts: Array | None = None
    depends_on_size: bool = False

    @property
    def widening(self) -> float | None:
        """What to multiply the spread of the resamples by, once they are centred; None if they are to stay as they are.

        Every average over classes depends on the size of the set. Each class's ratio has a small bias, and more
        classes shrink the noise but not that bias. Resamples misjudge it in a set that was balanced.
        """
        if self.trials is not None and self.trials.classes:
            return self.trials.widening
        return 1.0 if self.depends_on_size else None


def one_entry_each(rows: Rows) -> bool:
    """Return whether no example has several entries."""
    return rows.offsets is None or bool(np.diff(rows.offsets).max(initial=0) <= 1)


def unweighted(rows: Rows) -> Rows:
    """Return the examples whose weight is not zero, each counting once."""
    return rows if rows.weight is None else dataclasses.replace(rows.take(np.flatnonzero(rows.weight)), weight=None)


def scaled_weights(weight: Array) -> Array:
    """Return the weights times a power of two that brings them below 1, so that no sum or square overflows."""
    return np.ldexp(weight.astype(np.float64), -math.frexp(weight.max(initial=0))[1])


def effective_count(sizes: Array, copies: Array | int = 1) -> float:
    """Return Kish's effective sample size: how many equal parts would be as informative as these."""
    if not sizes.any():
        return 0.0
    shares = sizes / sizes.max()
    return round(float((copies * shares).sum() ** 2 / (copies * shares**2).sum()), 6)


def effective_sizes(rows: Rows, sizes: Callable[[Rows], Mapping[Any, Exact]]) -> dict[Any, float]:
    """Return Kish's effective sample size for each of the weighted counts that `sizes` makes of rows."""
    if rows.weight is None:
        return {key: rounded(size) for key, size in sizes(rows).items()}
    weight = scaled_weights(rows.weight)
    sums, squares = (sizes(dataclasses.replace(rows, weight=own)) for own in (weight, weight * weight))
    return {key: rounded(quotient(size**2, squares[key])) if squares.get(key) else 0.0 for key, size in sums.items()}


def effective_size(rows: Rows, size: Callable[[Rows], Exact]) -> float:
    """Return Kish's effective sample size for one weighted count, and at least 1."""
    return max(effective_sizes(rows, lambda own: {None: size(own)})[None], 1.0)


def trials_of_average(weights: Array, scores: Array, sizes: Array, *, independent: bool) -> Trials:
    """Return the trials behind a weighted mean of proportions, from their weights, scores and effective sizes.

    A rare class decides them: the mean recall of 5 positives and 495 negatives is worth 20.

    >>> round(trials_of_average(*np.array([[1, 1], [0.8, 0.9], [5, 495]]), independent=True).count)
    20
    """
    shares, sizes = weights / weights.sum(), np.maximum(sizes, 1)
    classes = zip(shares.tolist(), np.clip(scores, 0, 1).tolist(), sizes.tolist(), strict=True)
    return Trials(1 / math.fsum((shares**2 / sizes).tolist()), independent, tuple(classes))


def trials_of_flags(rows: Rows, values: Array, counted: Array | None = None) -> Trials | None:
    """Return the trials behind a mean of these values, if each is 0 or 1. `counted` marks the entries in the mean."""
    if not ((values == 0) | (values == 1)).all():
        return None
    counts = np.ones(len(values), np.int8) if counted is None else counted
    return Trials(effective_size(rows, lambda own: total(counts, own.entry_weight)), one_entry_each(rows))


def unseen_share(count: Size) -> Size:
    """Return the largest share of examples that `count` draws miss with probability `RISK`. It is about 3 / count.

    >>> round(unseen_share(300), 4)
    0.0099
    """
    share = 1 - RISK ** (1 / np.maximum(count, _NEXT_TO_NONE))
    return np.asarray(share) if isinstance(count, np.ndarray) else float(share)
