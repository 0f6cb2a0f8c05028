"""The metrics of a classifier: the usual ones for what a file holds, aimed at the positive class."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from steelyard.core.inputs import OUTPUTS
from steelyard.core.protocol import Metric
from steelyard.errors import InputError
from steelyard.files.column import Column
from steelyard.files.predictions.classes import Classes
from steelyard.files.predictions.request import Request
from steelyard.metrics.registry import resolve
from steelyard.metrics.statistics.labels import Labels

_SAMPLE = 10_000


def decides_labels(fields: Mapping[str, Any], threshold: float | None) -> bool:
    """Whether predicted labels follow from the fields. One score an example gives them only with a threshold."""
    return "preds" in fields or threshold is not None or "scores" not in fields or fields["scores"].ndim > 1


def usual(fields: Mapping[str, Any], request: Request, *, binary: bool) -> dict[str, Metric]:
    """The metrics that are given if none are asked for."""
    names = []
    if decides_labels(fields, request.threshold):
        names += ["accuracy", "precision", "recall", "f1"] if binary else ["accuracy", "f1_macro", "f1_weighted"]
        names += ["mcc"] if np.ndim(fields["target"][0]) == 0 else []
    names += ["auroc", "average_precision"] if fields.keys() & OUTPUTS else []
    return resolve(names + ["cross_entropy"] * bool(fields.keys() & {"probs", "logits"}))


def _no_positive(what: str, classes: Classes) -> InputError:
    return InputError(f"{what} needs to know which label is the positive one ({classes.listed}); pass --positive")


def aimed(metrics: Mapping[str, Metric], classes: Classes, width: int, file: str) -> dict[str, Metric]:
    """The metrics, each for the positive class if it has one."""
    for name, metric in metrics.items():
        if getattr(metric, "average", None) == "binary" and isinstance(metric.statistic, Labels):
            if classes.count > 2:
                raise InputError(
                    f"{name} is for two classes, and {file} has {classes.count}: {classes.listed}; "
                    f"ask for {name}_macro, {name}_micro or {name}_weighted"
                )
            if classes.positive is None and width != 2:
                raise _no_positive(name, classes)
    return with_option(metrics, "positive", classes.positive)


def with_option(metrics: Mapping[str, Any], option: str, value: object) -> dict[str, Metric]:
    """The metrics, with this value in each that has the option. None changes nothing."""
    return {
        name: dataclasses.replace(metric, **{option: value})
        if value is not None and hasattr(metric, option)
        else metric
        for name, metric in metrics.items()
    }


def check_single_score(column: Column, role: str, classes: Classes) -> None:
    """One score an example needs two classes, of which one is positive."""
    if classes.count > 2:
        raise InputError(
            f"{column.table.name}: {column} has one value an example, which serves two classes, and there are "
            f"{classes.count}: {classes.listed}; give --{role} one column a class"
        )
    if classes.positive is None:
        raise _no_positive(f"{column.table.name}: {column}", classes)


def check_not_confidence(column: Column, role: str, fields: Mapping[str, Any], classes: Classes) -> None:
    """Refuse a score that was found by its name, if it is as high for negative predictions as for positive ones.

    Text pipelines write the predicted label's own probability under the name `score`.
    """
    values, said = fields[role][:_SAMPLE], fields["preds"][:_SAMPLE] == classes.positive
    if values.min() >= 0.5 and values.max() <= 1 and values[~said].max(initial=0) > values[said].min(initial=1):
        raise InputError(
            f"{column.table.name}: {column} looks like the confidence of the predicted label, not the score of the "
            f"positive class; pass --metrics accuracy,f1 to leave it out, or --{role} {column.name} to use it"
        )
