"""Calling a torch module: with the inputs that it takes, in evaluation mode, and with the spec's arithmetic."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from steelyard.errors import InputError, require
from steelyard.models import arithmetic, machine
from steelyard.models.protocol import Head, ModelSpec


def is_stock(module: Any) -> bool:
    """Return whether this module's own `forward` is one that torch or transformers wrote."""
    return type(module).__module__.startswith(("transformers.", "torch.nn.")) and "forward" not in vars(module)


def forward_hooks(module: Any) -> tuple[list[Any], list[Any]]:
    """Return the hooks that run before and after a module's `forward`, which torch has no public way to list."""
    return list(module._forward_pre_hooks.values()), list(module._forward_hooks.values())


def find_logits(output: Any) -> Any:
    """Return the logits in a module's output: a tensor, the first item of a tuple, or `logits` by name; or None."""
    if isinstance(output, Mapping):
        output = output.get("logits")
    elif isinstance(output, tuple | list):
        output = output[0]
    logits = getattr(output, "logits", output)
    return logits if isinstance(logits, require("torch", "text").Tensor) else None


def _parameters(module: Any) -> tuple[dict[str, bool], bool]:
    """Return whether each parameter of a module's `forward` is required, and whether it takes any other keyword."""
    forward = getattr(module, "_orig_mod", module).forward  # A compiled module's own `forward` names nothing.
    if isinstance(module, require("torch", "text").jit.ScriptModule):
        return {each.name: not each.has_default_value() for each in forward.schema.arguments[1:]}, False
    parameters = inspect.signature(forward).parameters.values()
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
    return {each.name: each.default is each.empty for each in named}, takes_any


class ModuleCaller:
    """Calls a module with a head's inputs: by name, or else in their order, as for `forward(ids, mask)`."""

    def __init__(self, module: Any, spec: ModelSpec, head: Head) -> None:
        self._module, self._spec, self._head = module, spec, head
        self._device, self._layers = machine.own_device(spec.device), list(module.modules())
        self._dtype = next((each.dtype for each in module.parameters() if each.is_floating_point()), None)
        self._required, takes_any = _parameters(module)
        self._input_of = {name: name for name in head.inputs if name in self._required}
        left = (name for name in head.inputs if name not in self._required)
        if head.inputs[0] not in self._required:
            others = [name for name, required in self._required.items() if required and name not in head.inputs]
            self._input_of |= dict(zip(others, left, strict=False))
        if takes_any and not is_stock(module):
            self._input_of |= {name: name for name in left}

    def arguments(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        """Return the keywords of the module's `forward`, for those of `Model.forward`."""
        # An absent input is not the same as zeros, so only a module that cannot do without it gets those.
        arguments = {
            parameter: self._tensor(arrays[name] if name in arrays else np.zeros_like(arrays[self._head.inputs[0]]))
            for parameter, name in self._input_of.items()
            if name in arrays or self._required.get(parameter)
        }
        hints = {name: value for name, value in arrays.items() if name not in self._head.inputs} | {"use_cache": False}
        return arguments | {
            name: self._tensor(value) if isinstance(value, np.ndarray) else value
            for name, value in hints.items()
            if name in self._required
        }

    def _tensor(self, array: Any) -> Any:
        tensor = require("torch", "text").asarray(array, device=self._device, copy=True)
        return tensor.to(self._dtype) if tensor.is_floating_point() else tensor

    def __call__(self, arrays: Mapping[str, Any], *, gradients: bool = False) -> Any:
        """Return what the module returns. With `gradients`, a backward pass may follow."""
        arguments = self.arguments(arrays)
        with self.running(), require("torch", "text").inference_mode(not gradients):
            return self._module(**arguments)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Set evaluation mode, the device and the arithmetic, for a block that calls the module or its parts."""
        inference = require("torch", "text").inference_mode()
        with self._evaluating(), inference, machine.as_current(self._device), arithmetic.applied(self._spec):
            yield

    def logits(self, arrays: Mapping[str, Any], *, gradients: bool = False) -> Any:
        """Return the module's logits."""
        if (logits := find_logits(self(arrays, gradients=gradients))) is None:
            raise InputError(f"{self._spec.source!r} returns no logits: it must return a tensor, or `logits` by name")
        return logits

    @contextlib.contextmanager
    def _evaluating(self) -> Iterator[None]:
        """Put the module in evaluation mode, and give each layer its own mode back afterwards."""
        training = [layer for layer in self._layers if getattr(layer, "training", False)]
        if training:
            self._module.eval()
        try:
            with self._head.calling(self._module):
                yield
        finally:
            for layer in training:
                layer.training = True
