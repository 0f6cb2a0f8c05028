"""Is b still as good as a? A paired comparison of two evaluations of one set."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np

from steelyard.analysis.comparing.changes import PREDICTION, Changes, find_changes, labeller, value_rows
from steelyard.analysis.comparing.choosing import Pairs, check_same_metric, choose_metrics
from steelyard.analysis.comparing.directions import find_directions
from steelyard.analysis.comparing.estimates import closed_form, holm, of_share, unknown
from steelyard.analysis.comparing.margins import Margin, check_margin, check_reach, judge
from steelyard.analysis.comparing.outputs import find_outputs
from steelyard.analysis.comparing.pairing import pair
from steelyard.analysis.comparing.resampling import paired_bootstrap
from steelyard.analysis.comparing.results import Comparison, Difference, SliceDifference
from steelyard.analysis.comparing.sameness import Sameness, find_sameness
from steelyard.analysis.comparing.support import find_support
from steelyard.analysis.report import Report
from steelyard.analysis.rescoring import built_in
from steelyard.analysis.scoring import condensed_rows
from steelyard.analysis.values import blaming, values_of, values_of_part
from steelyard.errors import InputError, suggest, warn
from steelyard.metrics.aggregates.scores import Mean, Std, Sum
from steelyard.metrics.evidence import Estimate
from steelyard.metrics.protocol import Metric
from steelyard.metrics.registry import Metrics
from steelyard.record.columns import distinct, from_column
from steelyard.record.context import GROUP
from steelyard.record.record import Record
from steelyard.record.rows import Rows

CHANGED, MOVED = "changed_labels", "mean_change"
"""What a margin bounds without targets: the share of changed labels, or the mean size of a value's change."""
_MOST_SLICES = 500


@dataclasses.dataclass(frozen=True)
class _Found:
    """A difference that has not been judged yet, with the name of its metric, and each side's metric and rows."""

    change: Difference
    estimate: Estimate
    metric: str
    metrics: tuple[Metric, Metric]
    rows: tuple[Rows | None, Rows | None]


def _difference(a: float, b: float, estimate: Estimate, reason: str | None = None) -> Difference:
    return Difference(a, b, b - a, estimate.interval, estimate.p, estimate.method, None, reason=reason)


def _measure(a: Record, b: Record, chosen: Pairs, slices: int = 0) -> dict[str, _Found]:
    """Each number that the metrics give, on both sides, with the estimate of its difference.

    If the records are one of so many `slices`, those share the work of two whole comparisons.
    """
    score, effort = (values_of_part, min(1.0, 2 / slices)) if slices else (values_of, 1.0)
    rows = []
    for side, record in enumerate((a, b)):
        with blaming("ab"[side]):
            rows.append(condensed_rows(record, {name: both[side] for name, both in chosen.items()}))
    values: dict[str, tuple[str, float, float, str | None]] = {}
    estimates: dict[str, Estimate] = {}
    left: dict[tuple[Rows, Rows], tuple[Pairs, dict[str, tuple[float, float]]]] = {}
    for name, both in chosen.items():
        first, second = rows[0][name], rows[1][name]
        with blaming(name):
            (old, why_old), (new, why_new) = score(name, both[0], first), score(name, both[1], second)
            if first is not None and second is not None and len(first) != len(second):
                raise InputError(
                    f"a has {len(first):,} things to score and b {len(second):,}, so they cannot be paired; "
                    "evaluate both with the same mask, or leave this metric out"
                )
        for key in {**old, **new}:
            x, y = old.get(key, math.nan), new.get(key, math.nan)
            if not (isinstance(x, float) and isinstance(y, float)):
                continue
            whys = [f"in {side}, {why[key]}" for side, why in (("a", why_old), ("b", why_new)) if key in why]
            values[key] = name, x, y, "; ".join(whys) or None
            if first is None or second is None or not math.isfinite(y - x):
                estimates[key] = unknown("none", len(a))
            elif type(both[0]) is type(both[1]) and (closed := closed_form(both[0], first, second, y - x)):
                estimates[key] = closed
            else:
                sharing, wanted = left.setdefault((first, second), ({}, {}))
                sharing[name], wanted[key] = both, (x, y)
    for (first, second), (sharing, wanted) in left.items():
        estimates |= paired_bootstrap(sharing, first, second, wanted, effort)
    return {
        key: _Found(
            _difference(x, y, estimates[key], reason),
            estimates[key],
            name,
            chosen[name],
            (rows[0][name], rows[1][name]),
        )
        for key, (name, x, y, reason) in values.items()
    }


class _ShareChanged(Mean):
    """The mean of flags that are 1 for each example whose prediction changed."""

    bounds = (0, 1)


def _without_targets(a: Record, b: Record, changes: Changes | None) -> dict[str, _Found]:
    """The share of changed predictions, or the mean size of a predicted value's change."""
    metric: Metric
    if changes is not None and len(changes._moved):
        name, metric, moved = CHANGED, _ShareChanged(greater_is_better=False), changes._moved
    elif all(PREDICTION in record.table.column_names for record in (a, b)):
        (old, offsets), (new, _) = (from_column(record.table[PREDICTION]) for record in (a, b))
        sizes = np.abs(np.subtract(new, old, dtype=np.float64))
        name, metric, moved = MOVED, Mean(greater_is_better=False), value_rows(a, sizes, offsets)
    else:
        return {}
    mean = float(moved["value"].mean())
    if name == CHANGED and moved.cluster is None:
        estimate = of_share(int(moved["value"].sum()), len(moved))
    else:
        unmoved = dataclasses.replace(moved, columns={"value": 0 * moved["value"]})
        estimate = paired_bootstrap({name: (metric, metric)}, unmoved, moved, {name: (0.0, mean)})[name]
    return {name: _Found(_difference(0.0, mean, estimate), estimate, name, (metric, metric), (moved, moved))}


def _check_none_left_out(a: Record, b: Record, chosen: Pairs) -> None:
    """Refuse a verdict by default that would leave out an official metric, or else one that both were made for."""
    official = [name for name in a.signature.get("official", ()) if name in a.metrics or name in b.metrics]
    expected = official or [name for name in a.metrics if name in b.metrics]
    if left_out := ", ".join(name for name in expected if name not in chosen):
        raise InputError(
            f"the verdict would leave out {left_out}, which the two records alone cannot compare; name the metrics "
            "to judge with metrics= (--metrics), and pass a metric of your own as the object"
        )


def _descriptive(a: Record, found: Mapping[str, _Found], directions: Mapping[str, bool | None]) -> set[str]:
    """The built-in metrics with no direction whose values another one judges, as `std` beside `mean`."""
    statistics = {key: found[key].metrics[0].statistic.key for key in built_in(a) if key in found}
    judged = {statistic for key, statistic in statistics.items() if directions[key] is not None}
    return {key for key, statistic in statistics.items() if directions[key] is None and statistic in judged}


def _deciding(
    a: Record, found: Mapping[str, _Found], directions: Mapping[str, bool | None], named_by_caller: bool, margin: Margin
) -> list[str]:
    """The names that the verdict rests on. Of a metric with several values, that is its main one if it has one."""
    mains = [key for key, each in found.items() if key == each.metric or each.metric not in found]
    if not isinstance(margin, Mapping):
        if named_by_caller:
            return mains
        official = [name for name in a.signature.get("official", ()) if name in found]
        descriptive = _descriptive(a, found, directions)
        return official or [key for key in mains if key not in descriptive]
    for name in (name for name in margin if name not in found):
        raise InputError(f"there is a margin for {name!r}, which is not a number compared; {suggest(name, found)}")
    covered = {found[name].metric for name in margin}
    if named_by_caller and (lacking := ", ".join(name for name in mains if found[name].metric not in covered)):
        raise InputError(f"{lacking} has no margin; give one number for all the metrics named, or one for each")
    return list(margin)


def _describes_a_mean(key: str, found: Mapping[str, _Found]) -> bool:
    """Return whether this is the spread or the sum of values whose mean is compared too, as `steelyard score` gives."""
    metric = found[key].metrics[0]
    means = [each.metrics[0].statistic for each in found.values() if isinstance(each.metrics[0], Mean)]
    return isinstance(metric, Std | Sum) and metric.statistic in means


def _why_incomparable(found: _Found) -> str | None:
    first, second = found.rows
    return None if first is None or second is None else found.metrics[0]._why_incomparable(first, second)


def _judged(
    name: str, found: _Found, higher: bool | None, margin: float, examples: int, same: Sameness | None
) -> Difference:
    if higher is None:
        raise InputError(
            f"nothing says whether a higher or a lower {name} is better, so it can have no verdict; give "
            f"--higher-is-better {name} or --lower-is-better {name} (in Python, higher_is_better= or lower_is_better=)"
        )
    if why := _why_incomparable(found):
        raise InputError(f"{name} can have no verdict: {why}")
    change, (first, second) = found.change, found.rows
    support = None
    if first is not None and second is not None and math.isfinite(change.difference):
        support = find_support(found.metrics, (first, second))
    check_reach(name, margin, found.metrics[0].bounds if support is None else support.bounds)
    same = None if change.difference else same
    verdict, reason, needed = judge(
        found.estimate, change.difference, margin, support, greater_is_better=higher, examples=examples, same=same
    )
    if change.reason:  # a side has no finite value, which more examples need not mend
        reason, needed = change.reason, None
    return dataclasses.replace(
        change, greater_is_better=higher, margin=margin, verdict=verdict, reason=reason, needed=needed
    )


def _in_points(judged: Mapping[str, Difference]) -> list[str]:
    """Warnings for margins that look like percentage points, with which nearly any candidate would pass."""
    return [
        f"{name} is {each.a:.3g}, and the margin of {each.margin:g} is in the same units; "
        f"if it is meant in percentage points, give {each.margin / 100:g}"
        for name, each in judged.items()
        if each.greater_is_better and 0 < each.a <= 1 and each.margin is not None and each.margin >= 0.5
    ]


def _slices(
    a: Record, b: Record, key: str, higher: bool | None, chosen: Pairs, notes: list[str]
) -> list[SliceDifference]:
    parts = []
    for group in dict.fromkeys([*a.groups, *b.groups]):
        values, codes = distinct((a if group in a.groups else b).table[GROUP + group])
        members = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
        parts += [(group, value, rows) for value, rows in zip(values, members, strict=True)]
    if len(parts) > _MOST_SLICES:
        notes.append(f"of the {len(parts):,} slices, the {_MOST_SLICES} largest were compared")
        parts = sorted(parts, key=lambda part: -len(part[2]))[:_MOST_SLICES]
    measured = [_measure(a.take(rows), b.take(rows), chosen, len(parts)) for *_, rows in parts]
    kept = [(part, found[key].change) for part, found in zip(parts, measured, strict=True) if key in found]
    slices = [
        SliceDifference(group, value, len(rows), key, dataclasses.replace(change, greater_is_better=higher), p)
        for ((group, value, rows), change), p in zip(kept, holm([change.p for _, change in kept]), strict=True)
    ]
    return sorted(
        slices, key=lambda part: (np.nan_to_num(part.corrected_p, nan=2), -np.nan_to_num(abs(part.change.difference)))
    )


def compare(
    a: Record | Report,
    b: Record | Report,
    metrics: Metrics | None = None,
    *,
    margin: Margin = None,
    higher_is_better: str | Sequence[str] = (),
    lower_is_better: str | Sequence[str] = (),
) -> Comparison:
    """Join two evaluations of one set by id, and say how far b is from a, and how surely.

    >>> import steelyard as sy
    >>> a = sy.evaluate(["accuracy"], preds=[1, 1, 0, 0], target=[1, 1, 0, 1], ids=range(4))
    >>> b = sy.evaluate(["accuracy"], preds=[1, 0, 0, 0], target=[1, 1, 0, 1], ids=range(4))
    >>> result = sy.compare(a, b, margin=0.01)
    >>> result.metrics["accuracy"].difference, result.flips, result.verdict
    (-0.25, 1, 'inconclusive')

    Args:
        a: the baseline: a record, or a report that holds one.
        b: the candidate. Records of other data than a's are refused.
        metrics: what to compare, and to judge. By default, all that the records were made for is compared, and the
            verdict rests on the task's official metrics, or on all where there is no task.
        margin: the loss that is too large, in the metric's units: a number, or a dict with one for each metric to be
            judged. Without targets, it bounds the share of changed labels. Without a margin there is no verdict.
        higher_is_better, lower_is_better: the names of metrics that have no direction of their own, such as `mean`.
            A verdict needs one.
    """
    comparison = compare_silently(a, b, metrics, margin, higher_is_better, lower_is_better)
    for warning in comparison.warnings:
        warn(warning)
    return comparison


def compare_silently(
    a: Record | Report,
    b: Record | Report,
    metrics: Metrics | None = None,
    margin: Margin = None,
    higher: str | Sequence[str] = (),
    lower: str | Sequence[str] = (),
) -> Comparison:
    """Do what `compare` does, and leave it to the caller to pass on the result's warnings."""
    if isinstance(metrics, float):
        raise InputError(f"the third argument names the metrics; for a margin, write margin={metrics}")
    check_margin(margin)
    notes: list[str] = []
    a, b = pair(a, b, notes)
    with_margins = [name for name in margin if name not in (CHANGED, MOVED)] if isinstance(margin, Mapping) else []
    chosen = choose_metrics(a, b, metrics, with_margins, notes)
    found = _measure(a, b, chosen)
    if whole := [name for name in chosen if name not in {each.metric for each in found.values()}]:
        notes.append(f"{', '.join(whole)} was left out: only single numbers are compared")
    changes = find_changes(a, b, (labeller(m for m, _ in chosen.values()), labeller(m for _, m in chosen.values())))
    if not chosen or (isinstance(margin, Mapping) and CHANGED in margin):
        found |= _without_targets(a, b, changes)
    if not found:
        raise InputError(f"a and b have no number to compare; {'; '.join(notes) or 'name some metrics'}")
    notes += [f"{key} is not comparable: {why}" for key, each in found.items() if (why := _why_incomparable(each))]
    numbers, pairs = {key: each.metric for key, each in found.items()}, {e.metric: e.metrics for e in found.values()}
    directions = find_directions(numbers, pairs, (a, b), higher, lower)
    deciding = _deciding(a, found, directions, metrics is not None, margin)
    differences = {key: dataclasses.replace(found[key].change, greater_is_better=directions[key]) for key in found}
    if margin is not None:
        if metrics is None and not isinstance(margin, Mapping):
            _check_none_left_out(a, b, chosen)
            deciding = [key for key in deciding if directions[key] is not None or not _describes_a_mean(key, found)]
        same = find_sameness(a, b, (metric.statistic for metric, _ in chosen.values()), changes)
        limits = margin if isinstance(margin, Mapping) else dict.fromkeys(deciding, margin)
        for key in deciding:
            check_same_metric(key, found[key].metrics, a, b)
            differences[key] = _judged(key, found[key], directions[key], float(limits[key]), len(a), same)
        notes += _in_points({key: differences[key] for key in deciding})
    key, leader = deciding[0], found[deciding[0]].metric
    slices = _slices(a, b, key, directions[key], {leader: chosen[leader]}, notes) if leader in chosen else []
    return Comparison(len(a), differences, changes, find_outputs(a, b), slices, tuple(notes), (a, b))
