"""The interval and the p-value of a difference, from its resamples; and the correction for many p-values."""

from __future__ import annotations

import math

import numpy as np

from steelyard.analysis.bootstrap import RESAMPLES, percentiles
from steelyard.analysis.intervals import reach_into_tail
from steelyard.metrics.confidence import PAIRED_LEVEL, no_estimate, tango, wilson
from steelyard.metrics.evidence import Estimate, Interval

LEVEL = PAIRED_LEVEL
_ROUNDING = 1e-12


def point_estimate(method: str, difference: float, p: float, units: int) -> Estimate:
    """Return the estimate of a method that saw no variation."""
    return Estimate(method, (difference, difference), p, lambda _: (difference, difference), units, spread=False)


def estimate_from(
    method: str,
    difference: float,
    size: float,
    draws: list[float],
    units: int,
    moved: int | None,
    *,
    long_tail: bool,
    level: float,
) -> Estimate:
    """Estimate a difference from its resamples, by the widest of three intervals, since each can be too narrow.

    Percentiles follow a skewed metric, but need many resamples. Student's interval allows for few resamples or few
    examples. Both are too narrow when only a few of the examples `moved`; so each of those is also taken as a step up
    or down, of the size that explains the spread, and Tango's interval is scaled by that step. `moved` is None
    where every unit has a share in the difference, as every window of a text has, and no such steps are taken. If the
    values can have a `long_tail`, Student's interval is corrected for their skewness.
    """
    from scipy.special import stdtr, stdtrit

    values = np.array([draw if math.isfinite(draw) else math.nan for draw in draws])
    low, high = percentiles(values, level)
    if math.isnan(low):
        return no_estimate(method, units)
    values = values[~np.isnan(values)]
    scale = float(np.abs(values).max()) or 1.0  # so that no square overflows
    error = scale * float((values / scale).std(ddof=1)) * math.sqrt(units / (units - 1))
    if error <= _ROUNDING * min(size, 1e3 * scale):
        sign_test = 0.5 ** ((moved or units) - 1)  # the chance that all of them move the same way
        return point_estimate(method, difference, 1.0 if abs(difference) <= _ROUNDING * size else sign_test, units)
    freedom = min(units, len(values)) - 1
    critical = float(stdtrit(freedom, (1 + level) / 2))
    reach = critical * error
    p = 2 * float(stdtr(freedom, -abs(difference) / error))
    if moved is not None:
        step = math.hypot(error, difference / math.sqrt(units)) / math.sqrt(moved)
        net = max(-moved, min(difference / step, moved))
        p = max(p, math.erfc(abs(net) / math.sqrt(2 * moved)))
    below = above = reach
    if len(draws) == RESAMPLES:
        below, above = max(reach, difference - low), max(reach, high - difference)
        if long_tail:
            centred = (values / scale - (values / scale).mean()) / (values / scale).std()
            skewness = float((centred**3).mean())
            far = reach_into_tail(abs(skewness), critical, bounded=False) * error
            below, above = (below, max(above, far)) if skewness > 0 else (max(below, far), above)
        p = max(p, 2 * min((values <= 0).mean(), (values >= 0).mean()))

    def grown(times: float) -> Interval:
        down = up = 0.0
        if moved is not None:
            ends = tango(times * (moved + net) / 2, times * (moved - net) / 2, times * units, level)
            down, up = (abs(end * units - net) * step for end in ends)
        return difference - max(below / math.sqrt(times), down), difference + max(above / math.sqrt(times), up)

    return Estimate(method, grown(1), min(float(p), 1.0), grown, units)


def estimate_of_share(count: int, examples: int, level: float) -> Estimate:
    """Return Wilson's interval for a share of the examples. There is nothing to test."""

    def grown(times: float) -> Interval:
        return wilson(round(count * times), round(examples * times), level)

    return Estimate("Wilson", grown(1), math.nan, grown, examples)


def holm(values: list[float]) -> list[float]:
    """Return the p-values corrected for their number, by Holm's steps. NaN stays NaN, and is not counted.

    >>> holm([0.01, 0.04, 0.02])
    [0.03, 0.04, 0.04]
    """
    order = sorted((at for at, value in enumerate(values) if not math.isnan(value)), key=values.__getitem__)
    corrected, floor = list(values), 0.0
    for step, at in enumerate(order):
        corrected[at] = floor = max(floor, min(1.0, (len(order) - step) * values[at]))
    return corrected
