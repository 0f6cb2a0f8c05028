"""The metrics of columns of values: one for each column, and which way is better."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

from steelyard.errors import InputError
from steelyard.metrics.aggregates.scores import Aggregate
from steelyard.metrics.direction import direction_of_name, with_directions
from steelyard.metrics.protocol import Metric


def for_each_column(metrics: Mapping[str, Metric], columns: Sequence[str]) -> dict[str, Metric]:
    """Return the metrics with each aggregate once for each column, as `mean_acc` and `mean_acc_norm`."""
    each: dict[str, Metric] = {}
    for name, metric in metrics.items():
        if isinstance(metric, Aggregate):
            each |= {f"{name}_{column}": dataclasses.replace(metric, column=column) for column in columns}
        elif name in ("cross_entropy", "perplexity", "bits_per_byte"):
            raise InputError(f"{name} takes one column of losses, and --values names {len(columns)}; name one")
        else:
            each[name] = metric
    return each


def directed(
    metrics: Mapping[str, Metric], column: str | None, higher: Sequence[str], lower: Sequence[str]
) -> dict[str, Metric]:
    """Return the metrics with the directions that the user gave.

    The aggregates of a single column of values have no other direction, unless the column is named as a loss is.
    """
    metrics = with_directions(metrics, higher, lower)
    if column is None or direction_of_name(column) is not False:
        return metrics
    losses = [name for name, each in metrics.items() if isinstance(each, Aggregate) and each.greater_is_better is None]
    return with_directions(metrics, (), losses)
