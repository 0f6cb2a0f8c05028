"""The Collector: batches go in on every rank, and one exchange gives the result."""

from __future__ import annotations

import itertools
import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self, overload

import numpy as np

from steelyard.arrays import Array
from steelyard.arrays.examples import ExampleList
from steelyard.collector import order as ordering
from steelyard.collector.buffer import ChunkBuffer
from steelyard.collector.collected import Collected
from steelyard.collector.layout import MISSING, ExampleLayout, merge
from steelyard.collector.spool import SpillSpace, Spool, unspool
from steelyard.distributed import exchange
from steelyard.distributed.framing import Buffer
from steelyard.distributed.outcomes import MismatchError
from steelyard.errors import InputError

_TOPIC = "Collector.gather"
_CHUNK_BYTES = 8 << 20


class Collector:
    """Keeps a copy of every batch's outputs, and hands them back from all ranks, once each and in order.

    >>> collector = Collector()
    >>> collector.add({"tokens": [[1, 2], [3]], "text": ["b", "c"]}, ids=[1, 2])
    >>> collector.add({"tokens": [[4]], "text": [None]}, ids=[0])
    >>> collector.gather().padded()["tokens"].tolist()
    [[4, -100], [1, 2], [3, -100]]

    Past `budget` bytes, values go to mapped files in the folder `spill_to` (by default the temporary one). Entering
    `with` starts afresh, and an exception inside it reaches every rank that calls `gather`.
    """

    def __init__(
        self,
        *,
        group: Any = None,
        timeout: float = 600,
        budget: float = 1 << 30,
        spill_to: str | os.PathLike[str] | None = None,
    ) -> None:
        if isinstance(budget, bool) or not isinstance(budget, int | float | np.number) or not budget >= 0:
            raise InputError(f"Collector: budget must be a number of bytes, not {budget!r}")
        if spill_to is not None and not Path(spill_to).is_dir():
            raise InputError(f"Collector: spill_to={os.fspath(spill_to)!r} is not a folder; create it first")
        self._group = group
        self._timeout = exchange.check_timeout(timeout)
        self._space = SpillSpace(budget, spill_to)
        self._chunk_bytes = min(_CHUNK_BYTES, budget / 8)
        self.reset()

    def reset(self) -> None:
        """Start afresh. Results that were already gathered stay valid."""
        self._since = time.time()
        self._spool = Spool(self._space)
        self._buffer = ChunkBuffer()
        self._gathered = False
        self._exchanged = False
        self._failure: str | None = None

    def __enter__(self) -> Self:
        self.reset()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            self._tell_other_ranks(error)

    @staticmethod
    def per_example(items: Iterable[Any]) -> list[Any]:
        """Mark a list as holding one item an example, where its shape alone could also mean a list of fields."""
        return ExampleList(items)

    def add(self, batch: Any, ids: Any = None, *, mask: Any = None) -> None:
        """Keep a copy of a batch, without waiting for any other rank, or for a GPU.

        `ids` are integers or strings, one an example. `mask` is False for filler examples, which are left out.
        A batch that is refused leaves the earlier ones as they were; with several ranks, it also fails their `gather`.
        Threads may call it at the same time.
        """
        try:
            with self._buffer.lock:
                self._add(batch, ids, mask)
        except Exception as error:
            if isinstance(error, InputError):
                error.args = (f"Collector.add, batch {self._buffer.batches + 1}: {error}",)
            self._tell_other_ranks(error)
            raise

    @overload
    def gather(self, *, to: None = None, order: str = ..., total: int | None = ..., local: bool = ...) -> Collected: ...

    @overload
    def gather(self, *, to: int, order: str = ..., total: int | None = ..., local: bool = ...) -> Collected | None: ...

    def gather(
        self, *, to: int | None = None, order: str = "strided", total: int | None = None, local: bool = False
    ) -> Collected | None:
        """Return all ranks' examples after one exchange: on every rank, or on the group's rank `to` (None elsewhere).

        With ids they come in id order, without repeats, and `total` is the number that there must be. Without ids
        they are cut to `total`, and `order` undoes the sharding: `"strided"` takes one example from each rank in turn
        (ShardSampler, DistributedSampler), `"batch"` one batch (accelerate), and `"rank"` all of a rank's examples.
        `local=True` gives this rank's examples alone, with no exchange.
        """

        def payload() -> Buffer:
            ordering.check_options(order, total)
            with self._buffer.lock:
                self._buffer.close_chunk()
                self._buffer.write(self._spool, wait=True)
                return self._spool.contents()

        def read(parts: list[memoryview]) -> Collected:
            return self._assemble(exchange.members(self._group), parts, order, total)

        def allocate(size: int) -> Array:
            return self._space.empty((size,), np.dtype(np.uint8), taken=self._spool.bytes_in_memory)

        if local:
            result: Collected | None = self._assemble([0], [payload()], order, total)
        elif self._failure is not None:
            raise InputError(f"{_TOPIC}: the other ranks were told of this error; call reset(): {self._failure}")
        else:
            self._exchanged = True
            options = {"group": self._group, "timeout": self._timeout, "since": self._since, "allocate": allocate}
            try:
                agree = f"order={order!r}, total={total}"
                result = exchange.gather(payload, read, topic=_TOPIC, agree=agree, to=to, **options)
            finally:
                self._since = time.time()
        self._gathered = True
        return result

    def _add(self, batch: Any, ids: Any, mask: Any) -> None:
        if self._gathered:
            raise InputError("these examples were already gathered; call reset(), or enter `with`, to collect anew")
        if self._buffer.nbytes > self._chunk_bytes:
            self._buffer.close_chunk()
        self._buffer.write(self._spool, wait=False)  # first, so that a full disk refuses this batch whole
        self._buffer.add(batch, ids, mask)

    def _assemble(self, ranks: Sequence[int], parts: list[Buffer], order: str, total: int | None) -> Collected:
        """Return the result, given the contents of these ranks' spools."""
        spools = dict(zip(ranks, map(unspool, parts), strict=True))
        filled = {rank: chunks for rank, (_, chunks) in spools.items() if chunks}
        columns = [chunk["value"] for chunks in filled.values() for chunk in chunks]

        def collected(rows: Array, ids: Array | None = None, repeats: int = 0) -> Collected:
            return Collected(layout, columns, rows, ids, repeats, self._buffer.names, self._space)

        try:
            if filled:
                layout = _common_layout({rank: spools[rank][0] for rank in filled})
            else:  # empty batches still give the result its structure
                layout = next((layout for layout, _ in spools.values() if layout != MISSING), MISSING)
            return collected(*ordering.arrange(filled, order, total, lambda rows: collected(rows).to_list()))
        except InputError as error:
            raise (MismatchError if len(parts) > 1 else InputError)(f"{_TOPIC}: {error}") from None

    def _tell_other_ranks(self, error: BaseException) -> None:
        if not self._exchanged and exchange.post_failure(error, topic=_TOPIC, group=self._group, since=self._since):
            self._exchanged, self._failure = True, f"{type(error).__name__}: {error}"


def _common_layout(layouts: dict[int, ExampleLayout]) -> ExampleLayout:
    """Return the layout that covers every rank's, or refuse two ranks that differ."""
    common = MISSING
    first: dict[ExampleLayout, int] = {}
    for rank, layout in layouts.items():
        first.setdefault(layout, rank)
    for (one, rank), (other, other_rank) in itertools.combinations(first.items(), 2):
        merge(one, other, (f"on rank {rank}", f"on rank {other_rank}"))  # by pairs, so that an error names both ranks
    for layout, rank in first.items():
        common = merge(common, layout, ("on other ranks", f"on rank {rank}"))
    return common
