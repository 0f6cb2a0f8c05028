"""`steelyard compare`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from steelyard.cli import comparing
from steelyard.cli.options import HigherIsBetter, Json, LowerIsBetter, several
from steelyard.render.progress import showing_progress

EXAMPLES = """
steelyard compare runs/a runs/b --margin 0.01  # is a loss of one point ruled out?
steelyard compare runs/a runs/b --margin accuracy=0.01,f1=0.02 --out runs/a-b
steelyard compare runs/a runs/b --margin 0.01 --higher-is-better mean
"""


def command(
    a: Annotated[Path, typer.Argument(help="The baseline: an --out folder, or the file of a record.")],
    b: Annotated[Path, typer.Argument(help="The candidate, on the same examples.")],
    metrics: comparing.MetricsOption = None,
    margin: comparing.MarginOption = None,
    higher_is_better: HigherIsBetter = None,
    lower_is_better: LowerIsBetter = None,
    sets: comparing.SetsOption = None,
    out: comparing.OutOption = None,
    as_json: Json = False,
) -> None:
    """Compare two evaluations example by example: is b still as good as a?

    With --margin, the status is 0 for pass, 1 for fail and 3 for inconclusive.
    """
    from steelyard.analysis.comparing.runs import compare_runs

    limit, directions = comparing.read_margin(margin), (several(higher_is_better), several(lower_is_better))
    with showing_progress("compare", if_slow=True) as progress:
        progress.step(f"reading {a} and {b}")
        runs = comparing.read_run(a, sets), comparing.read_run(b, sets)
        digests = [{name: side.record.digest for name, side in sides.items()} for sides in runs if out is not None]
        with comparing.claiming(out, {"command": "compare", "records": digests}) as folder:
            progress.step("pairing and resampling")
            run = compare_runs(*runs, (str(a), str(b)), several(metrics) or None, limit, *directions)
            progress.step(f"writing {out}" if out else "summing up")
            comparing.keep(run, out, folder)
    comparing.finish(run, out, as_json=as_json)
