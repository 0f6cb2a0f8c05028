"""The metrics of a classifier: the usual ones for what a file holds, aimed at the positive class."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from steelyard.errors import InputError
from steelyard.files.column import Column
from steelyard.files.spellings import class_key
from steelyard.inputs.keywords import OUTPUTS
from steelyard.metrics import AveragePrecision, CohenKappa, PRCurve, ROCCurve
from steelyard.metrics.classification.label_statistics import Labels
from steelyard.metrics.protocol import Metric
from steelyard.metrics.registry import resolve
from steelyard.predictions.class_labels import is_numbered
from steelyard.predictions.classes import Classes
from steelyard.predictions.request import Request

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
    if fields.keys() & OUTPUTS:
        two_without_a_positive = not binary and _width(fields) == 2 and np.ndim(fields["target"][0]) == 0
        names += ["auroc"] if two_without_a_positive else ["auroc", "average_precision"]
    if fields.keys() & {"probs", "logits"}:
        names.append("cross_entropy")
    return resolve(names)


def _width(fields: Mapping[str, Any]) -> int:
    return next(math.prod(fields[role].shape[1:]) for role in OUTPUTS if role in fields)


def has_threshold(metric: Metric) -> bool:
    """Return whether the metric turns scores into labels by a threshold of its own."""
    return getattr(metric, "threshold", None) is not None


def _no_positive(what: str, classes: Classes) -> InputError:
    return InputError(f"{what} needs to know which label is the positive one ({classes.listed}); pass --positive")


def _have_an_order(classes: Classes) -> bool:
    return classes.count <= 2 or classes.names is None or is_numbered(list(map(class_key, classes.names)))


def aimed(
    metrics: Mapping[str, Metric], classes: Classes, positive: int | None, request: Request, file: str
) -> dict[str, Metric]:
    """Return the metrics, each for the positive class if it has one. Refuse those that need what is not known."""
    for name, metric in metrics.items():
        is_binary = getattr(metric, "average", None) == "binary" and isinstance(metric.statistic, Labels)
        if is_binary and classes.count > 2:
            raise InputError(
                f"{name} is for two classes, and {file} has {classes.count}: {classes.listed}; "
                f"ask for {name}_macro, {name}_micro or {name}_weighted"
            )
        of_one_class = classes.count == 2 and isinstance(metric, AveragePrecision | PRCurve | ROCCurve)
        if positive is None and (is_binary or of_one_class):
            raise _no_positive(name, classes)
        if isinstance(metric, CohenKappa) and metric.weights and not (request.classes or _have_an_order(classes)):
            raise InputError(f"{name} needs the classes' order ({classes.listed}); list them in order with --classes")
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
