"""Dynamic int8 quantisation of a model's matrix products. Importing this module imports torch."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.ao.nn.quantized import dynamic
from transformers.pytorch_utils import Conv1D

from steelyard.models.calling import forward_hooks


class Int8Linear(dynamic.Linear):  # type: ignore[misc]
    """torch's dynamically quantised linear layer, for models that do more with a layer than to call it.

    Mamba and T5 read a layer's `weight` and `bias`, which torch turns into methods. A mixture of experts passes each
    expert's matrix to `torch.nn.functional.linear`, where this layer can stand in for it.
    """

    @property
    def weight(self) -> Any:
        """The quantised weights, as floats."""
        return super().weight().dequantize()

    @property
    def bias(self) -> Any:
        """The bias, which stays in float32."""
        return super().bias()

    def extra_repr(self) -> str:
        """Return the layer's sizes."""
        return f"in_features={self.in_features}, out_features={self.out_features}"

    @classmethod
    def __torch_function__(cls, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is not torch.nn.functional.linear:
            return NotImplemented
        inputs, layer, *rest = args
        bias = rest[0] if rest else (kwargs or {}).get("bias")
        return layer(inputs) if bias is None else layer(inputs) + bias


def _quantised(weight: Any, bias: Any = None) -> Any:
    plain = torch.nn.Linear(*reversed(weight.shape), device="meta")
    plain.weight = torch.nn.Parameter(weight.detach().contiguous())
    plain.bias = bias
    plain.qconfig = torch.ao.quantization.default_dynamic_qconfig
    return Int8Linear.from_float(plain).eval()


def _matrix_of(layer: Any) -> Any:
    """Return the matrix of a layer that is a linear map and nothing else, or None.

    GPT-2's `Conv1D` and Falcon's subclass of `Linear` are such layers. Another subclass may do more, so it is tried.
    """
    if not isinstance(layer, torch.nn.Linear | Conv1D) or layer.weight.dtype != torch.float32:
        return None
    matrix = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
    if type(layer) in (torch.nn.Linear, Conv1D):
        return matrix
    given = torch.linspace(-1, 1, 2 * matrix.shape[1]).reshape(2, -1)
    try:
        torch.testing.assert_close(layer.forward(given), torch.nn.functional.linear(given, matrix, layer.bias))
    except (AssertionError, RuntimeError, TypeError, IndexError):
        return None
    return matrix


def _quantise_experts(owner: Any) -> None:
    """Replace each stack of experts' matrices by a list of layers, which the model indexes in the same way."""
    if getattr(owner, "is_transposed", False):
        return
    for name, stack in list(owner.named_parameters(recurse=False)):
        if stack.ndim == 3 and len(stack) == getattr(owner, "num_experts", None):
            delattr(owner, name)
            setattr(owner, name, torch.nn.ModuleList(map(_quantised, stack)))


def quantise(module: Any, spared: Any) -> None:
    """Quantise a module's linear layers and experts in place, but for the layer `spared`."""
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # deprecated in favour of a separate package, which `[text]` does not bring
        for owner in list(module.modules()):
            if hasattr(owner, "set_experts_implementation"):
                owner.set_experts_implementation("eager")  # the others take all experts as one tensor
            for name, layer in list(owner.named_children()):
                if layer is not spared and (matrix := _matrix_of(layer)) is not None:
                    setattr(owner, name, _keeping_hooks(layer, _quantised(matrix, layer.bias)))
            _quantise_experts(owner)


def _keeping_hooks(old: Any, new: Any) -> Any:
    """Return the new layer with the old one's hooks."""
    before, after = forward_hooks(old)
    for hook in before:
        new.register_forward_pre_hook(hook)
    for hook in after:
        new.register_forward_hook(hook)
    return new
