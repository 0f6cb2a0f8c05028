"""From a record to its report."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from steelyard.analysis.coverage import check_count, check_expect, coverage_notes
from steelyard.analysis.intervals import bootstrapped, closed_forms
from steelyard.analysis.levels import check_level
from steelyard.analysis.report import Report
from steelyard.analysis.rescoring import left_out, rows_for, stored_metrics
from steelyard.analysis.values import anything_scored, blaming, values_of, values_of_part
from steelyard.analysis.windows import rows_to_resample
from steelyard.errors import InputError, option, warn
from steelyard.metrics.direction import direction_of
from steelyard.metrics.evidence import Interval
from steelyard.metrics.protocol import Metric, refuses_weights
from steelyard.metrics.registry import Metrics, resolve
from steelyard.record.merging import deduplicate
from steelyard.record.record import Record, members_of_slices, slices_of
from steelyard.record.rows import Rows
from steelyard.record.sequences import check_lists
from steelyard.render.counting import counting


def condensed_rows(record: Record, metrics: Mapping[str, Metric]) -> dict[str, Rows | None]:
    """Return the rows that each metric scores, or None for none. Metrics that can share them get one object."""
    shared: dict[str, Rows] = {}
    found: dict[str, Rows | None] = dict.fromkeys(metrics)
    for name, metric in metrics.items() if len(record) else ():
        with blaming(name):
            key = metric.statistic.key
            if key not in shared or record.folded:
                shared[key] = rows_for(record, metric)
            if shared[key].weight is not None and refuses_weights(metric):
                raise InputError("weights have no meaning here, and the record has them; evaluate again without")
            if anything_scored(shared[key]):
                found[name] = metric.condense(shared[key])
    return found


def _intervals(
    metrics: Mapping[str, Metric],
    rows: Mapping[str, Rows | None],
    values: Mapping[str, Mapping[str, Any]],
    level: float,
    *,
    folded: bool,
) -> tuple[dict[str, Interval], dict[str, str]]:
    """Return the interval of each number, and the reasons for those that are withheld."""
    found, left = closed_forms(metrics, rows, values, level)
    if folded and left:
        raise InputError(
            f'{next(iter(left))}: its interval is a bootstrap, which needs the rows that keep="totals" does not hold; '
            f'use keep="rows", or leave out {option("interval")}'
        )
    found |= bootstrapped(metrics, left, values, level)
    intervals = {key: (math.nan, math.nan) for own in values.values() for key in own if isinstance(own[key], float)}
    intervals |= {key: ends for key, ends in found.items() if not isinstance(ends, str)}
    return intervals, {key: reason for key, reason in found.items() if isinstance(reason, str)}


def with_facts_for_slices(record: Record, metrics: Mapping[str, Metric], rows: Mapping[str, Rows | None]) -> Record:
    """Return the record with what its slices must know of the whole set, whose condensed rows these are."""
    facts = dict(record.facts)
    for name, metric in metrics.items():
        facts.update({} if (own := rows[name]) is None else metric.facts_for_slices(own))
    return dataclasses.replace(record, facts=facts)


def _slices(
    record: Record, metrics: Mapping[str, Metric], rows: Mapping[str, Rows | None], level: float | None
) -> dict[str, dict[Any, Report]]:
    record = with_facts_for_slices(record, metrics, rows)
    members = {group: members_of_slices(record, group) for group in record.groups}
    found: dict[str, dict[Any, Report]] = {group: {} for group in members}
    with counting(sum(map(len, members.values())), "slices") as advance:
        for group, own in members.items():
            for value, part in slices_of(record, group, own):
                found[group][value] = _report(part, metrics, level, whole=False)
                advance(1)
    return found


def _report(record: Record, metrics: Mapping[str, Metric], level: float | None, *, whole: bool) -> Report:
    rows = condensed_rows(record, metrics)
    scores: dict[str, Any] = {}
    values, reasons, directions, notes = {}, {}, {}, []
    for name, metric in metrics.items():
        with blaming(name):
            values[name], why = (values_of if whole else values_of_part)(name, metric, rows[name])
            if clash := sorted(values[name].keys() & (scores.keys() | metrics.keys() - {name})):
                raise InputError(f"returns {clash[0]!r}, which is the name of another score; rename one")
        scores.update(values[name])
        reasons.update(why)
        directions.update({key: direction_of(metric, name, key) for key in values[name]})
        notes += [] if (own := rows[name]) is None else metric.notes(own)
    folded = record.folded is not None
    drawn = rows if level is None else rows_to_resample(record, metrics, rows)
    intervals, withheld = ({}, {}) if level is None else _intervals(metrics, drawn, values, level, folded=folded)
    slices = _slices(record, metrics, rows, level) if whole else {}
    hashed = record if whole else record.digest  # a slice's copy of its rows is not kept
    return Report(
        scores,
        len(record),
        hashed,
        directions,
        reasons,
        level,
        intervals,
        slices,
        warnings=tuple(notes),
        interval_reasons=withheld,
    )


def score(
    record: Record, metrics: Metrics | None = None, *, interval: float | None = None, expect: int | None = None
) -> Report:
    """Return the report of a record, for the metrics that it was made for, or for any others that it can serve.

    `interval` is a confidence level, and `expect` the number of distinct examples that it must hold.
    """
    report = report_of(record, metrics, interval=interval, expect=expect)
    for message in report.warnings:
        warn(message)
    return report


def report_of(
    record: Record, metrics: Metrics | None = None, *, interval: float | None = None, expect: int | None = None
) -> Report:
    """Return the report that `score` gives, for callers that pass on its warnings themselves."""
    if not isinstance(record, Record):
        raise InputError("score takes a record; get one from evaluator.record(), Record.load(path) or merge")
    check_level(interval)
    check_expect(expect)
    chosen = stored_metrics(record) if metrics is None else resolve(metrics)
    record = deduplicate(record)
    check_count(record, expect)
    report = score_deduplicated(record, chosen, interval)
    if metrics is None and (own := [name for name in record.metrics if name not in chosen]):
        return dataclasses.replace(report, warnings=(*report.warnings, left_out(", ".join(own))))
    return report


def score_deduplicated(record: Record, metrics: Mapping[str, Metric], level: float | None) -> Report:
    """Return the report of a record that holds each id once. Their order matters only to a `WholeSet`."""
    check_lists(record)
    report = _report(record, metrics, level, whole=True)
    notes = [*coverage_notes(record), *dict.fromkeys(report.warnings)]
    return dataclasses.replace(
        report, repeats=record.repeats, warnings=tuple(notes), signature=record.signature, record=record
    )
