"""Documents in a terminal: results on standard output, and warnings on standard error."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import TYPE_CHECKING

from rich import box
from rich.table import Table
from rich.text import Text

from steelyard.render.blocks import Document, Section, TableBlock, TextBlock
from steelyard.render.console import console, print_json, tell, warn
from steelyard.render.layouts.cells import detail_lines
from steelyard.utils.escaping import escape_controls

if TYPE_CHECKING:
    from steelyard.analysis.comparing.runs import ComparedRun
    from steelyard.analysis.many_runs.standings import Leaderboard
    from steelyard.analysis.run import Run
    from steelyard.thresholds.choice import ThresholdChoice

_VERDICT_STYLES = {"pass": "green", "fail": "bold red", "inconclusive": "yellow"}
_LONGEST_UNBROKEN = 12  # a column of cells this short holds numbers or single words
_MOST_PADDED_COLUMNS = 5


def show(document: Document) -> None:
    """Print a document, with its verdict last, where the reader of a terminal looks first."""
    warn(document.warnings)
    _print(document.subtitle)
    for index, section in enumerate(document.sections):
        if index or document.subtitle:
            console().print()
        _print_section(section)
    if document.headline or document.reasons or document.advice:
        console().print()
    if document.verdict:
        _print([document.headline], _VERDICT_STYLES[document.verdict])
    _print(f"  {reason}" for reason in document.reasons)
    _print(document.advice, "dim")


def show_result(result: Run | ComparedRun | Leaderboard | ThresholdChoice, *, as_json: bool) -> None:
    """Print a command's result as tables or as JSON, after its warnings."""
    if as_json:
        warn(result.warnings)
        print_json(result.to_json())
    else:
        show(result.to_document())


def show_run(run: Run, *, as_json: bool, details_on_stderr: bool = False) -> None:
    """Print a run. Each set's details follow its scores, unless they are asked for on standard error."""
    if details_on_stderr:
        for name, details in run.details.items():
            tell(f"{name}: {'; '.join(detail_lines(details))}")
        if not as_json:
            run = dataclasses.replace(run, details={})
    show_result(run, as_json=as_json)


def _print(lines: Iterable[str], style: str | None = None) -> None:
    for line in filter(None, lines):
        console().print(escape_controls(line), style=style, soft_wrap=True)


def _print_section(section: Section) -> None:
    _print([section.title], "bold")
    for index, block in enumerate(section.shown):
        if isinstance(block, TextBlock):
            _print(block.lines, "dim" if block.soft else None)
        elif isinstance(block, TableBlock):
            if index:
                console().print()
            _print([block.title])
            console().print(_rich_table(block))
            _print([block.note], "dim")


def _rich_table(block: TableBlock) -> Table:
    """Return a table whose long cells fold and lose no text, and whose numbers stay on one line."""
    crowded = len(block.headers) > _MOST_PADDED_COLUMNS
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=crowded)
    for column, header in enumerate(block.headers):
        short = all(len(row[column]) <= _LONGEST_UNBROKEN for row in block.rows)
        table.add_column(escape_controls(header), no_wrap=short, overflow="ellipsis" if short else "fold")
    for row in block.rows:
        cells = zip(block.headers, map(escape_controls, row), strict=True)
        table.add_row(*(Text(cell, _VERDICT_STYLES.get(cell, "") if name == "verdict" else "") for name, cell in cells))
    return table
