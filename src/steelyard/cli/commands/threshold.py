"""`steelyard threshold`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from steelyard.cli.options import Json, confidence_level
from steelyard.render.progress import showing_progress

EXAMPLES = """
steelyard threshold runs/dev --metric f2
steelyard threshold runs/dev --precision 0.9 --held-out runs/test
"""

_Share = float | None


def command(
    run: Annotated[Path, typer.Argument(help="An --out folder, or a record, that has class scores and targets.")],
    metric: Annotated[
        str | None, typer.Option(metavar="NAME", help="The metric to optimise, such as f2 or mcc. Default: f1.")
    ] = None,
    precision: Annotated[
        _Share, typer.Option(metavar="SHARE", help="Reach this precision, with the highest recall.")
    ] = None,
    recall: Annotated[
        _Share, typer.Option(metavar="SHARE", help="Reach this recall, with the highest precision.")
    ] = None,
    specificity: Annotated[
        _Share, typer.Option(metavar="SHARE", help="Reach this specificity, with the highest recall.")
    ] = None,
    per_label: Annotated[
        bool, typer.Option(help="Whether each label of a multilabel set gets its own threshold, as it does by default.")
    ] = True,
    held_out: Annotated[
        Path | None,
        typer.Option(
            metavar="RUN",
            help="A second run on which to score the threshold. Without it, each part of RUN is scored with a "
            "threshold chosen on the rest.",
        ),
    ] = None,
    choose_on: Annotated[
        str | None, typer.Option(metavar="SET", help="The set on which to choose the threshold, if RUN has several.")
    ] = None,
    score_on: Annotated[
        str | None,
        typer.Option(metavar="SET", help="The set on which to score the threshold, in RUN or in --held-out."),
    ] = None,
    folds: Annotated[
        int, typer.Option(metavar="N", help="The number of parts that RUN is split into, if nothing is held out.")
    ] = 10,
    interval: Annotated[
        float, typer.Option(metavar="LEVEL", help="The level of the confidence intervals, or 0 for no intervals.")
    ] = 0.95,
    as_json: Json = False,
) -> None:
    """Choose a classifier's threshold, and give the scores to expect from it on new data."""
    from steelyard.render.terminal import show_result
    from steelyard.thresholds.choosing import choose_threshold

    with showing_progress("threshold", if_slow=True) as progress:
        progress.step("choosing the threshold")
        choice = choose_threshold(
            run,
            metric,
            precision=precision,
            recall=recall,
            specificity=specificity,
            per_label=per_label,
            held_out=held_out,
            choose_on=choose_on,
            score_on=score_on,
            folds=folds,
            interval=confidence_level(interval),
        )
    show_result(choice, as_json=as_json)
