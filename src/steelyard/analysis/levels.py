"""The check of an interval's confidence level. It imports no NumPy, so that a command can make it before any work."""

from __future__ import annotations

import numbers

from steelyard.errors import InputError, option


def check_level(interval: float | None) -> None:
    """Refuse what is neither None nor a confidence level. A percentage is answered with the level that was meant."""
    is_number = isinstance(interval, numbers.Real)
    if interval is None or (is_number and 0 < interval < 1):
        return
    given = int(interval) if isinstance(interval, float) and interval.is_integer() else interval
    example = float(interval) / 100 if is_number and 50 <= interval < 100 else 0.95
    raise InputError(
        f"{option('interval', given)} is not a confidence level; give one between 0 and 1, such as {example:g}"
    )
