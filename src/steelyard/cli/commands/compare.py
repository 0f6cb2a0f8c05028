"""`steelyard compare`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from steelyard.cli import comparing
from steelyard.cli.options import HigherIsBetter, Json, LowerIsBetter, several
from steelyard.errors import InputError
from steelyard.render.progress import showing_progress

EXAMPLES = """
steelyard compare runs/a runs/b --margin 0.01  # is a loss of one point ruled out?
steelyard compare runs/a runs/b --margin accuracy=0.01,f1=2% --confidence 0.99 --out runs/a-b
steelyard compare runs/a runs/b --margin 0.01 --higher-is-better mean
steelyard compare runs/a1,runs/a2,runs/a3 runs/b1,runs/b2,runs/b3  # two recipes, with three seeds each
steelyard compare 'runs/adam-*' 'runs/muon-*'  # the same, with all the runs that each pattern fits
steelyard compare logs/base logs/int4 --margin 0.02  # two runs of lm_eval --log_samples
"""
CONTEXT_SETTINGS = {"allow_extra_args": True}  # The command explains them better than the parser can.


def command(
    context: typer.Context,
    a: Annotated[
        Path,
        typer.Argument(
            help="The baseline: an --out folder, a record, or a log of lm-evaluation-harness or Inspect. For several "
            "seeds, join their runs with commas, or give a pattern with * in quotes. NAME= before them names the side."
        ),
    ],
    b: Annotated[
        Path, typer.Argument(help="The candidate, scored on the same examples. It takes the same forms as A.")
    ],
    metrics: comparing.MetricsOption = None,
    margin: comparing.MarginOption = None,
    confidence: comparing.ConfidenceOption = 0.95,
    higher_is_better: HigherIsBetter = None,
    lower_is_better: LowerIsBetter = None,
    sets: comparing.SetsOption = None,
    out: comparing.OutOption = None,
    as_json: Json = False,
) -> None:
    """Compare two evaluations example by example: is b still as good as a?

    With --margin, the exit status is 0 for pass, 1 for fail and 3 for inconclusive.
    """
    from steelyard.runs.comparisons import compare_paths

    if context.args:
        raise InputError(
            f"compare takes two sides, and got {len(context.args) + 2}. For several seeds a side, put each pattern in "
            "quotes, as in 'runs/a-*' 'runs/b-*', or join its runs with commas. To rank them all, use leaderboard"
        )
    options = comparing.read_options(metrics, margin, higher_is_better, lower_is_better)
    (name_a, old), (name_b, new) = comparing.named_recipe(str(a)), comparing.named_recipe(str(b))
    labels = name_a, name_b
    with showing_progress("compare", if_slow=True) as progress:
        run = compare_paths(old, new, several(sets), out, progress.step, labels, confidence=confidence, **options)
    comparing.finish(run, out, as_json=as_json)
