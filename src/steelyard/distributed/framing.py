"""The one layout of bytes that pass between processes: a JSON header and any number of buffers.

Reading it runs no code, and copies no buffer.
"""

from __future__ import annotations

import json
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

Buffer: TypeAlias = Any  # bytes, memoryview, pyarrow.Buffer: anything contiguous that has the buffer protocol

_LENGTH_BYTES = 8
_ALIGNMENT = 64  # Arrow reads in place only what is aligned


def aligned(size: int) -> int:
    """Return the first offset, from `size` on, at which a buffer may start."""
    return size + -size % _ALIGNMENT


def pack(header: Any, *buffers: Buffer) -> bytes:
    """Join a header of plain JSON values, which may be NumPy's scalars, and some buffers.

    >>> header, buffers = unpack(pack({"batch": 3}, b"first", b""))
    >>> header, [bytes(buffer) for buffer in buffers]
    ({'batch': 3}, [b'first', b''])
    """
    sizes = [memoryview(buffer).nbytes for buffer in buffers]
    text = json.dumps([header, sizes], default=np.generic.item).encode()
    pieces, end = [len(text).to_bytes(_LENGTH_BYTES, "little"), text], _LENGTH_BYTES + len(text)
    for buffer, size in zip(buffers, sizes, strict=True):
        pieces += [bytes(aligned(end) - end), buffer]
        end = aligned(end) + size
    return b"".join(pieces)


def unpack(data: Buffer) -> tuple[Any, list[memoryview]]:
    """Return the header that `pack` was given, and views of the buffers."""
    view = memoryview(data).cast("B")
    end = _LENGTH_BYTES + int.from_bytes(view[:_LENGTH_BYTES], "little")
    header, sizes = json.loads(bytes(view[_LENGTH_BYTES:end]))
    buffers = []
    for size in sizes:
        start = aligned(end)
        end = start + size
        buffers.append(view[start:end])
    return header, buffers


def table_to_buffer(table: pa.Table) -> Buffer:
    """Serialise a table as an Arrow stream."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


def table_from_buffer(buffer: Buffer) -> pa.Table:
    """Return the table in an Arrow stream, which shares the buffer's memory."""
    return pa.ipc.open_stream(pa.py_buffer(buffer)).read_all()
