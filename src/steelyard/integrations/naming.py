"""The names of sets, and of their values in a logger."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any

from steelyard.analysis.report import Report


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


def logged_values(reports: Mapping[str, Report], pattern: str = "{set}/{metric}") -> dict[str, float]:
    """Return the scores of these sets as floats for a logger, named by the pattern.

    A score by class gives one value a class, as `metric/class`. Matrices and curves are left out.
    """
    values = {}
    for name, report in reports.items():
        for metric, value in report.items():
            key = pattern.format(set=name, metric=metric)
            parts = {f"{key}/{part}": item for part, item in value.items()} if isinstance(value, Mapping) else {}
            values.update({key: value, **parts})
    return {key: float(value) for key, value in values.items() if isinstance(value, Real)}
