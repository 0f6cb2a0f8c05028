"""Collected examples as a Parquet file that any reader understands."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from steelyard.arrays import Array, widen
from steelyard.collector import chunks
from steelyard.collector.layout import FIELDS, ExampleLayout, Names, key_of
from steelyard.record.rows import offsets_of
from steelyard.utils.atomic import atomic_write

FORMAT = 1
_WINDOW_BYTES = 16 << 20


def save(
    path: str | os.PathLike[str],
    layout: ExampleLayout,
    columns: list[Any],
    rows: Array,
    ids: Array | None,
    names: Names,
) -> None:
    """Write these rows of the chunks' columns in order, a window at a time. Narrow floats widen to float32."""

    def table(span: slice, values: Any) -> Any:
        readable = _readable(layout, values, names)
        fields = {"value": readable}
        if pa.types.is_struct(readable.type) and layout.kind in FIELDS:
            fields = dict(zip(readable.type.names, readable.flatten(), strict=True))
        if ids is not None:
            name = "id"
            while name in fields:
                name = f"_{name}"
            fields = {name: pa.array(ids[span], pa.int64() if ids.dtype == np.int64 else pa.string()), **fields}
        return pa.table(fields, metadata={"steelyard": json.dumps({"kind": "collected", "format": FORMAT})})

    schema = table(slice(0), pa.nulls(0, chunks.arrow_type(layout))).schema
    with atomic_write(path) as draft, pq.ParquetWriter(draft, schema, use_dictionary=False) as writer:
        for span, values in _windows(columns, rows):
            writer.write(table(span, values))


def _windows(columns: list[Any], rows: Array) -> Iterator[tuple[slice, Any]]:
    if not len(rows):
        return
    bounds = offsets_of(np.array([len(column) for column in columns]))
    homes = np.searchsorted(bounds, rows, side="right") - 1
    weights = np.array([column.nbytes / len(column) + 8 for column in columns])[homes]
    cuts = (np.flatnonzero(np.diff(weights.cumsum() // _WINDOW_BYTES)) + 1).tolist()
    for span in map(slice, [0, *cuts], [*cuts, len(rows)]):
        by_row = np.argsort(rows[span])
        used, firsts = np.unique(homes[span][by_row], return_index=True)
        groups = np.split(rows[span][by_row], firsts[1:])
        taken = [columns[home].take(group - bounds[home]) for home, group in zip(used, groups, strict=True)]
        yield span, pa.concat_arrays(taken).take(np.argsort(by_row))


def _readable(layout: ExampleLayout, column: Any, names: Names) -> Any:
    absent = column.is_null()
    if layout.kind in FIELDS:
        if not layout.keys:  # Parquet has no empty struct
            return pa.nulls(len(column))
        labels = [str(key_of(key, names)) for key in layout.keys]
        children = [_readable(*field, names) for field in chunks.fields(layout, column)]
        return pa.StructArray.from_arrays(
            children, labels if len({*labels}) == len(labels) else layout.keys, mask=absent
        )
    if layout.kind == "sequence":
        items = _readable(layout.children[0], column.values, names)
        return pa.LargeListArray.from_arrays(column.offsets, items, mask=absent)
    if layout.kind != "array":
        return column
    present = chunks.is_present(column, np.arange(len(column)))
    rows = np.flatnonzero(present)
    flat = widen(chunks.flat_values(layout, column, rows))
    if flat.dtype.kind == "c":
        result = pa.StructArray.from_arrays([flat.real.copy(), flat.imag.copy()], ["real", "imag"])
    else:
        result = pa.array(flat)
    shapes = chunks.shapes_of(layout, column, rows)
    for axis in reversed(range(layout.ndim)):
        lengths = np.repeat(shapes[:, axis], shapes[:, :axis].prod(axis=1))
        result = pa.LargeListArray.from_arrays(offsets_of(lengths), result)
    return result if present.all() else result.take(pa.array(present.cumsum() - 1, mask=~present))
