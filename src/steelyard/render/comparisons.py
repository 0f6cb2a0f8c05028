"""Comparisons as tables in a terminal."""

from __future__ import annotations

from collections.abc import Sequence

from rich.table import Table

from steelyard.analysis.comparing import wording
from steelyard.analysis.comparing.wording import Json, Line
from steelyard.render.console import console
from steelyard.render.parity import VERDICT_COLOURS
from steelyard.render.reports import table
from steelyard.utils.escaping import escape_controls

_MOST_SLICES, _MOST_EACH, _LONGEST = 5, 5, 120


def _table(headers: Line, lines: Sequence[Line]) -> Table:
    """Without the columns that are empty."""
    used = [at for at in range(len(headers)) if any(line[at] for line in lines)]
    made = table(*(headers[at] for at in used))
    made.collapse_padding = True
    for line in lines:
        made.add_row(*(escape_controls(line[at]) for at in used))
    return made


def _short(cell: str) -> str:
    return cell if len(cell) <= _LONGEST else f"{cell[:_LONGEST]}..."


def _show_set(name: str, result: Json) -> None:
    out = console()
    out.print(f"\n{escape_controls(name)}: {result['examples']:,} examples", style="bold", soft_wrap=True)
    out.print(_table(wording.METRIC_HEADERS[:-1], wording.metric_lines(result)))
    for line in wording.findings(result):
        out.print(line, soft_wrap=True)
    if result.get("changed"):
        headers, lines = wording.changed_table(result["changed"], _MOST_EACH)
        out.print()
        out.print(_table(headers, [tuple(map(_short, line)) for line in lines]))
        if more := result["flips"] - len(lines):
            out.print(f"and {more:,} more; --out lists them all", style="dim")
    if slices := result.get("slices"):
        out.print(
            f"\n{escape_controls(slices[0]['metric'])} in the slices that moved most, of {len(slices):,}",
            soft_wrap=True,
        )
        out.print(_table(wording.SLICE_HEADERS, wording.slice_lines(result, _MOST_SLICES)))


def show_comparison(run: Json) -> None:
    """Each set's differences, then the verdict and its reasons. `run` is what `--json` would print."""
    out = console()
    out.print(escape_controls(f"a: {run['a']}\nb: {run['b']}"), soft_wrap=True)
    for name, result in run["sets"].items():
        _show_set(name, result)
    out.print()
    for line in wording.run_findings(run):
        out.print(line, soft_wrap=True)
    if run["verdict"] is None:
        out.print("no verdict: give --margin, the loss that is too large, as in --margin 0.01", style="dim")
    else:
        out.print(f"verdict: {run['verdict']}", style=VERDICT_COLOURS[run["verdict"]])
    for name, result in run["sets"].items():
        for reason in wording.reasons(result):
            out.print(f"  {escape_controls(name)}, {reason}" if len(run["sets"]) > 1 else f"  {reason}", soft_wrap=True)
    for line in wording.advice(run):
        out.print(line, style="dim", soft_wrap=True)
