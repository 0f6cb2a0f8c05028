"""One number for a text or a pair."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from steelyard.arrays.frameworks import Array
from steelyard.errors import InputError
from steelyard.files.source import Source
from steelyard.files.totals import leave_out_totals
from steelyard.models.base import Head, Model
from steelyard.runner.settings import Settings
from steelyard.text.kinds import sentences
from steelyard.text.kinds.base import Encoding, Examples, Judged
from steelyard.text.kinds.columns import find_columns
from steelyard.text.tasks import Task

HEAD: Head = "sequence"
output_rows = sentences.output_rows


def more_metrics(scheme: Mapping[str, Any]) -> Sequence[Any]:
    """The loss."""
    return ("mse",)


def read(task: Task, sources: Sequence[Source], settings: Settings) -> Examples:
    """A set whose targets are all empty or all -1 is unlabelled."""
    columns = find_columns(task, sources, settings)
    if columns.target is not None:
        leave_out_totals([columns.target])
    texts = columns.text.strings()
    if columns.target is None or not any(columns.target.strings(missing="").to_pylist()):
        return columns.examples(texts)
    target = columns.target.numbers()
    if (target == -1).all():
        return columns.examples(texts)
    if task.glue and (target == -1).any():
        raise columns.target.error(int((target == -1).argmax()), "means that there is no score; remove the row")
    return columns.examples(texts, target)


def match(task: Task, labels: Mapping[str, str], model: Model, settings: Settings) -> dict[str, Any]:
    """There are no labels to match."""
    if len(model.labels) != 1:
        raise InputError(
            f"--task {task.name} needs a model with one output, and {model.spec.source!r} has {len(model.labels)}; "
            "for classes use --task classification"
        )
    return {}


def encode(examples: Examples, model: Model, scheme: Mapping[str, Any], settings: Settings) -> Encoding:
    """One sequence an example."""
    return sentences.encode(examples, examples.table, model, settings, {})


def judge(table: Any, outputs: Array, scheme: Mapping[str, Any]) -> Judged:
    """The model's output is the prediction."""
    target = {"target": table["target"].to_numpy()} if "target" in table.column_names else {}
    return Judged({**target, "preds": outputs[:, 0]}, {**target, "prediction": outputs[:, 0]})
