"""Copies of many tensors from an accelerator to the host, made in bulk and without waiting for the device."""

from __future__ import annotations

import contextlib
import functools
import importlib
from typing import Any

import numpy as np

from steelyard.arrays.frameworks import Array, plain_tensor, to_numpy


@functools.cache
def numpy_dtype(dtype: Any) -> np.dtype[Any]:
    """Return the dtype that `to_numpy` gives to tensors of this torch dtype."""
    return to_numpy(importlib.import_module("torch").empty(0, dtype=dtype, device="cpu")).dtype


@functools.cache
def _stream_module(device: Any) -> Any:
    """Return the module, such as `torch.cuda`, that has a device's streams, or None if it runs its work at once."""
    return None if device.type in ("cpu", "meta") else importlib.import_module("torch").get_device_module(device)


class Download:
    """Gives an empty array for each tensor at once, and fills them all later, with one copy for each dtype.

    A tensor's copies are all queued on the stream that was current when it was added. So they come after the work that
    made it, whichever stream or thread calls `start` or `finish`.

    Attributes:
        nbytes: the size of all the tensors that were added.
    """

    def __init__(self) -> None:
        self.nbytes = 0
        self._held: dict[tuple[Any, Any, Any], list[tuple[Any, Array]]] = {}  # by device, stream and dtype
        self._moving: list[tuple[Any, Any, list[Array]]] = []  # the event, the host's copy, and the arrays to fill

    def add(self, tensor: Any, *, private: bool = False) -> Array:
        """Return an array that will hold the tensor's present values after `finish`. Until then, do not read it.

        A `private` tensor is one that nothing else can change, and so needs no copy on the device.
        """
        tensor = plain_tensor(tensor)
        array = np.empty(tensor.shape, numpy_dtype(tensor.dtype))
        if not private:
            tensor = tensor.detach().clone() if tensor.requires_grad else tensor.clone()
        device = tensor.device
        streams = _stream_module(device)
        key = device, streams and streams.current_stream(device), tensor.dtype
        self._held.setdefault(key, []).append((tensor, array))
        self.nbytes += array.nbytes
        return array

    def start(self) -> None:
        """Queue the copies of the tensors added so far, and let go of their memory on the device."""
        for key, pairs in list(self._held.items()):
            device, stream, _ = key
            with contextlib.nullcontext() if stream is None else _stream_module(device).stream(stream):
                parts = [tensor if tensor.ndim == 1 else tensor.reshape(-1) for tensor, _ in pairs]
                joined = importlib.import_module("torch").cat(parts) if len(parts) > 1 else parts[0]
                copy = joined.to("cpu", non_blocking=True)  # torch pins this memory
                self._moving.append((stream and stream.record_event(), copy, [array for _, array in pairs]))
            del self._held[key]

    def arrived(self) -> bool:
        """Return whether `finish` would not have to wait."""
        return not self._held and all(event is None or event.query() for event, _, _ in self._moving)

    def finish(self) -> None:
        """Wait for the copies, and fill the arrays."""
        self.start()
        for event, copy, arrays in self._moving:
            if event is not None and not event.query():
                event.synchronize()
            values, start = to_numpy(copy), 0
            for array in arrays:
                array.reshape(-1)[:] = values[start : start + array.size]
                start += array.size
        self._moving = []
