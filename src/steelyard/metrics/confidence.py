"""Intervals and paired tests in closed form that several families of metrics share."""

from __future__ import annotations

import functools
import math
from statistics import NormalDist

import numpy as np

from steelyard.arrays import Array
from steelyard.metrics.evidence import Estimate, Interval

PAIRED_LEVEL = 0.95
"""The confidence level of the interval of a difference, unless the caller asks for another."""


@functools.lru_cache
def critical_value(level: float) -> float:
    """Return how many standard errors a two-sided normal interval reaches on each side."""
    return NormalDist().inv_cdf(0.5 + level / 2)


def wilson(successes: float, trials: float, level: float) -> Interval:
    """Return Wilson's score interval for a proportion. It keeps its width when all trials succeed, or none."""
    z = critical_value(level)
    centre, reach = successes + z * z / 2, z * math.sqrt(successes * (trials - successes) / trials + z * z / 4)
    return (
        0.0 if successes == 0 else (centre - reach) / (trials + z * z),
        1.0 if successes == trials else (centre + reach) / (trials + z * z),
    )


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


def tango(gains: float, losses: float, count: float, level: float = PAIRED_LEVEL) -> Interval:
    """Return Tango's score interval (1998) for a difference of paired proportions.

    Small sets are inconclusive even when the models agree. With 20 examples and no changed label, the interval is
    still 16 points either way.

    >>> [round(end, 3) for end in tango(0, 0, 20)]
    [-0.161, 0.161]
    """
    z = critical_value(level)
    return _tango_low(gains, losses, count, z), -_tango_low(losses, gains, count, z)


def mcnemar(gains: int, losses: int) -> float:
    """Return the exact two-sided p-value that a gain and a loss are equally likely."""
    from scipy.special import betainc

    fewer, more = sorted((gains, losses))
    return 1.0 if more - fewer <= 1 else min(1.0, 2 * float(betainc(more, fewer + 1, 0.5)))


def paired_proportions(a: Array, b: Array) -> Estimate:
    """Test the difference of two shares of the same examples, by Tango's interval and McNemar's exact test.

    `a` and `b` have one flag an example, which is true where it counts toward the share.
    """
    a, b = np.asarray(a, bool), np.asarray(b, bool)
    gains, losses, count = int((b & ~a).sum()), int((a & ~b).sum()), len(a)

    def at_level(level: float) -> Estimate:
        def grown(times: float) -> Interval:
            return tango(gains * times, losses * times, count * times, level)

        return Estimate("Tango, exact McNemar", grown(1), mcnemar(gains, losses), grown, count, at_level=at_level)

    return at_level(PAIRED_LEVEL)


def no_estimate(method: str, units: int) -> Estimate:
    """Return the estimate of a method that has nothing to say."""
    nothing = math.nan, math.nan
    return Estimate(method, nothing, math.nan, lambda _: nothing, units, at_level=lambda _: no_estimate(method, units))
