"""Other tools' logs as runs: each task is a set, and each of its metrics is scored again from the samples."""

from __future__ import annotations

import dataclasses
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from steelyard.analysis.comparing.runs import Side
from steelyard.analysis.coverage import SOURCE_NOTES
from steelyard.analysis.rescoring import built_in
from steelyard.analysis.run import Run
from steelyard.analysis.scoring import report_of
from steelyard.errors import InputError, MissingExtra, suggest, warn
from steelyard.evaluator import Evaluator
from steelyard.files.logs import read_tasks
from steelyard.files.logs.tasks import LoggedMetric, LoggedTask
from steelyard.metrics.direction import given_directions, with_direction
from steelyard.record.context import CLUSTER, ID, INPUT_HASH
from steelyard.record.digest import columns_of
from steelyard.record.merging import deduplicate
from steelyard.record.record import Record
from steelyard.runs.aggregations import AGGREGATIONS
from steelyard.runs.folder import claim
from steelyard.runs.writing import write_run

_TOLERANCE = 1e-6  # The tools may add up in float32.
_MOST_NAMED = 3


def read_log(path: str | os.PathLike[str], *, interval: float | None = None) -> Run:
    """Return another tool's log as a run, with a report for each task, which `compare` and `page` take.

    Args:
        path: the output folder of lm-evaluation-harness, or one run's results file in it; or a log of Inspect's, or a
            folder of them.
        interval: a confidence level, such as 0.95.
    """
    run = score_logs([Path(path)], interval=interval)
    for warning in run.warnings:
        warn(warning)
    return run


def score_logs(
    paths: Sequence[Path],
    metrics: Sequence[str] = (),
    higher_is_better: Sequence[str] = (),
    lower_is_better: Sequence[str] = (),
    *,
    interval: float | None = None,
    out: Path | None = None,
) -> Run:
    """Return the run that these logs hold, and write it to `out`. Of `metrics`, each task gets those that it has."""
    sides = load_logs(paths)
    held = {name: built_in(side.record) for name, side in sides.items()}
    stated = {name: metric.greater_is_better for own in held.values() for name, metric in own.items()}
    for name in (name for name in metrics if name not in stated):
        raise InputError(f"a log is scored by its own metrics, and this one has no {name!r}; {suggest(name, stated)}")
    given_directions(stated, higher_is_better, lower_is_better)
    given = {**dict.fromkeys(higher_is_better, True), **dict.fromkeys(lower_is_better, False)}
    reports = {}
    for task, own in held.items():
        chosen = {name: with_direction(own[name], given.get(name, own[name].greater_is_better)) for name in own}
        if chosen := {name: metric for name, metric in chosen.items() if name in metrics or not metrics}:
            record = dataclasses.replace(sides[task].record, metrics=Evaluator(chosen).record().metrics)
            reports[task] = report_of(record, interval=interval)
    first = next(iter(reports.values())).signature
    shared = {
        key: value for key, value in first.items() if all(r.signature.get(key) == value for r in reports.values())
    }
    warnings = list(dict.fromkeys(warning for report in reports.values() for warning in report.warnings))
    run = Run(reports, shared, warnings=warnings, predictions={name: sides[name].predictions for name in reports})
    if out is not None:
        digests = {name: side.record.digest for name, side in sides.items()}
        with claim(out, {"command": "score", "records": digests}) as folder:
            write_run(run, folder)
    return run


def load_logs(paths: Sequence[Path], wanted: Sequence[str] = ()) -> dict[str, Side]:
    """Return the record and the answers of each task wanted; by default, of all that have samples."""
    tasks, where = read_tasks(paths), ", ".join(map(str, paths))
    logged = [name for name, task in tasks.items() if task.documents]
    for name in (name for name in wanted if name not in logged):
        raise InputError(f"{where} has no samples of a task {name!r}; {suggest(name, logged)}")
    if not logged:
        raise InputError(f"{where}: the files of samples are empty; copy them again")
    chosen = [tasks[name] for name in wanted or tasks]
    notes = _shortfall(chosen)
    records = {task.name: _record(task, notes) for task in chosen if task.documents}
    sides = {
        name: Side(dataclasses.replace(record, facts={**record.facts, SOURCE_NOTES: notes}), _answers(tasks[name]))
        for name, record in records.items()
        if record is not None
    }
    if not sides:
        raise InputError(f"{where} has no metric that Steelyard can score: {'; '.join(notes)}")
    return sides


def _shortfall(tasks: Sequence[LoggedTask]) -> list[str]:
    """Return the warning that the logs hold fewer samples than their runs had, if they do."""
    short = [task for task in tasks if task.samples < (task.expected or 0) or not task.samples]
    if not short:
        return []
    short.sort(key=lambda task: not task.samples)
    counts = [f"{task.name} has {task.samples:,} of {task.expected or 'its'} samples" for task in short[:_MOST_NAMED]]
    more = f", and {len(short) - _MOST_NAMED} more tasks are short" if len(short) > _MOST_NAMED else ""
    return [
        f"{short[0].source.name}: the scored samples are fewer than the run's, so these are not the run's scores: "
        f"{', '.join(counts)}{more}"
    ]


def _ids(task: LoggedTask) -> list[Any]:
    """Return the documents' ids: as numbers if all are, and otherwise as text."""
    keys = list(task.documents)
    return keys if all(type(key) is int for key in keys) else list(map(_valid_text, map(str, keys)))


def _valid_text(text: str) -> str:
    """Return the text without lone surrogates, which JSON can hold and Arrow cannot."""
    return text.encode(errors="replace").decode()


def _record(task: LoggedTask, notes: list[str]) -> Record | None:
    """Return one record of all the task's metrics that can be scored from its samples, and note the others."""
    records = []
    for name, logged in task.metrics.items():
        try:
            records.append(_measure(task, name, logged, notes))
        except MissingExtra:
            raise
        except InputError as error:
            notes.append(f"{task.source.name}: {name} of {task.name} was left out, since {error}")
    if not records:
        return None
    columns = {
        name: records[0].table[name] for name in (ID, INPUT_HASH, CLUSTER) if name in records[0].table.column_names
    }
    for record in records:
        columns |= {name: record.table[name] for key in record.statistics for name in columns_of(record.table, key)}

    def merged(member: str) -> dict[str, Any]:
        return {key: value for record in records for key, value in getattr(record, member).items()}

    return Record(pa.table(columns), merged("statistics"), merged("metrics"), merged("facts"), task.signature)


def _measure(task: LoggedTask, name: str, logged: LoggedMetric, notes: list[str]) -> Record:
    """Return the record of one metric, in id order. Raise the reason if the samples do not give the log's score."""
    if not logged.values:
        raise InputError("no sample has a value for it")
    if logged.aggregation not in AGGREGATIONS:
        raise InputError(f"Steelyard lacks its aggregation, {logged.aggregation}")
    make_metric, to_fields = AGGREGATIONS[logged.aggregation]
    evaluator = Evaluator({name: make_metric(name=name, greater_is_better=logged.higher_is_better)})
    try:
        fields = to_fields([logged.values.get(key) for key in task.documents])
    except (LookupError, OverflowError, TypeError, ValueError):
        raise InputError(f"its samples do not hold what {logged.aggregation} takes") from None
    if task.clusters:
        fields = {**fields, "cluster": [task.clusters[key] for key in task.documents]}
    evaluator.update(ids=_ids(task), inputs=[each.content for each in task.documents.values()], **fields)
    record = deduplicate(evaluator.record())
    score, whole = report_of(record)[name], task.samples >= (task.expected or 0)
    if logged.reported is not None and math.isclose(score, logged.reported, rel_tol=_TOLERANCE, abs_tol=1e-12):
        return record
    differs = f"its samples give {score:.6g} where the log states {logged.reported or 0:.6g}"
    is_checked = whole and logged.reported is not None and not math.isnan(score)
    if not logged.certain and (is_checked or logged.aggregation == "mean"):
        why = differs if is_checked else "the log lacks the samples or the score that would show how it is aggregated"
        raise InputError(why)
    if is_checked:
        notes.append(f"{task.source.name}: {name} of {task.name} is taken from the samples, and {differs}")
    return record


def _answers(task: LoggedTask) -> pa.Table:
    """Return each document's text and target, and the model's answer: with the metrics' names, where they differ."""

    def answer(key: Any) -> str:
        given: Mapping[str, str] = {
            name: text for name, each in task.metrics.items() if (text := each.answers.get(key))
        }
        if len(set(given.values())) > 1:
            return "\n".join(f"{name}: {text}" for name, text in given.items())
        return next(iter(given.values()), "")

    texts = {
        "text": [each.text for each in task.documents.values()],
        "target": [each.target for each in task.documents.values()],
        "prediction": [answer(key) for key in task.documents],
    }
    return pa.table({ID: _ids(task), **{name: list(map(_valid_text, cells)) for name, cells in texts.items()}})
