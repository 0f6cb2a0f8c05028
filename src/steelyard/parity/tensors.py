"""Nested values as named tensors."""

from __future__ import annotations

import math
from collections.abc import Mapping
from numbers import Number
from typing import Any

import numpy as np

from steelyard.arrays import Array, is_array, is_float, to_numpy
from steelyard.arrays.tree import leaves
from steelyard.errors import InputError

Sides = Mapping[str, Mapping[str, Any]]
"""The tensors of the candidate, the baseline and the golden, each by name."""

DEFAULT_NAME = "output"
"""The name of a tensor that is in no container."""
_NARROWED: dict[type, type] = {np.longdouble: np.float64, np.clongdouble: np.complex128}


def named(value: Any, root: str = "") -> dict[str, Any]:
    """Return the leaves by path. None is no tensor, and a list of plain numbers is one."""
    found: dict[str, Any] = {}
    for path, leaf in leaves(value, root, is_leaf=lambda _, node: _shape_of_numbers(node)):
        if leaf is None:
            continue
        name = path or DEFAULT_NAME
        while name in found:  # {"a.b": x, "a": {"b": y}}
            name += "'"
        found[name] = leaf
    return found


def rms(values: Array) -> float:
    """Return the root mean square of the finite values."""
    finite = values[np.isfinite(values)]
    return math.sqrt(np.mean(np.square(finite))) if finite.size else 0.0


def _shape_of_numbers(node: Any) -> tuple[int, ...] | None:
    """Return the shape of a rectangular list of Python numbers; None for anything else."""
    if not isinstance(node, list) or not node:
        return () if isinstance(node, Number) else None
    first = _shape_of_numbers(node[0])
    if first is None or any(_shape_of_numbers(item) != first for item in node[1:]):
        return None
    return len(node), *first


def as_tensor(leaf: Any, where: str) -> Array:
    """Return a leaf on the host, in its own dtype."""
    if getattr(leaf, "is_quantized", False):
        leaf = leaf.dequantize()
    elif hasattr(leaf, "to_dense") and "sparse" in str(getattr(leaf, "layout", "")):
        leaf = leaf.to_dense()
    try:
        array = to_numpy(leaf) if is_array(leaf) or isinstance(leaf, Number | str | list) else np.empty(0, object)
    except (TypeError, RuntimeError, NotImplementedError) as error:
        raise InputError(f"cannot read {where}: {error}") from error
    if not (array.dtype.kind in "biucU" or is_float(array.dtype)):
        kind = f"an array of {array.dtype}" if is_array(leaf) else f"a {type(leaf).__name__}"
        raise InputError(f"{where} is {kind}, not a tensor of numbers; convert it, or exclude it by name")
    return array.astype(_NARROWED[array.dtype.type]) if array.dtype.type in _NARROWED else array
