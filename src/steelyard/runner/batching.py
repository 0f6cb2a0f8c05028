"""Which items run together.

A model's outputs move with the shape of its batch. So batches are fixed from the items alone, before the workers are
counted, and each goes whole to one worker.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from steelyard.arrays import Array

# The least share of its batch's largest cost that an item has. Below it, a small batch costs less than the padding.
_FILL = 0.75


@dataclass(frozen=True)
class Batches:
    """The batches of one set, those of the largest items first, so that a shortage of memory shows at once.

    Attributes:
        order: the items, by falling bucket and cost. Equal ones stay in input order.
        bounds: batch `n` is `order[bounds[n]:bounds[n + 1]]`.
        costs: the cost of each batch, padding included.
    """

    order: Array
    bounds: Array
    costs: Array

    def __len__(self) -> int:
        return len(self.costs)

    def __iter__(self) -> Iterator[Array]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, number: int) -> Array:
        return self.order[self.bounds[number] : self.bounds[number + 1]]


def make_batches(costs: Array, buckets: Array, budget: int) -> Batches:
    """Group the items of each bucket into batches that cost at most `budget`. A larger item runs alone.

    >>> batches = make_batches(np.array([3, 8, 4, 4, 7]), np.zeros(5), budget=16)
    >>> [batch.tolist() for batch in batches]
    [[1, 4], [2, 3, 0]]
    """
    rising = -costs.astype(np.int64), -buckets.astype(np.int64)
    order = np.lexsort(rising)
    negated_costs, negated_buckets = (each[order] for each in rising)
    bounds = [0]
    while (start := bounds[-1]) < len(order):
        largest = -int(negated_costs[start])
        end_of_bucket = int(np.searchsorted(negated_buckets, negated_buckets[start], side="right"))
        within_budget = negated_costs[start : min(end_of_bucket, start + max(1, budget // largest))]
        bounds.append(start + int(np.searchsorted(within_budget, -np.ceil(largest * _FILL), side="right")))
    return Batches(order, np.array(bounds), np.diff(bounds) * -negated_costs[bounds[:-1]])
