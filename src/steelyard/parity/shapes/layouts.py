"""Laying the same values out in memory in the ways that kernels forget."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from steelyard.arrays import framework_of
from steelyard.parity.frameworks import is_inexact

GIVEN = "given"
_LARGE_OFFSET = 2**16 + 1  # past any 16-bit index, and aligned to nothing

Placement = tuple[list[int], int]
"""The strides and the storage offset, in elements."""


def _strides(shape: Sequence[int], pad: Callable[[int], int] = lambda stride: stride) -> list[int]:
    strides = [1]
    for length in reversed(shape[1:]):
        strides.insert(0, pad(strides[0] * length))
    return strides[: len(shape)]


def _transposed(shape: Sequence[int]) -> Placement:
    strides = _strides([*shape[:-2], *reversed(shape[-2:])])
    return [*strides[:-2], *reversed(strides[-2:])], 0


LAYOUTS: dict[str, Callable[[Sequence[int]], Placement]] = {
    "padded": lambda shape: (_strides(shape, lambda stride: (stride + 1) | 1), 0),
    "transposed": _transposed,
    "stepped": lambda shape: ([3 * stride for stride in _strides(shape)], 0),
    "offset": lambda shape: (_strides(shape), _LARGE_OFFSET),
}


def can_lay_out(leaf: Any) -> bool:
    """Return whether the value is a plain array of NumPy or torch, with strides that can be chosen."""
    if framework_of(leaf) == "torch":
        plain = type(leaf).__name__ in ("Tensor", "Parameter") and not leaf.is_quantized
        return plain and str(leaf.layout) == "torch.strided" and leaf.numel() > 0
    return type(leaf) is np.ndarray and leaf.size > 0 and not leaf.dtype.hasobject


def lay_out(leaf: Any, layout: str) -> Any:
    """Return an array's values in this layout. NaN lies between floats, so that reading the gaps shows."""
    if layout == GIVEN or not can_lay_out(leaf):
        return leaf
    strides, offset = LAYOUTS[layout](leaf.shape)
    size = offset + 1 + sum(stride * (length - 1) for stride, length in zip(strides, leaf.shape, strict=True))
    gap = math.nan if is_inexact(leaf) else 0
    if framework_of(leaf) == "torch":
        return leaf.new_full((size,), gap).as_strided(leaf.shape, strides, offset).copy_(leaf)
    storage, width = np.full(size, gap, leaf.dtype), leaf.itemsize
    view = np.ndarray(
        leaf.shape, leaf.dtype, storage.view(np.uint8), offset * width, [each * width for each in strides]
    )
    view[...] = leaf
    return view
