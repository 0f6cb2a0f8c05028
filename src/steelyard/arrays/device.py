"""torch tensors on an accelerator: which ones are worked on there, and the reductions of their class scores.

Nothing here waits for the device.
"""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable, Collection, Sequence
from typing import Any

from steelyard.arrays.frameworks import Array, from_numpy

_WIDE_BLOCK = 1 << 24  # class scores that are compared or widened to float64 at a time


@functools.cache
def has_float64(device: Any) -> bool:
    """Return whether a torch device is known to compute in float64.

    Trying it would prove nothing, since some devices, such as Ascend's, accept float64 and compute in float32.
    """
    if device.type == "xpu":
        return bool(importlib.import_module("torch").xpu.get_device_properties(device).has_fp64)
    return device.type in ("cpu", "cuda", "meta")


def float64_device(device: Any) -> Any:
    """Return the device on which to do a device's float64 work: itself if it has float64, and otherwise the CPU."""
    return device if has_float64(device) else importlib.import_module("torch").device("cpu")


def widen_module(module: Any) -> Any:
    """Convert a torch module to float64 and return it. One on a device without float64 moves to the CPU."""
    if not all(has_float64(tensor.device) for tensor in (*module.parameters(), *module.buffers())):
        module.cpu()
    return module.double()


def on_device(value: Any) -> bool:
    """Return whether this is a dense torch tensor on an accelerator that has float64. All else takes the host path."""
    return getattr(value, "is_cpu", None) is False and has_float64(value.device) and is_dense(value)


def is_dense(tensor: Any) -> bool:
    """Return whether a torch tensor is an ordinary array, and not sparse, nested or quantised."""
    return tensor.layout is sys.modules["torch"].strided and not (tensor.is_nested or tensor.is_quantized)


def upload(array: Array, device: Any) -> Any:
    """Return a copy of the array on the device. For a GPU it goes through pinned memory, so as not to wait."""
    tensor = from_numpy(array, "torch")
    staged = (
        importlib.import_module("torch").empty_like(tensor, pin_memory=device.type in ("cuda", "xpu")).copy_(tensor)
    )
    return staged.to(device, non_blocking=has_float64(device))


def class_indices(target: Any, classes: Sequence[float]) -> Any:
    """Return each target's index in `classes`, or any index for one that is not there."""
    torch = importlib.import_module("torch")
    whole = not target.is_floating_point() and all(isinstance(name, int) for name in classes)
    ordered = torch.tensor(classes, dtype=torch.int64 if whole else torch.float64).sort()
    names, places = (upload(tensor.numpy(), target.device) for tensor in ordered)
    return places[torch.searchsorted(names, target.to(names.dtype).contiguous()).clamp(max=len(classes) - 1)]


def summarise(values: Any, wanted: Collection[str], target: Callable[[], Any]) -> dict[str, Any]:
    """Return `top`, `largest` and the wanted reductions of `values` over its last axis, as new tensors.

    The names are those of the host's reductions. `target` gives the targets' class indices, if they are needed. One
    that is no class is clamped, for the host to flag.
    """
    torch = importlib.import_module("torch")
    largest, top = values.max(dim=-1, keepdim=True)  # a NaN wins, so the host finds it among the largest
    found = {"top": top, "largest": largest}
    if "own" in wanted or "place" in wanted:
        index = target().long().clamp(0, values.shape[-1] - 1).reshape(top.shape)
        own = values.gather(-1, index)
        if "own" in wanted:
            found["own"] = own
        if "place" in wanted:
            found["place"] = _in_blocks(_place, values, own, index)
    if "rest" in wanted:
        found["rest"] = _in_blocks(_rest, values, largest.double(), top)
    if "smallest" in wanted:
        found["smallest"] = values.amin(dim=-1)
    if "sum" in wanted:
        found["sum"] = _in_blocks(lambda block: block.sum(dim=-1, dtype=torch.float32), values)
    return found


def _in_blocks(reduce: Callable[..., Any], values: Any, *others: Any) -> Any:
    """Apply a reduction over the last axis to one block of rows after another, so that its memory is a block's."""
    if values.numel() <= _WIDE_BLOCK or values.ndim == 1:
        return reduce(values, *others)
    if len(values) == 1:
        return _in_blocks(reduce, values[0], *(other[0] for other in others)).unsqueeze(0)
    step = max(1, _WIDE_BLOCK * len(values) // values.numel())
    blocks = zip(*(tensor.split(step) for tensor in (values, *others)), strict=True)
    return importlib.import_module("torch").cat([_in_blocks(reduce, *block) for block in blocks])


def _place(values: Any, own: Any, index: Any) -> Any:
    torch = importlib.import_module("torch")
    earlier = torch.arange(values.shape[-1], device=values.device) < index
    return torch.where(earlier, values >= own, values > own).sum(dim=-1, dtype=torch.int32)


def _rest(values: Any, largest: Any, top: Any) -> Any:
    """Return the sum of exp(value - largest) over all classes but the largest, in float64.

    The order in which a GPU's `sum` adds up a row depends on the number of rows, so a loss would change with the batch
    size. Adding a row's second half to its first, until one value is left, has the same order in every batch.
    """
    terms = (values - largest).exp_().scatter_(-1, top, 0.0)
    while (width := terms.shape[-1]) > 2:
        half = width // 2
        terms[..., :half].add_(terms[..., -half:])
        terms = terms[..., :-half]
    return terms[..., 0] + terms[..., 1]
