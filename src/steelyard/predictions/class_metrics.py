"""The metrics of a classifier: the usual ones for what a file holds, each for the positive class."""

from __future__ import annotations

import math
from collections.abc import Mapping

from steelyard.errors import InputError
from steelyard.files.spellings import class_key
from steelyard.metrics import AveragePrecision, CohenKappa, PRCurve, ROCCurve
from steelyard.metrics.protocol import Metric
from steelyard.metrics.registry import default_metrics, resolve
from steelyard.predictions.class_labels import is_numbered
from steelyard.predictions.classes import ClassNumbering
from steelyard.predictions.metric_options import with_option
from steelyard.predictions.options import ScoreOptions
from steelyard.predictions.roles import scores_labels
from steelyard.predictions.saved_set import SavedSet


def usual_class_metrics(saved: SavedSet, options: ScoreOptions, *, binary: bool) -> dict[str, Metric]:
    """Return those of the default metrics that the set can serve. It is `binary` if one of two classes is positive."""
    output, single = saved.output, saved.has_one_target_each
    width = math.prod(saved.fields[output].shape[1:]) if output else 0
    applies = {
        **dict.fromkeys(("precision", "recall", "f1"), binary),
        **dict.fromkeys(("f1_macro", "f1_weighted"), not binary),
        "mcc": single,
        "average_precision": binary or width != 2 or not single,
        "cross_entropy": output in ("probs", "logits"),
    }
    has_labels = saved.decides_labels(options.threshold)
    return {
        name: metric
        for name, metric in resolve(default_metrics("classes")).items()
        if applies.get(name, True) and (has_labels if scores_labels(metric) else output)
    }


def no_positive_class(what: str, classes: ClassNumbering) -> InputError:
    """Return the error for something that needs a positive class, where none is known."""
    return InputError(f"{what} needs to know which label is the positive one ({classes.listed}); pass --positive")


def _have_an_order(classes: ClassNumbering) -> bool:
    return classes.count <= 2 or classes.names is None or is_numbered(list(map(class_key, classes.names)))


def for_positive_class(
    metrics: Mapping[str, Metric], classes: ClassNumbering, positive: int | None, options: ScoreOptions, file: str
) -> dict[str, Metric]:
    """Return the metrics, each for the positive class if it has one. Refuse those that need what is not known."""
    for name, metric in metrics.items():
        is_binary = getattr(metric, "average", None) == "binary" and scores_labels(metric)
        if is_binary and classes.count > 2:
            raise InputError(
                f"{name} is for two classes, and {file} has {classes.count}: {classes.listed}; "
                f"ask for {name}_macro, {name}_micro or {name}_weighted"
            )
        of_one_class = classes.count == 2 and isinstance(metric, AveragePrecision | PRCurve | ROCCurve)
        if positive is None and (is_binary or of_one_class):
            raise no_positive_class(name, classes)
        if isinstance(metric, CohenKappa) and metric.weights and not (options.classes or _have_an_order(classes)):
            raise InputError(f"{name} needs the classes' order ({classes.listed}); list them in order with --classes")
    return with_option(metrics, "positive", classes.positive)
