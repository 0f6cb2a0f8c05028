"""Rows that keep their inputs whole, turned back into a batch that other statistics can measure."""

from __future__ import annotations

import numpy as np

from steelyard.arrays import Array
from steelyard.inputs.keywords import Inputs
from steelyard.record.rows import Rows


def _padded(entries: Array, mask: Array) -> Array:
    array = np.zeros(mask.shape + entries.shape[1:], entries.dtype)
    array[mask] = entries
    return array


def inputs_from(rows: Rows, keywords: dict[str, Array], known: Array | None, *, multilabel: bool = False) -> Inputs:
    """Return the inputs of one batch with all the examples of the rows, padded and masked.

    Args:
        rows: they say which entries belong to each example.
        keywords: for each keyword of `update`, its value at each entry.
        known: where an entry is a row of labels or outputs, which of them count. An example then has one entry at most.
        multilabel: whether such rows are labels.
    """
    arrays = keywords if known is None else {**keywords, "mask": known}
    if rows.offsets is not None:
        lengths = np.diff(rows.offsets)
        mask = np.arange(max(lengths.max(), 1)) < lengths[:, None]
        arrays = {"mask": mask} | {name: _padded(entries, mask) for name, entries in arrays.items()}
    if known is not None:
        arrays = {name: array.reshape(len(rows), -1) for name, array in arrays.items()}
    return Inputs(arrays, len(rows), multilabel=multilabel)
