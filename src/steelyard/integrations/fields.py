"""What a step returns for one batch: the number of its examples, and their first few."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from steelyard.arrays import has_rows
from steelyard.arrays.examples import slice_examples
from steelyard.arrays.tree import leaves
from steelyard.errors import InputError
from steelyard.inputs.keywords import OPTIONS

_USUAL = ("target", "values", "preds", "scores", "probs", "logits")


def count_examples(fields: Any) -> int:
    """Return the number of examples in the keywords of `Evaluator.update`."""
    rows = _per_example_field(fields)
    if rows is None:
        given = f"the keys {list(fields)}" if isinstance(fields, Mapping) else type(fields).__name__
        raise InputError(f"each batch must give a dict such as {{'logits': ..., 'target': ...}}, but gave {given}")
    if is_scalar(rows):
        raise InputError("a batch gave one number; give one value an example, not their mean")
    return len(rows)


def examples_in_batch(batch: Any) -> int:
    """Return the number of examples in a loader's batch, if all its arrays agree on it."""
    lengths = {len(leaf) for _, leaf in leaves(batch) if has_rows(leaf)}
    if len(lengths) != 1:
        raise InputError("neither the batch nor the step shows how many examples there are; return their ids as well")
    return lengths.pop()


def first_examples(fields: Mapping[str, Any], count: int, skip: int = 0) -> dict[str, Any]:
    """Return the keywords of `Evaluator.update` for only the first `count` examples, less the first `skip` of them."""
    return {key: item if key in OPTIONS else slice_examples(item, slice(skip, count)) for key, item in fields.items()}


def is_scalar(value: Any) -> bool:
    return getattr(value, "ndim", 1) == 0 or not hasattr(value, "__len__")


def _per_example_field(fields: Any) -> Any:
    """Return a field with one value an example: a usual one, or else one that a user's own metric takes."""
    if not isinstance(fields, Mapping):
        return None
    for key in (*_USUAL, *fields):
        value = fields.get(key)
        if value is not None and key not in OPTIONS:
            return _per_example_field(value) if isinstance(value, Mapping) else value
    return None
