"""The buffer that holds batches until there are enough of them for a chunk."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np
import pyarrow as pa

from steelyard.arrays import Array
from steelyard.collector import chunks
from steelyard.collector.fast_path import FastPath
from steelyard.collector.layout import MISSING, Names, merge
from steelyard.collector.order import name_ids, read_ids, read_mask
from steelyard.collector.reading import BatchReader, NodeValues
from steelyard.collector.spool import Spool
from steelyard.errors import InputError
from steelyard.record.rows import offsets_of

_NO_IDS, _INTEGER_IDS = pa.null(), pa.int64()
_BATCH_OVERHEAD = 512


class ChunkBuffer:
    """Copies of the batches since the last flush, and what is known from all batches so far.

    Hold `lock` around `add` and `flush`, which threads must not call at the same time.
    """

    def __init__(self) -> None:
        self.names: Names = {}
        self.batches = 0
        self._layout = MISSING
        self._id_type: Any = None  # until the first example
        self._fast_path = FastPath(None, MISSING)
        self.lock = threading.RLock()
        self._clear()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, lock=threading.RLock())

    def _clear(self) -> None:
        self.nbytes = 0
        self._parts: list[NodeValues] = []
        self._sizes: list[int] = []
        self._ids: list[Any] = []
        self._masks: dict[int, Array] = {}  # by index in `_sizes`

    def add(self, batch: Any, ids: Any, mask: Any) -> None:
        """Take a batch whole, or raise and take none of it."""
        ids = None if ids is None else read_ids(ids)
        id_type = _NO_IDS if ids is None else _INTEGER_IDS if isinstance(ids, np.ndarray) else ids.type
        real = None if mask is None else read_mask(mask)
        stated = len(ids) if ids is not None else len(real) if real is not None else None
        if real is not None and len(real) != stated:
            raise InputError(f"mask has {len(real)} values for {stated} ids; it needs one an example")
        taken = self._fast_path.take(batch, stated) if id_type is self._id_type or id_type == self._id_type else None
        rows, size = taken or self._read(batch, stated, id_type)
        if real is not None:
            self._masks[len(self._sizes)] = real
        if rows:
            self._ids.append(ids)
        self._sizes.append(rows)
        self.nbytes += size + 16 * rows + _BATCH_OVERHEAD
        self.batches += 1

    def flush(self, spool: Spool) -> None:
        """Append what is held to the spool, as one chunk. If that fails, it is still held."""
        if not self._sizes:
            return
        self._parts += self._fast_path.drain()
        starts = offsets_of(np.array(self._sizes))
        ids = pa.nulls(starts[-1])
        if self._ids and self._id_type != _NO_IDS:
            ids = (np.concatenate if self._id_type == _INTEGER_IDS else pa.concat_arrays)(self._ids)
        real = np.ones(starts[-1], bool)
        for index, mask in self._masks.items():
            real[starts[index] : starts[index + 1]] = mask
        numbers = np.arange(self.batches - len(self._sizes), self.batches, dtype=np.uint32).repeat(self._sizes)
        columns = {"id": ids, "batch": numbers, "real": real, "value": chunks.encode(self._layout, self._parts)}
        spool.append(pa.record_batch(columns), self._layout)
        self._clear()

    def _read(self, batch: Any, stated: int | None, id_type: Any) -> tuple[int, int]:
        reader = BatchReader(self.names)
        known = MISSING if self._id_type is None else self._layout
        rows = reader.count(batch, known) if stated is None else stated
        layout, part = reader.batch(batch, rows, known)
        if not rows:
            # An empty batch often has a careless dtype, so its layout counts only until there is an example.
            self._layout = layout if self._id_type is None else known
            return 0, 0
        if self._id_type is not None and id_type != self._id_type:
            had, has = name_ids(self._id_type), name_ids(id_type)
            raise InputError(f"earlier batches had {had} and this one has {has}; give every batch the same kind")
        self._layout = merge(known, layout, ("in earlier batches", "in this one"))
        self._id_type = id_type
        self._parts += [*self._fast_path.drain(), part]
        self._fast_path = FastPath(batch, layout)
        return rows, reader.nbytes
