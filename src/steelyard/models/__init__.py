"""Loading models.

A backend is a module with `matches(source)` and `load(spec, head)`, named in `_BACKENDS`. It may have
`check(source, head)`, which refuses what it can without loading anything, and `loads_onto_device(spec)`.
"""

from __future__ import annotations

import importlib
from typing import Any

from steelyard.models import machine, torchao_noise  # noqa: F401 (the second acts when it is imported)
from steelyard.models.protocol import Head, Model, ModelSpec

_BACKENDS = ("server", "onnx", "gguf_file", "factory", "checkpoint")


def _backend(source: str) -> Any:
    backends = (importlib.import_module(f"{__name__}.{name}") for name in _BACKENDS)
    return next(backend for backend in backends if backend.matches(source))


def backend_name(source: str) -> str:
    """Return the name of the backend that loads a model."""
    return str(_backend(source).__name__).rpartition(".")[2]


def runs_in_torch(source: str) -> bool:
    """Return whether a model will be a torch module, as exports and servers are not."""
    return backend_name(source) not in ("onnx", "server")


def check_source(source: str, head: Head) -> None:
    """Refuse a model that is missing, or whose package is, before the time is spent on loading another."""
    if check := getattr(_backend(source), "check", None):
        check(source, head)


def load_model(spec: ModelSpec, head: Head) -> Model:
    """Load a model with the first backend that matches its source."""
    with machine.as_current(spec.device):
        model: Model = _backend(spec.source).load(spec, head)
    return model


def loads_onto_device(spec: ModelSpec) -> bool:
    """Return whether a model's weights go straight to its accelerator, and take no room on the host."""
    loads = getattr(_backend(spec.source), "loads_onto_device", None)
    return loads is not None and bool(loads(spec))
