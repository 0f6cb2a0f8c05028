"""Which numbers of a comparison its verdict rests on, and the verdict on each."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping

from steelyard.analysis.comparing.choosing import MetricPairs
from steelyard.analysis.comparing.margins import Limit, Margin, check_reach, in_units, share_of
from steelyard.analysis.comparing.measuring import Measured
from steelyard.analysis.comparing.noninferiority import judge
from steelyard.analysis.comparing.results import Difference
from steelyard.analysis.comparing.sameness import Sameness
from steelyard.analysis.comparing.sampling import find_sample
from steelyard.analysis.rescoring import built_in
from steelyard.errors import InputError, on_command_line, option, suggest
from steelyard.record.record import Record


def _check_none_left_out(a: Record, b: Record, chosen: MetricPairs) -> None:
    """Refuse a verdict by default that would leave out an official metric, or else one that both were made for."""
    official = [name for name in a.signature.get("official", ()) if name in a.metrics or name in b.metrics]
    expected = official or [name for name in a.metrics if name in b.metrics]
    if left_out := ", ".join(name for name in expected if name not in chosen):
        own = "" if on_command_line() else ", and pass a metric of your own as the object"
        raise InputError(
            f"the verdict would leave out {left_out}, which the two records alone cannot compare; name the metrics "
            f"to judge with {option('metrics')}{own}"
        )


def _descriptive(
    a: Record, b: Record, found: Mapping[str, Measured], directions: Mapping[str, bool | None]
) -> set[str]:
    """Return the built-in metrics with no direction whose values another one judges, as `std` beside `mean`."""
    statistics = {key: found[key].metrics[0].statistic.key for key in built_in(a) | built_in(b) if key in found}
    judged = {statistic for key, statistic in statistics.items() if directions[key] is not None}
    return {key for key, statistic in statistics.items() if directions[key] is None and statistic in judged}


def deciding_numbers(
    a: Record,
    b: Record,
    chosen: MetricPairs,
    found: Mapping[str, Measured],
    directions: Mapping[str, bool | None],
    margin: Margin,
    *,
    named_by_caller: bool,
) -> list[str]:
    """Return the names that the verdict rests on. Of a metric with several values, that is its main one, if any."""
    mains = [key for key, each in found.items() if key == each.name or each.name not in found]
    if not isinstance(margin, Mapping):
        if named_by_caller:
            return mains
        if margin is not None:
            _check_none_left_out(a, b, chosen)
        official = [name for name in a.signature.get("official", ()) if name in found]
        descriptive = _descriptive(a, b, found, directions)
        return official or [key for key in mains if key not in descriptive]
    for name in (name for name in margin if name not in found):
        raise InputError(f"there is a margin for {name!r}, which is not a number compared; {suggest(name, found)}")
    covered = {found[name].name for name in margin}
    if named_by_caller and (lacking := ", ".join(name for name in mains if found[name].name not in covered)):
        raise InputError(f"{lacking} has no margin; give one number for all the metrics named, or one for each")
    return list(margin)


def margins_of(deciding: list[str], margin: Margin) -> dict[str, Limit]:
    """Return the margin of each number that the verdict rests on. Without a margin there are none."""
    if margin is None:
        return {}
    return {key: margin[key] if isinstance(margin, Mapping) else margin for key in deciding}


def margin_in_units(measured: Measured, limit: Limit) -> float:
    """Return the margin of a number in its own units."""
    return in_units(limit, measured.a if measured.scale is None else measured.scale)


def judged(
    name: str, measured: Measured, higher: bool | None, limit: Limit, examples: int, same: Sameness | None, level: float
) -> Difference:
    """Return the difference with its verdict against the margin. `same` is what both sides are known to share."""
    if higher is None:
        raise InputError(
            f"nothing says whether a higher or a lower {name} is better, so it can have no verdict; give "
            f"{option('higher_is_better', name)} or {option('lower_is_better', name)}"
        )
    if why := measured.why_incomparable():
        raise InputError(f"{name} can have no verdict: {why}")
    change, (first, second) = measured.difference(higher), measured.rows
    sample = None
    if first is not None and second is not None and math.isfinite(change.difference):
        sample = find_sample(measured.metrics, (first, second), level)
    bounds, margin = measured.metrics[0].bounds if sample is None else sample.bounds, margin_in_units(measured, limit)
    check_reach(name, limit, bounds, higher)
    if measured.scale is not None:  # A percentage of the labels is a number like any other.
        check_reach(name, margin, bounds, higher)
    same = None if change.difference else same
    verdict, reason, needed = judge(
        measured.estimate, change.difference, margin, sample, greater_is_better=higher, examples=examples, same=same
    )
    if change.reason:  # a side has no finite value, which more examples need not mend
        reason, needed = change.reason, None
    elif share_of(limit) is not None and measured.scale != 1:
        subject = "" if reason.endswith(f" {margin:.4g}") else "the margin is "
        reason += f" ({subject}{str(limit).strip()} of the baseline's value)"
    return dataclasses.replace(change, margin=margin, verdict=verdict, reason=reason, needed=needed)


def percentage_warnings(differences: Mapping[str, Difference]) -> list[str]:
    """Return warnings for margins that look like percentage points, with which nearly any candidate would pass."""
    return [
        f"{name} is {each.a:.3g}, and the margin of {each.margin:g} is in the same units; "
        f"if it is meant in percentage points, give {each.margin / 100:g}"
        for name, each in differences.items()
        if each.greater_is_better and 0 < each.a <= 1 and each.margin is not None and each.margin >= 0.5
    ]
