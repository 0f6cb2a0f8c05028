"""`steelyard compare`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from steelyard.cli import comparing
from steelyard.cli.options import Json


def command(
    a: Annotated[Path, typer.Argument(help="The baseline: an --out folder, or the file of a record.")],
    b: Annotated[Path, typer.Argument(help="The candidate, on the same examples.")],
    metrics: comparing.MetricsOption = None,
    margin: comparing.MarginOption = None,
    sets: comparing.SetsOption = None,
    out: comparing.OutOption = None,
    as_json: Json = False,
) -> None:
    """Compare two evaluations example by example: is b still as good as a?

    With --margin, the status is 0 for pass, 1 for fail and 3 for inconclusive.
    """
    run = comparing.compare_paths(a, b, metrics, margin, sets)
    digests = {name: [side.record.digest for side in sides] for name, sides in run.sides.items() if out is not None}
    with comparing.claiming(out, {"command": "compare", "records": digests}) as folder:
        comparing.keep(run, out, folder)
    comparing.finish(run, out, as_json=as_json)
