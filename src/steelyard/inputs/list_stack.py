"""Small batches of lists of unequal length, such as tagged sentences, stacked so that they can be measured as one."""

from __future__ import annotations

import dataclasses

import numpy as np

from steelyard.arrays import Array
from steelyard.inputs.keywords import Inputs, pad
from steelyard.inputs.stack import Stack

_ROOM = 1 << 15  # values of one input, with the padding that the longest list asks of the others


def _entries(inputs: Inputs) -> dict[str, Array]:
    """Return a copy of each input's values, without padding."""
    present = inputs.present
    return {name: array[present[name]] if name in present else array.copy() for name, array in inputs.arrays.items()}


def _layout(inputs: Inputs, entries: dict[str, Array]) -> dict[str, object] | None:
    """Return all about a batch that can make it malformed, or None if it has objects other than texts."""
    if any(own.dtype.kind == "O" and set(map(type, own.flat)) != {str} for own in entries.values()):
        return None
    return {name: (name in inputs.present, own.dtype, own.shape[1:]) for name, own in entries.items()}


def _width(inputs: Inputs) -> int:
    return max(array.size // inputs.size for array in inputs.arrays.values())


class ListStack(Stack):
    """Holds copies of lists that are laid out like some that were measured, so that only their values can be wrong."""

    def __init__(self, like: Inputs) -> None:
        super().__init__(like, 1)
        self.takes_keywords, self._layout = False, _layout(like, _entries(like))
        self._entries: list[dict[str, Array]] = []
        self._lengths: list[dict[str, Array]] = []
        self._width = 0

    @staticmethod
    def suits(inputs: Inputs) -> bool:
        """Return whether the batch is small, and has a list or one value an example in each input.

        A mask is left out, since whether it fits depends on the longest list of its own batch.
        """
        fit = all(name in inputs.present or array.ndim == 1 for name, array in inputs.arrays.items())
        return fit and "mask" not in inputs.arrays and inputs.size * _width(inputs) <= _ROOM // 4

    def take(self, inputs: Inputs) -> bool:
        """Copy the batch in and return True, if it has the layout and there is room."""
        width = max(self._width, _width(inputs))
        if self._layout is None or (self.size + inputs.size) * width > _ROOM:
            return False
        if _layout(inputs, entries := _entries(inputs)) != self._layout:
            return False
        self._entries.append(entries)
        self._lengths.append({name: flags.sum(axis=1) for name, flags in inputs.present.items()})
        self._width, self.size = width, self.size + inputs.size
        self.largest_batch = max(self.largest_batch, inputs.size)
        return True

    def drain(self) -> Inputs:
        """Empty the stack, and return what it held as one batch."""
        arrays = {name: np.concatenate([own[name] for own in self._entries]) for name in self._entries[0]}
        present = {}
        for name in self._lengths[0]:
            arrays[name], flags = pad(arrays[name], np.concatenate([own[name] for own in self._lengths]))
            assert flags is not None  # each batch's lists differed in length
            present[name] = flags
        inputs = dataclasses.replace(self._like, arrays=arrays, present=present, size=self.size)
        self._entries, self._lengths, self._width, self.size = [], [], 0, 0
        return inputs
