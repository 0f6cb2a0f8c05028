"""What `Collector.gather` returns."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from steelyard.arrays import Array, from_numpy
from steelyard.collector import chunks, parquet
from steelyard.collector.layout import FIELDS, ExampleLayout, Names, container_factory
from steelyard.collector.padded import Padder, Placement
from steelyard.collector.spool import SpillSpace
from steelyard.errors import InputError, suggest
from steelyard.record.rows import offsets_of

_OTHER_FORMATS = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".xlsx", ".npy", ".npz", ".pt", ".pkl", ".safetensors")
_FRAMEWORKS = ("numpy", "original", "torch", "paddle", "jax")


class Collected:
    """Every example once, in order. `ids` holds their ids (or None), and `repeats` counts the rows dropped by id.

    `framework` is `"numpy"`, `"original"` for the one each array came in, or `"torch"`, `"paddle"` or `"jax"`.
    """

    def __init__(
        self,
        layout: ExampleLayout,
        columns: list[Any],
        rows: Array,
        ids: Array | None,
        repeats: int,
        names: Names,
        space: SpillSpace,
    ) -> None:
        self.ids = ids
        self.repeats = repeats
        self._layout = layout
        self._names = names
        self._space = space
        self._rows = rows
        self._columns = [column.cast(chunks.arrow_type(layout), safe=False) for column in columns]

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        return f"<Collected: {len(self):,} examples, {self.repeats:,} repeats dropped>"

    def to_list(self, *, framework: str = "numpy") -> list[Any]:
        """Return one item for each example, with the batch's structure and each array's own shape.

        Python values stay as they were. Where the examples exceed the budget, NumPy arrays are read-only views of the
        files that hold them.
        """
        convert = _converter(framework)
        copy = sum(column.nbytes for column in self._columns) <= self._space.budget
        result: list[Any] = [None] * len(self)
        for column, rows, (places,) in self._placements():
            for place, item in zip(
                places.tolist(), self._items(self._layout, column, rows, convert, copy), strict=True
            ):
                result[place] = item
        return result

    def padded(self, fill: float = -100, *, framework: str = "numpy") -> Any:
        """Return the batch's structure, with each field as one array of all examples, padded at the end of each axis.

        Filler never passes for data: booleans are padded with False, text (an object array) with None, and a dtype
        that cannot hold `fill` widens to one that can. A missing value is all filler, and a field that was always
        None is None. Arrays past the budget are mapped files.
        """
        return self._pad(fill, framework, as_mask=False)

    def mask(self, *, framework: str = "numpy") -> Any:
        """Return the structure of `padded`, with True for each real value and False for filler."""
        return self._pad(False, framework, as_mask=True)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a Parquet file with a row an example: the id, then a column a field, with arrays as nested lists."""
        if (suffix := Path(path).suffix.lower()) in _OTHER_FORMATS:
            raise InputError(f"save writes Parquet, not {suffix}; name a .parquet file, or write to_list() yourself")
        parquet.save(path, self._layout, self._columns, self._rows, self.ids, self._names)

    def _pad(self, fill: float, framework: str, *, as_mask: bool) -> Any:
        padder = Padder(fill, as_mask, self._names, self._space, _converter(framework))
        if self._layout.kind == "missing" and not len(self):
            return np.zeros(0, bool if as_mask else float)
        return padder.pad(self._layout, self._placements(), (len(self),))

    def _placements(self) -> list[Placement]:
        bounds = offsets_of(np.array([len(column) for column in self._columns]))
        places = np.full(bounds[-1], -1)
        places[self._rows] = np.arange(len(self))
        placements = []
        for column, start, end in zip(self._columns, bounds, bounds[1:], strict=False):
            rows = np.flatnonzero(places[start:end] >= 0)
            placements.append(Placement(column, rows, (places[start + rows],)))
        return placements

    def _items(
        self,
        layout: ExampleLayout,
        column: Any,
        rows: Array,
        convert: Callable[[Array, ExampleLayout], Any],
        copy: bool,
    ) -> list[Any]:
        present = chunks.is_present(column, rows)
        rows = rows[present]
        values: list[Any] = []
        if layout.kind in FIELDS:
            make = container_factory(layout, self._names)
            children = [self._items(*field, rows, convert, copy) for field in chunks.fields(layout, column)]
            values = [make(fields) for fields in (zip(*children, strict=True) if children else [()] * len(rows))]
        elif layout.kind == "sequence":
            lengths, inner, _ = chunks.items(column, rows)
            items = self._items(layout.children[0], column.values, inner, convert, copy)
            bounds = offsets_of(lengths).tolist()
            values = [items[start:end] for start, end in itertools.pairwise(bounds)]
        elif layout.kind == "array":
            for _, block in chunks.blocks(layout, column, rows):
                block = block.copy() if copy else block
                block.flags.writeable = copy
                values.extend(block.tolist() if layout.origin == "python" else convert(block, layout))
        else:
            values = column.take(rows).to_pylist()
        if present.all():
            return values
        remaining = iter(values)
        return [next(remaining) if there else None for there in present.tolist()]


def _converter(framework: str) -> Callable[[Array, ExampleLayout], Any]:
    if framework not in _FRAMEWORKS:
        raise InputError(f"unknown framework {framework!r}; {suggest(str(framework), _FRAMEWORKS)}")

    def convert(array: Array, layout: ExampleLayout) -> Any:
        wanted = layout.origin if framework == "original" else framework
        return from_numpy(array, wanted) if wanted in _FRAMEWORKS else array

    return convert
