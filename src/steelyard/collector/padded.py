"""Collected examples as rectangular arrays, each written once."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from steelyard.arrays import Array
from steelyard.arrays.padding import check_fits, filler
from steelyard.collector import chunks
from steelyard.collector.layout import FIELDS, ExampleLayout, Names, container_factory
from steelyard.collector.spool import SpillSpace

_SMALL = 256  # values in an array, below which an index for each costs less than a call for each run of arrays


class Placement(NamedTuple):
    """Some rows of a chunk's column, and for each the place that it gets in the result, axis by axis."""

    column: Any
    rows: Array
    place: tuple[Array, ...]

    def present(self) -> Placement:
        there = chunks.is_present(self.column, self.rows)
        return (
            self if there.all() else Placement(self.column, self.rows[there], tuple(axis[there] for axis in self.place))
        )


class Padder:
    """Pads one result, within the memory budget."""

    def __init__(
        self,
        fill: float,
        as_mask: bool,
        names: Names,
        space: SpillSpace,
        convert: Callable[[Array, ExampleLayout], Any],
    ) -> None:
        self._fill = fill
        self._as_mask = as_mask
        self._names = names
        self._space = space
        self._convert = convert
        self._taken = 0

    def pad(self, layout: ExampleLayout, placements: list[Placement], shape: tuple[int, ...]) -> Any:
        """Return one node of the result. `shape` holds the axes above it: the examples, and any enclosing lists."""
        placements = [placement.present() for placement in placements]
        if layout.kind in FIELDS:
            children = [
                self.pad(
                    child, [placement._replace(column=placement.column.field(key)) for placement in placements], shape
                )
                for key, child in zip(layout.keys, layout.children, strict=True)
            ]
            return container_factory(layout, self._names)(children)
        if layout.kind == "sequence":
            inner, longest = [], 0
            for column, rows, place in placements:
                lengths, items, positions = chunks.items(column, rows)
                inner.append(
                    Placement(column.values, items, (*(np.repeat(axis, lengths) for axis in place), positions))
                )
                longest = max(longest, int(lengths.max(initial=0)))
            return self.pad(layout.children[0], inner, (*shape, longest))
        if layout.kind == "missing" and len(shape) == 1:
            return None
        return self._convert(self._leaf(layout, placements, shape), layout)

    def _leaf(self, layout: ExampleLayout, placements: list[Placement], shape: tuple[int, ...]) -> Array:
        widths, cells = np.zeros(layout.ndim, np.int64), 0
        for column, rows, _ in placements:
            shapes = chunks.shapes_of(layout, column, rows)
            widths = np.maximum(widths, shapes.max(axis=0, initial=0))
            cells += int(shapes.prod(axis=1).sum())
        shape = (*shape, *widths.tolist())
        dtype = np.dtype(bool) if self._as_mask else layout.dtype
        wider, fill = filler(dtype, self._fill)
        has_filler = cells < math.prod(shape)
        result = self._space.empty(shape, wider if has_filler else dtype, taken=self._taken)
        self._taken += result.nbytes
        if has_filler:
            result[...] = fill
        for placement in placements:
            if layout.kind == "array":
                self._copy_into(layout, placement, result)
            else:
                result[placement.place] = self._as_mask or placement.column.take(placement.rows).to_numpy(
                    zero_copy_only=False
                )
        return result

    def _copy_into(self, layout: ExampleLayout, placement: Placement, result: Array) -> None:
        column, rows, place = placement
        outer, inner = result.shape[: len(place)], result.shape[len(place) :]
        shapes = chunks.shapes_of(layout, column, rows)
        sizes = shapes.prod(axis=1)
        if 0 < sizes.sum() < _SMALL * len(rows) and (shapes[:, 1:] == inner[1:]).all():
            # Short only on its first axis, each array fills one stretch of the result, so all can go in one step.
            starts = np.ravel_multi_index(place, outer) * math.prod(inner)
            values = self._values(chunks.flat_values(layout, column, rows), result)
            result.reshape(-1)[chunks.ranges(starts, sizes)] = values
            return
        for span, block in chunks.blocks(layout, column, rows):
            corner: Any = (*[axis[span] for axis in place], *map(slice, block.shape[1:]))
            result[corner] = self._values(block, result)

    def _values(self, values: Array, result: Array) -> Array | bool:
        if self._as_mask:
            return True
        check_fits(values, result.dtype, self._fill)
        return values
