"""An Arrow table in memory."""

from __future__ import annotations

from steelyard.files.formats.batches import table_of_batches
from steelyard.files.part import Part, ReadOptions
from steelyard.files.source import Source


def read(source: Source, options: ReadOptions) -> Part:
    """Return the source's table, without a copy."""
    table = source.table
    assert table is not None
    return table_of_batches(source, "a table", table.schema, lambda name: table.select([name]).to_batches())
