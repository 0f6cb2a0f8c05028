"""Is b still as good as a? A paired comparison of two evaluations of one set."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from steelyard.analysis.comparing.changes import Changes, Tables, find_changes, value_rows, written_predictions
from steelyard.analysis.comparing.choosing import MetricPairs, check_same_metric, choose_metrics
from steelyard.analysis.comparing.directions import find_directions
from steelyard.analysis.comparing.distance import judge_distance
from steelyard.analysis.comparing.estimates import LEVEL
from steelyard.analysis.comparing.judging import (
    deciding_numbers,
    judged,
    margin_in_units,
    margins_of,
    percentage_warnings,
)
from steelyard.analysis.comparing.margins import CHANGED, MOVED, Margin, check_confidence, check_margin, split_margin
from steelyard.analysis.comparing.measuring import (
    MeanChange,
    Measured,
    ShareChanged,
    measure,
    measure_baseline,
    measure_change,
    measure_slices,
)
from steelyard.analysis.comparing.outputs import find_outputs
from steelyard.analysis.comparing.pairing import pair
from steelyard.analysis.comparing.results import Comparison
from steelyard.analysis.comparing.sameness import find_sameness
from steelyard.analysis.predictions import predicted_rows
from steelyard.analysis.report import Report
from steelyard.errors import InputError
from steelyard.metrics.confidence import no_estimate
from steelyard.metrics.registry import Metrics
from steelyard.record.columns import Column, Table, from_column
from steelyard.record.record import Record


def _choose(a: Record, b: Record, metrics: Metrics | None, margin: Margin, notes: list[str]) -> MetricPairs:
    with_margins = [name for name in margin if name not in (CHANGED, MOVED)] if isinstance(margin, Mapping) else []
    return choose_metrics(a, b, metrics, with_margins, notes)


def _bounds_changes(chosen: MetricPairs, margin: Margin) -> bool:
    """Return whether the change in the predictions is itself one of the numbers compared."""
    return not chosen or (isinstance(margin, Mapping) and CHANGED in margin)


def _without_targets(
    a: Record, changes: Changes | None, predicted: Sequence[Column], level: float
) -> dict[str, Measured]:
    """Return the share of changed predictions, or else the mean size of the changes in the `predicted` values."""
    if changes is not None and len(changes.flags):
        return {CHANGED: measure_change(CHANGED, ShareChanged(), changes.flags, 1.0, level)}
    if not predicted:
        return {}
    (old, offsets), (new, _) = map(from_column, predicted)
    sizes = np.abs(np.subtract(new, old, dtype=np.float64))
    scale = float(np.abs(old).mean(dtype=np.float64))
    return {MOVED: measure_change(MOVED, MeanChange(), value_rows(a, sizes, offsets), scale, level)}


def compare_silently(
    a: Record | Report,
    b: Record | Report,
    metrics: Metrics | None = None,
    margin: Margin = None,
    higher: str | Sequence[str] = (),
    lower: str | Sequence[str] = (),
    *,
    confidence: float = LEVEL,
    predictions: Tables = (None, None),
) -> Comparison:
    """Compare two evaluations of one set as `steelyard.compare` does, but issue none of the result's warnings.

    The runs' tables of `predictions` tell which examples changed where the records do not, as for tags.
    """
    check_margin(margin)
    check_confidence(confidence)
    margin, of_outputs = split_margin(margin)
    notes: list[str] = []
    a, b = pair(a, b, notes)
    chosen = _choose(a, b, metrics, margin, notes)
    found = measure(a, b, chosen, confidence)
    if whole := [name for name in chosen if name not in {each.name for each in found.values()}]:
        notes.append(f"{', '.join(whole)} was left out: only single numbers are compared")
    changes = find_changes(a, b, chosen, predictions)
    written = [] if chosen else written_predictions(a, b, predictions, labelled=False)
    predicted = [columns["prediction"] for columns in written]
    if _bounds_changes(chosen, margin):
        found |= _without_targets(a, changes, predicted, confidence)
    if not found:
        raise InputError(f"a and b have no number to compare; {'; '.join(notes) or 'name some metrics'}")
    notes += [f"{key} is not comparable: {why}" for key, each in found.items() if (why := each.why_incomparable())]

    directions = find_directions(found, (a, b), higher, lower)
    deciding = deciding_numbers(a, b, chosen, found, directions, margin, named_by_caller=metrics is not None)
    differences = {key: each.difference(directions[key]) for key, each in found.items()}
    if margins := margins_of(deciding, margin):
        same = find_sameness(a, b, (metric.statistic for metric, _ in chosen.values()), changes, predicted)
        for key, limit in margins.items():
            check_same_metric(key, found[key].metrics, a, b)
            differences[key] = judged(key, found[key], directions[key], limit, len(a), same, confidence)
        notes += percentage_warnings(
            {key: differences[key] for key, limit in margins.items() if not isinstance(limit, str)}
        )

    key, name = deciding[0], found[deciding[0]].name
    slices = (
        measure_slices(a, b, key, directions[key], {name: chosen[name]}, confidence, notes) if name in chosen else []
    )
    outputs = find_outputs(a, b, confidence)
    comparison = Comparison(len(a), differences, changes, outputs, slices, tuple(notes), (a, b), confidence)
    return comparison if of_outputs is None else judge_distance(comparison, of_outputs)


def _unknown_change(a: Record, chosen: MetricPairs, predictions: Table | None) -> dict[str, Measured]:
    """Return the number that stands for changed predictions, beside a candidate that has none."""
    written = [] if chosen else written_predictions(a, a, (predictions, predictions), labelled=False)
    real = written and from_column(written[0]["prediction"])[0].dtype.kind == "f" and predicted_rows(a, ()) is None
    name, metric = (MOVED, MeanChange()) if real else (CHANGED, ShareChanged())
    estimate, scale = no_estimate("none", len(a)), math.nan if real else 1.0
    return {name: Measured(name, (metric, metric), (None, None), 0.0, math.nan, estimate, scale=scale)}


def compare_with_failure(
    a: Record,
    metrics: Metrics | None,
    margin: Margin,
    reason: str,
    *,
    signature: Mapping[str, Any],
    predictions: Table | None = None,
) -> Comparison:
    """Return the comparison with a candidate that has no scores, and so fails any margin for this reason.

    Args:
        a: the baseline's record, with ids.
        metrics, margin: as for `compare`.
        reason: what is wrong with the candidate's outputs.
        signature: the candidate's. Its record in the result is empty but for this.
        predictions: the baseline's table of them.
    """
    check_margin(margin)
    chosen = _choose(a, a, metrics, margin, [])
    found = measure_baseline(a, chosen)
    if _bounds_changes(chosen, margin):
        found |= _unknown_change(a, chosen, predictions)
    b = a.take([]).signed(signature)
    directions = find_directions(found, (a, b), (), ())
    deciding = deciding_numbers(a, b, chosen, found, directions, margin, named_by_caller=metrics is not None)
    differences = {key: each.difference(directions[key]) for key, each in found.items()}
    for key, limit in margins_of(deciding, margin).items():
        in_units = margin_in_units(found[key], limit)
        differences[key] = dataclasses.replace(differences[key], margin=in_units, verdict="fail", reason=reason)
    return Comparison(len(a), differences, None, None, (), (), (a, b), failure=reason)
