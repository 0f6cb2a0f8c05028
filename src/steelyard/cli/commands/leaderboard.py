"""`steelyard leaderboard`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from steelyard.cli import comparing
from steelyard.cli.options import HigherIsBetter, Json, LowerIsBetter, several
from steelyard.errors import InputError
from steelyard.render.console import tell
from steelyard.render.progress import showing_progress

EXAMPLES = """
steelyard leaderboard runs/step-* --out board.html
steelyard leaderboard adam=runs/a1,runs/a2,runs/a3 muon=runs/m1,runs/m2,runs/m3  # recipes with several seeds
"""


def command(
    runs: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN...",
            help="--out folders, records or logs, on the same examples. Join the seeds of one recipe with commas, or "
            "match them with * in quotes. Name an entry as NAME=RUN.",
        ),
    ],
    metrics: Annotated[
        list[str] | None,
        typer.Option("--metrics", metavar="NAME,...", help="The metrics to rank by. Default: the main one."),
    ] = None,
    confidence: Annotated[
        float,
        typer.Option(metavar="LEVEL", help="The confidence level, which covers all of the ranking's claims together."),
    ] = 0.95,
    higher_is_better: HigherIsBetter = None,
    lower_is_better: LowerIsBetter = None,
    sets: comparing.SetsOption = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH", help="A folder for the HTML page and the JSON, or a .html file for the page alone."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Rank many evaluations of the same examples: which is best, and which cannot be told from it?"""
    from steelyard.render.terminal import show_result
    from steelyard.runs.leaderboards import rank_paths

    options = comparing.read_options(metrics, None, higher_is_better, lower_is_better)
    del options["margin"]
    with showing_progress("leaderboard", if_slow=True) as progress:
        board = rank_paths(_named_recipes(runs), several(sets), out, progress.step, confidence=confidence, **options)
    show_result(board, as_json=as_json)
    if out is not None:
        tell(f"wrote {out}")


def _named_recipes(arguments: list[str]) -> dict[str, list[Path]]:
    """Return each entry's paths by its name."""
    recipes = {}
    for argument in arguments:
        label, paths = comparing.named_recipe(argument)
        name = label or argument
        if name in recipes:
            raise InputError(f"{name} is given twice; give each entry once, or join the seeds of a recipe with commas")
        recipes[name] = paths
    return recipes
