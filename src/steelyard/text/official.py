"""A task's official metrics, for predictions that were made elsewhere."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from steelyard.analysis.report import Report
from steelyard.errors import InputError
from steelyard.evaluator import evaluate
from steelyard.text.labels import find_label
from steelyard.text.tasks import Task, find_task

_LOSSES = {"classification": "cross_entropy", "regression": "mse"}


def task_metrics(task: str, *, interval: float | None = None, **inputs: Any) -> Report:
    """A task's official metrics and, where the inputs give it, its loss.

    It takes the inputs of `steelyard.evaluate`. GLUE's labels may be numbers, as on the hub, or names.

    >>> task_metrics("MRPC", preds=[1, 1, 0, 0], target=[1, 0, 0, 0])["accuracy"]
    0.75
    """
    found = find_task(task)
    names = list(found.official)
    if found.kind == "regression" or (found.kind == "classification" and inputs.keys() & {"logits", "probs"}):
        names.append(_LOSSES[found.kind])
    for key in inputs.keys() & {"target", "preds"} if found.labels else ():
        inputs[key] = _as_ids(found, key, inputs[key])
    return evaluate(names, interval=interval, **inputs)


def _as_ids(task: Task, key: str, labels: Any) -> Any:
    values = labels.tolist() if hasattr(labels, "tolist") else labels
    if not isinstance(values, Sequence) or not all(isinstance(label, str | int) for label in values):
        return labels
    ids = {label: label if label == -100 else find_label(str(label), task.labels) for label in set(values)}
    for label in (label for label, found in ids.items() if found is None):
        raise InputError(
            f"{key} {label!r} of example {values.index(label)} is not one of {task.name}'s "
            f"{task.labels}; give one of those names, or its number from 0"
        )
    return [ids[label] for label in values]
