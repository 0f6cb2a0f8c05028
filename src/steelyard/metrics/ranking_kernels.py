"""Loops over candidates. A candidate's place is how many are `above` it, and how many are `tied` (itself too)."""

from __future__ import annotations

import math

import numpy as np

from steelyard.arrays import Array
from steelyard.core.jit import kernel


@kernel
def places_among(scores: Array, offsets: Array, query: Array, chosen: Array, starts: Array) -> tuple[Array, Array]:
    """`above` and `tied` for the `chosen` scores, which descend within each query, from that query's place in `starts`.

    Example i has the `scores` from offsets[i] on, of query[i]. Each is sought among its query's chosen few, so that the
    candidates are neither sorted nor brought together.
    """
    above, tied = np.zeros(len(chosen), np.int64), np.zeros(len(chosen), np.int64)
    for example in range(len(query)):
        first, end = starts[query[example]], starts[query[example] + 1]
        if first == end:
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
def places_of_targets(scores: Array, target: Array) -> Array:
    """For each row, `above` and `tied` of the column that `target` names."""
    places = np.empty((len(scores), 2), np.int64)
    for row in range(len(scores)):
        line, own, above, tied = scores[row], scores[row, target[row]], 0, 0
        for at in range(len(line)):
            above += line[at] > own
            tied += line[at] == own
        places[row, 0], places[row, 1] = above, tied
    return places


@kernel
def discounts(above: Array, tied: Array, k: int) -> Array:
    """For each candidate, the mean of 1 / log2(rank + 1) over the ranks of its tie, with 0 for those past k."""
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
    """2 ** relevance - 1: exact for whole grades, and with all its digits for small fractions."""
    return np.array([2.0**grade - 1 if grade >= 1 else math.expm1(grade * math.log(2)) for grade in relevance])


@kernel
def first_hits(above: Array, tied: Array, relevant: Array, k: int, reciprocal: bool) -> Array:
    """For ties that hold so many `relevant` candidates, the chance that the first of them ranks within k.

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
