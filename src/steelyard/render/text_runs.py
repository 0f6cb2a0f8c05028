"""A text evaluation in a terminal: each set's scores, and how its examples were read."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from steelyard.core.plain import plain
from steelyard.render.console import console, print_json, tell
from steelyard.render.reports import show_report

if TYPE_CHECKING:
    from steelyard.text.results import TextRun

_MOST_LABELS = 20


def _lines(details: Mapping[str, Any]) -> Iterator[str]:
    if details.get("columns"):
        yield "columns: " + ", ".join(f"{role} = {name}" for role, name in details["columns"].items())
    if labels := [f"{data} = {model}" for data, model in details.get("labels", {}).items()]:
        yield "labels: " + ", ".join(labels[:_MOST_LABELS]) + ", ..." * (len(labels) > _MOST_LABELS)
    if "windows" in details:
        yield f"{details['tokens']:,} tokens scored, in {details['windows']:,} windows"
    if "lengths" in details:
        lengths = ", ".join(f"{name} {round(value, 1):,.10g}" for name, value in details["lengths"].items())
        cut = "windowed" if "windowed" in details else "truncated"
        yield f"tokens: {lengths}" + ("" if "windows" in details else f"; {details[cut]:,} {cut}")


def show_text_run(run: TextRun, *, as_json: bool) -> None:
    """The warnings on standard error, then the results on standard output."""
    for warning in run.warnings:
        tell(f"warning: {warning}")
    if as_json:
        print_json(run.to_json())
        return
    out = console()
    for name, report in run.sets.items():
        if report:
            show_report(name, report)
        else:
            out.print(f"{plain(name)}: {report.examples:,} examples without labels", style="bold", soft_wrap=True)
        for line in _lines(run.details.get(name, {})):
            out.print(plain(line), style="dim", soft_wrap=True)
        out.print()
    workers = run.timing.get("workers")
    on = "" if workers is None else f" on {workers} worker{'s' * (workers > 1)}"
    out.print(f"model time {run.timing['model_seconds']:.1f} s{on}", style="dim")
