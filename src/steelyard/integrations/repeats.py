"""Finding repeated examples in a loader that has no sampler, and so gives no ids.

A stream that is not sharded gives every rank, or every loader worker, the same examples. A generator over a padding
sampler ends in examples from its start. Both show in the batches themselves, so their digests are compared.
"""

from __future__ import annotations

import collections
import hashlib
import math
from typing import Any

import numpy as np

from steelyard.arrays import has_rows, is_array, to_numpy
from steelyard.arrays.tree import leaves

_OPENING_BATCHES = 2
_SAMPLED_VALUES = 1024  # of one example's array, for the digest that every example gets
_FEWEST_DISTINCT = 16  # among fewer different examples, two shards can be equal by chance
_SHARD_BY_WORKER = "so shard the stream by worker or use one worker"
_SHARD_BY_RANK = (
    "so shard the stream by rank and worker or, under tensor parallelism, pass the data-parallel group as group="
)


class BatchDigests:
    """A summary of one rank's examples, in constant memory.

    It holds the digests of the first batches and of the last example. It also counts how often each bit is set in the
    digests of all examples, and these counts do not depend on the order.
    """

    def __init__(self) -> None:
        self._opening: list[list[str]] = []
        self._latest: list[Any] = []
        self._shapes: set[tuple[Any, ...]] = set()
        self._examples = 0
        self._bit_counts = np.zeros(64, np.int64)
        self._distinct: set[str] = set()

    def add(self, batch: Any, fields: Any, count: int) -> None:
        """Add a batch of `count` examples. Its fields stand in for a batch that has no value for each example."""
        self._latest = _columns(batch, count) or _columns(fields, count)
        self._shapes.add(tuple(tuple(column.shape[1:]) for column in self._latest if is_array(column)))
        self._examples += count
        if len(self._opening) < _OPENING_BATCHES:
            self._opening.append([_digest(self._latest, row) for row in range(count)])
        samples = [_sample(column) for column in self._latest]
        digests = [_digest(samples, row) for row in range(count)]
        bits = np.unpackbits(np.frombuffer(bytes.fromhex("".join(digests)), np.uint8))
        self._bit_counts += bits.reshape(count, 64).sum(axis=0, dtype=np.int64)
        if len(self._distinct) < _FEWEST_DISTINCT:
            self._distinct.update(digests)

    def to_json(self) -> dict[str, Any]:
        return {
            "opening": self._opening,
            "last": _digest(self._latest, -1),
            "examples": self._examples,
            "one_shape": len(self._shapes) == 1,
            "bit_counts": self._bit_counts.tolist() if len(self._distinct) >= _FEWEST_DISTINCT else None,
        }


def find_repeats(ranks: list[dict[str, Any]], *, workers: int, may_be_padded: bool) -> str | None:
    """Return the reason to think that examples were repeated, from each rank's `BatchDigests`; or None."""
    openings = [rank["opening"] for rank in ranks if rank["examples"]]
    counts = [tuple(rank["bit_counts"]) for rank in ranks if rank["bit_counts"]]
    if workers > 1 and any(len(opening) > 1 and opening[0] == opening[1] for opening in openings):
        return f"the loader's workers each gave the same batches, {_SHARD_BY_WORKER}"
    if len(set(map(str, openings))) < len(openings):
        return f"several ranks were given the same batches, {_SHARD_BY_RANK}"
    if len(set(counts)) < len(counts):
        return f"several ranks were given the same examples in different orders, {_SHARD_BY_RANK}"
    if workers > 1 and counts and not (np.sum(counts, axis=0) % workers).any():
        return f"each example came once for each of the loader's workers, {_SHARD_BY_WORKER}"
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


def _columns(batch: Any, count: int) -> list[Any]:
    """Return the arrays within a batch that have a row for each example, and the lists with an item for each."""

    def is_column(_: str, node: Any) -> bool:
        if isinstance(node, list | tuple):
            return len(node) == count and not any(_columns(item, count) for item in node)
        return has_rows(node) and len(node) == count

    return [node for path, node in leaves(batch, is_leaf=is_column) if is_column(path, node)]


def _sample(column: Any) -> Any:
    """Return a column with only some evenly spaced values of each example, so that large ones are cheap to digest."""
    if isinstance(column, list | tuple):
        return [_sample(item[None])[0] if _is_dense(item) and hasattr(item, "reshape") else item for item in column]
    if not (_is_dense(column) and hasattr(column, "reshape")):
        return column
    width = math.prod(column.shape[1:])
    return to_numpy(column.reshape((len(column), width))[:, :: width // _SAMPLED_VALUES + 1])


def _is_dense(value: Any) -> bool:
    return is_array(value) and not getattr(value, "is_sparse", False)


def _digest(columns: list[Any], row: int) -> str:
    digest = hashlib.blake2b(digest_size=8)
    for column in columns:
        entry = column[row]
        digest.update(to_numpy(entry).tobytes() if _is_dense(entry) else repr(entry).encode())
    return digest.hexdigest()
