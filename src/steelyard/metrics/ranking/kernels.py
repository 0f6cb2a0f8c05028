"""Loops over candidates. A candidate's place is how many are `above` it, and how many are `tied` (itself too)."""

from __future__ import annotations

import math

import numpy as np

from steelyard.arrays import Array
from steelyard.utils.jit import kernel, subroutine

FEW = 32  # up to this many relevant candidates in a query, quadratic loops beat sorting and searching


@subroutine
def _count(scores: Array, start: int, end: int, own: float) -> tuple[int, int]:
    """Return how many of the scores from `start` to `end` are above this one, and how many equal it."""
    above = tied = 0
    while start < end:
        size, higher, equal = min(end - start, 1 << 30), np.int32(0), np.int32(0)
        for step in range(size):  # unsigned indices and narrow counters let this loop fill the vector lanes
            score = scores[np.uint64(start + step)]
            higher, equal = np.int32(higher + (score > own)), np.int32(equal + (score == own))
        start, above, tied = start + size, above + int(higher), tied + int(equal)
    return above, tied


@kernel
def best_first(scores: Array, relevance: Array, query: Array, starts: Array) -> Array:
    """Return the order by query, falling score and falling relevance. It is an insertion sort, for few or sorted."""
    order, ends = np.empty(len(scores), np.int64), starts[:-1].copy()
    for new in range(len(scores)):
        at, own = ends[query[new]], (scores[new], relevance[new])
        while at > starts[query[new]] and (scores[order[at - 1]], relevance[order[at - 1]]) < own:
            order[at] = order[at - 1]
            at -= 1
        order[at] = new
        ends[query[new]] += 1
    return order


@kernel
def places_among(scores: Array, offsets: Array, query: Array, chosen: Array, starts: Array) -> tuple[Array, Array]:
    """Return `above` and `tied` for the `chosen` scores, which descend from each query's place in `starts`.

    Example i has the `scores` from offsets[i] on, of query[i]. Each is sought among its query's chosen few, so that the
    candidates are neither sorted nor brought together.
    """
    above, tied = np.zeros(len(chosen), np.int64), np.zeros(len(chosen), np.int64)
    # At first, `above` counts only those below the chosen score before.
    for example in range(len(query)):
        first, end = starts[query[example]], starts[query[example] + 1]
        if end - first <= min(FEW, offsets[example + 1] - offsets[example] - 1) or first == end:
            passed = 0
            for place in range(first, end):
                if place == first or chosen[place] != chosen[place - 1]:
                    higher, same = _count(scores, offsets[example], offsets[example + 1], chosen[place])
                    above[place] += higher - passed
                    tied[place] += same
                    passed = higher + same
            continue
        for at in range(offsets[example], offsets[example + 1]):
            score, place, size = scores[at], first, end - first
            if score < chosen[end - 1]:
                continue
            while size > 1:  # to the first of the chosen that is not higher
                half = size >> 1
                place += half * (chosen[place + half - 1] > score)
                size -= half
            equal = chosen[place] == score
            tied[place] += equal
            above[place] += not equal
    for own in range(len(starts) - 1):
        passed = 0
        for at in range(starts[own], starts[own + 1]):
            if tied[at]:
                above[at] += passed
                passed = above[at] + tied[at]
            else:  # equal to the one before, which took the counts
                above[at], tied[at] = above[at - 1], tied[at - 1]
    return above, tied


@kernel
def places_of_targets(scores: Array, offsets: Array, target: Array) -> tuple[Array, Array]:
    """Return, for each query, whose scores start at its offset, `above` and `tied` of the one that `target` names."""
    above, tied = np.empty(len(target), np.int64), np.empty(len(target), np.int64)
    for query in range(len(target)):
        start = offsets[query]
        above[query], tied[query] = _count(scores, start, offsets[query + 1], scores[start + target[query]])
    return above, tied


@kernel
def discounts(above: Array, tied: Array, k: int) -> Array:
    """Return, for each candidate, the mean of 1 / log2(rank + 1) over the ranks of its tie, with 0 for those past k."""
    means = np.empty(len(above))
    for at in range(len(above)):
        if at and above[at] == above[at - 1] and tied[at] == tied[at - 1]:
            means[at] = means[at - 1]
            continue
        total = lost = 0.0
        for place in range(above[at], min(above[at] + tied[at], k)):
            term = 1 / math.log2(place + 2.0) - lost
            total, lost = total + term, ((total + term) - total) - term
        means[at] = total / tied[at]
    return means


@kernel
def exponential_gains(relevance: Array) -> Array:
    """Return 2 ** relevance - 1: exact for whole grades, and with all its digits for small fractions."""
    return np.array([2.0**grade - 1 if grade >= 1 else math.expm1(grade * math.log(2)) for grade in relevance])


@kernel
def first_hits(above: Array, tied: Array, relevant: Array, k: int, reciprocal: bool) -> Array:
    """Return, for ties that hold so many `relevant` candidates, the chance that the first of them ranks within k.

    If `reciprocal`, the expected value of 1 / its rank, with 0 past k.
    """
    values = np.ones(len(above))
    for at in range(len(above)):
        misses = tied[at] - relevant[at]
        if reciprocal or above[at] + misses >= k:
            total, none_yet = 0.0, 1.0
            for missed in range(min(misses + 1, k - above[at])):
                left = tied[at] - missed
                total += none_yet * relevant[at] / left / (above[at] + missed + 1 if reciprocal else 1)
                none_yet *= (left - relevant[at]) / left
            values[at] = total
    return values
