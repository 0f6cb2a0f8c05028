"""Collect any model output from every rank: once each, in order, in bounded memory.

The `buffer` reads each batch into a `layout` and a copy of its values, through `reading`, or through `fast_path` if it
is like the batch before. Many batches become one Arrow chunk (`chunks`) in a `spool`, whose bytes are also what the
ranks exchange. The result (`collected`) is those chunks and an `order`.
"""

from steelyard.collector.collected import Collected
from steelyard.collector.collector import Collector

__all__ = ["Collected", "Collector"]
