"""The work of `steelyard score`: read each set, and pass it to the scoring and the writer that `eval` uses."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import steelyard
from steelyard.analysis.coverage import NO_IDS
from steelyard.analysis.run import Run
from steelyard.analysis.values import blaming
from steelyard.errors import InputError
from steelyard.files.sets import File, open_sources
from steelyard.files.source import Source, content_hash
from steelyard.metrics.registry import resolve, split_options
from steelyard.predictions.extracting import extract_answers
from steelyard.predictions.metric_options import final_metrics
from steelyard.predictions.options import ScoreOptions
from steelyard.predictions.readers import read_set
from steelyard.predictions.set_files import SetFiles
from steelyard.runner.extraction import Extractor
from steelyard.runner.scoring import score_set
from steelyard.runs.folder import claim
from steelyard.runs.writing import write_run
from steelyard.utils import jit

_LARGE = 32 << 20
# The options that may differ when a folder's run is made again.
_MAY_CHANGE = ("metrics", "min_grade", "extract", "interval", "higher_is_better", "lower_is_better")


def score_files(
    sets: Mapping[str, Sequence[File]],
    gold: Sequence[str],
    options: ScoreOptions,
    out: Path | None,
    step: Callable[[str], None],
) -> Run:
    """Score each set's files, against the `gold` files if there are any. `step` is told of progress."""
    started = time.perf_counter()
    resolve(options.metrics)  # A misspelled name should not cost the reading of a large file.
    extractor = None if options.extract is None else Extractor.parse(options.extract)
    if extractor and not options.metrics:
        options = dataclasses.replace(options, metrics=["exact_match"])
    options, saving = _with_one_positive(options), out is not None
    sources, gold_sources = _open(sets, gold, options.reading.get("encoding"), step)
    if sum(len(source.data) for files in sources.values() for source in files) > _LARGE:
        jit.load_in_background()  # The scoring will need numba, and Arrow parses without the interpreter's lock.
    hashes: dict[str, Any] = {}
    if saving:
        hashes["files"] = {name: content_hash(files) for name, files in sources.items()}
        hashes["gold"] = content_hash(gold_sources) if gold else None
    signature = {"command": "score", "versions": {"steelyard": steelyard.__version__}, **hashes}
    fixed = {key: value for key, value in dataclasses.asdict(options).items() if key not in _MAY_CHANGE}
    with nullcontext() if out is None else claim(out, {"command": "score", **hashes, **fixed}) as folder:
        reports, details, predictions, warnings = {}, {}, {}, []
        for name, files in sources.items():
            file_name = files[0].name
            step(f"reading {file_name}")
            saved = read_set(SetFiles(files, gold_sources, options, saving))
            step(f"scoring {len(saved):,} examples{', with intervals' if options.interval else ''}")
            with blaming(file_name):
                if extractor:
                    extract_answers(saved, extractor, saving=saving)
                metrics = final_metrics(saved, options)
                if saving:
                    predictions[name] = saved.predictions(options.threshold)
                reports[name] = report = score_set(
                    saved.pop_metric_inputs(will_be_saved=saving),
                    metrics,
                    interval=options.interval,
                    signature=signature,
                )
            details[name] = saved.details
            warnings += [*saved.warnings, *(note for note in report.warnings if note != NO_IDS)]
            if report.repeats:
                warnings.append(f"{file_name}: {report.repeats:,} rows repeat the id of an earlier one, and count once")
        timing = {"seconds": time.perf_counter() - started}
        run = Run(reports, signature, timing, list(dict.fromkeys(warnings)), details, predictions)
        if folder is not None:
            step(f"writing {out}")
            write_run(run, folder)
    return run


def _with_one_positive(options: ScoreOptions) -> ScoreOptions:
    """Return the options with the positive class that a metric names, as in `f1(positive=spam)`."""
    given = [options.positive, *(split_options(name)[1].get("positive") for name in options.metrics)]
    labels = {str(label) for label in given if label is not None}
    if len(labels) > 1:
        raise InputError(f"{' and '.join(sorted(labels))} are both given as the positive class; score for each apart")
    return dataclasses.replace(options, positive=next(iter(labels), None))


def _open(
    sets: Mapping[str, Sequence[File]], gold: Sequence[str], encoding: str | None, step: Callable[[str], None]
) -> tuple[dict[str, list[Source]], list[Source]]:
    """Open the files of each set, and the gold files."""
    paths = [*(path for paths in sets.values() for path in paths), *gold]
    if not sets:
        raise InputError("no file with data was given; name at least one")
    if paths.count("-") > 1:
        raise InputError("standard input can be read only once; give the other as a file")
    step("reading standard input" if "-" in paths else f"reading {paths[0]}")
    sources = {name: open_sources(paths, encoding) for name, paths in sets.items()}
    return sources, open_sources(gold, encoding) if gold else []
