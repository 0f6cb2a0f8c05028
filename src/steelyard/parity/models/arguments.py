"""The arguments of a module's call: copying them in another dtype, and telling where two models' differ in form."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from steelyard.arrays import Array, to_numpy
from steelyard.arrays.tree import leaves, map_with_paths
from steelyard.parity.calling import arrays_in
from steelyard.parity.frameworks import Arguments, ByKey, by_key, copy_object, parameters_of

_MASKED = -1e4  # the least negative value by which masks hide a position


def floats_in(value: Any, root: str = "") -> dict[str, Any]:
    """Return the float tensors by path, with those in the attributes of objects such as a cache."""
    return {path: leaf for path, leaf in arrays_in(value, root).items() if _is_float(leaf)}


def cast(arguments: Any, dtype_at: Callable[[str], Any] = lambda _: None, device: Any = None) -> Arguments:
    """Copy the arguments, with each float in the dtype given for its path. An object passed twice stays one."""
    copies: dict[int, Any] = {}

    def convert_tensor(path: str, tensor: Any) -> Any:
        if id(tensor) not in copies:
            copies[id(tensor)] = _cast_tensor(tensor, dtype_at(path), device)
        return copies[id(tensor)]

    def convert(path: str, leaf: Any) -> Any:
        if torch.is_tensor(leaf):
            return convert_tensor(path, leaf)
        if id(leaf) not in copies:
            held = {id(each): convert_tensor(place, each) for place, each in floats_in(leaf, path).items()}
            copies[id(leaf)] = copy_object(leaf, held)
        return copies[id(leaf)]

    converted: Arguments = map_with_paths(convert, arguments)
    return converted


def _cast_tensor(tensor: Any, dtype: Any, device: Any) -> Any:
    if not _is_float(tensor) or dtype in (None, tensor.dtype):
        return tensor.to(device, copy=True)
    # A mask holds the lowest value of its dtype, and must not become infinite in a narrower one.
    lowest = torch.finfo(dtype).min
    narrows = lowest > torch.finfo(tensor.dtype).min
    return (tensor.masked_fill(tensor == torch.finfo(tensor.dtype).min, lowest) if narrows else tensor).to(
        device, dtype
    )


def _is_float(leaf: Any) -> bool:
    return bool(torch.is_tensor(leaf) and leaf.is_floating_point())


def left_padding(module: Any, arguments: Arguments) -> Array | None:
    """Return which tokens precede the first real one of their row, if the call has transformers' `attention_mask`."""
    positional, keywords = arguments
    by_name = dict(zip(parameters_of(module.forward), positional, strict=False)) if len(positional) > 1 else {}
    mask: Any = {**by_name, **keywords}.get("attention_mask")
    if not torch.is_tensor(mask) or mask.ndim != 2 or mask.is_floating_point():
        return None
    return to_numpy(mask.cumsum(-1) == 0)


def forms_of(arguments: Arguments) -> ByKey:
    """Return the form of each argument, which is all that two models must share to take each other's values.

    A mask, for example, is a float tensor for eager attention, and a boolean one or None for SDPA.
    """
    return {key: [(path, _form(leaf)) for path, leaf in leaves(value)] for key, value in by_key(arguments).items()}


def _form(leaf: Any) -> object:
    if torch.is_tensor(leaf):
        # The other lengths may depend on the values, as the number of an expert's tokens does.
        width = None if leaf.is_nested or leaf.ndim < 2 else leaf.shape[-1]
        return leaf.ndim, width, "float" if leaf.is_floating_point() else leaf.dtype
    return leaf if isinstance(leaf, bool | int | float | str) else type(leaf).__name__


def carries_rounding(value: Any) -> bool:
    """Return whether an argument has a float tensor that is no mask, and so holds its own model's errors."""
    floats = (leaf for _, leaf in leaves(value) if _is_float(leaf))
    return any(each.is_nested or not ((each == 0) | (each == 1) | (each <= _MASKED)).all() for each in floats)
