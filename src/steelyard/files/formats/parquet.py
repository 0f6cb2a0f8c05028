"""Parquet, a column at a time."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from steelyard.files import limits
from steelyard.files.cells import Cells
from steelyard.files.formats.damage import reading
from steelyard.files.part import HeldPart, Layout, Part
from steelyard.files.source import Source


def _paths(fields: Cells, above: tuple[str, ...], name: str) -> Iterator[tuple[str, ...]]:
    """The path of each column, where each field of a struct is a column."""
    if len(above) > limits.NESTING:
        raise limits.too_deep(name)
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _paths(field.type, (*above, field.name), name)
        else:
            yield (*above, field.name)


def read(source: Source, layout: Layout) -> Part:
    """The table in a Parquet file. Columns that nobody asks for, such as images, are never unpacked."""
    with reading(source, "Parquet", pa.ArrowException):
        file = pq.ParquetFile(pa.BufferReader(source.data))
        paths = list(_paths(file.schema_arrow, (), source.name))
    # A run of equal values packs into a few bytes, so the count of rows bounds the size better than the bytes do.
    limits.check_unpacked(8 * file.metadata.num_rows, source.name)

    def column(index: int) -> Cells:
        outer, *inner = paths[index]
        pieces, size = [], 0
        with reading(source, "Parquet", pa.ArrowException):
            for batch in file.iter_batches(batch_size=8192, columns=[outer], use_threads=False):
                batch.validate(full=True)
                pieces.append(reduce(pc.struct_field, inner, batch.column(batch.schema.names.index(outer))))
                size += pieces[-1].nbytes
                limits.check_unpacked(size, source.name)
        return pa.chunked_array(pieces) if pieces else pa.array([], pa.string())

    return HeldPart(source, [".".join(path) for path in paths], column)
