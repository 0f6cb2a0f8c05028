"""Numbers, nested values and notes as the text of a table."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

from steelyard.render.blocks import Json
from steelyard.utils.home import without_home

_LARGEST_ARRAY_SHOWN = 25
_MOST_ITEMS = 20


def format_score(value: Any) -> str:
    """Return a score in a few characters. None is how JSON holds an undefined one.

    >>> format_score(0.5), format_score(None), format_score({"cat": 1e-5})
    ('0.50000', 'undefined', 'cat: 1e-05')
    """
    if value is None or isinstance(value, int | float):
        if value is None or math.isnan(value):
            return "undefined"
        return f"{value:.5f}" if 1e-3 <= abs(value) < 1e3 else f"{value:.6g}"
    if isinstance(value, Mapping):
        items = value.values()
        are_counts = all(isinstance(item, float) and item.is_integer() for item in items) and max(items, default=0) > 1
        return ", ".join(f"{key}: {int(item) if are_counts else format_score(item)}" for key, item in value.items())
    return str(value.tolist()) if value.size <= _LARGEST_ARRAY_SHOWN else f"array of shape {value.shape}"


def format_signed(value: float | None) -> str:
    """Return a difference, with its sign."""
    if not value:
        return "" if value is None else "0"
    if 1e-3 <= abs(value) < 1e3:
        return f"{value:+.4f}"
    return f"{value:+.2g}" if abs(value) < 1 else f"{value:+.6g}"


def format_p(p: float | None) -> str:
    """Return a p-value."""
    if p is None:
        return ""
    return "<0.0001" if p < 1e-4 else f"{p:.2g}"


def format_magnitude(value: float | None, digits: int = 3) -> str:
    """Return the size of a difference. None is how JSON holds an infinite one."""
    return "infinity" if value in (None, math.inf) else f"{value:.{digits}g}"


def format_level(level: float) -> str:
    """Return a confidence level in percent. It is rounded down, so that it is never 100%."""
    return f"{math.floor(level * 1e6 + 1e-6) / 1e4:g}%"


def interval_header(result: Json) -> str:
    """Return the header of a comparison's intervals."""
    return f"{format_level(result.get('confidence', 0.95))} interval"


def format_slice(value: object) -> str:
    """Return the value of a group that names a slice."""
    return "(missing)" if value is None else str(value)


def counted(count: float, noun: str) -> str:
    """Return a count with its noun, as in "1 example" and "2,000 examples"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def cut_note(shown: int, count: int, what: str) -> str:
    """Return the note under a table that is cut short, or nothing if it is whole."""
    return f"{shown:,} of {count:,} {what} are shown." if shown < count else ""


def flattened(values: Json, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield nested JSON as names with dots, and their values as text."""
    for name, value in values.items():
        key = without_home(name)  # After a dot, a path would no longer be recognised.
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", ", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def detail_lines(details: Json) -> list[str]:
    """Return a set's details, whatever they are: a line for each collection, and one for all single values.

    >>> detail_lines({"columns": {"text": "body"}, "tokens": 1200, "stride": None, "positive": "yes"})
    ['columns: text = body', 'tokens: 1,200; positive: yes']
    """
    lines, singles = [], []
    for name, value in details.items():
        if isinstance(value, Mapping | list | tuple):
            lines += [f"{name}: {_detail(value)}"] if value else []
        elif value is not None:
            singles.append(f"{name}: {_detail(value)}")
    return [*lines, "; ".join(singles)] if singles else lines


def _detail(value: Any) -> str:
    if isinstance(value, Mapping):
        return _detail([f"{key} = {_detail(item)}" for key, item in value.items()])
    if isinstance(value, list | tuple):
        items = [_detail(item) for item in value[:_MOST_ITEMS]]
        if len(value) > _MOST_ITEMS:
            items.append(f"and {len(value) - _MOST_ITEMS:,} more")
        separator = "; " if any(", " in item for item in items) else ", "  # ImageNet's class names hold commas
        return separator.join(items)
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return f"{value:,}" if type(value) is int else str(value)
