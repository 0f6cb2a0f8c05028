"""Memory within a budget, and mapped files past it.

The files have no name, so the system removes them when their last user goes, even if the process is killed.
"""

from __future__ import annotations

import contextlib
import json
import math
import mmap
import os
import tempfile
import weakref
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa

from steelyard.arrays import Array
from steelyard.collector.layout import MISSING, ExampleLayout
from steelyard.errors import InputError

FORMAT = 1


class SpillSpace:
    """A budget in bytes, and the folder for what does not fit in it."""

    def __init__(self, budget: float, folder: str | os.PathLike[str] | None) -> None:
        self.budget = budget
        self._folder = folder

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any], *, taken: int = 0) -> Array:
        """Return an array to be filled, on disk if it does not fit beside the bytes already `taken`."""
        size = math.prod(shape) * dtype.itemsize
        if taken + size <= self.budget or dtype.hasobject or not size:
            return np.empty(shape, dtype)
        with self.writing(size), self.file() as file:
            # Reserve the blocks now: a mapped page that finds the disk full kills the process with SIGBUS.
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, size)
            else:
                for start in range(0, size, 1 << 24):
                    _write(file, bytes(min(1 << 24, size - start)))
            return np.ndarray(shape, dtype, mmap.mmap(file.fileno(), size))

    def file(self) -> IO[bytes]:
        return tempfile.TemporaryFile(buffering=0, prefix="steelyard-", suffix=".arrows", dir=self._folder)

    @contextlib.contextmanager
    def writing(self, size: int) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OSError(
                error.errno,
                f"Collector: could not spill {size:,} bytes to {self._folder or tempfile.gettempdir()}: "
                f"{error.strerror}. Free some space there, pass another folder as `spill_to`, or raise `budget`",
            ) from error


class Spool:
    """Arrow streams end to end, one a chunk, each with the layout that was known when it was written."""

    def __init__(self, space: SpillSpace) -> None:
        self._space = space
        self._held: list[Any] = []
        self._file: IO[bytes] | None = None
        self._size = 0

    @property
    def bytes_in_memory(self) -> int:
        return self._size if self._file is None else 0

    def append(self, chunk: Any, layout: ExampleLayout) -> None:
        """Add a record batch. If that fails, the spool is as it was."""
        chunk = chunk.replace_schema_metadata({"format": str(FORMAT), "layout": json.dumps(layout.to_json())})
        size = _serialize(chunk, pa.MockOutputStream()).size()
        stream = np.empty(size, np.uint8)
        _serialize(chunk, pa.FixedSizeBufferWriter(pa.py_buffer(stream)))
        if self._file is None and self._size + size <= self._space.budget:
            self._held.append(stream)
        else:
            with self._space.writing(self.bytes_in_memory + size):
                file = self._file or self._spill()
                file.seek(self._size)  # over whatever a failed write left
                _write(file, stream)
        self._size += size

    def contents(self) -> Any:
        """Return everything so far, as one buffer that later appends leave alone."""
        if self._file is not None:
            return mmap.mmap(self._file.fileno(), self._size, access=mmap.ACCESS_READ)
        if len(self._held) > 1:
            self._held = [np.concatenate(self._held)]
        return self._held[0] if self._held else b""

    def _spill(self) -> IO[bytes]:
        with contextlib.ExitStack() as stack:
            file = stack.enter_context(self._space.file())
            for stream in self._held:
                _write(file, stream)
            weakref.finalize(self, stack.pop_all().close)
        self._file, self._held = file, []
        return file


def unspool(contents: Any) -> tuple[ExampleLayout, list[Any]]:
    """Return the final layout of a spool's contents, and its chunks that have rows, which share its memory."""
    source, metadata = pa.BufferReader(pa.py_buffer(contents)), None
    chunks: list[Any] = []
    while source.tell() < source.size():
        reader = pa.ipc.open_stream(source)
        metadata = reader.schema.metadata
        if metadata.get(b"format") != str(FORMAT).encode():
            raise InputError("the ranks run different versions of Steelyard; install the same one everywhere")
        chunks.extend(chunk for chunk in reader if chunk.num_rows)
    return MISSING if metadata is None else ExampleLayout.from_json(json.loads(metadata[b"layout"])), chunks


def _serialize(chunk: Any, sink: Any) -> Any:
    with pa.ipc.new_stream(sink, chunk.schema) as writer:
        writer.write(chunk)
    return sink


def _write(file: IO[bytes], data: Any) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[file.write(rest) :]
