"""Is b still as good as a? A paired comparison of two evaluations of one set."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping

import numpy as np

from steelyard.analysis.comparing.changes import PREDICTION, Changes, find_changes, labeller
from steelyard.analysis.comparing.choosing import Pairs, choose_metrics
from steelyard.analysis.comparing.estimates import Estimate, closed_form, holm, of_share, unknown
from steelyard.analysis.comparing.margins import Margin, check_margin, judge
from steelyard.analysis.comparing.outputs import find_outputs
from steelyard.analysis.comparing.pairing import pair
from steelyard.analysis.comparing.resampling import paired_bootstrap
from steelyard.analysis.comparing.results import Comparison, Difference, SliceDifference
from steelyard.analysis.report import Report
from steelyard.analysis.scoring import condensed_rows
from steelyard.analysis.values import blaming, values_of, values_of_part
from steelyard.core.columns import distinct, from_column
from steelyard.core.context import GROUP
from steelyard.core.hashing import hash_column
from steelyard.core.record import Record
from steelyard.core.rows import Rows
from steelyard.errors import InputError, suggest
from steelyard.metrics.aggregates import Mean
from steelyard.metrics.direction import direction_of
from steelyard.metrics.registry import Metrics

CHANGED, MOVED = "changed_labels", "mean_change"
"""What a margin bounds without targets: the share of changed labels, or the mean size of a value's change."""
_MOST_SLICES = 500


@dataclasses.dataclass(frozen=True)
class _Found:
    """A difference that has not been judged yet, and the name of the metric that gave it."""

    change: Difference
    estimate: Estimate
    metric: str


def _found(metric: str, a: float, b: float, estimate: Estimate, up: bool, reason: str | None = None) -> _Found:
    change = Difference(a, b, b - a, estimate.interval, estimate.p, estimate.method, up, reason=reason)
    return _Found(change, estimate, metric)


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
        key: _found(name, x, y, estimates[key], bool(direction_of(chosen[name][0], name, key)), reason)
        for key, (name, x, y, reason) in values.items()
    }


def _without_targets(a: Record, b: Record, changes: Changes | None) -> dict[str, _Found]:
    if changes is not None and (among := changes._among):
        return {CHANGED: _found(CHANGED, 0.0, len(changes) / among, of_share(len(changes), among), False)}
    if not all(PREDICTION in record.table.column_names for record in (a, b)):
        return {}
    old, new = (from_column(record.table[PREDICTION])[0].astype(np.float64) for record in (a, b))
    sizes = np.abs(new - old)
    rows, values = (Rows({"value": 0 * sizes}), Rows({"value": sizes})), (0.0, float(sizes.mean()))
    estimate = paired_bootstrap({MOVED: (Mean(), Mean())}, *rows, {MOVED: values})[MOVED]
    return {MOVED: _found(MOVED, *values, estimate, False)}


def _deciding(a: Record, found: Mapping[str, _Found], named_by_caller: bool, margin: Margin) -> list[str]:
    """The names that the verdict rests on. Of a metric with several values, that is its main one if it has one."""
    mains = [key for key, each in found.items() if key == each.metric or each.metric not in found]
    if not isinstance(margin, Mapping):
        official = [] if named_by_caller else [name for name in a.signature.get("official", ()) if name in found]
        return official or mains
    for name in (name for name in margin if name not in found):
        raise InputError(f"there is a margin for {name!r}, which is not a number compared; {suggest(name, found)}")
    covered = {found[name].metric for name in margin}
    if named_by_caller and (lacking := ", ".join(name for name in mains if found[name].metric not in covered)):
        raise InputError(f"{lacking} has no margin; give one number for all the metrics named, or one for each")
    return list(margin)


def _sameness(a: Record, b: Record) -> str | None:
    """If all that both sides measured is identical, what that is: "outputs", or no more than "labels"."""
    shared = [name for name in a.table.column_names if name in b.table.column_names]
    measured = [name for name in shared if name.startswith(tuple(f"{key}." for key in a.statistics))]
    if not measured or not all(np.array_equal(hash_column(a.table[n]), hash_column(b.table[n])) for n in measured):
        return None
    continuous = any(from_column(a.table[name][:1])[0].dtype.kind == "f" for name in measured)
    return "outputs" if continuous else "labels"


def _judged(found: _Found, margin: float, examples: int, same: str | None) -> Difference:
    change = found.change
    verdict, reason, needed = judge(
        found.estimate,
        change.difference,
        margin,
        greater_is_better=change.greater_is_better,
        examples=examples,
        same=None if change.difference else same,
    )
    if change.reason:  # a side has no finite value, which more examples need not mend
        reason, needed = change.reason, None
    return dataclasses.replace(change, margin=margin, verdict=verdict, reason=reason, needed=needed)


def _in_points(judged: Mapping[str, Difference]) -> list[str]:
    """Warnings for margins that look like percentage points, with which nearly any candidate would pass."""
    return [
        f"{name} is {each.a:.3g}, and the margin of {each.margin:g} is in the same units; "
        f"if it is meant in percentage points, give {each.margin / 100:g}"
        for name, each in judged.items()
        if each.greater_is_better and 0 < each.a <= 1 and each.margin is not None and each.margin >= 0.5
    ]


def _slices(a: Record, b: Record, key: str, chosen: Pairs, notes: list[str]) -> list[SliceDifference]:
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
        SliceDifference(group, value, len(rows), key, change, p)
        for ((group, value, rows), change), p in zip(kept, holm([change.p for _, change in kept]), strict=True)
    ]
    return sorted(
        slices, key=lambda part: (np.nan_to_num(part.corrected_p, nan=2), -np.nan_to_num(abs(part.change.difference)))
    )


def compare(
    a: Record | Report, b: Record | Report, metrics: Metrics | None = None, *, margin: Margin = None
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
    """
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
    deciding = _deciding(a, found, metrics is not None, margin)
    differences = {key: each.change for key, each in found.items()}
    if margin is not None:
        same = None if changes else _sameness(a, b)
        limits = margin if isinstance(margin, Mapping) else dict.fromkeys(deciding, margin)
        differences |= {key: _judged(found[key], float(limits[key]), len(a), same) for key in deciding}
        notes += _in_points({key: differences[key] for key in deciding})
    leader = found[deciding[0]].metric
    slices = _slices(a, b, deciding[0], {leader: chosen[leader]}, notes) if leader in chosen else []
    return Comparison(len(a), differences, changes, find_outputs(a, b), slices, tuple(notes), (a, b))
