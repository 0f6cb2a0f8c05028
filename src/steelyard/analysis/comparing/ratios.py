"""The difference of two scores on a logarithmic scale, such as perplexities, estimated by way of their ratio.

A harder text multiplies both perplexities, and so their difference. That makes the difference vary widely between
resamples even where its sign never does, and an interval that is symmetric about it then reaches across zero. So the
difference is taken as a product of two factors: log(b / a), which decides the sign, and the logarithmic mean of a and
b, which is positive.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from steelyard.analysis.comparing.estimates import point_estimate
from steelyard.arrays import Array
from steelyard.metrics.evidence import Estimate, Interval

_SMALLEST_SHARE = 1e-12


def difference_by_ratio(of_log_ratio: Estimate, a: float, b: float, draws: Array, level: float) -> Estimate:
    """Return the estimate of b - a from that of log(b / a). The two agree about zero, and have one p-value.

    `draws` has a row of resampled log(a), and one of log(b). The two factors' intervals are joined on the logarithmic
    scale by Zou and Donner's MOVER, which allows for their correlation.
    """
    from scipy.special import exprel, stdtrit

    if math.isnan(of_log_ratio.interval[0]):
        return of_log_ratio
    if not of_log_ratio.spread:
        return point_estimate(of_log_ratio.method, b - a, of_log_ratio.p, of_log_ratio.units)
    log_a, log_b = draws[:, np.isfinite(draws).all(axis=0)]
    log_ratio = math.log(b / a)
    size, log_sizes = a * float(exprel(log_ratio)), log_a + np.log(exprel(log_b - log_a))
    (ratio_variance, covariance), (_, size_variance) = np.cov(log_b - log_a, log_sizes).tolist()
    units = of_log_ratio.units
    critical = float(stdtrit(units - 1, (1 + level) / 2)) * math.sqrt(units / (units - 1))
    correlation = covariance / math.sqrt(ratio_variance * size_variance) if ratio_variance * size_variance else 0.0

    def end(of_ratio: float, side: int, times: float) -> float:
        share = log_ratio / of_ratio if of_ratio else 0.0
        own, other = abs(math.log(max(share, _SMALLEST_SHARE))), critical * math.sqrt(size_variance / times)
        sign = math.copysign(1, of_ratio)
        joint = math.sqrt(max(own**2 + other**2 + 2 * sign * correlation * own * other, 0))
        return float(of_ratio * size * np.exp(side * sign * (joint - own)))

    def grown(times: float) -> Interval:
        low, high = of_log_ratio.grown(times)
        with np.errstate(over="ignore"):
            return end(low, -1, times), end(high, 1, times)

    with np.errstate(over="ignore"):
        low, high = np.exp(of_log_ratio.interval).tolist()
    return replace(of_log_ratio, interval=grown(1), grown=grown, ratio_interval=(low, high))
