"""`steelyard report`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from steelyard.cli import comparing
from steelyard.cli.options import HigherIsBetter, Json, LowerIsBetter, several
from steelyard.errors import InputError
from steelyard.render.console import print_json, tell
from steelyard.render.progress import showing_progress

EXAMPLES = """
steelyard report runs/a -o page.html
steelyard report runs/a runs/b --margin 0.01  # their comparison
"""
_USUAL_CONFIDENCE = 0.95


def command(
    result: Annotated[
        Path,
        typer.Argument(help="What to show: an --out folder, a record, a saved --json output, or another tool's log."),
    ],
    other: Annotated[Path | None, typer.Argument(help="A second evaluation, to compare with the first.")] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            "--out",
            "-o",
            metavar="FILE",
            help="The HTML file to write. Default: in the result's folder, or beside its file.",
        ),
    ] = None,
    metrics: comparing.MetricsOption = None,
    margin: comparing.MarginOption = None,
    confidence: comparing.ConfidenceOption = _USUAL_CONFIDENCE,
    higher_is_better: HigherIsBetter = None,
    lower_is_better: LowerIsBetter = None,
    sets: comparing.SetsOption = None,
    as_json: Json = False,
) -> None:
    """Write a result, or another tool's log, as one HTML page that needs no network."""
    from steelyard.analysis.run import FORMAT
    from steelyard.render.page import check_path
    from steelyard.runs.comparisons import compare_paths
    from steelyard.runs.pages import page

    for_two = metrics, margin, sets, higher_is_better, lower_is_better, confidence != _USUAL_CONFIDENCE
    if other is None and any(for_two):
        raise InputError(
            "--metrics, --margin, --confidence, --sets and directions are for a comparison; give two evaluations"
        )
    options = comparing.read_options(metrics, margin, higher_is_better, lower_is_better)
    out = _page_path(result, other, out)
    check_path(out)  # before the work
    with showing_progress("report", if_slow=True) as progress:
        shown: object = result
        if other is not None:
            recipes = comparing.recipe_paths(result), comparing.recipe_paths(other)
            shown = compare_paths(*recipes, several(sets), None, progress.step, confidence=confidence, **options)
        progress.step(f"writing {out}")
        page(shown).save(out)
    tell(f"wrote {out}")
    if as_json:
        print_json({"format": FORMAT, "page": str(out)})


def _page_path(result: Path, other: Path | None, out: Path | None) -> Path:
    """Return the file to write: the one named, or one in the folder named, or else one beside the result."""
    from steelyard.render.page import PAGE_NAME

    if out is not None:
        is_folder = out.is_dir() or not (out.suffix or out.exists())
        return out / PAGE_NAME if is_folder else out
    if other is not None:
        return Path("comparison.html")
    return result.with_suffix(".html") if result.is_file() else result / PAGE_NAME
