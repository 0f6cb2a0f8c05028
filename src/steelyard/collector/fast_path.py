"""The fast path for the usual batch, which has the same containers and array types as the batch before.

It decides nothing. Whatever it does not recognise goes to the `BatchReader`, which also words the errors.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from steelyard.arrays import Array, device, is_array, to_numpy
from steelyard.arrays.download import Download
from steelyard.arrays.tree import children
from steelyard.collector.layout import FIELDS, ExampleLayout
from steelyard.collector.reading import ARRAY_OVERHEAD, NodeValues

# Whether a value is of the expected kind; if so, its arrays, or its tensors on a device, are appended to the list.
_Matcher = Callable[[Any, list[Any]], bool]


class FastPath:
    """Keeps the batches that are like a template batch, in one list of blocks for each of its arrays."""

    def __init__(self, template: Any, layout: ExampleLayout) -> None:
        self._layout = layout
        self._blocks: list[list[Array]] = []
        self._matches = self._matcher(template, layout)
        self._rows = 0

    def take(self, batch: Any, rows: int | None, download: Download) -> tuple[int, int] | None:
        """Keep a copy of the batch and return its examples and bytes, or return None if it is unlike the template."""
        arrays: list[Any] = []
        if self._matches is None or not self._matches(batch, arrays):
            return None
        for array in arrays:
            if array.ndim:
                if rows is None:
                    rows = len(array)
                elif rows != len(array):
                    return None
        if not rows:
            return None
        size = 0
        copies = [array.copy() if isinstance(array, np.ndarray) else download.add(array) for array in arrays]
        for blocks, copy in zip(self._blocks, copies, strict=True):
            block = copy if copy.ndim else np.ndarray(rows, copy.dtype, copy, strides=(0,))  # a quick broadcast_to
            blocks.append(block)
            size += block.nbytes + ARRAY_OVERHEAD
        self._rows += rows
        return rows, size

    def drain(self) -> list[NodeValues]:
        """Return the values taken since the last call, as a list that is empty if there were none."""
        parts = [self._part(self._layout, iter(self._blocks))] if self._rows else []
        self._blocks, self._rows = [[] for _ in self._blocks], 0
        return parts

    def _part(self, layout: ExampleLayout, leaves: Iterator[list[Array]]) -> NodeValues:
        if layout.kind in FIELDS:
            parts = [self._part(child, leaves) for child in layout.children]
            return NodeValues(self._rows, dict(zip(layout.keys, parts, strict=True)))
        return NodeValues(self._rows, next(leaves) if layout.kind == "array" else None)

    def _matcher(self, template: Any, layout: ExampleLayout) -> _Matcher | None:
        kind = type(template)
        if template is None:
            return _match_none
        if layout.kind == "array" and device.on_device(template):
            self._blocks.append([])
            return functools.partial(_match_tensor, template.dtype, template.ndim)
        if layout.kind == "array" and is_array(template) and (sample := to_numpy(template)).dtype == layout.dtype:
            dtype, ndim = sample.dtype, sample.ndim
            self._blocks.append([])

            def match_array(value: Any, arrays: list[Array]) -> bool:
                if type(value) is not kind:
                    return False
                arrays.append(array := to_numpy(value))
                return array.dtype == dtype and array.ndim == ndim

            return match_array
        found = children(template, tables=True)
        if found is None or found[0] != layout.kind:
            return None
        keys, matchers = list(found[1]), []
        for child, child_layout in zip(found[1].values(), layout.children, strict=True):
            if (matcher := self._matcher(child, child_layout)) is None:
                return None
            matchers.append(matcher)

        def match_container(value: Any, arrays: list[Array]) -> bool:
            if type(value) is not kind or (fields := children(value, tables=True)) is None or list(fields[1]) != keys:
                return False
            return all(map(operator.call, matchers, fields[1].values(), itertools.repeat(arrays)))

        return match_container


def _match_tensor(dtype: Any, ndim: int, value: Any, arrays: list[Any]) -> bool:
    arrays.append(value)
    return device.on_device(value) and value.dtype == dtype and value.ndim == ndim


def _match_none(value: Any, arrays: list[Array]) -> bool:
    return value is None
