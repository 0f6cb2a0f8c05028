"""The device path, on a GPU if there is one and otherwise on CPU tensors; and a count of what it asks of a device."""

import contextlib
import sys
from dataclasses import dataclass

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from steelyard.arrays import device, tree

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def _is_dense_tensor(value):
    return isinstance(value, torch.Tensor) and device.is_dense(value)


def _replace_on_device(old, new):
    for name, module in list(sys.modules.items()):
        if name.startswith("steelyard.") and vars(module).get("on_device") is old:
            module.on_device = new


@contextlib.contextmanager
def cpu_as_device():
    """Send every torch tensor down the device path, though it is on the CPU."""
    real = device.on_device
    _replace_on_device(real, _is_dense_tensor)
    try:
        yield
    finally:
        _replace_on_device(_is_dense_tensor, real)


def device_path():
    """Return a context in which tensors on `DEVICE` take the device path."""
    return cpu_as_device() if DEVICE == "cpu" else contextlib.nullcontext()


@contextlib.contextmanager
def waits_forbidden():
    """Make torch raise on every operation that waits for a GPU. Without one, `counting` on `meta` does that."""
    with contextlib.ExitStack() as stack:
        if DEVICE == "cuda":
            torch.cuda.set_sync_debug_mode("error")
            stack.callback(torch.cuda.set_sync_debug_mode, "default")
        yield


@dataclass
class Work:
    """What was asked of the `meta` device.

    Attributes:
        launches: operations that are no views or allocations. Each is at least one kernel on a GPU.
        traffic: the bytes of their inputs and outputs.
        largest: the bytes of the largest tensor that one of them made.
        downloaded: the bytes copied to the host.
        waits: copies between host and device that would have waited for a GPU.
    """

    launches: int = 0
    traffic: int = 0
    largest: int = 0
    downloaded: int = 0
    waits: int = 0


def _tensors(value):
    return [leaf for _, leaf in tree.leaves(value) if isinstance(leaf, torch.Tensor)]


class _Counter(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.work = Work()

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        keywords, work, name = keywords or {}, self.work, operator.overloadpacket.__name__
        with self:  # in inference mode, operations such as `to` come before torch has taken them apart
            if (result := operator.decompose(*arguments, **keywords)) is not NotImplemented:
                return result
        inputs = _tensors([arguments, keywords])
        if name == "_to_copy" and keywords.get("device", inputs[0].device) != inputs[0].device:
            work.waits += not keywords.get("non_blocking")
            if inputs[0].is_meta:
                work.downloaded += inputs[0].nbytes
                return torch.zeros(inputs[0].shape, dtype=keywords.get("dtype", inputs[0].dtype))
        elif any(tensor.is_meta for tensor in inputs):  # torch copies a host's indices to the device, and waits
            work.waits += any(tensor.is_cpu and tensor.ndim for tensor in inputs)
        result = operator(*arguments, **keywords)
        outputs = [tensor for tensor in _tensors(result) if tensor.is_meta]
        if outputs and not (operator.is_view or "empty" in name or "view" in name):
            work.launches += 1
            touched = outputs * 2 if name in ("gather", "index") else [*inputs, *outputs]
            work.traffic += 0 if name == "scatter_" else sum(tensor.nbytes for tensor in touched)
            work.largest = max(work.largest, *(tensor.nbytes for tensor in outputs))
        return result


@contextlib.contextmanager
def counting():
    """Yield the `Work` of the block on the `meta` device, whose tensors have shapes and no values.

    Any operation that needs a value, such as `item` or `nonzero`, raises there. A copy to the host gives zeros.
    """
    with _Counter() as counter:
        yield counter.work


class _Pending:
    """The event of a stream whose work is never done until somebody waits for it."""

    def __init__(self, stream):
        self.stream = stream

    def query(self):
        return False

    def synchronize(self):
        self.stream.waits += 1


class Stream:
    """A stand-in for a GPU's stream, which counts the events recorded on it and the waits for them."""

    def __init__(self):
        self.events = self.waits = 0

    def record_event(self):
        self.events += 1
        return _Pending(self)


class Streams:
    """A stand-in for `torch.cuda`, to be put in the place of `arrays.download._stream_module`."""

    def __init__(self):
        self.current = Stream()

    def __call__(self, device):
        return self

    def current_stream(self, device):
        return self.current

    @contextlib.contextmanager
    def stream(self, stream):
        before, self.current = self.current, stream
        try:
            yield
        finally:
            self.current = before
