"""torch's global settings that change what a dtype computes: autocast, and float32 products with fewer bits.

They are read once, when a model is opened, and travel in its `ModelSpec`. So every worker runs with the same ones,
whatever is set later, and the signature can name them.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from steelyard.errors import require
from steelyard.models import machine
from steelyard.models.protocol import ModelSpec


def device_type(spec: ModelSpec) -> str:
    """Return the kind of the model's device, such as `cuda`."""
    return spec.device.partition(":")[0]


def _backends(spec: ModelSpec) -> dict[str, Any]:
    """Return the objects whose `fp32_precision` governs this device."""
    backends = require("torch", "text").backends
    by_device = {
        "cpu": {"products": backends.mkldnn.matmul, "convolutions": backends.mkldnn.conv},
        "cuda": {"products": backends.cuda.matmul, "convolutions": backends.cudnn.conv},
    }
    return by_device.get(device_type(spec), {})


def current_autocast(spec: ModelSpec) -> str | None:
    """Return the dtype that the caller's `torch.autocast` gives to the model's device, if there is one."""
    torch, kind = require("torch", "text"), device_type(spec)
    return str(torch.get_autocast_dtype(kind)).removeprefix("torch.") if torch.is_autocast_enabled(kind) else None


def with_current_precision(spec: ModelSpec) -> ModelSpec:
    """Return the spec with the precision of float32 that is set now, unless it has one."""
    if spec.fp32_precision is not None:
        return spec
    return replace(spec, fp32_precision={name: each.fp32_precision for name, each in _backends(spec).items()})


@contextlib.contextmanager
def applied(spec: ModelSpec) -> Iterator[None]:
    """Compute with the spec's settings and threads inside the block."""
    torch = require("torch", "text")
    with machine.threads(spec.threads), contextlib.ExitStack() as undo:
        for name, backend in _backends(spec).items():
            wanted = (spec.fp32_precision or {}).get(name, backend.fp32_precision)
            if wanted != backend.fp32_precision:
                undo.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
                backend.fp32_precision = wanted
        if spec.autocast != current_autocast(spec) or spec.autocast:
            dtype = spec.autocast and getattr(torch, spec.autocast)
            # Without the cache, no weight that was cast for inference is left to the caller's training step.
            undo.enter_context(torch.autocast(device_type(spec), dtype, enabled=bool(dtype), cache_enabled=False))
        yield


def describe(dtype: str, autocast: set[str], spec: ModelSpec, module: Any) -> str:
    """Return the dtype of the weights with whatever narrows it, as in `float32, autocast to bfloat16`."""
    torch = require("torch", "text")
    precision = dict(spec.fp32_precision or {}) if dtype == "float32" else {}
    if not any(isinstance(child, torch.nn.Conv1d | torch.nn.Conv2d) for child in module.modules()):
        precision.pop("convolutions", None)
    narrowed = [f"{value} allowed in {name}" for name, value in precision.items() if value not in ("ieee", "none")]
    return ", ".join([dtype, *(f"autocast to {name}" for name in sorted(autocast - {dtype})), *narrowed])
