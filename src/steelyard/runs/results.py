"""The result of a text evaluation, and the files that it is written to."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from steelyard.analysis.report import report_from_bytes, report_to_bytes
from steelyard.analysis.run import Run
from steelyard.record import codec
from steelyard.runs.folder import RunWriter, SetOutput
from steelyard.text.tasks import Task, find_task


@dataclass(frozen=True, repr=False)
class TextRun(Run):
    """A `Run`, whose `sets` has a report for each set, with what only text has.

    Attributes:
        details: for each set, the `columns` read, the mapping of `labels`, how many examples were `truncated`, and
            statistics of their `lengths`.
        predictions: for each set, an Arrow table in input order. Of several ranks, only the first has them.
    """

    predictions: Mapping[str, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        return "\n".join(f"{name}: {report!r}" for name, report in self.sets.items())


def run_to_bytes(run: TextRun) -> bytes:
    """Everything but the records and the predictions, for the other ranks."""
    sets = {name: report_to_bytes(report).decode() for name, report in run.sets.items()}
    return codec.encode([sets, run.signature, run.timing, run.warnings, run.details])


def run_from_bytes(data: bytes) -> TextRun:
    """The run that `run_to_bytes` wrote."""
    sets, *rest = codec.decode(data)
    return TextRun({name: report_from_bytes(state.encode()) for name, state in sets.items()}, *rest)


def write_run(run: TextRun, folder: RunWriter, more: Mapping[str, bytes] | None = None) -> None:
    """Finish an `--out` folder. `more` has further files, by name."""
    records = {name: report.record for name, report in run.sets.items() if report.record is not None}
    sets = {name: SetOutput(record, run.predictions[name]) for name, record in records.items()}
    classes = next(iter(run.details.values()), {}).get("classes", ())
    tables = {name: run.predictions[name] for name in run.details}
    files = _exports(find_task(run.signature["task"]), tables, classes)
    folder.write(run.to_json(), sets, {**files, **(more or {})})


def _exports(task: Task, tables: Mapping[str, Any], classes: Sequence[str]) -> dict[str, str]:
    """Files by name, from each set's table of predictions.

    A labelled set gives `{task}_{SET}.txt`, of two lines: `labels` and `preds`, each with a tab and then class ids or
    values between spaces. An unlabelled set of a GLUE task gives a file for GLUE's leaderboard.
    """
    if task.kind not in ("classification", "regression"):
        return {}
    ids = {name: index for index, name in reversed(list(enumerate(classes)))}
    files: dict[str, str] = {}
    for name, table in tables.items():
        if "target" in table.column_names:
            scored = table.filter(table["target"].is_valid())
            lines = {"labels": scored["target"].to_pylist(), "preds": scored["prediction"].to_pylist()}
            files[f"{task.name}_{name.upper()}.txt"] = "".join(
                f"{key}\t{' '.join(str(ids.get(value, value)) for value in values)}\n" for key, values in lines.items()
            )
        elif task.glue:
            file = _submission_name(task, name)
            files[f"{name}-{file}" if file in files else file] = _submission(task, table["prediction"].to_pylist(), ids)
    return files


def _submission_name(task: Task, name: str) -> str:
    if task.name != "mnli":
        return f"{task.submission}.tsv"
    words = set(re.split(r"[\W_]+", name.lower()))
    return "AX.tsv" if words & {"ax", "diagnostic"} else "MNLI-mm.tsv" if words & {"mm", "mismatched"} else "MNLI-m.tsv"


def _submission(task: Task, predictions: list[Any], ids: Mapping[str, int]) -> str:
    if task.bounds is not None:
        predictions = [f"{value:.3f}" for value in np.clip(predictions, *task.bounds)]
    elif not task.spelled:
        predictions = [ids[name] for name in predictions]
    return "index\tprediction\n" + "".join(f"{index}\t{value}\n" for index, value in enumerate(predictions))
