"""The two options that belong to the model rather than to the measure, and mean the same in every metric.

`threshold` decides labels from a model's scores, and `positive` names one class as that model numbers them.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from steelyard.arrays import Array
from steelyard.metrics.protocol import Metric, options_of, with_options


def has_threshold(metric: Metric) -> bool:
    """Return whether the metric turns scores into labels by a threshold of its own."""
    return getattr(metric, "threshold", None) is not None


def positive_class(*metrics: Metric) -> Any:
    """Return the first positive class that one of these metrics names, or else 1."""
    return next((options["positive"] for options in map(options_of, metrics) if "positive" in options), 1)


def with_model_options(metric: Metric, others: Collection[Metric]) -> Metric:
    """Return the metric with the positive class and the threshold that the others agree on, where it has none."""
    for option in ("positive", "threshold"):
        used = {getattr(other, option) for other in others if hasattr(other, option)}
        if hasattr(metric, option) and option not in options_of(metric) and len(used) == 1:
            metric = with_options(metric, **{option: used.pop()})
    return metric


def with_same_positive(metric: Metric, like: Metric, places: Array) -> Metric:
    """Return the metric with the positive class of `like`, whose model calls this one's class i `places[i]`."""
    positive = getattr(like, "positive", None)
    if not hasattr(metric, "positive") or not isinstance(positive, int) or positive not in places:
        return metric
    return with_options(metric, positive=places.tolist().index(positive))


def differing_options(first: Metric, second: Metric) -> set[str]:
    """Return the options other than the direction in which two metrics differ, and "class" if that does."""
    ours, theirs = ({"class": type(metric), **options_of(metric)} for metric in (first, second))
    return {option for option in ours | theirs if ours.get(option) != theirs.get(option)} - {"greater_is_better"}


def is_same_measure(first: Metric, second: Metric, *, renumbered: bool) -> bool:
    """Return whether two models' metrics measure the same thing.

    Their thresholds may differ. So may their positive classes, if the classes are `renumbered` or one is given by name.
    """
    by_name = {isinstance(getattr(metric, "positive", None), str) for metric in (first, second)}
    may_differ = {"threshold", "positive"} if renumbered or len(by_name) > 1 else {"threshold"}
    return differing_options(first, second) <= may_differ
