"""The work of `steelyard score`: read each set, score it, and fill the `--out` folder."""

from __future__ import annotations

import dataclasses
import gc
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import steelyard
from steelyard.analysis.coverage import NO_IDS
from steelyard.analysis.report import Report
from steelyard.analysis.run import Run
from steelyard.analysis.scoring import check_level
from steelyard.core.inputs import OUTPUTS
from steelyard.errors import InputError
from steelyard.evaluator import Evaluator
from steelyard.files.conll import looks_like_conll, read_conll
from steelyard.files.part import Cells, is_text
from steelyard.files.predictions.class_metrics import decides_labels, with_option
from steelyard.files.predictions.request import Examples, Request
from steelyard.files.predictions.tables import Reading
from steelyard.files.predictions.tagged import read_tagged
from steelyard.files.reader import open_sources, read_table
from steelyard.files.source import Source
from steelyard.files.table import content_hash
from steelyard.metrics import Accuracy, ClassScores
from steelyard.metrics.registry import resolve

_BATCH = 1 << 18
_MOST_CLASS_SCORES = 1000
_KEYWORD = re.compile(r"\b(target|preds|scores|probs|logits|values|ids|weight|query|positive|threshold|classes)=(?!\w)")


def _read(sources: list[Source], gold: list[Source], request: Request, *, texts: bool) -> Examples:
    named = any(not name.lstrip("-").isdigit() for names in request.columns.values() for name in names)
    conll = request.conll
    if conll is None:
        conll = not named and any(looks_like_conll(files[0]) for files in (sources, gold) if files)
    if conll:
        return read_tagged(read_conll(sources), read_conll(gold) if gold else None, request)
    names = [name for names in request.columns.values() for name in names]
    table = read_table(sources, names=names, **request.reading)
    return Reading(table, read_table(gold, names=names, **request.reading) if gold else None, request).read(texts=texts)


def _evaluator(examples: Examples, request: Request) -> Evaluator:
    """An evaluator that has been given every example."""
    fields, metrics = examples.fields, with_option(examples.metrics, "threshold", request.threshold)
    scores = [fields[role] for role in OUTPUTS if role in fields and "classes" in examples.options]
    keep = scores and (scores[0].ndim == 1 or scores[0].shape[-1] <= _MOST_CLASS_SCORES)
    evaluator = Evaluator(metrics, also=[ClassScores()] if keep else [])
    if examples.texts is not None:
        fields = {**fields, "inputs": examples.texts}
    # One batch leaves the record in one piece, which spares a copy. But text becomes Python objects on its way in.
    count = len(next(iter(fields.values())))
    step = _BATCH if any(isinstance(v, pa.ChunkedArray | pa.Array) and is_text(v) for v in fields.values()) else count
    for start in range(0, count, step):
        batch = {name: values[start : start + step] for name, values in fields.items()}
        groups = {name.removeprefix("by."): batch.pop(name) for name in fields if name.startswith("by.")}
        evaluator.update(**batch, groups=groups, **examples.options)
    return evaluator


def _arrow(values: Any) -> Cells:
    if isinstance(values, np.ndarray) and values.ndim > 1:
        return pa.FixedSizeListArray.from_arrays(_arrow(values.reshape(-1, *values.shape[2:])), values.shape[1])
    try:
        return values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values)
    except (pa.ArrowException, OverflowError):  # lists of mixed types
        return pa.array(map(str, values))


def _predictions(examples: Examples, threshold: float | None) -> Cells:
    """The table of `--out`: every row of the input, with labels by name."""
    fields = dict(examples.fields)
    count = len(next(iter(fields.values())))
    output = next((role for role in OUTPUTS if role in fields and "classes" in examples.options), None)
    if output and "preds" not in fields and np.ndim(fields["target"][0]) == 0 and decides_labels(fields, threshold):
        metric = Accuracy(threshold=threshold)
        decider = Evaluator([metric])
        decider.update(target=np.zeros(count, np.int8), **{output: fields[output]})
        fields["preds"] = decider.record().rows(metric.statistic)["pred"]
    columns = {"id": fields.pop("ids", np.arange(count)), "text": examples.texts}
    for role, name in {"target": "target", "preds": "prediction"}.items():
        columns[name] = ids = fields.pop(role, None)
        if (names := examples.details.get("classes")) and ids is not None:
            columns[name] = pa.array(names).take(pa.array(ids, mask=ids < 0))
    return pa.table({name: _arrow(values) for name, values in (columns | fields).items() if values is not None})


def _score_set(examples: Examples, request: Request, where: str) -> Report:
    try:
        pa.default_memory_pool().release_unused()
        evaluator = _evaluator(examples, request)
        examples.fields.clear()  # the record has what it needs of them, and ranking takes as much memory again
        gc.collect()  # a batch refers to itself, and so keeps them
        return evaluator.compute(request.interval, local=True)
    except InputError as error:
        raise InputError(f"{where}: " + _KEYWORD.sub(r"--\1", str(error))) from None


def score_files(
    sets: Mapping[str, Sequence[str]], gold: Sequence[str], request: Request, out: Path | None = None
) -> Run:
    """Score each set's files, against the `gold` files if there are any."""
    started = time.perf_counter()
    resolve(request.metrics)  # a slip in a name should not cost the reading of a large file
    check_level(request.interval)
    if [*gold, *(path for paths in sets.values() for path in paths)].count("-") > 1:
        raise InputError("standard input can be read only once; give the other as a file")
    encoding = request.reading.get("encoding")
    sources = {name: open_sources(paths, encoding) for name, paths in sets.items()}
    gold_sources = open_sources(gold, encoding) if gold else []
    signature: dict[str, Any] = {"command": "score", "versions": {"steelyard": steelyard.__version__}}
    held: Any = nullcontext()
    if out is not None:
        from steelyard.files.run_folder import SetOutput, claim

        signature["files"] = {name: content_hash(files) for name, files in sources.items()}
        signature["gold"] = content_hash(gold_sources) if gold else None
        options = {
            key: value for key, value in dataclasses.asdict(request).items() if key not in ("metrics", "interval")
        }
        held = claim(out, {"command": "score", "files": signature["files"], "gold": signature["gold"], **options})
    with held as folder:
        reports, details, tables, warnings = {}, {}, {}, []
        for name, files in sources.items():
            examples = _read(files, gold_sources, request, texts=out is not None)
            if out is not None:
                tables[name] = _predictions(examples, request.threshold)
            reports[name], details[name] = _score_set(examples, request, files[0].name), examples.details
            warnings += [*examples.warnings, *(note for note in reports[name].warnings if note != NO_IDS)]
            if repeats := reports[name].repeats:
                warnings.append(f"{files[0].name}: {repeats:,} rows repeat the id of an earlier one, and count once")
        timing = {"seconds": time.perf_counter() - started}
        run = Run(reports, signature, timing, list(dict.fromkeys(warnings)), details)
        if out is not None:
            records = {name: report.record for name, report in reports.items() if report.record is not None}
            folder.write(
                run.to_json(), {name: SetOutput(records[name].signed(signature), tables[name]) for name in records}
            )
    return run
