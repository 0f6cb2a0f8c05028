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


def command(
    result: Annotated[Path, typer.Argument(help="An --out folder, a record, or a saved --json output.")],
    other: Annotated[Path | None, typer.Argument(help="A second evaluation, to compare with the first.")] = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="The file to write. Default: in the folder, or beside the file.")
    ] = None,
    metrics: comparing.MetricsOption = None,
    margin: comparing.MarginOption = None,
    higher_is_better: HigherIsBetter = None,
    lower_is_better: LowerIsBetter = None,
    sets: comparing.SetsOption = None,
    as_json: Json = False,
) -> None:
    """Write one HTML page, which needs no network, for an evaluation, a comparison or a parity result."""
    from steelyard.analysis.comparing.runs import compare_runs
    from steelyard.analysis.run import FORMAT
    from steelyard.render.page import NAME, check_path, page

    if other is None and (metrics or margin or sets or higher_is_better or lower_is_better):
        raise InputError("--metrics, --margin, --sets and directions are for a comparison; give two evaluations")
    limit, directions = comparing.read_margin(margin), (several(higher_is_better), several(lower_is_better))
    if out is None:
        out = Path("comparison.html") if other else result.with_suffix(".html") if result.is_file() else result / NAME
    elif out.is_dir() or not (out.suffix or out.exists()):
        out = out / NAME
    check_path(out)  # before the work
    with showing_progress("report", if_slow=True) as progress:
        progress.step(f"making the page of {result}")
        if other is None:
            page(result).save(out)
        else:
            runs = comparing.read_run(result, sets), comparing.read_run(other, sets)
            page(compare_runs(*runs, (str(result), str(other)), several(metrics) or None, limit, *directions)).save(out)
    tell(f"wrote {out}")
    if as_json:
        print_json({"format": FORMAT, "page": str(out)})
