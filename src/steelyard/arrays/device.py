"""torch tensors on an accelerator: reduced and moved to the host without ever waiting for the device."""

from __future__ import annotations

import importlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from steelyard.arrays.frameworks import Array, to_numpy

_WIDE_BLOCK = 1 << 24  # class scores widened to float64 at a time


def on_device(value: object) -> bool:
    """Return whether this is a torch tensor on an accelerator. Apple's GPU does not count, since it has no float64."""
    return getattr(value, "is_cpu", None) is False and getattr(value, "is_mps", None) is False


def summarise(values: Any, target: Any, wanted: Collection[str], classes: Sequence[float] | None) -> dict[str, Any]:
    """Return `top`, `largest` and the wanted reductions of `values` over its last axis, each shaped as `target`.

    The names are those of the host's reductions. A target that is no class is clamped, for the host to flag. With
    `classes`, a target is one of those numbers, and otherwise it is a class's index.
    """
    torch = importlib.import_module("torch")
    values = values.detach()
    largest, top = values.max(dim=-1)  # a NaN wins, so the host finds it among the largest
    found = {"top": top, "largest": largest}
    if {"own", "place"} & set(wanted):
        index = target.detach() if classes is None else _places_in(classes, target.detach())
        index = index.long().clamp(0, values.shape[-1] - 1).reshape(*top.shape, 1)
        own = values.gather(-1, index)
        found["own"] = own.squeeze(-1)
        if "place" in wanted:
            earlier = torch.arange(values.shape[-1], device=values.device) < index
            found["place"] = torch.where(earlier, values >= own, values > own).sum(dim=-1)
    if "rest" in wanted:
        found["rest"] = _rest(values, largest, top)
    if "smallest" in wanted:
        found["smallest"] = values.amin(dim=-1)
    if "sum" in wanted:
        found["sum"] = values.sum(dim=-1, dtype=torch.float32)
    return {name: tensor.reshape(target.shape) for name, tensor in found.items()}


def _places_in(classes: Sequence[float], target: Any) -> Any:
    """Return each target's index in `classes`, or any index for one that is not there."""
    torch = importlib.import_module("torch")
    whole = not target.is_floating_point() and all(isinstance(name, int) for name in classes)
    ordered = torch.tensor(classes, dtype=torch.int64 if whole else torch.float64).sort()
    names, places = (tensor.to(target.device, non_blocking=True) for tensor in ordered)
    return places[torch.searchsorted(names, target.to(names.dtype).contiguous()).clamp(max=len(classes) - 1)]


def _rest(values: Any, largest: Any, top: Any) -> Any:
    torch = importlib.import_module("torch")
    if values.numel() > _WIDE_BLOCK and values.ndim > 1:
        if len(values) == 1:
            return _rest(values[0], largest[0], top[0]).unsqueeze(0)
        step = max(1, _WIDE_BLOCK // values[0].numel())
        return torch.cat([_rest(*part) for part in zip(*(t.split(step) for t in (values, largest, top)), strict=True)])
    terms = values.to(torch.float64, copy=True).sub_(largest.unsqueeze(-1)).exp_()
    return terms.scatter_(-1, top.unsqueeze(-1), 0.0).sum(dim=-1)


def keep(tensor: Any) -> Any:
    """Return a copy on the same device that holds no graph and no larger tensor."""
    return tensor.detach().clone(memory_format=importlib.import_module("torch").contiguous_format)


class Transfer:
    """Tensors on their way to the host, those of each name joined into one."""

    def __init__(self, tensors: Mapping[str, Sequence[Any]]) -> None:
        torch = importlib.import_module("torch")
        joined = {name: torch.cat(list(parts)) for name, parts in tensors.items()}
        self._copies = {name: tensor.to("cpu", non_blocking=True) for name, tensor in joined.items()}
        devices = {tensor.device for tensor in joined.values() if not tensor.is_cpu}
        self._events = [torch.get_device_module(device).current_stream(device).record_event() for device in devices]

    def arrived(self) -> bool:
        """Return whether all the tensors have reached the host."""
        return all(event.query() for event in self._events)

    def arrays(self) -> dict[str, Array]:
        """Return the tensors on the host, once they are there."""
        for event in self._events:
            event.synchronize()
        return {name: to_numpy(tensor) for name, tensor in self._copies.items()}
