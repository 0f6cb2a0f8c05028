"""A task's official metrics, for predictions that were made elsewhere."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from steelyard.analysis.report import Report
from steelyard.errors import InputError
from steelyard.evaluator import evaluate
from steelyard.runner.labels import find_label
from steelyard.tasks import task_class, task_name
from steelyard.text.classification import Classification
from steelyard.text.glue import GLUE, GlueTask
from steelyard.text.regression import Regression


def task_metrics(task: str, *, interval: float | None = None, **inputs: Any) -> Report:
    """Return a task's official metrics and, where the inputs give it, its loss.

    It takes the inputs of `steelyard.evaluate`. GLUE's labels may be numbers, as on the hub, or names.

    >>> task_metrics("MRPC", preds=[1, 1, 0, 0], target=[1, 0, 0, 0])["accuracy"]
    0.75
    """
    found = task_class(task)(name=task_name(task))
    names, glue = list(found.official_metrics), GLUE.get(found.name)
    if isinstance(found, Regression):
        names.append("mse")
    elif isinstance(found, Classification) and inputs.keys() & {"logits", "probs"}:
        names.append("cross_entropy")
    if glue is not None and glue.labels:
        inputs |= {key: _as_ids(glue, key, inputs[key]) for key in inputs.keys() & {"target", "preds"}}
    return evaluate(names, interval=interval, **inputs)


def _as_ids(task: GlueTask, key: str, labels: Any) -> Any:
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
