"""Each number that the metrics give on both sides of a comparison, with the estimate of its difference."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from steelyard.analysis.comparing.choosing import MetricPairs
from steelyard.analysis.comparing.estimates import LEVEL, estimate_of_share, holm
from steelyard.analysis.comparing.resampling import paired_bootstrap
from steelyard.analysis.comparing.results import Difference, SliceDifference
from steelyard.analysis.scoring import condensed_rows
from steelyard.analysis.values import blaming, values_of, values_of_part
from steelyard.analysis.windows import have_same_windows, rows_to_resample
from steelyard.errors import InputError
from steelyard.metrics.confidence import no_estimate
from steelyard.metrics.evidence import Estimate
from steelyard.metrics.means import MeanOfValues
from steelyard.metrics.model_options import differing_options
from steelyard.metrics.protocol import Metric
from steelyard.record.record import Record, members_by_value
from steelyard.record.rows import Rows
from steelyard.render.counting import counting

_MOST_SLICES = 500


@dataclass(frozen=True)
class Measured:
    """One number on both sides, before it is judged.

    Attributes:
        name: that of its metric, which may give several numbers.
        metrics, rows: each side's metric, and the rows that its interval is made from, or None if it scored nothing.
        reason: why a side has no finite value.
        scale: what a margin in percent is a share of, if not the baseline's value.
    """

    name: str
    metrics: tuple[Metric, Metric]
    rows: tuple[Rows | None, Rows | None]
    a: float
    b: float
    estimate: Estimate
    reason: str | None = None
    scale: float | None = None

    def difference(self, greater_is_better: bool | None) -> Difference:
        """Return it as a result, with no verdict."""
        interval, p, method = self.estimate.interval, self.estimate.p, self.estimate.method
        numbers = self.a, self.b, self.b - self.a, interval, p, method, greater_is_better
        return Difference(*numbers, reason=self.reason, ratio_interval=self.estimate.ratio_interval)

    def why_incomparable(self) -> str | None:
        """Return why the two sides' values are not in the same units, if they are not."""
        first, second = self.rows
        return None if first is None or second is None else self.metrics[0].why_incomparable(first, second)


def _scores(a: Record, b: Record, chosen: MetricPairs, *, whole: bool) -> dict[str, Measured]:
    """Return each number on both sides, with no estimate yet."""
    rows, resampled = [], []
    for side, record in enumerate((a, b)):
        metrics = {name: both[side] for name, both in chosen.items()}
        with blaming("ab"[side]):
            rows.append(condensed_rows(record, metrics))
        resampled.append(rows_to_resample(record, metrics, rows[-1]) if have_same_windows(a, b) else rows[-1])
    score, found = values_of if whole else values_of_part, {}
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
            if isinstance(x, float) and isinstance(y, float):
                whys = [f"in {side}, {why[key]}" for side, why in (("a", why_old), ("b", why_new)) if key in why]
                reason = "; ".join(whys) or None
                drawn = resampled[0][name], resampled[1][name]
                found[key] = Measured(name, both, drawn, x, y, no_estimate("none", len(a)), reason)
    return found


def _paired_test(metrics: tuple[Metric, Metric], a: Rows, b: Rows, difference: float, level: float) -> Estimate | None:
    """Return the metric's own test, if it has one for this level and the examples are independent and unweighted."""
    if a.weight is not None or a.cluster is not None or "class" in differing_options(*metrics):
        return None
    tested = metrics[0].paired_test(a, b, difference)
    if tested is None or level == LEVEL:
        return tested
    return None if tested.at_level is None else tested.at_level(level)


def measure(a: Record, b: Record, chosen: MetricPairs, level: float, slices: int = 0) -> dict[str, Measured]:
    """Return each number that the metrics give, by its name in a report, with an interval at this level.

    If the records are one of so many `slices`, those share the work of two whole comparisons.
    """
    found = _scores(a, b, chosen, whole=not slices)
    estimates: dict[str, Estimate] = {}
    to_resample: dict[tuple[Rows, Rows], dict[str, Measured]] = {}
    for key, each in found.items():
        first, second = each.rows
        if first is None or second is None or not math.isfinite(each.b - each.a):
            continue
        if key == each.name and (tested := _paired_test(each.metrics, first, second, each.b - each.a, level)):
            estimates[key] = tested
        else:
            to_resample.setdefault((first, second), {})[key] = each
    for rows, sharing in to_resample.items():
        metrics = {each.name: each.metrics for each in sharing.values()}
        values = {key: (each.a, each.b) for key, each in sharing.items()}
        estimates |= paired_bootstrap(metrics, *rows, values, level, min(1.0, 2 / slices) if slices else 1.0)
    return {key: dataclasses.replace(each, estimate=estimates.get(key, each.estimate)) for key, each in found.items()}


def measure_baseline(a: Record, chosen: MetricPairs) -> dict[str, Measured]:
    """Return each number that the metrics give on a, beside a candidate that has none."""
    rows, found = condensed_rows(a, {name: both[0] for name, both in chosen.items()}), {}
    for name, both in chosen.items():
        for key, value in values_of(name, both[0], rows[name])[0].items():
            if isinstance(value, float):
                found[key] = Measured(name, both, (rows[name], None), value, math.nan, no_estimate("none", len(a)))
    return found


class MeanChange(MeanOfValues):
    """The mean size of the changes in predicted values."""

    greater_is_better = False


class ShareChanged(MeanChange):
    """The mean of flags that are 1 for each example whose prediction changed."""

    bounds = (0, 1)


def measure_change(name: str, metric: MeanChange, changes: Rows, scale: float, level: float) -> Measured:
    """Return the mean of these changes, as a number that is 0 for the baseline. `scale` is the size of what changed."""
    mean = float(changes["value"].mean())
    if metric.bounds == (0, 1) and changes.cluster is None:
        estimate = estimate_of_share(int(changes["value"].sum()), len(changes), level)
    else:
        unchanged = dataclasses.replace(changes, columns={"value": 0 * changes["value"]})
        estimate = paired_bootstrap({name: (metric, metric)}, unchanged, changes, {name: (0.0, mean)}, level)[name]
    return Measured(name, (metric, metric), (changes, changes), 0.0, mean, estimate, scale=scale)


def measure_slices(
    a: Record, b: Record, key: str, higher: bool | None, chosen: MetricPairs, level: float, notes: list[str]
) -> list[SliceDifference]:
    """Return the difference of one number in every slice of every group, those that moved most surely first."""
    parts = []
    for group in dict.fromkeys([*a.groups, *b.groups]):
        members = members_by_value(a if group in a.groups else b, group)
        parts += [(group, value, rows) for value, rows in members.items()]
    if len(parts) > _MOST_SLICES:
        notes.append(f"of the {len(parts):,} slices, the {_MOST_SLICES} largest were compared")
        parts = sorted(parts, key=lambda part: -len(part[2]))[:_MOST_SLICES]
    measured = []
    with counting(len(parts), "slices") as advance:
        for *_, rows in parts:
            measured.append(measure(a.take(rows), b.take(rows), chosen, level, len(parts)))
            advance(1)
    kept = [(part, found[key].difference(higher)) for part, found in zip(parts, measured, strict=True) if key in found]
    slices = [
        SliceDifference(group, value, len(rows), key, change, p)
        for ((group, value, rows), change), p in zip(kept, holm([change.p for _, change in kept]), strict=True)
    ]
    return sorted(
        slices, key=lambda part: (np.nan_to_num(part.corrected_p, nan=2), -np.nan_to_num(abs(part.change.difference)))
    )
