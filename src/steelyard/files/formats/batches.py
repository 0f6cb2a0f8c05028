"""Tables that are stored as Arrow's record batches, as in Parquet and Arrow files."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from steelyard.files import limits
from steelyard.files.cells import Cells, is_list
from steelyard.files.formats.damage import reading
from steelyard.files.part import LazyPart, Part
from steelyard.files.source import Source


def _paths(fields: Cells, above: tuple[str, ...], name: str) -> Iterator[tuple[str, ...]]:
    """Yield the path of each column, where each field of a struct is a column."""
    if len(above) > limits.NESTING:
        raise limits.too_deep(name)
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _paths(field.type, (*above, field.name), name)
        else:
            yield (*above, field.name)


def _without_views(cells: Cells) -> Cells:
    """Return the cells with plain strings for the string views that Polars writes, which few kernels accept."""
    if pa.types.is_string_view(cells.type):
        return cells.cast(pa.large_string())
    if pa.types.is_dictionary(cells.type) and pa.types.is_string_view(cells.type.value_type):
        return _without_views(cells.dictionary).take(cells.indices)
    if is_list(cells) and pa.types.is_string_view(cells.type.value_type):
        return cells.cast(pa.large_list(pa.large_string()))
    return cells


def _class_names(schema: Cells) -> dict[str, list[str]]:
    """Return the names that the `datasets` library stored for the class ids in each column, or in its lists."""
    try:
        features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
        found = {
            column: own.get("feature", own).get("names") for column, own in features.items() if isinstance(own, dict)
        }
    except (KeyError, ValueError, TypeError, AttributeError, RecursionError):
        return {}
    return {column: list(map(str, names)) for column, names in found.items() if isinstance(names, list)}


def table_of_batches(source: Source, kind: str, schema: Cells, batches: Callable[[str], Iterable[Cells]]) -> Part:
    """Return a table that reads a column when it is asked for. `batches` yields batches that hold the named field."""
    with reading(source, kind, pa.ArrowException):
        paths = list(_paths(schema, (), source.name))

    def column(index: int) -> Cells:
        outer, *inner = paths[index]
        pieces, size = [], 0
        with reading(source, kind, pa.ArrowException):
            for batch in batches(outer):
                batch.validate(full=True)
                cells = reduce(pc.struct_field, inner, batch.column(batch.schema.names.index(outer)))
                pieces.append(_without_views(cells))
                size += pieces[-1].nbytes
                if source.table is None:
                    limits.check_unpacked(size, source.name)
        return pa.chunked_array(pieces) if pieces else pa.array([], pa.string())

    part = LazyPart(source, [".".join(path) for path in paths], column)
    part.class_names = _class_names(schema)
    return part
