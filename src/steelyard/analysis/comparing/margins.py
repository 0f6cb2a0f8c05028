"""From a difference and its interval to pass, fail or inconclusive."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from steelyard.analysis.comparing.estimates import LEVEL, Estimate, Z
from steelyard.analysis.verdicts import Verdict
from steelyard.core.intervals import wilson
from steelyard.errors import InputError

Margin: TypeAlias = "float | Mapping[str, float] | None"
_HANDFUL = 30
_MOST_TIMES = 1e9


class Judgement(NamedTuple):
    """A verdict, why, and for an inconclusive one about how many examples would settle it."""

    verdict: Verdict
    reason: str
    needed: int | None = None


def check_margin(margin: Any) -> None:
    """Refuse what is not a margin, or a dict of them."""
    if isinstance(margin, Mapping) and not margin:
        raise InputError("margin is empty; give a number, or one for each metric")
    for value in () if margin is None else margin.values() if isinstance(margin, Mapping) else [margin]:
        if isinstance(value, bool) or not (isinstance(value, numbers.Real) and 0 <= float(value) < math.inf):
            raise InputError(
                f"margin {value!r} is not a loss that can be accepted; give a number of at least 0, in the metric's "
                "units, such as 0.01 for one point of accuracy"
            )


def _about(count: float) -> int:
    """The count, rounded up to two digits."""
    unit = 10 ** max(len(str(math.ceil(count))) - 2, 0)
    return int(math.ceil(count / unit) * unit)


def _times_needed(estimate: Estimate, difference: float, edge: float) -> float | None:
    """How many times as many examples like these would bring the interval clear of the margin at `edge`."""
    # No number of examples settles a loss exactly at the margin, so it is told apart to a tenth of the margin.
    gap, end = max(abs(difference - edge), abs(edge) / 10), int(edge > difference or (edge == difference > 0))

    def settles(times: float) -> bool:
        return abs(estimate.grown(times)[end] - difference) < gap

    if settles(1):
        return 2.0
    if not settles(_MOST_TIMES):
        return None
    low, high = 1.0, _MOST_TIMES
    while high > 1.005 * low:
        middle = math.sqrt(low * high)
        low, high = (low, middle) if settles(middle) else (middle, high)
    return high


def judge(
    estimate: Estimate, difference: float, margin: float, *, greater_is_better: bool, examples: int, same: str | None
) -> Judgement:
    """Pass if the interval rules out a loss as large as the margin; fail if it lies wholly beyond.

    `same` is "outputs" if the two sides are identical, "labels" if they are and labels are all that is known of them.
    """
    sign = -1 if greater_is_better else 1
    if sign * difference == math.inf:
        return Judgement("fail", "the loss is infinite")
    if math.isnan(estimate.interval[0]):
        why = "one example gives no interval" if estimate.units < 2 else "it is undefined on too many resamples"
        return Judgement("inconclusive", why, _about(max(4 * examples, _HANDFUL)))
    if not estimate.spread:
        # Equal labels can be luck, unless a share of changes as large as the margin would have shown by now.
        if same == "outputs" or (same == "labels" and wilson(0, estimate.units, LEVEL)[1] < margin):
            return Judgement("pass", f"the {same} are identical")
        needed = _about(max(2 * examples, Z * Z / margin if margin else 0, _HANDFUL))
        return Judgement("inconclusive", "the difference has no spread, so these examples cannot bound it", needed)
    least, most = sorted(sign * end for end in estimate.interval)
    if most < margin:
        return Judgement("pass", f"a loss as large as {margin:g} is ruled out")
    if least > margin:
        return Judgement("fail", f"the loss is at least {least:.3g}, beyond the margin of {margin:g}")
    times = _times_needed(estimate, difference, sign * margin)
    reason = f"the loss may be up to {most:.3g}, and the margin is {margin:g}"
    if times is None:
        return Judgement("inconclusive", f"{reason}; no number of examples shows that a loss is exactly 0")
    return Judgement("inconclusive", reason, _about(times * examples))
