"""Reports as tables in a terminal."""

from __future__ import annotations

from rich import box
from rich.table import Table

from steelyard.analysis.report import Report, lines_of
from steelyard.analysis.run import Run
from steelyard.metrics.classification.label_statistics import Labels, agreement
from steelyard.render.console import console, print_json, warn
from steelyard.utils.escaping import escape_controls

_MOST_SLICES = 50


def table(*headers: str) -> Table:
    """An empty table in the house style, whose cells fold rather than lose text."""
    made = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for header in headers:
        made.add_column(escape_controls(header), overflow="fold")
    return made


def _headline(name: str, report: Report) -> str:
    line = f"{escape_controls(name)}: {report.examples:,} examples"
    if report.record is not None and report.record.holds(Labels()) and report.examples:
        rows = report.record.rows(Labels())
        totals = rows.totals(agreement)
        if rows.weight is None:
            line += f", {totals['right']:,} of {totals['all']:,}{' positions' * bool(totals['several'])} right"
    return line


def _slice_table(group: str, report: Report) -> Table:
    made = table(group, "examples", *_headers(report))
    for value, part in list(report.slices[group].items())[:_MOST_SLICES]:
        lead = ["(missing)" if value is None else escape_controls(value), f"{part.examples:,}"]
        for line in lines_of(part) or [("", "", "")]:
            made.add_row(*lead, *line)
            lead = ["", ""]
    return made


def _headers(report: Report) -> tuple[str, str, str]:
    return "metric", "value", "" if report.level is None else f"{100 * report.level:g}% interval"


def show_report(name: str, report: Report) -> None:
    """One set's scores, its slices and its digest."""
    out = console()
    out.print(_headline(name, report), style="bold", soft_wrap=True)
    scores = table(*_headers(report))
    for line in lines_of(report):
        scores.add_row(*line)
    if report:
        out.print(scores)
    for group, parts in report.slices.items():
        out.print()
        out.print(_slice_table(group, report))
        if len(parts) > _MOST_SLICES:
            out.print(f"and {len(parts) - _MOST_SLICES:,} more values; --json has them all")
    out.print(f"digest {report.digest}", style="dim", soft_wrap=True)


def show_run(run: Run, *, as_json: bool) -> None:
    """The warnings on standard error, and then every set's report on standard output."""
    warn(run.warnings)
    if as_json:
        print_json(run.to_json())
        return
    for at, (name, report) in enumerate(run.sets.items()):
        if at:
            console().print()
        show_report(name, report)
