"""The names of sets, and of their values in a logger."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from numbers import Real
from typing import Any

TRAIN = "train"  # the set of the training batches
RUNNING = "train_running"  # the name under which a trainer logs the running values of that set


def numbered(loaders: list[Any] | tuple[Any, ...], stem: str) -> dict[str, Any]:
    """Name a lone loader `val`, and several `val0`, `val1` and so on, where `val` is the stem."""
    return {f"{stem}{index if len(loaders) > 1 else ''}": loader for index, loader in enumerate(loaders)}


def named(sets: Any, stem: str = "val") -> dict[str, Any]:
    """Return loaders by name, from a dict of them, a list of them, or one. Any other list is one set's batches."""
    if isinstance(sets, Mapping):
        return {str(name): loader for name, loader in sets.items()}
    if isinstance(sets, list | tuple) and sets and all(hasattr(item, "batch_sampler") for item in sets):
        return numbered(sets, stem)
    return {stem: sets}


def logged_values(
    reports: Mapping[str, Mapping[str, Any]],
    pattern: str = "{set}/{metric}",
    *,
    slices: bool = False,
    intervals: bool = False,
) -> dict[str, float]:
    """Return the scores of these sets as floats for a logger, named by the pattern.

    A score by class gives one value a class, as `metric/class`. Matrices and curves are left out. With `slices`, each
    slice's scores follow as `group=value/metric`. With `intervals`, so do the ends of each interval, as `metric.low`
    and `metric.high`.
    """
    values = {}
    for name, report in reports.items():
        parts = {"": report}
        for group, by_value in getattr(report, "slices", {}).items() if slices else ():
            parts.update({f"{_spell(group)}={_spell(value)}/": part for value, part in by_value.items()})
        for prefix, part in parts.items():
            for metric, value in _numbers(part, intervals).items():
                values[pattern.format(set=name, metric=prefix + metric)] = value
    return values


def _numbers(report: Mapping[str, Any], intervals: bool) -> dict[str, float]:
    values = {}
    for metric, value in report.items():
        by_class = value.items() if isinstance(value, Mapping) else ()
        values.update({metric: value, **{f"{metric}/{label}": item for label, item in by_class}})
    for metric, ends in getattr(report, "intervals", {}).items() if intervals else ():
        if not math.isnan(ends[0]):  # which stands for no interval
            values.update({f"{metric}.low": ends[0], f"{metric}.high": ends[1]})
    return {key: float(value) for key, value in values.items() if isinstance(value, Real)}


def _spell(value: Any) -> str:
    """Return a group or its value as a part of a name. A text is quoted where it could be taken for something else."""
    is_ambiguous = isinstance(value, str) and (not value.isprintable() or re.search("^None$|[/='\"]", value))
    return repr(value) if is_ambiguous else str(value)
