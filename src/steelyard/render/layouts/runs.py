"""The layout of a run, and the summary of one report."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from steelyard.errors import option
from steelyard.render.blocks import Block, Document, Row, Section, TableBlock, TextBlock
from steelyard.render.layouts.cells import (
    counted,
    cut_note,
    detail_lines,
    flattened,
    format_level,
    format_score,
    format_slice,
)
from steelyard.render.layouts.examples import Evidence, worst_table

if TYPE_CHECKING:
    from steelyard.analysis.report import Report
    from steelyard.analysis.run import Run

_FEW_ROWS, _MOST_ROWS = 20, 100
_MARK = "than the rest"


def lay_out_report(report: Report) -> Document:
    """Return the summary of a report: its scores, and its weakest slices."""
    scores = TableBlock("", ("", "", ""), _score_rows(report))
    section = Section(f"Report of {counted(report.examples, 'example')}", [scores, *_wide_slices(report, _FEW_ROWS)])
    return Document("Evaluation", [section], warnings=report.warnings)


def lay_out_run(run: Run, evidence: Mapping[str, Evidence], *, full: bool = False) -> Document:
    """Return each set's scores, slices and details. A page also has plots, worst examples and the signature."""
    sections = []
    for name, report in run.sets.items():
        own = evidence.get(name, Evidence())
        if full:
            blocks = [_numbers(report), *own.plot_blocks(), _by_class(report), *_wide_slices(report, _MOST_ROWS)]
            blocks += map(worst_table, own.worst)
        else:
            blocks = [TableBlock("", _score_headers(report), _score_rows(report)), *_long_slices(report)]
        details = {"repeats": report.repeats or None, **run.details.get(name, {})}
        about = TextBlock([f"digest {report.digest}", *detail_lines(details)], soft=True)
        sections.append(Section(_heading(name, report, own), [*blocks, about]))
    if "model_seconds" in run.timing:
        sections.append(Section("", [TextBlock([_effort(run.timing)], soft=True)]))
    if not full:
        return Document("Evaluation", sections, warnings=run.warnings)
    if rows := [*flattened(run.signature), *flattened(run.timing, "timing.")]:
        sections.append(Section("Signature", [TableBlock("", ("name", "value"), rows)]))
    subtitle = ", ".join(str(run.signature[key]) for key in ("model", "dtype", "task") if key in run.signature)
    return Document("Evaluation", sections, [subtitle], warnings=run.warnings)


def _heading(name: str, report: Report, evidence: Evidence) -> str:
    heading = counted(report.examples, "example")
    if not report:
        heading += " without labels"
    elif evidence.right is not None:
        right, total, of_positions = evidence.right
        heading += f", {right:,} of {total:,} {'positions right' if of_positions else 'right'}"
    return f"{name}: {heading}" if name else heading


def _effort(timing: Mapping[str, float]) -> str:
    """Return the line that says how long the model ran, and how much an earlier run had saved."""
    workers, ran, resumed = (timing.get(name, 0) for name in ("workers", "batches_run", "batches_resumed"))
    if resumed and not ran:
        return f"the model did not run: all {resumed:,} batches were saved by an earlier run"
    line = f"model time {timing['model_seconds']:.1f} s"
    if workers:
        line += f" on {counted(workers, 'worker')}"
    if resumed:
        line += f"; {resumed:,} of the {resumed + ran:,} batches were saved by an earlier run"
    return line


def interval_cell(report: Report, name: str) -> str:
    """Return a score's interval, or the reason why it has no interval or no value."""
    if name in report.interval_reasons:
        return f"no interval: {report.interval_reasons[name]}"
    if name in report.reasons:
        return report.reasons[name]
    low, high = report.intervals.get(name, (math.nan, math.nan))
    return "" if math.isnan(low) else f"{format_score(low)} to {format_score(high)}"


def _score_headers(report: Report) -> tuple[str, ...]:
    return "metric", "value", "" if report.level is None else f"{format_level(report.level)} interval"


def _score_rows(report: Report) -> list[Row]:
    return [(name, format_score(value), interval_cell(report, name)) for name, value in report.items()]


def _single_names(report: Report) -> list[str]:
    return [name for name, value in report.items() if isinstance(value, float)]


def _numbers(report: Report) -> TableBlock:
    """Return the table of the scores that are single numbers."""
    names = _single_names(report)
    known = {*report.intervals, *report.interval_reasons, *report.reasons}
    missing = report.examples > 1 and not known.issuperset(names)
    note = f"Score with {option('interval', 0.95)} to get the intervals that are missing." if missing else ""
    return TableBlock("", _score_headers(report), [row for row in _score_rows(report) if row[0] in names], note)


def _by_class(report: Report) -> TableBlock:
    """Return the table of the scores that have a number for each class."""
    scores = {
        name: values
        for name, values in report.items()
        if isinstance(values, Mapping) and all(isinstance(value, float) for value in values.values())
    }
    labels = list(dict.fromkeys(label for values in scores.values() for label in values))
    rows = [(str(label), *(format_score(own.get(label)) for own in scores.values())) for label in labels[:_MOST_ROWS]]
    return TableBlock("By class", ("class", *scores), rows, cut_note(len(rows), len(labels), "classes"))


def _shown_slices(report: Report, most: int) -> Iterator[tuple[str, list[tuple[str, Report, str]], str]]:
    """Yield each group, its weakest slices with their names and marks, and the note that goes under them."""
    for group, parts in report.slices.items():
        review = report.slice_review
        ordered = review.order[group]
        shown = [(format_slice(value), parts[value], _mark(report, group, value)) for value in ordered[:most]]
        notes = [cut_note(len(shown), len(parts), "slices" if len(ordered) == len(parts) else "slices, the largest,")]
        if review.greater_is_better is not None and len(parts) > 1:
            notes.append(f"The weakest in {review.metric} come first.")
        yield group, shown, " ".join(filter(None, notes))


def _mark_note(report: Report) -> TextBlock:
    """Return the line that explains the marks, if any slice has one."""
    if not (report.slices and any(report.slice_review.differs(*place) for place in report.slice_review.corrected_p)):
        return TextBlock([])
    line = f"Marked slices differ from the rest in {report.slice_review.metric}, allowing for the number of slices."
    return TextBlock([line], soft=True)


def _mark(report: Report, group: str, value: object) -> str:
    review = report.slice_review
    if not review.differs(group, value):
        return ""
    higher = review.above_rest[group, value]
    if review.greater_is_better is None:
        return "higher" if higher else "lower"
    return "better" if higher == review.greater_is_better else "worse"


def _long_slices(report: Report) -> Iterator[Block]:
    """Yield a table for each group, with a row for each slice and metric, which fits a terminal."""
    for group, parts, note in _shown_slices(report, _MOST_ROWS):
        rows: list[Row] = []
        for value, part, mark in parts:
            first, *rest = _score_rows(part) or [("", "", "")]
            rows += [(value, f"{part.examples:,}", *first, mark), *(("", "", *row, "") for row in rest)]
        yield TableBlock("", (group, "examples", *_score_headers(report), _MARK), rows, note)
    yield _mark_note(report)


def _wide_slices(report: Report, most: int) -> Iterator[Block]:
    """Yield a table for each group, with a row for each slice and a column for each metric."""
    names = _single_names(report)
    for group, parts, note in _shown_slices(report, most):
        rows = [
            (value, f"{part.examples:,}", *(_slice_cell(part, name) for name in names), mark)
            for value, part, mark in parts
        ]
        yield TableBlock(f"Slices by {group}", ("slice", "examples", *names, _MARK), rows, note)
    yield _mark_note(report)


def _slice_cell(part: Report, name: str) -> str:
    if not isinstance(part.get(name), float):
        return ""
    interval = "" if name in part.reasons else interval_cell(part, name)
    return f"{format_score(part[name])}\n{interval}".strip()
