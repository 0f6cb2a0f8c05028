"""`steelyard score`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from steelyard.cli.options import HigherIsBetter, Json, LowerIsBetter, confidence_level, several
from steelyard.cli.reading import DecimalMark, Encoding, Header, Quoting, Separator, Sheet
from steelyard.cli.startup import quick_imports
from steelyard.errors import InputError, option
from steelyard.render.console import tell
from steelyard.render.progress import showing_progress

if TYPE_CHECKING:
    from steelyard.analysis.run import Run
    from steelyard.predictions.options import ScoreOptions

EXAMPLES = """
steelyard score predictions.csv  # with columns such as label and prediction
steelyard score export.xlsx --target Actual --probs "Risk (%)" --positive Churned --by Region --interval 0.95
steelyard score submission.jsonl --gold dev.tsv --ids id --metrics accuracy,f1_macro --out runs/a
steelyard score system.de --gold ref.A.de --gold ref.B.de --metrics bleu,chrf
steelyard score bm25.run --gold qrels.txt
"""


def _column(meaning: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar="COLUMN", help=meaning)


def _score_logs(files: list[str], options: ScoreOptions, out: Path | None) -> Run:
    from steelyard.runs.logs import score_logs

    for name in ("classes", "positive", "threshold", "multilabel", "extract", "min_grade"):
        if getattr(options, name) not in (None, []):
            raise InputError(
                f"{option(name)} has no meaning for a log, which is scored by its own metrics; leave it out"
            )
    directions = options.higher_is_better, options.lower_is_better
    return score_logs(list(map(Path, files)), options.metrics, *directions, interval=options.interval, out=out)


def command(
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE",
            help="The predictions: CSV, TSV, xlsx, JSON, Parquet, Arrow, npz, CoNLL, COCO results, a TREC run, plain "
            "text, a log of lm-evaluation-harness or Inspect, or a folder of parts. Write - for standard input. "
            "Several files form one set, and NAME=FILE starts another.",
        ),
    ],
    target: Annotated[
        list[str] | None, _column("The right labels or values. Give any column by its name, or by its number from 1.")
    ] = None,
    preds: Annotated[list[str] | None, _column("The predicted labels or values.")] = None,
    scores: Annotated[list[str] | None, _column("Scores that are higher for the positive class.")] = None,
    probs: Annotated[
        list[str] | None,
        _column("Probabilities: a column for the positive class, a column for each class, or a column of lists."),
    ] = None,
    logits: Annotated[list[str] | None, _column("Logits, in the same forms as --probs.")] = None,
    values: Annotated[
        list[str] | None, _column("Numbers to aggregate, such as losses. Each column gets its own scores.")
    ] = None,
    tokens: Annotated[
        str | None, _column("For perplexity: the number of tokens whose losses are summed in --values.")
    ] = None,
    size: Annotated[
        str | None, _column("For bits_per_byte: the size of each example's text in bytes.", "--bytes")
    ] = None,
    ids: Annotated[
        str | None,
        _column(
            "The examples' ids. Each id counts once, and rows are matched with --gold by id. Write none to count "
            "every row."
        ),
    ] = None,
    weight: Annotated[str | None, _column("Each example's weight.")] = None,
    by: Annotated[list[str] | None, _column("Also give scores for each value of these columns.")] = None,
    query: Annotated[str | None, _column("For ranking metrics: the query that a row belongs to.")] = None,
    cluster: Annotated[
        str | None, _column("For intervals: a value shared by rows that are not independent, such as a patient.")
    ] = None,
    text: Annotated[str | None, _column("The input text, which is saved with the predictions in --out.")] = None,
    gold: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILE",
            help="A separate file that holds the targets. For plain text, repeat the flag for each set of references.",
        ),
    ] = None,
    metrics: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME,...",
            help="The metrics to report, such as mae,r2 or 'f1(threshold=0.3),auroc'. Default: the usual ones for the "
            "kind of data.",
        ),
    ] = None,
    higher_is_better: HigherIsBetter = None,
    lower_is_better: LowerIsBetter = None,
    positive: Annotated[
        str | None, typer.Option(metavar="LABEL", help="Which of two classes is the positive one.")
    ] = None,
    classes: Annotated[
        list[str] | None,
        typer.Option(metavar="LABEL,...", help="The classes, in the order of their scores or numbers."),
    ] = None,
    threshold: Annotated[
        float | None, typer.Option(metavar="SCORE", help="The lowest score that counts as a positive prediction.")
    ] = None,
    min_grade: Annotated[
        float | None,
        typer.Option(
            metavar="GRADE", help="For ranking metrics other than NDCG: the lowest grade that counts as relevant."
        ),
    ] = None,
    multilabel: Annotated[
        bool | None,
        typer.Option(
            "--multilabel/--no-multilabel", help="Whether a list in a cell is a set of labels, or a sequence."
        ),
    ] = None,
    extract: Annotated[
        str | None,
        typer.Option(
            metavar="REGEX", help="Score only the last match of this pattern in each predicted text and its target."
        ),
    ] = None,
    skip_empty: Annotated[
        bool, typer.Option("--skip-empty", help="Leave out rows that lack a label or a number, with a warning.")
    ] = False,
    interval: Annotated[
        float | None, typer.Option(metavar="LEVEL", help="Add confidence intervals at this level, such as 0.95.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="A folder for the report, record and predictions.")
    ] = None,
    as_json: Json = False,
    conll: Annotated[
        bool | None,
        typer.Option(
            "--conll/--no-conll", help="Whether the file is in CoNLL format. Default: judged from the content."
        ),
    ] = None,
    header: Header = None,
    quoting: Quoting = None,
    separator: Separator = None,
    decimal: DecimalMark = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
) -> None:
    """Score saved predictions. Columns with usual names, such as label and prediction, need no option."""
    with quick_imports():
        from steelyard.files.logs import is_log
        from steelyard.files.sets import find_sets, split_name
        from steelyard.predictions.options import ScoreOptions
        from steelyard.predictions.scoring import score_files
        from steelyard.render.terminal import show_run

    lists = {"target": target, "preds": preds, "scores": scores, "probs": probs, "logits": logits, "values": values}
    singles = {"ids": ids, "weight": weight, "query": query, "cluster": cluster, "text": text}
    singles |= {"tokens": tokens, "bytes": size}
    columns = {role: names for role, names in {**lists, "by": by}.items() if names and several(names)}
    columns |= {role: [name] for role, name in singles.items() if name is not None}
    reading = {"header": header, "quoting": quoting, "separator": separator, "decimal": decimal}
    options = ScoreOptions(
        columns=columns,
        metrics=several(metrics),
        higher_is_better=several(higher_is_better),
        lower_is_better=several(lower_is_better),
        classes=several(classes),
        positive=positive,
        threshold=threshold,
        extract=extract,
        min_grade=min_grade,
        multilabel=multilabel,
        conll=conll,
        skip_empty=skip_empty,
        interval=confidence_level(interval),
        reading=reading | {"encoding": encoding, "sheet": sheet},
    )
    golds = [part for entry in gold or () for part in ([entry] if Path(entry).exists() else several([entry]))]
    with showing_progress("score", if_slow=True) as progress:
        if not (columns or golds) and any(is_log(Path(file)) for file in files):
            run = _score_logs(files, options, out)
        else:
            run = score_files(find_sets(map(split_name, files), join_unnamed=True), golds, options, out, progress.step)
    show_run(run, as_json=as_json, details_on_stderr=True)
    if out is not None:
        tell(f"wrote the folder {out}; open {out / 'report.html'}")
