"""Loading models. A backend is one module with `load(spec) -> Model`, and one row of `_BACKENDS`."""

from __future__ import annotations

import importlib
from collections.abc import Callable

from steelyard.models import factory, onnx
from steelyard.models.base import Model, ModelSpec

# The first row whose test accepts the source names the module that loads it.
_BACKENDS: tuple[tuple[Callable[[str], bool], str], ...] = (
    (onnx.matches, "onnx"),
    (factory.matches, "factory"),
    (lambda source: True, "checkpoint"),
)


def load_model(spec: ModelSpec) -> Model:
    """Load a model with whichever backend reads its source."""
    backend = next(name for matches, name in _BACKENDS if matches(spec.source))
    model: Model = importlib.import_module(f"{__name__}.{backend}").load(spec)
    return model
