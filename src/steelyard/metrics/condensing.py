"""Work in `Metric.condense` that the metrics of one statistic share."""

from __future__ import annotations

import functools
from collections.abc import Callable
from weakref import WeakKeyDictionary

from steelyard.core.rows import Rows


def once_for_rows(function: Callable[[Rows], Rows]) -> Callable[[Rows], Rows]:
    """Remember the function's result for as long as its argument lives. It must return new rows, not those given."""
    results: WeakKeyDictionary[Rows, Rows] = WeakKeyDictionary()

    @functools.wraps(function)
    def remembering(rows: Rows) -> Rows:
        if rows not in results:
            results[rows] = function(rows)
        return results[rows]

    return remembering
