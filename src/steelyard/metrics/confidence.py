"""Closed-form intervals that several metrics share."""

from __future__ import annotations

import math
from dataclasses import dataclass
from statistics import NormalDist


def critical_value(level: float) -> float:
    """How many standard errors a two-sided normal interval reaches on each side."""
    return NormalDist().inv_cdf(0.5 + level / 2)


def wilson(hits: float, trials: float, level: float) -> tuple[float, float]:
    """Wilson's score interval for a proportion. It keeps its width when all trials, or none, are hits."""
    z = critical_value(level)
    centre, reach = hits + z * z / 2, z * math.sqrt(hits * (trials - hits) / trials + z * z / 4)
    return (
        0.0 if hits == 0 else (centre - reach) / (trials + z * z),
        1.0 if hits == trials else (centre + reach) / (trials + z * z),
    )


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

    def interval(self, value: float, level: float, bounds: tuple[float, float] = (0, 1)) -> tuple[float, float]:
        """Return Wilson's interval around the score, widened to Zou and Donner's MOVER of the classes' intervals."""
        lowest, span = bounds[0], bounds[1] - bounds[0]
        low, high = wilson(min(max((value - lowest) / span, 0), 1) * self.count, self.count, level)
        ends = [(share, score, wilson(score * size, size, level)) for share, score, size in self.classes]
        down = math.sqrt(math.fsum((share * (score - own[0])) ** 2 for share, score, own in ends))
        up = math.sqrt(math.fsum((share * (own[1] - score)) ** 2 for share, score, own in ends))
        return min(lowest + span * low, value - down), max(lowest + span * high, value + up)
