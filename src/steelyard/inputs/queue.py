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

_BYTES = 1 << 20  # enough to spread the cost of measuring, and little enough to stay in the cache


class Queue:
    """Takes copies of batches laid out like one that was measured, which can have nothing wrong but their values.

    Attributes:
        size: the examples waiting.
        largest: the most examples that one batch had.
    """

    def __init__(self, like: Inputs) -> None:
        self._like = Inputs({}, classes=like.classes, multilabel=like.multilabel, reduced=like.reduced)
        self.is_plain = like.classes is None and like.multilabel is None and not like.reduced
        room = _BYTES // max(1, sum(array[0].nbytes for array in like.arrays.values()))
        self._slots = {name: np.empty((room, *array.shape[1:]), array.dtype) for name, array in like.arrays.items()}
        self._readers: dict[type, Callable[[Any], Array]] = {np.ndarray: np.asarray}
        self.size = self.largest = 0

    @staticmethod
    def suits(inputs: Inputs) -> bool:
        """Whether batches like this one are worth stacking, and safe to copy: objects could be changed later."""
        arrays = inputs.arrays.values()
        small = sum(array.nbytes for array in arrays) <= _BYTES // 4
        return small and not inputs.present and all(array.dtype.kind != "O" for array in arrays)

    def matches(self, inputs: Inputs) -> bool:
        """Whether the inputs came with the same options."""
        like = self._like
        return (inputs.classes, inputs.multilabel, inputs.reduced) == (like.classes, like.multilabel, like.reduced)

    def learn(self, keywords: Mapping[str, Any]) -> None:
        """Let `offer` take the kinds of array that these are. pandas' labels must be looked at in every batch."""
        unlabelled = (value for value in keywords.values() if framework_of(value) not in (None, "pandas"))
        self._readers.update({type(value): reader_of(value) for value in unlabelled})

    def offer(self, values: Mapping[str, Any]) -> bool:
        """Copy the batch in if it has the layout and there is room. This is all that most updates cost."""
        slots, readers, start, count = self._slots, self._readers, self.size, -1
        if values.keys() != slots.keys():
            return False
        for name, value in values.items():
            read = readers.get(type(value))
            if read is None or on_device(value):
                return False
            array = read(value)
            buffer, shape = slots[name], array.shape
            if count < 0 and shape:
                count = shape[0]
            slot = buffer[start : start + count]  # too short, if there is no room
            if shape != slot.shape or shape[0] != count or array.dtype != buffer.dtype:
                return False
            slot[...] = array
        self.size += count
        if count > self.largest:
            self.largest = count
        return True

    def drain(self) -> Inputs:
        """All that is waiting, valid until the next `offer`."""
        size, self.size = self.size, 0
        arrays = {name: slot[:size] for name, slot in self._slots.items()}
        return dataclasses.replace(self._like, arrays=arrays, size=size)
