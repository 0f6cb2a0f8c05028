"""Taking apart a packed batch, whose one row holds its examples end to end."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from steelyard.arrays import has_rows, to_numpy, tree
from steelyard.errors import InputError
from steelyard.inputs.keywords import OPTIONS
from steelyard.integrations.transformers.columns import Columns


def lengths_by_position(batch: Mapping[str, Any]) -> list[int]:
    """Return the lengths of the sequences in a batch of one row, going by where its `position_ids` start again."""
    positions: Any = batch.get("position_ids")
    if not _is_one_row(positions) or positions.ndim != 2:
        return []
    row = to_numpy(positions)[0]
    return list(np.diff([*np.flatnonzero(row == row[0]), len(row)]).tolist())


def example_lengths(batch: Mapping[str, Any], columns: Columns) -> list[int]:
    """Return each example's number of tokens if the batch is packed, from its positions or else from the dataset."""
    if columns.count < 2 or not _is_one_row(batch.get("input_ids")):
        return []
    lengths = lengths_by_position(batch)
    if len(lengths) != columns.count:
        lengths = [len(tokens) for tokens in columns.get("input_ids", ())]
    return lengths if sum(lengths) == batch["input_ids"].shape[1] else []


def unpack(fields: Any, lengths: list[int]) -> list[Any] | None:
    """Return each example's fields as views, or None unless they hold one row of several examples of these lengths."""
    if len(lengths) < 2 or not isinstance(fields, Mapping):
        return None
    if not any(_is_by_token(value, sum(lengths)) for _, value in tree.leaves(fields, is_leaf=_is_field)):
        return None
    if fields.get("ids") is not None and len(fields["ids"]) != len(lengths):  # the user's id is for the whole row
        return None
    for name, entry in fields.items():
        if isinstance(entry, Mapping) and entry.keys() == {"mean", "count"}:
            raise InputError(
                f"{name}: a batch's mean cannot be divided among the examples that are packed into one row; give"
                " {'values': loss, 'mask': ...} with a value for each token, as reduction='none' does"
            )
    bounds = [0, *itertools.accumulate(lengths)]
    return [
        tree.map_with_paths(functools.partial(_part, bounds, example), fields, is_leaf=_is_field)
        for example in range(len(lengths))
    ]


def _part(bounds: list[int], example: int, path: str, value: Any) -> Any:
    """Return one example's part of a field. A field that is one short was shifted, so it lacks the first token."""
    if path.rpartition(".")[2] in OPTIONS:
        return value
    if _is_by_token(value, bounds[-1]):
        shift = bounds[-1] - value.shape[1]
        start, stop = (max(bound - shift, 0) for bound in bounds[example : example + 2])
        return value[:, start:stop]
    is_by_example = (isinstance(value, list | tuple) or has_rows(value)) and len(value) == len(bounds) - 1
    return value[example : example + 1] if is_by_example else value


def _is_field(path: str, node: Any) -> bool:
    return not isinstance(node, Mapping)


def _is_one_row(value: Any) -> bool:
    return has_rows(value) and value.ndim > 1 and len(value) == 1


def _is_by_token(value: Any, tokens: int) -> bool:
    return _is_one_row(value) and value.shape[1] in (tokens, tokens - 1)
