"""The work of `steelyard score`: read each set, score it, and fill the `--out` folder."""

from __future__ import annotations

import dataclasses
import gc
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import pyarrow as pa

import steelyard
from steelyard.analysis.coverage import NO_IDS
from steelyard.analysis.report import Report
from steelyard.analysis.run import Run
from steelyard.analysis.scoring import score_deduplicated
from steelyard.errors import InputError
from steelyard.evaluator import Evaluator
from steelyard.files.cells import is_text
from steelyard.files.column import EmptyCellError
from steelyard.files.conll import looks_like_conll, read_conll
from steelyard.files.flags import with_flags
from steelyard.files.reader import read_table
from steelyard.files.sets import File, open_sources
from steelyard.files.source import Source, content_hash
from steelyard.metrics import ClassScores
from steelyard.metrics.registry import resolve, split_options
from steelyard.predictions.aggregates import directed
from steelyard.predictions.class_metrics import has_threshold, with_option
from steelyard.predictions.output import predictions_table
from steelyard.predictions.request import Examples, Request
from steelyard.predictions.roles import pieces
from steelyard.predictions.tables import TableReader
from steelyard.predictions.tagged import read_tagged
from steelyard.record.context import ID

_BATCH = 1 << 18
_MOST_CLASS_SCORES = 1000
_OF_THE_METRICS = ("metrics", "interval", "higher_is_better", "lower_is_better")  # a folder's run may change these


def _read(sources: list[Source], gold: list[Source], request: Request, *, texts: bool) -> Examples:
    given = [name for names in request.columns.values() for name in names]
    names = [piece for name in given for piece in pieces(name)]
    conll = request.conll
    if conll is None:
        numbered = all(name.lstrip("-").isdigit() for name in names)
        conll = numbered and any(looks_like_conll(files[0]) for files in (sources, gold) if files)
    if conll:
        return read_tagged(read_conll(sources), read_conll(gold) if gold else None, request)
    options = {"names": [*given, *names], **request.reading}
    table = read_table(sources, **options)
    try:
        return TableReader(table, read_table(gold, **options) if gold else None, request).read(texts=texts)
    except EmptyCellError as error:
        raise InputError(f"{error}, or pass --skip-empty to leave out all such rows") from None


def _evaluator(examples: Examples, request: Request) -> Evaluator:
    """An evaluator that has been given every example."""
    fields, output = examples.fields, examples.class_scores
    keep = output and (fields[output].ndim == 1 or fields[output].shape[-1] <= _MOST_CLASS_SCORES)
    own_threshold = {name: metric for name, metric in examples.metrics.items() if has_threshold(metric)}
    metrics = with_option(examples.metrics, "threshold", request.threshold) | own_threshold
    values = examples.details["columns"].get("values") if "values" in fields else None
    metrics = directed(metrics, values, request.higher_is_better, request.lower_is_better)
    evaluator = Evaluator(metrics, also=[ClassScores()] if keep else [])
    if examples.texts is not None:
        fields = {**fields, "inputs": examples.texts}
    # One batch leaves the record in one piece, which spares a copy. But text becomes Python objects on its way in.
    has_text = any(isinstance(values, pa.ChunkedArray | pa.Array) and is_text(values) for values in fields.values())
    size = _BATCH if has_text else len(examples)
    for start in range(0, len(examples), size):
        batch = {name: values[start : start + size] for name, values in fields.items()}
        groups = {name.removeprefix("by."): batch.pop(name) for name in fields if name.startswith("by.")}
        if columns := {name.removeprefix("values."): batch.pop(name) for name in fields if name.startswith("values.")}:
            batch["values"] = columns
        evaluator.update(**batch, groups=groups, **examples.options)
    return evaluator


def _score_set(examples: Examples, request: Request, *, saving: bool) -> Report:
    """The report, which uses up the examples' fields.

    Ids serve to drop repeats, and to pair saved records. Where there is neither, they only enter the digest, and so
    are spared the copying and sorting, which would take longer than all the rest.
    """
    in_id_order = saving or ("ids" in examples.fields and not examples.distinct_ids)
    ids = None if in_id_order else examples.fields.pop("ids", None)
    pa.default_memory_pool().release_unused()
    evaluator = _evaluator(examples, request)
    examples.fields.clear()  # the record has what it needs of them, and ranking takes as much memory again
    gc.collect()  # a batch refers to itself, and so keeps them
    if in_id_order:
        return evaluator.compute(request.interval, local=True)
    record = evaluator.record()
    if ids is not None:
        record = dataclasses.replace(record, table=record.table.append_column(ID, ids))
    with ThreadPoolExecutor(1) as other_core:
        other_core.submit(lambda: record.digest)  # the record keeps it, for the report
        return score_deduplicated(record, evaluator.metrics, request.interval)


def _warnings(examples: Examples, report: Report, file: str) -> list[str]:
    warnings = [*examples.warnings, *(with_flags(note) for note in report.warnings if note != NO_IDS)]
    if report.repeats:
        warnings.append(f"{file}: {report.repeats:,} rows repeat the id of an earlier one, and count once")
    return warnings


def _with_one_positive(request: Request) -> Request:
    """Return the request with the positive class that a metric's options name, as in `f1(positive=spam)`."""
    options = [split_options(name)[1] for name in request.metrics]
    labels = {
        str(label) for label in (request.positive, *(own.get("positive") for own in options)) if label is not None
    }
    if len(labels) > 1:
        raise InputError(f"{' and '.join(sorted(labels))} are both given as the positive class; score for each apart")
    return dataclasses.replace(request, positive=next(iter(labels), None))


def score_files(
    sets: Mapping[str, Sequence[File]],
    gold: Sequence[str],
    request: Request,
    out: Path | None,
    step: Callable[[str], None],
) -> Run:
    """Score each set's files, against the `gold` files if there are any. `step` is told of progress."""
    started = time.perf_counter()
    resolve(request.metrics)  # a slip in a name should not cost the reading of a large file
    request = _with_one_positive(request)
    paths = [*(path for paths in sets.values() for path in paths), *gold]
    if not sets:
        raise InputError("no file with data was given; name at least one")
    if paths.count("-") > 1:
        raise InputError("standard input can be read only once; give the other as a file")
    step("reading standard input" if "-" in paths else f"reading {paths[0]}")
    encoding = request.reading.get("encoding")
    sources = {name: open_sources(paths, encoding) for name, paths in sets.items()}
    gold_sources = open_sources(gold, encoding) if gold else []
    signature: dict[str, Any] = {"command": "score", "versions": {"steelyard": steelyard.__version__}}
    held: Any = nullcontext()
    if out is not None:
        from steelyard.runs.folder import SetOutput, claim

        signature["files"] = {name: content_hash(files) for name, files in sources.items()}
        signature["gold"] = content_hash(gold_sources) if gold else None
        options = {key: value for key, value in dataclasses.asdict(request).items() if key not in _OF_THE_METRICS}
        held = claim(out, {"command": "score", "files": signature["files"], "gold": signature["gold"], **options})
    with held as folder:
        reports, details, tables, warnings = {}, {}, {}, []
        for name, files in sources.items():
            step(f"reading {files[0].name}")
            examples = _read(files, gold_sources, request, texts=out is not None)
            step(f"scoring {len(examples):,} examples{', with intervals' if request.interval else ''}")
            try:
                if out is not None:
                    tables[name] = predictions_table(examples, request.threshold)
                reports[name] = _score_set(examples, request, saving=out is not None)
            except InputError as error:
                raise InputError(f"{files[0].name}: {with_flags(error)}") from None
            details[name] = examples.details
            warnings += _warnings(examples, reports[name], files[0].name)
        timing = {"seconds": time.perf_counter() - started}
        run = Run(reports, signature, timing, list(dict.fromkeys(warnings)), details)
        if out is not None:
            step(f"writing {out}")
            records = {name: report.record for name, report in reports.items() if report.record is not None}
            folder.write(
                run.to_json(), {name: SetOutput(records[name].signed(signature), tables[name]) for name in records}
            )
    return run
