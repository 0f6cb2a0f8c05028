"""Runs of examples as Arrow arrays, and the way back to their values.

Containers are structs, Python lists are lists and None is null. An array is its shape and its bytes, which keeps
every dtype and every length, those of empty arrays too.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from steelyard.arrays import Array
from steelyard.collector.layout import FIELDS, ExampleLayout
from steelyard.collector.reading import NodeValues
from steelyard.record.rows import offsets_of


def arrow_type(layout: ExampleLayout) -> Any:
    """Return the type in which examples are stored. A chunk of an earlier, less complete layout casts to it."""
    if layout.kind in FIELDS:
        return pa.struct(sorted(zip(layout.keys, map(arrow_type, layout.children), strict=True)))
    if layout.kind == "sequence":
        return pa.large_list(arrow_type(layout.children[0]))
    if layout.kind != "array":
        return {"missing": pa.null(), "str": pa.large_string(), "bytes": pa.large_binary()}[layout.kind]
    if layout.ndim:
        return pa.struct({"shape": pa.binary(8 * layout.ndim), "bytes": pa.large_binary()})
    if layout.dtype in (np.int64, np.float64):  # typed, so that Python's whole numbers can become floats later
        return pa.from_numpy_dtype(layout.dtype)
    return pa.binary(layout.dtype.itemsize)


def encode(layout: ExampleLayout, parts: Sequence[NodeValues]) -> Any:
    """Return the examples of many batches as one Arrow array."""
    data = [part.data for part in parts if part.data is not None]
    if not data:
        return pa.nulls(sum(part.rows for part in parts), arrow_type(layout))
    if all(part.data is not None and part.present is None for part in parts):
        return _encode_present(layout, data, sum(part.rows for part in parts))
    present = np.concatenate(
        [np.full(part.rows, part.data is not None) if part.present is None else part.present for part in parts]
    )
    return _encode_present(layout, data, int(present.sum())).take(pa.array(present.cumsum() - 1, mask=~present))


def _encode_present(layout: ExampleLayout, data: list[Any], rows: int) -> Any:
    kind = arrow_type(layout)
    if layout.kind in FIELDS:
        children = dict(zip(layout.keys, layout.children, strict=True))
        columns = [encode(children[field.name], [parts[field.name] for parts in data]) for field in kind]
        return pa.Array.from_buffers(kind, rows, [None], children=columns)
    if layout.kind == "sequence":
        lengths = np.fromiter(itertools.chain.from_iterable(lengths for lengths, _ in data), np.int64, rows)
        return pa.LargeListArray.from_arrays(
            offsets_of(lengths), encode(layout.children[0], [items for _, items in data])
        )
    if layout.kind != "array":
        return pa.concat_arrays(data)
    blocks = list(itertools.chain.from_iterable(data))
    flat = np.concatenate(blocks, axis=None, dtype=layout.dtype)
    if not layout.ndim:
        return _wrap(kind, rows, flat)
    shapes = np.array([block.shape for block in blocks], np.int64)
    shapes = np.repeat(shapes[:, 1:], shapes[:, 0], axis=0)
    contents = _wrap(pa.large_binary(), rows, offsets_of(shapes.prod(axis=1) * flat.itemsize), flat)
    return pa.StructArray.from_arrays([_wrap(kind[0].type, rows, shapes), contents], fields=list(kind))


def _wrap(kind: Any, rows: int, *buffers: Array) -> Any:
    views = (np.ascontiguousarray(buffer).reshape(-1).view(np.uint8) for buffer in buffers)
    return pa.Array.from_buffers(kind, rows, [None, *map(pa.py_buffer, views)])


def ranges(starts: Array, lengths: Array) -> Array:
    """Return the runs of whole numbers that have these starts and lengths, end to end."""
    bounds = offsets_of(lengths)
    numbers = np.repeat(starts - bounds[:-1], lengths)
    numbers += np.arange(bounds[-1])
    return numbers


def is_present(column: Any, rows: Array) -> Array:
    """Return which of these rows hold a value."""
    if not column.null_count:
        return np.ones(len(rows), bool)
    present: Array = column.is_valid().to_numpy(zero_copy_only=False)[rows]
    return present


def fields(layout: ExampleLayout, column: Any) -> list[tuple[ExampleLayout, Any]]:
    """Return the layout and the column of each child of a container."""
    return [(child, column.field(key)) for key, child in zip(layout.keys, layout.children, strict=True)]


def items(column: Any, rows: Array) -> tuple[Array, Array, Array]:
    """Return the lengths of these sequences, and each item's row in `column.values` and position in its sequence."""
    bounds = column.offsets.to_numpy()
    lengths = bounds[rows + 1] - bounds[rows]
    return lengths, ranges(bounds[rows], lengths), ranges(np.zeros_like(lengths), lengths)


def shapes_of(layout: ExampleLayout, column: Any, rows: Array) -> Array:
    """Return the shape of each of these arrays, one a row."""
    if not (layout.ndim and len(rows)):
        return np.zeros((len(rows), layout.ndim), np.int64)
    shapes = column.field("shape")
    table = np.ndarray((shapes.offset + len(shapes), layout.ndim), np.int64, shapes.buffers()[1])
    chosen: Array = table[shapes.offset + rows]
    return chosen


def _contents(column: Any, rows: Array) -> tuple[Array, Array]:
    """Return the bytes of a column of arrays, and where these rows start in them."""
    contents = column.field("bytes")
    _, bounds, data = contents.buffers()
    starts = np.frombuffer(bounds, np.int64, contents.offset + len(contents))[contents.offset + rows]
    return np.frombuffer(data or b"", np.uint8), starts


def flat_values(layout: ExampleLayout, column: Any, rows: Array) -> Array:
    """Return the values of these arrays end to end. The result must not be changed."""
    if layout.ndim and len(rows) and (np.diff(rows) == 1).all():
        memory, starts = _contents(column, rows)
        return np.ndarray(shapes_of(layout, column, rows).prod(axis=1).sum(), layout.dtype, memory, starts[0])
    return np.concatenate([np.zeros(0, layout.dtype), *(block.ravel() for _, block in blocks(layout, column, rows))])


def blocks(layout: ExampleLayout, column: Any, rows: Array) -> Iterator[tuple[slice, Array]]:
    """Yield these arrays in runs of one shape, as each run's span within `rows` and a view of its values."""
    if not len(rows):
        return
    if not layout.ndim:
        values = np.frombuffer(column.buffers()[1], layout.dtype, column.offset + len(column))
        yield slice(None), values[column.offset + rows]
        return
    shapes, (memory, starts) = shapes_of(layout, column, rows), _contents(column, rows)
    breaks = np.flatnonzero((np.diff(rows) != 1) | (shapes[1:] != shapes[:-1]).any(axis=1)) + 1
    firsts, ends = [0, *breaks.tolist()], [*breaks.tolist(), len(rows)]
    for first, end, start, shape in zip(firsts, ends, starts[firsts].tolist(), shapes[firsts].tolist(), strict=True):
        yield slice(first, end), np.ndarray((end - first, *shape), layout.dtype, memory, start)
