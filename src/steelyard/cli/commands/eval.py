"""`steelyard eval`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from steelyard.cli.options import Json
from steelyard.cli.running import Data, ModelName, leading_pool, with_settings
from steelyard.errors import InputError
from steelyard.render.console import tell
from steelyard.runner.settings import Settings

EXAMPLES = """
steelyard eval distilbert/distilbert-base-uncased-finetuned-sst-2-english SST-2/dev.tsv --task sst2
steelyard eval ./checkpoint reviews.csv --text body --target mood --by language --out runs/a  # run again to resume
steelyard eval dslim/bert-base-NER test.conll --task ner --label-map person=PER,location=LOC
steelyard eval distilbert/distilgpt2 book.txt --task lm --max-length 1024 --stride 512
"""
Out = Annotated[
    Path | None,
    typer.Option(
        metavar="FOLDER",
        help="A folder for the report, records and predictions. If it holds an unfinished run, that run resumes.",
    ),
]
ShardOption = Annotated[
    str | None,
    typer.Option(
        "--shard", metavar="I/N", help="Run only part I of N, such as 1/3. Join the parts with `steelyard merge`."
    ),
]


def run_eval(
    model: str, data: list[str], settings: Settings, out: Path | None, shard: str | None, as_json: bool
) -> None:
    """Evaluate, and show the results."""
    with leading_pool(settings) as pool:
        from steelyard.render.progress import showing_progress
        from steelyard.render.terminal import show_run
        from steelyard.runner.evaluation import lead_evaluation
        from steelyard.runner.sets import read_sets, unlabelled_sets
        from steelyard.runs.shards import Shard

        share = None if shard is None else Shard.parse(shard)
        if share is not None and out is None:
            raise InputError("--shard needs --out: a folder of its own for each shard, to give to `steelyard merge`")
        with showing_progress("eval") as progress:
            progress.step("reading the data")
            sets = read_sets(data, settings)
            if out is None and (unlabelled := unlabelled_sets(sets, settings.task)):
                raise InputError(
                    f"the set {unlabelled[0]!r} has no labels, so it gives only predictions; name its column of "
                    "labels with --target, or a folder for the predictions with --out"
                )
            run = lead_evaluation(pool, model, sets, settings, progress, out=out, shard=share)
    show_run(run, as_json=as_json)
    if out is not None:
        tell(f"wrote {out}" if share is None else f"wrote shard {share} to {out}; `steelyard merge` joins them all")


@with_settings
def command(
    model: ModelName, data: Data, settings: Settings, out: Out = None, shard: ShardOption = None, as_json: Json = False
) -> None:
    """Run a model over one or more sets, and score it. The results do not depend on --workers."""
    run_eval(model, data, settings, out, shard, as_json)
