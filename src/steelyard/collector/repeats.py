"""Whether the collected rows that repeat an id hold the same examples."""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from steelyard.arrays import Array, tree, widen
from steelyard.record.repeats import differ

_SAMPLE = 1024  # at least this many repeats are compared with their originals, beyond those that are allowed


def differing_copies(read: Callable[[Array], list[Any]], allowance: int, copies: Array, originals: Array) -> Array:
    """Return those of a sample of the copies that hold other values than their originals.

    `read` gives the examples at some distinct rows, and `allowance` is the number of copies that may differ.
    """
    step = max(1, len(copies) // (_SAMPLE + allowance))
    copies, originals = copies[::step], originals[::step]
    needed = np.union1d(copies, originals)
    examples = dict(zip(needed.tolist(), read(needed), strict=True))
    places = _differing([(examples[a], examples[b]) for a, b in zip(copies.tolist(), originals.tolist(), strict=True)])
    return copies[np.array(sorted(places), np.int64)]


def _differing(pairs: Sequence[tuple[Any, Any]]) -> set[int]:
    """Return the places of the pairs of examples that differ in shape, or in value by more than rounding."""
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
