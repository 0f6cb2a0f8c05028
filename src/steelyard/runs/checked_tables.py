"""Tables as Parquet with a checksum on every page, so that damage is noticed when they are read."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from steelyard.record.columns import Table

_KEY = b"steelyard"


def table_to_parquet(table: Table, header: Any = None) -> bytes:
    """Return a table as a Parquet file, with a header of plain JSON values that no checksum covers."""
    stored = json.dumps({"layout": _layout(table), "header": header})
    sink = pa.BufferOutputStream()
    options = {"write_page_checksum": True, "write_statistics": False, "use_compliant_nested_type": False}
    pq.write_table(table.replace_schema_metadata({_KEY: stored}), sink, compression="zstd", **options)
    return bytes(sink.getvalue())


def read_checked(path: Path) -> tuple[Table, Any]:
    """Return the table and the header in a file. Raise `ValueError` if it is missing or damaged."""
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            table = file.read()
        stored = json.loads(table.schema.metadata[_KEY])
        if stored["layout"] != _layout(table):
            raise ValueError(f"{path} has other rows or columns than were written")
        return table.replace_schema_metadata(), stored["header"]
    except (OSError, pa.ArrowException, KeyError, TypeError) as error:
        raise ValueError(f"{path} cannot be read: {error}") from error


def _layout(table: Table) -> list[Any]:
    """Return what a file's footer says of a table. The footer has no checksum, so this is stored a second time."""
    return [len(table), *([field.name, str(field.type)] for field in table.schema)]
