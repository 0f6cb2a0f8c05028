"""Which sequences run together, and who runs them.

A model's outputs move with the shape of its batch. So batches are fixed from the lengths alone, before anyone counts
workers, and are then dealt whole.
"""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from steelyard.arrays.frameworks import Array

# Around this many positions, attention costs a transformer as much again as all the rest.
_ATTENTION_PARITY = 4096
# The least share of its batch's width that a sequence fills. Below it, a small batch costs less than the padding.
_FILL = 0.75


@dataclass(frozen=True)
class Batches:
    """The batches of one set, longest first, so that a shortage of memory shows at once."""

    order: Array
    """The sequences, by falling length; equal lengths stay in input order."""
    bounds: Array
    """Batch `n` is `order[bounds[n]:bounds[n + 1]]`."""
    widths: Array

    def __len__(self) -> int:
        return len(self.widths)

    def __getitem__(self, number: int) -> Array:
        return self.order[self.bounds[number] : self.bounds[number + 1]]

    @property
    def costs(self) -> Array:
        """The work in each batch, in tokens, padding and attention included."""
        costs: Array = np.diff(self.bounds) * self.widths * (_ATTENTION_PARITY + self.widths) // _ATTENTION_PARITY
        return costs


def make_batches(lengths: Array, budget: int, *, padding: bool = True) -> Batches:
    """Group sequences into batches of at most `budget` tokens, padding included. A longer sequence runs alone.

    Without `padding`, only sequences of equal length share a batch.

    >>> batches = make_batches(np.array([3, 8, 4, 4, 7]), budget=16)
    >>> [batches[number].tolist() for number in range(len(batches))]
    [[1, 4], [2, 3, 0]]
    """
    negated = -lengths.astype(np.int64)
    order = np.argsort(negated, kind="stable")
    negated = negated[order]
    bounds = [0]
    while (start := bounds[-1]) < len(order):
        width = -int(negated[start])
        shortest = int(np.ceil(width * _FILL)) if padding else width
        last_that_fits = int(np.searchsorted(negated, -shortest, side="right"))
        bounds.append(min(last_that_fits, start + max(1, budget // width)))
    return Batches(order, np.array(bounds), -negated[bounds[:-1]])


def deal(costs: Array, numbers: Sequence[int], hands: int) -> list[list[int]]:
    """Share out the batches named, dearest first, each to the hand that holds least so far.

    No two hands differ by more than the cost of one batch.

    >>> deal(np.array([5, 4, 3, 2]), range(4), hands=2)
    [[0, 3], [1, 2]]
    """
    shares: list[list[int]] = [[] for _ in range(hands)]
    loads = [(0, hand) for hand in range(hands)]
    for number in sorted(numbers, key=lambda number: -costs[number]):
        load, hand = loads[0]
        shares[hand].append(number)
        heapq.heapreplace(loads, (load + int(costs[number]), hand))
    return [sorted(share) for share in shares]
