"""Loops that find and count the spans in sequences of tags."""

from __future__ import annotations

import numpy as np

from steelyard.arrays import Array
from steelyard.utils.jit import kernel, subroutine

BAD, OUTSIDE, BEGIN, INSIDE, END, SINGLE = range(6)


@subroutine
def _ends(tags: Array, roles: Array, types: Array, strictness: int) -> Array:
    """Return for one sentence, at the first position of each span, one past its last; and 0 elsewhere."""
    ends, first = np.zeros(len(tags), np.int64), 0
    while first < len(tags):
        last = first
        while (
            last + 1 < len(tags)
            and roles[tags[last]] in (BEGIN, INSIDE)
            and roles[tags[last + 1]] in (INSIDE, END)
            and types[tags[last + 1]] == types[tags[first]]
        ):
            last += 1
        opening, closing = roles[tags[first]], roles[tags[last]]
        if (opening != OUTSIDE, opening == BEGIN, opening == SINGLE or (opening == BEGIN and closing == END))[
            strictness
        ]:
            ends[first] = last + 1
        first = last + 1
    return ends


@kernel
def count_spans(
    target: Array, pred: Array, offsets: Array, roles: Array, types: Array, strictness: int
) -> tuple[Array, Array, Array]:
    """Return the entries of `Spans`: their types, a row for each of the three counts, and offsets by sentence."""
    width = types.max() + 1 if len(types) else 1
    room = min(2 * len(target), width * len(offsets))
    kinds, counts, starts = np.empty(room, np.int64), np.empty((3, room), np.int32), np.zeros(len(offsets), np.int64)
    tally, used = np.zeros((3, width), np.int32), 0
    for sentence in range(len(offsets) - 1):
        start, end = offsets[sentence], offsets[sentence + 1]
        gold, found = target[start:end], pred[start:end]
        gold_ends, found_ends = _ends(gold, roles, types, strictness), _ends(found, roles, types, strictness)
        spans = 0
        for at in range(len(gold)):
            tally[0, types[gold[at]]] += 0 < gold_ends[at] == found_ends[at] and types[gold[at]] == types[found[at]]
            tally[1, types[gold[at]]] += gold_ends[at] > 0
            tally[2, types[found[at]]] += found_ends[at] > 0
            spans += gold_ends[at] + found_ends[at] > 0
        for kind in range(width if spans else min(len(gold), 1)):
            if tally[1, kind] or tally[2, kind] or not spans:
                kinds[used] = kind
                for row in range(3):
                    counts[row, used], tally[row, kind] = tally[row, kind], 0
                used += 1
        starts[sentence + 1] = used
    return kinds[:used], counts[:, :used].copy(), starts
