"""One metric's values under their names in a report, rounded, with the reasons for those that are undefined."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from steelyard.errors import InputError
from steelyard.metrics.protocol import Metric, Several, Undefined
from steelyard.record.exact import rounded
from steelyard.record.rows import Rows, entries


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Put the name of a metric or a set, if it has one, before the message of an InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}" if name else str(error)) from None


def _round(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _round(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | list):
        return np.asarray(value)
    if not hasattr(value, "__float__"):
        raise InputError(f"score returned {value!r:.60}; return a number, or a dict or an array of numbers")
    number = rounded(value) + 0.0  # no negative zero, and one NaN, so that equal scores have equal bits
    return math.nan if math.isnan(number) else number


def by_name(name: str, metric: Metric, value: Any) -> dict[str, Any]:
    """Return what a metric scored by the names in a report. Of several values, the main one has the metric's name."""
    if not isinstance(value, Several):
        return {name: value}
    values = {metric.name_of_value(name, str(key)): item for key, item in value.items()}
    main = metric.main_metric or metric.default_name
    if name not in values and main in values:
        return {name: values[main], **values}
    if name not in values and main != metric.default_name:
        raise InputError(f"main_metric {main!r} is not among the keys returned: {', '.join(values)}")
    return values


def values_of(name: str, metric: Metric, rows: Rows | None) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the values of condensed rows, and why any is not finite. None stands for nothing scored."""
    try:
        if rows is None and metric.of_nothing is None:
            raise Undefined("no example was scored")
        value = metric.of_nothing if rows is None else metric.score(rows)
    except Undefined as reason:
        return {name: math.nan}, {name: str(reason)}
    named = by_name(name, metric, value)
    undefined = {key: str(item) for key, item in named.items() if isinstance(item, Undefined)}
    values = _round(named | dict.fromkeys(undefined, math.nan))
    return values, {key: why for key, item in values.items() if (why := _why_not_finite(item))} | undefined


def values_of_part(name: str, metric: Metric, rows: Rows | None) -> tuple[dict[str, Any], dict[str, str]]:
    """Do what `values_of` does, for a slice or a resample of examples whose whole was scored.

    These errors are how users' functions say that a part, of one class say, has no score.
    """
    try:
        return values_of(name, metric, rows)
    except (ValueError, ArithmeticError) as error:
        return {name: math.nan}, {name: f"{type(error).__name__}: {error}"}


def _why_not_finite(value: Any) -> str | None:
    if isinstance(value, dict):
        missing = [repr(key) for key, item in value.items() if isinstance(item, float) and math.isnan(item)]
        return f"undefined (0/0) for {', '.join(missing[:10])}" if missing else None
    if isinstance(value, float) and not math.isfinite(value):
        return "the computation gave NaN" if math.isnan(value) else "an example's value is infinite, or too large"
    return None


def anything_scored(rows: Rows) -> bool:
    """Return whether the rows, kept or folded, have an entry."""
    return bool(entries(rows)["count"] or rows.folded.get(entries.__name__, {}).get("count"))
