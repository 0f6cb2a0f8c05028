"""The buffer that holds batches until there are enough of them for a chunk."""

from __future__ import annotations

import threading
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from steelyard.arrays import Array
from steelyard.arrays.download import Download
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


@dataclass
class _Chunk:
    """Consecutive batches. Values that came from an accelerator are there once `download` has finished."""

    first_batch: int
    parts: list[NodeValues] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    ids: list[Any] = field(default_factory=list)
    masks: dict[int, Array] = field(default_factory=dict)  # by index in `sizes`
    download: Download = field(default_factory=Download)


class ChunkBuffer:
    """Copies of the batches that are not yet in the spool, and what is known from all batches so far.

    Hold `lock` around its methods, which threads must not call at the same time.

    Attributes:
        nbytes: the size of the open chunk, which is the one that takes new batches.
    """

    def __init__(self) -> None:
        self.names: Names = {}
        self.batches = self.nbytes = 0
        self._layout = MISSING
        self._id_type: Any = None  # until the first example
        self._fast_path = FastPath(None, MISSING)
        self._open = _Chunk(0)
        self._closed: deque[_Chunk] = deque()
        self.lock = threading.RLock()

    def __getstate__(self) -> dict[str, Any]:
        for chunk in (*self._closed, self._open):
            chunk.download.finish()
        return {**self.__dict__, "lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, lock=threading.RLock())

    def add(self, batch: Any, ids: Any, mask: Any) -> None:
        """Take a batch whole, or raise and take none of it."""
        chunk = self._open
        ids = None if ids is None else read_ids(ids, chunk.download)
        id_type = _NO_IDS if ids is None else _INTEGER_IDS if isinstance(ids, np.ndarray) else ids.type
        real = None if mask is None else read_mask(mask, chunk.download)
        stated = len(ids) if ids is not None else len(real) if real is not None else None
        if real is not None and len(real) != stated:
            raise InputError(f"mask has {len(real)} values for {stated} ids; it needs one an example")
        same_ids = id_type is self._id_type or id_type == self._id_type
        taken = self._fast_path.take(batch, stated, chunk.download) if same_ids else None
        rows, size = taken or self._read(batch, stated, id_type)
        if real is not None:
            chunk.masks[len(chunk.sizes)] = real
        if rows:
            chunk.ids.append(ids)
        chunk.sizes.append(rows)
        self.nbytes += size + 16 * rows + _BATCH_OVERHEAD
        self.batches += 1

    def close_chunk(self) -> None:
        """End the open chunk, and start the copy of its tensors to the host."""
        if self._open.sizes:
            self._open.download.start()
            self._open.parts += self._fast_path.drain()
            self._closed.append(self._open)
            self._open, self.nbytes = _Chunk(self.batches), 0

    def write(self, spool: Spool, *, wait: bool) -> None:
        """Append the closed chunks that are on the host to the spool; with `wait`, all. One that fails is kept."""
        while self._closed and (wait or self._closed[0].download.arrived()):
            spool.append(self._encode(self._closed[0]), self._layout)
            self._closed.popleft()

    def _encode(self, chunk: _Chunk) -> Any:
        chunk.download.finish()
        starts = offsets_of(np.array(chunk.sizes))
        ids = pa.nulls(starts[-1])
        if chunk.ids and self._id_type != _NO_IDS:
            ids = (np.concatenate if self._id_type == _INTEGER_IDS else pa.concat_arrays)(chunk.ids)
        real = np.ones(starts[-1], bool)
        for index, mask in chunk.masks.items():
            real[starts[index] : starts[index + 1]] = mask
        numbers = chunk.first_batch + np.arange(len(chunk.sizes), dtype=np.uint32).repeat(chunk.sizes)
        values = chunks.encode(self._layout, chunk.parts)
        return pa.record_batch({"id": ids, "batch": numbers, "real": real, "value": values})

    def _read(self, batch: Any, stated: int | None, id_type: Any) -> tuple[int, int]:
        reader = BatchReader(self.names, self._open.download)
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
        self._open.parts += [*self._fast_path.drain(), part]
        self._fast_path = FastPath(batch, layout)
        return rows, reader.nbytes
