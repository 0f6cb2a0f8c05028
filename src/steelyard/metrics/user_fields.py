"""What users' own functions share: the fields that they ask for, and the values that they return."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from steelyard.arrays import Array, is_array, to_numpy, widen
from steelyard.core.batch import Batch
from steelyard.errors import InputError


def fields_of(function: Callable[..., Any], fields: Sequence[str] | None) -> tuple[str, ...]:
    """The fields given; else the function's parameters that have no default; else preds and target."""
    if fields is not None:
        return (fields,) if isinstance(fields, str) else tuple(fields)
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return ("preds", "target")
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return tuple(p.name for p in parameters if p.kind in positional and p.default is p.empty) or ("preds", "target")


def name_of(function: object) -> str:
    """A function's name, for a report."""
    name: str = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    return name.strip("<>")


def arrays_of(batch: Batch, fields: Sequence[str]) -> dict[str, Array]:
    """The batch's arrays for these fields; those of a dict stand under `field.key`."""
    if batch.mask is not None and "mask" not in fields:
        raise InputError("cannot apply a mask of positions for a function; give the function a parameter named mask")
    arrays = {**batch.arrays, "mask": np.ones(batch.size, bool) if batch.mask is None else batch.mask}
    found = {}
    for field in fields:
        own = {name: array for name, array in arrays.items() if name.partition(".")[0] == field}
        found.update(own or {field: batch[field]})
    return found


def as_arguments(values: Mapping[str, Any], fields: Sequence[str]) -> list[Any]:
    """One argument a field, with the dicts put together again."""
    nested: dict[str, Any] = {}
    for path, value in values.items():
        *parents, last = path.split(".")
        node = nested
        for key in parents:
            node = node.setdefault(key, {})
        node[last] = value
    return [nested[field] for field in fields]


def as_result(value: Any) -> Any:
    """What a function returned, with tensors as numbers or NumPy arrays."""
    if isinstance(value, Mapping):
        return {key: as_result(item) for key, item in value.items()}
    if is_array(value) or isinstance(value, list | tuple):
        array = widen(to_numpy(value))
        if array.dtype.kind in "biuf":
            return float(array.item()) if array.size == 1 and array.ndim < 2 else array.copy()
    elif hasattr(value, "__float__"):
        return float(value)
    raise InputError(f"the function returned {value!r}; return a number, or a dict of numbers")
