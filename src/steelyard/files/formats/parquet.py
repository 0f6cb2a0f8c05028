"""Parquet, a column at a time."""

from __future__ import annotations

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from steelyard.files import limits
from steelyard.files.cells import Cells
from steelyard.files.formats.batches import table_of_batches
from steelyard.files.formats.damage import reading
from steelyard.files.part import Part, ReadOptions
from steelyard.files.source import Source


def read(source: Source, options: ReadOptions) -> Part:
    """Return the table in a Parquet file. Columns that nobody asks for, such as images, are never unpacked."""
    with reading(source, "Parquet", pa.ArrowException):
        file = pq.ParquetFile(pa.BufferReader(source.data))
        schema = file.schema_arrow
    # A run of equal values packs into a few bytes, so the count of rows bounds the size better than the bytes do.
    limits.check_unpacked(8 * file.metadata.num_rows, source.name)

    def batches(name: str) -> Iterator[Cells]:
        yield from file.iter_batches(batch_size=8192, columns=[name], use_threads=False)

    return table_of_batches(source, "Parquet", schema, batches)
