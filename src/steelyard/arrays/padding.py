"""Padding that never turns filler into data."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from steelyard.arrays.frameworks import Array, framework_of, is_float, like, to_numpy
from steelyard.errors import InputError

_SIGNED = tuple(np.dtype(name) for name in ("int8", "int16", "int32", "int64"))


def filler(dtype: np.dtype[Any], fill: float) -> tuple[np.dtype[Any], Any]:
    """Return the dtype in which to pad values of `dtype` with `fill`, and the value to pad with.

    A plain cast would make -100 into True, or into the unsigned byte 156. So booleans get False (unless `fill` is 1),
    text gets None, times get NaT, and a number type that cannot hold `fill` widens to one that can.

    >>> filler(np.dtype("uint8"), -100)
    (dtype('int16'), -100)
    """
    if not isinstance(fill, int | float | np.integer | np.floating | np.bool_):
        raise InputError(f"the value to pad with must be a number, not {fill!r}")
    if dtype.kind == "b":
        return dtype, bool(fill == 1)
    if dtype.kind in "OUST":
        return np.dtype(object), None
    if dtype.kind in "mM":
        return dtype, dtype.type("NaT")
    if dtype.kind in "iu":
        if not float(fill).is_integer():
            return np.dtype(np.float64), fill
        wider = (signed for signed in _SIGNED if signed.itemsize > dtype.itemsize or signed.itemsize == 8)
        fitting = (option for option in (dtype, *wider) if np.iinfo(option).min <= fill <= np.iinfo(option).max)
        return next(fitting, np.dtype(np.float64)), int(fill)
    if is_float(dtype) and dtype.itemsize < 4:
        with np.errstate(over="ignore"):
            held = np.array(fill, np.float64).astype(dtype).astype(np.float64)
        if not np.array_equal(held, fill, equal_nan=True):
            return np.dtype(np.float32), fill
    return dtype, fill


def check_fits(values: Array, dtype: np.dtype[Any], fill: float) -> None:
    """Refuse 64-bit integers that the dtype chosen by `filler` would change."""
    if values.dtype.kind in "iu" and values.itemsize == 8 and values.dtype != dtype and values.size:
        limit = np.iinfo(dtype).max if dtype.kind in "iu" else 2**53
        if max(int(values.max()), -int(values.min())) > limit:
            raise InputError(f"no dtype holds both {fill} and these {values.dtype} values; pad with another, such as 0")


def concatenate(arrays: Sequence[Any], fill: float) -> Any:
    """Join arrays on the first axis and pad them at the end of every other, in the framework of the first.

    A 0-d array counts as one row. torch tensors stay on their device and keep their graph.
    """
    if all(framework_of(array) == "torch" for array in arrays):
        return _concatenate_torch(arrays, fill)
    parts, shape = _joined_shape([np.atleast_1d(to_numpy(array)) for array in arrays])
    dtype = functools.reduce(_promote, (part.dtype for part in parts))
    if all(part.shape[1:] == shape[1:] for part in parts):
        return like(np.concatenate(parts, dtype=dtype, casting="unsafe"), arrays[0])
    dtype, value = filler(dtype, fill)
    for part in parts:
        check_fits(part, dtype, fill)
    return like(_copy_into(parts, np.full(shape, value, dtype)), arrays[0])


def _concatenate_torch(tensors: Sequence[Any], fill: float) -> Any:
    torch = importlib.import_module("torch")
    parts, shape = _joined_shape([torch.atleast_1d(tensor) for tensor in tensors])
    if all(part.shape[1:] == shape[1:] for part in parts):
        return torch.cat(parts)
    common = functools.reduce(torch.promote_types, (part.dtype for part in parts))
    dtype, value = filler(to_numpy(torch.empty(0, dtype=common, device="cpu")).dtype, fill)
    for part in parts:
        if common in (torch.int64, torch.uint64) and getattr(torch, dtype.name) != common:
            check_fits(to_numpy(part), dtype, fill)
    return _copy_into(parts, parts[0].new_full(shape, value, dtype=getattr(torch, dtype.name)))


def _joined_shape(parts: list[Any]) -> tuple[list[Any], tuple[int, ...]]:
    """Return the parts that have rows (or else the first part), and the shape that holds them all."""
    parts = [part for part in parts if len(part)] or parts[:1]
    if len({part.ndim for part in parts}) > 1:
        shapes = " and ".join(dict.fromkeys(str(tuple(part.shape)) for part in parts))
        raise InputError(f"arrays of shapes {shapes} cannot be joined: they need the same number of axes")
    widths = map(max, zip(*(part.shape[1:] for part in parts), strict=True))
    return parts, (sum(map(len, parts)), *widths)


def _promote(first: np.dtype[Any], second: np.dtype[Any]) -> np.dtype[Any]:
    if (first.kind in "UST") != (second.kind in "UST") and "O" not in (first.kind, second.kind):
        raise InputError(f"arrays of {first} and {second} cannot be joined: one is text and one not; convert one")
    try:
        return np.promote_types(first, second)
    except TypeError:  # narrow floats promote with little but themselves
        wide = [np.dtype(np.float32) if is_float(dtype) and dtype.itemsize < 4 else dtype for dtype in (first, second)]
        return np.result_type(*wide)


def _copy_into(parts: Sequence[Any], result: Any) -> Any:
    start = 0
    for part in parts:
        result[(slice(start, start + len(part)), *map(slice, part.shape[1:]))] = part
        start += len(part)
    return result
