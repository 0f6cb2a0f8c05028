"""Collect any model output from every rank: once each, in order, in bounded memory.

The `intake` reads a batch (`reading`, or `steady` if it is like the last) into a `layout` and a copy of its values.
Many batches become one Arrow chunk (`chunks`) in a `spool`, whose bytes are also what the ranks exchange. The result
(`collected`) is those chunks and an `order`.
"""

from steelyard.collector.collected import Collected
from steelyard.collector.collector import Collector

__all__ = ["Collected", "Collector"]
