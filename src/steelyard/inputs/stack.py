"""Small batches, stacked so that they can be measured as one. A row's measurement is the same either way."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from steelyard.arrays import Array, framework_of
from steelyard.arrays.device import on_device
from steelyard.arrays.frameworks import reader_of
from steelyard.inputs.keywords import Inputs

_BYTES = 4 << 20  # enough to spread the cost of measuring, and little enough to stay in the cache


def _settings_of(inputs: Inputs) -> tuple[object, ...]:
    return inputs.classes, inputs.multilabel, inputs.box_format, inputs.missing, inputs.reduced, inputs.target_is_lists


class Stack:
    """Holds copies of batches that are laid out like one that was measured, so that only their values can be wrong.

    Attributes:
        size: the number of examples waiting.
        largest_batch: the most examples that one batch had.
        takes_keywords: whether its batches are nothing but arrays, so that `offer` may be given `update`'s keywords.
    """

    def __init__(self, like: Inputs, room: int | None = None) -> None:
        self._like = dataclasses.replace(like, arrays={})
        room = room or _BYTES // max(1, sum(array[0].nbytes for array in like.arrays.values()))
        self._buffers = {name: np.empty((room, *array.shape[1:]), array.dtype) for name, array in like.arrays.items()}
        self._readers: dict[type, Callable[[Any], Array]] = {}
        self.size = self.largest_batch = 0
        self.takes_keywords = self.matches(Inputs({}))

    @staticmethod
    def suits(inputs: Inputs) -> bool:
        """Return whether batches like this one are worth stacking, and safe to copy: objects could be changed later."""
        arrays = inputs.arrays.values()
        small = sum(array.nbytes for array in arrays) <= _BYTES // 4
        return small and all(array.dtype.kind != "O" for array in arrays)

    def matches(self, inputs: Inputs) -> bool:
        """Return whether the inputs came with the same options as the stacked ones."""
        return _settings_of(inputs) == _settings_of(self._like)

    def accept_types_of(self, keywords: Mapping[str, Any]) -> None:
        """Let `offer` take these types of array too, but for pandas', whose labels must be checked in every batch."""
        unlabelled = (value for value in keywords.values() if framework_of(value) not in (None, "pandas"))
        self._readers.update({type(value): reader_of(value) for value in unlabelled})

    def take(self, inputs: Inputs) -> bool:
        """Do what `offer` does, for a batch that has been read."""
        return self.offer(inputs.arrays)

    def offer(self, values: Mapping[str, Any]) -> bool:
        """Copy the batch in and return True, if it has the layout and there is room. Most updates cost only this."""
        buffers, start, end = self._buffers, self.size, -1
        if len(values) != len(buffers):
            return False
        for name, array in values.items():
            if type(array) is not np.ndarray:
                read = self._readers.get(type(array))
                if read is None or on_device(array):
                    return False
                array = read(array)
            if name not in buffers:
                return False
            shape = array.shape
            if end < 0 and shape:
                end = start + shape[0]
            slot = buffers[name][start:end]  # too short, if there is no room
            if shape != slot.shape or array.dtype != slot.dtype:
                return False
            slot[...] = array
        self.size = end
        if end - start > self.largest_batch:
            self.largest_batch = end - start
        return True

    def drain(self) -> Inputs:
        """Empty the stack, and return what it held as one batch, which is valid until the next `offer`."""
        size, self.size = self.size, 0
        arrays = {name: buffer[:size] for name, buffer in self._buffers.items()}
        return dataclasses.replace(self._like, arrays=arrays, size=size)
