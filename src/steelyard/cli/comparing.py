"""What `compare`, `verify` and `report` share: their options, and how a comparison ends the command."""

from __future__ import annotations

import glob
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from steelyard.cli.options import VERDICT_STATUS, several
from steelyard.errors import InputError
from steelyard.render.console import console, tell

if TYPE_CHECKING:
    from steelyard.analysis.comparing.margins import Margin
    from steelyard.analysis.comparing.runs import ComparedRun

MarginOption = Annotated[
    list[str] | None,
    typer.Option(
        "--margin",
        metavar="LOSS",
        help="Give a verdict, in which a loss of this size is too large to accept. Write 0.01 for the metric's own "
        "units, 1% for a share of the baseline's score, or a margin for each metric, as in "
        "accuracy=0.01,kl_divergence=0.05. verify also takes the word rounding, which allows as much difference "
        "from the baseline as 16-bit rounding explains.",
    ),
]
MetricsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--metrics",
        metavar="NAME,...",
        help="The metrics to compare and judge. By default all are compared, and the verdict rests on the task's "
        "official ones.",
    ),
]
ConfidenceOption = Annotated[
    float,
    typer.Option("--confidence", metavar="LEVEL", help="The confidence level of the intervals and of the verdict."),
]
SetsOption = Annotated[
    list[str] | None, typer.Option("--sets", metavar="NAME,...", help="The sets to use. Default: all.")
]
OutOption = Annotated[
    Path | None,
    typer.Option(
        "--out",
        metavar="PATH",
        help="A folder for the HTML page, the JSON and the changed examples, or a .html file for the page alone.",
    ),
]


def read_margin(given: list[str] | None, *, runs_models: bool = False) -> Margin:
    """Return the margin that `--margin` gives."""
    from steelyard.analysis.comparing.margins import KL, ROUNDING, check_margin

    if not given:
        return None
    parts = [(name.strip(), text.strip()) for name, _, text in (part.rpartition("=") for part in several(given))]
    if len(parts) > 1:  # Beside the margins of metrics, rounding is that of the outputs.
        parts = [(KL, text) if (name, text) == ("", ROUNDING) else (name, text) for name, text in parts]
    try:
        values = {name: text if text == ROUNDING or text.endswith("%") else float(text) for name, text in parts}
    except ValueError:
        values = {}
    if not values or len(values) < len(parts) or ("" in values and len(values) > 1):
        raise InputError(
            f"--margin {','.join(given)}: give one number, such as 0.01 or 1%, or one for each metric, "
            "such as accuracy=0.01,f1=2%; or, to verify, rounding"
        )
    margin = values.get("", values)
    check_margin(margin, runs_models=runs_models)
    return margin


def recipe_paths(argument: str | Path) -> list[Path]:
    """Return the runs that an argument joins with commas, or matches with `*`.

    A path that exists is one run, whatever its name.
    """
    whole, parts = Path(argument), [part.strip() for part in str(argument).split(",")]
    if os.path.exists(whole) or not any(parts):  # noqa: PTH110 (it takes a name of any length without raising)
        return [whole]
    return [Path(path) for part in parts if part for path in _matching(part)]


def named_recipe(argument: str) -> tuple[str | None, list[Path]]:
    """Return the name that `NAME=` gives, if any, and the runs. A path that exists is never split, as `runs/lr=0.1`."""
    paths = recipe_paths(argument)
    if "=" in argument and not paths[0].exists():
        name, _, rest = argument.partition("=")
        if name and (named := recipe_paths(rest))[0].exists():
            return name, named
    return None, paths


def _matching(pattern: str) -> list[str]:
    """Return the paths that a pattern fits, or else the pattern itself, which is then reported as missing."""
    return sorted(glob.glob(glob.escape(pattern).replace("[*]", "*"))) or [pattern]  # noqa: PTH207 (it may be absolute)


def read_options(
    metrics: list[str] | None, margin: list[str] | None, higher: list[str] | None, lower: list[str] | None
) -> dict[str, Any]:
    """Return the keywords of `compare_runs` that these flags give."""
    return {
        "metrics": several(metrics) or None,
        "margin": read_margin(margin),
        "higher_is_better": several(higher),
        "lower_is_better": several(lower),
    }


def finish(run: ComparedRun, out: Path | None, *, as_json: bool) -> NoReturn:
    """Show the result, after the worst layers if those were measured, and exit with the status of its verdict."""
    from steelyard.render.blocks import Document
    from steelyard.render.layouts.verification import worst_layers_section
    from steelyard.render.terminal import show, show_result

    if "layers" in run.details and not as_json:
        show(Document("Layers", [worst_layers_section(run.details["layers"])]))
        console().print()
    show_result(run, as_json=as_json)
    if out is not None:
        tell(f"wrote {out}")
    raise typer.Exit(VERDICT_STATUS[run.verdict])
