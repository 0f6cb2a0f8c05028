"""Arrow's own two formats: the file, also called Feather, and the stream that the datasets library writes."""

from __future__ import annotations

from collections.abc import Iterator

import pyarrow as pa

from steelyard.errors import InputError
from steelyard.files.cells import Cells
from steelyard.files.formats.batches import table_of_batches
from steelyard.files.formats.damage import reading
from steelyard.files.part import Part, ReadOptions
from steelyard.files.source import Source

_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


def read(source: Source, options: ReadOptions) -> Part:
    """Return the table in an Arrow file or stream. Columns that nobody asks for are never unpacked."""
    if source.data[:4] == b"FEA1":
        raise InputError(f"{source.name} is in version 1 of Feather; save it in version 2, or as Parquet")
    is_file = source.data[:6] == b"ARROW1"
    open_reader = pa.ipc.open_file if is_file else pa.ipc.open_stream
    with reading(source, "Arrow", pa.ArrowException):
        schema = open_reader(pa.BufferReader(source.data)).schema
    # Arrow takes a stream that stops between two batches for a whole one.
    if not is_file and source.data[-len(_END_OF_STREAM) :] != _END_OF_STREAM:
        raise InputError(f"{source.name}: the Arrow stream has no end, so rows may be missing; copy or save it again")

    def batches(name: str) -> Iterator[Cells]:
        only_one = pa.ipc.IpcReadOptions(included_fields=[schema.names.index(name)])
        reader = open_reader(pa.BufferReader(source.data), options=only_one)
        yield from map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader

    return table_of_batches(source, "Arrow", schema, batches)
