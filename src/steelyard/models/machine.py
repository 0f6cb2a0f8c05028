"""Where a model runs: its device and its threads."""

from __future__ import annotations

import contextlib
import platform
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from steelyard.distributed.worker import local_rank
from steelyard.errors import InputError, option, require

_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")  # NVIDIA's, AMD's, and that of Windows under WSL


def choose_device(asked: str | None, module: Any = None) -> str:
    """Return the device asked for; else the one that the module is on; else a GPU if there is one."""
    torch = require("torch", "text")
    if asked in (None, "auto"):
        if isinstance(module, torch.nn.Module):
            return str(next(module.parameters(), torch.empty(0)).device)
        return "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(asked)
    except RuntimeError:
        raise InputError(f"{option('device', asked)} is not a device; give cpu, cuda, cuda:N or mps") from None
    if device.type != "cpu" and (device.index or 0) >= _count(device.type):
        raise InputError(
            f"{option('device', asked)}: this machine has no such device that torch can use; "
            f"try {option('device', 'cpu')}"
        )
    return "cpu" if device.type == "cpu" else str(device)


def _count(kind: str) -> int:
    module = getattr(require("torch", "text"), kind, None)
    return int(module.device_count()) if module is not None and getattr(module, "is_available", bool)() else 0


def accelerators(device: str) -> int:
    """Return how many devices a name covers: all of a kind for `cuda`, one for `cuda:1`, none for `cpu`."""
    return 0 if device == "cpu" else 1 if ":" in device else _count(device)


def own_device(device: str) -> str:
    """Return the one device, among those named, for this process."""
    count = accelerators(device)
    return f"{device}:{local_rank() % count}" if count > 1 else device


def as_current(device: str) -> contextlib.AbstractContextManager[Any]:
    """Return a block in which this process's own device is the current one, which `.cuda()` and custom kernels use."""
    own = own_device(device)
    if ":" not in own:
        return contextlib.nullcontext()
    kind = require("torch", "text").get_device_module(own.partition(":")[0])
    return kind.device(own) if hasattr(kind, "device") else contextlib.nullcontext()


def has_gpu_driver() -> bool:
    """Return whether a Linux host may have a GPU, as far as can be told without importing torch."""
    return any(Path(driver).exists() for driver in _GPU_DRIVERS)


def describe(device: str) -> str:
    """Return a name for the hardware, as far as it decides a model's bits."""
    torch = require("torch", "text")
    if device.startswith("cuda"):
        return str(torch.cuda.get_device_name(own_device(device)))
    kind = device.partition(":")[0]
    return f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}" if kind == "cpu" else kind


@contextlib.contextmanager
def threads(count: int) -> Iterator[None]:
    """Hold torch to this many threads inside the block."""
    torch = require("torch", "text")
    with contextlib.ExitStack() as undo:
        if (before := torch.get_num_threads()) != count:  # Setting them clears a cache of compiled kernels.
            undo.callback(torch.set_num_threads, before)
            torch.set_num_threads(count)
        yield
