"""Whether the collected rows that repeat an id hold the same examples."""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from steelyard.arrays import Array, tree, widen
from steelyard.record.repeats import Repeats, differ, shared_ids_error

_SAMPLE = 1024  # at least this many repeats are compared with their originals, beyond those that are allowed


def check_same_examples(repeats: Repeats, rows: Array, ids: Array, read: Callable[[Array], list[Any]]) -> None:
    """Refuse repeats that are unlike a sampler's padding and hold other values than their originals.

    `ids` are those of the `rows` that stay, and `read` gives the examples at some distinct rows.
    """
    if len(repeats.copies) <= repeats.allowance:
        return
    suspects = np.flatnonzero(repeats.unlike_padding())
    suspects = suspects[:: max(1, len(suspects) // (_SAMPLE + repeats.allowance))]
    copies, originals = repeats.copies[suspects], repeats.originals[suspects]
    needed = np.union1d(copies, originals)
    examples = dict(zip(needed.tolist(), read(needed), strict=True))
    others = _differing([(examples[a], examples[b]) for a, b in zip(copies.tolist(), originals.tolist(), strict=True)])
    if len(others) > repeats.allowance:
        raise shared_ids_error(len(others), ids[rows == originals[min(others)]].tolist()[0])


def _differing(pairs: Sequence[tuple[Any, Any]]) -> set[int]:
    """The places of the pairs of examples that differ in their shapes, or in their values by more than rounding."""
    found, by_field = set(), collections.defaultdict(list)
    for place, pair in enumerate(pairs):
        first, second = ({path: widen(np.asarray(leaf)) for path, leaf in tree.leaves(item)} for item in pair)
        for path in first.keys() | second.keys():
            a, b = first.get(path), second.get(path)
            if a is None or b is None or (a.shape, a.dtype.kind) != (b.shape, b.dtype.kind):
                found.add(place)
            elif a.tobytes() != b.tobytes() or a.ndim == 0:  # single values also show the scale of their field
                by_field[path, a.dtype.kind].append((np.full(a.size, place, np.int32), a.ravel(), b.ravel()))
    for entries in by_field.values():
        places, a, b = map(np.concatenate, zip(*entries, strict=True))
        found.update(np.unique(places[differ(a, b)]).tolist())
    return found
