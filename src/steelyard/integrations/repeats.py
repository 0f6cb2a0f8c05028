"""Finding repeated examples in a loader that has no sampler, and so gives no ids.

A stream that is not sharded gives every rank, or every loader worker, the same batches. A generator over a padding
sampler ends in examples from its start. Both show in the batches themselves, so digests of a few of them are compared.
"""

from __future__ import annotations

import collections
import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

from steelyard.arrays import has_rows, is_array, to_numpy

_OPENING_BATCHES = 2


class BatchDigests:
    """Digests of the examples in one rank's first batches, and of its last example."""

    def __init__(self) -> None:
        self._opening: list[list[str]] = []
        self._latest: list[Any] = []
        self._shapes: set[tuple[Any, ...]] = set()
        self._examples = 0

    def add(self, batch: Any, fields: Any, count: int) -> None:
        """Note a batch of `count` examples. Its fields stand in for a batch that has no value for each example."""
        self._latest = list(_columns(batch, count)) or list(_columns(fields, count))
        self._shapes.add(tuple(tuple(column.shape[1:]) for column in self._latest if is_array(column)))
        self._examples += count
        if len(self._opening) < _OPENING_BATCHES:
            self._opening.append([_digest(self._latest, row) for row in range(count)])

    def to_json(self) -> dict[str, Any]:
        return {
            "opening": self._opening,
            "last": _digest(self._latest, -1),
            "examples": self._examples,
            "one_shape": len(self._shapes) == 1,
        }


def find_repeats(ranks: list[dict[str, Any]], *, workers: int, may_be_padded: bool) -> str | None:
    """Return the reason to think that examples were repeated, from each rank's `BatchDigests`; or None."""
    openings = [rank["opening"] for rank in ranks if rank["examples"]]
    if workers > 1 and any(len(opening) > 1 and opening[0] == opening[1] for opening in openings):
        return "the loader's workers each gave the same batches, so shard the stream by worker or use one worker"
    if len(set(map(str, openings))) < len(openings):
        return (
            "several ranks were given the same batches, so shard the stream by rank and worker or, under tensor"
            " parallelism, pass the data-parallel group as group="
        )
    if may_be_padded and len(ranks) > 1 and _could_end_in_padding(ranks):
        return "a sampler may have padded these batches, so pass the DataLoader itself if there is one"
    return None


def _could_end_in_padding(ranks: list[dict[str, Any]]) -> bool:
    """Return whether the ranks are evenly long and one may end in an example from the start, as padding leaves them."""
    if len({rank["examples"] for rank in ranks}) > 1 or not ranks[0]["examples"]:
        return False
    if not all(rank["one_shape"] for rank in ranks):  # an example padded to another length has another digest
        return True
    early = collections.Counter(
        digest for rank in ranks for digest in rank["opening"][0][: rank["examples"] - 1]
    ) + collections.Counter(rank["last"] for rank in ranks)
    return any(early[rank["last"]] > 1 for rank in ranks)


def _columns(value: Any, count: int) -> Iterator[Any]:
    """Yield the arrays and lists within a batch that have one entry for each example."""
    if isinstance(value, Mapping):
        for item in value.values():
            yield from _columns(item, count)
    elif isinstance(value, list | tuple):
        inner = [column for item in value for column in _columns(item, count)]
        if not inner and len(value) == count:
            yield value
        yield from inner
    elif has_rows(value) and len(value) == count:
        yield value


def _digest(columns: list[Any], row: int) -> str:
    digest = hashlib.blake2b(digest_size=8)
    for column in columns:
        entry = column[row]
        dense = is_array(entry) and not getattr(entry, "is_sparse", False)
        digest.update(to_numpy(entry).tobytes() if dense else repr(entry).encode())
    return digest.hexdigest()
