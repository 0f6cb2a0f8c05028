"""The margin `rounding`: is the candidate much further from the baseline than 16-bit rounding takes the model itself?

As in parity, a candidate may have twice the error of the floor. A KL divergence grows with the square of an error, so
its limit is four times the floor. benchmarks/rounding_calibration.py measures what the rule passes and what it fails.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from steelyard.analysis.comparing.floor import Floor, draw_sample
from steelyard.analysis.comparing.noninferiority import Judgement
from steelyard.analysis.comparing.units import Units
from steelyard.arrays import Array
from steelyard.metrics.sample_size import effective_count
from steelyard.render.layouts.rounding import format_times

MOST_TIMES = 4
_MOST_TIMES_AT_ONE_POSITION = 64  # eight times the largest error, which parity allows a chain of operators
# If one position holds more than this share of the floor, few are sensitive, and its value there may be small by luck.
_LARGEST_SHARE, _MOST_TIMES_BY_LUCK = 0.1, 1000
_FEWEST_POSITIONS = 32
_SAMPLE_LEVEL = 0.99  # A floor on a sample may be enlarged and judged again, so each try gets less of the error.
_LEAST_LEFT = 1 / 16


def _influences(units: Units, groups: Array, count: int) -> Array:
    """Return how far each of `count` groups of units moves the logarithm of their mean, by the jackknife."""
    sums, positions = (np.bincount(groups, values, count) for values in (units.distance, units.positions))
    held = positions > 0
    # One group may hold the whole distance, and the logarithm of what is left without it would be infinite.
    left = np.maximum(1 - sums[held] / sums.sum(), _LEAST_LEFT)
    moves = np.log(left) - np.log1p(-positions[held] / positions.sum())
    influences = np.zeros(count)
    influences[held] = (moves - moves.mean()) * math.sqrt(1 - 1 / len(moves))
    return influences


def _ratio_interval(candidate: Units, floor: Units, level: float) -> tuple[float, float] | None:
    """Return the interval of the candidate's mean over the floor's, or None if that has only one unit or cluster.

    It allows for the sampling of both means, and for what they share on the units that both have. It is Student's
    interval of the ratio's logarithm, which serves with as few as two units, where a bootstrap does not.
    """
    from scipy.special import stdtrit

    names, groups = np.unique(candidate.ids if candidate.cluster is None else candidate.cluster, return_inverse=True)
    of_floor = groups[np.searchsorted(candidate.ids, floor.ids)]
    if (drawn := len(np.unique(of_floor))) < 2:
        return None
    # Where a few units hold most of the floor, the spread is known only from those few.
    freedom = min(drawn - 1, effective_count(np.bincount(of_floor, floor.distance)))
    if not (ratio := candidate.mean / floor.mean):
        return 0.0, 0.0
    error = np.linalg.norm(_influences(candidate, groups, len(names)) - _influences(floor, of_floor, len(names)))
    with np.errstate(over="ignore"):
        factor = float(np.exp(stdtrit(freedom, (1 + level) / 2) * error))
    return ratio / factor, ratio * factor


def _judge_mean(candidate: Units, floor: Floor, level: float) -> Judgement:
    """Judge the mean distance, over the whole set and also on the floor's sample alone. The two must agree.

    The sample alone would miss a fault that lies outside it. The whole set alone would blame the candidate for units
    outside the sample on which any error is large.
    """
    level, below = max(level, _SAMPLE_LEVEL) if floor.sampled else level, floor.weighted(floor.sample)
    whole, paired = (_ratio_interval(above, below, level) for above in (candidate, floor.weighted(candidate)))
    stated = f"it is {format_times(candidate.mean / floor.mean)} times rounding"
    if whole is None or paired is None:
        return Judgement("inconclusive", f"{stated}, but one {candidate.name} gives no interval")
    low, high = min(whole[0], paired[0]), max(whole[1], paired[1])
    stated += f" ({format_times(low)} to {format_times(high)})"
    if high < MOST_TIMES:
        return Judgement("pass", f"{stated}, within the limit of {MOST_TIMES}")
    if low > MOST_TIMES:
        return Judgement("fail", f"{stated}, beyond the limit of {MOST_TIMES}")
    return Judgement("inconclusive", f"{stated}, and the limit is {MOST_TIMES}")


def _has_outlier(candidate: Units, floor: Floor) -> bool:
    """Return whether the candidate is much further off at some position than rounding took any."""
    return bool(candidate.largest.max() > _MOST_TIMES_AT_ONE_POSITION * floor.largest)


def judge_rounding(candidate: Units, floor: Floor, level: float) -> Judgement:
    """Judge a finite distance by its mean, and by its largest value, which shows a fault that touches few positions."""
    if not floor.mean:
        return Judgement(
            "inconclusive", "rounding changed no output, so there is no floor; give a number as the margin"
        )
    if np.array_equal(candidate.distance, floor.sample.distance):
        return Judgement("pass", "it is that of rounding itself")
    of_mean = _judge_mean(candidate, floor, level)
    if of_mean.verdict == "fail" or not _has_outlier(candidate, floor):
        return of_mean
    largest, worst = float(candidate.largest.max()), candidate.ids[candidate.largest.argmax()]
    reason = (
        f"it is {format_times(candidate.mean / floor.mean)} times rounding on average, but reaches {largest:.3g} in "
        f"{candidate.name} {worst}, and rounding nowhere exceeds {floor.largest:.3g}"
    )
    was_run = floor.suspect is not None or worst in floor.sample.ids
    is_spread = floor.largest <= _LARGEST_SHARE * floor.sample.distance.sum()
    is_sure = was_run and (is_spread or largest > _MOST_TIMES_BY_LUCK * floor.largest)
    return Judgement("fail" if is_sure else "inconclusive", reason)


def settle_floor(candidate: Units, count: int, measure: Callable[[Array], Units], level: float) -> Floor:
    """Measure the floor on a sample of `count` units, and double that for as long as it leaves the verdict open.

    `measure` gives the floor's distance on the units with some ids. It also gets the unit where the candidate is
    furthest off, if nothing in the sample explains that, since rounding may move the model as far there.
    """
    count = max(count, math.ceil(_FEWEST_POSITIONS / candidate.positions.mean()))
    while True:
        ids, weights = draw_sample(candidate, count)
        floor = Floor(measure(ids), weights)
        if _has_outlier(candidate, floor) and judge_rounding(candidate, floor, level).verdict != "fail":
            floor = replace(floor, suspect=measure(candidate.ids[[candidate.largest.argmax()]]))
        if count >= len(candidate.ids) or judge_rounding(candidate, floor, level).verdict != "inconclusive":
            return floor
        count *= 2
