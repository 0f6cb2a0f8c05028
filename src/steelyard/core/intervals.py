"""Closed-form intervals that several metrics share."""

from __future__ import annotations

import math
from statistics import NormalDist


def critical_value(level: float) -> float:
    """How many standard errors a two-sided normal interval reaches on each side."""
    return NormalDist().inv_cdf(0.5 + level / 2)


def wilson(hits: int, trials: int, level: float) -> tuple[float, float]:
    """Wilson's score interval for a proportion. It keeps its width when all trials, or none, are hits."""
    z = critical_value(level)
    centre, reach = hits + z * z / 2, z * math.sqrt(hits * (trials - hits) / trials + z * z / 4)
    return (
        0.0 if hits == 0 else (centre - reach) / (trials + z * z),
        1.0 if hits == trials else (centre + reach) / (trials + z * z),
    )
