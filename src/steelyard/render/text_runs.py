"""A text evaluation in a terminal: each set's scores, and how its examples were read."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from steelyard.render.console import console, print_json, warn
from steelyard.render.reports import show_report
from steelyard.utils.escaping import escape_controls

if TYPE_CHECKING:
    from steelyard.analysis.run import Run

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


def show_text_run(run: Run, *, as_json: bool) -> None:
    """The warnings on standard error, then the results on standard output."""
    warn(run.warnings)
    if as_json:
        print_json(run.to_json())
        return
    out = console()
    for name, report in run.sets.items():
        if report:
            show_report(name, report)
        else:
            out.print(
                f"{escape_controls(name)}: {report.examples:,} examples without labels", style="bold", soft_wrap=True
            )
        for line in _lines(run.details.get(name, {})):
            out.print(escape_controls(line), style="dim", soft_wrap=True)
        out.print()
    out.print(_effort(run.timing), style="dim", soft_wrap=True)


def _effort(timing: Mapping[str, float]) -> str:
    workers, ran, resumed = (timing.get(name, 0) for name in ("workers", "batches_run", "batches_resumed"))
    if resumed and not ran:
        return f"the model did not run: all {resumed:,} batches were saved by an earlier run"
    on = f" on {workers} worker{'s' * (workers > 1)}" if workers else ""
    saved = f"; {resumed:,} of the {resumed + ran:,} batches were saved by an earlier run" if resumed else ""
    return f"model time {timing['model_seconds']:.1f} s{on}{saved}"
