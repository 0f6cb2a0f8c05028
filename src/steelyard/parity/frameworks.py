"""What running a user's function needs from each framework: float64 copies, seeding and gradients."""

from __future__ import annotations

import contextlib
import copy
import importlib
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from steelyard.arrays import Array, framework_of, from_numpy, to_numpy
from steelyard.arrays.device import float64_device
from steelyard.errors import InputError

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
ByKey = dict[Any, Any]
"""Something for each argument, by its position or its keyword."""
Weights = Callable[[Sequence[Any]], list[Array]]
"""A function from outputs to the upstream gradient of each."""
Flat = Callable[[Sequence[Any]], list[Any]]
"""A function from a list of float inputs to a list of float outputs."""
Gradients = tuple[list[Any], list[tuple[Any, Any]]]
"""The gradient of each input or None, and each further trainable tensor with its gradient."""


def arguments_of(inputs: Any) -> Arguments:
    """Return the positional and the keyword arguments in a tuple, a list, a dict or one lone input."""
    if isinstance(inputs, Mapping):
        return (), dict(inputs)
    return tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,), {}


def by_key(arguments: Arguments) -> ByKey:
    """Return the arguments by position and by keyword."""
    return {**dict(enumerate(arguments[0])), **arguments[1]}


def from_keys(values: Mapping[Any, Any]) -> Arguments:
    """Return the positional and the keyword arguments among those that `by_key` gave."""
    positional = tuple(value for key, value in values.items() if isinstance(key, int))
    return positional, {key: value for key, value in values.items() if isinstance(key, str)}


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """Return a function's parameters by name, or none for a built-in function that does not show them."""
    try:
        return inspect.signature(function).parameters
    except ValueError:
        return {}


def is_inexact(value: Any) -> bool:
    """Return whether the value is an array of floats or complex numbers."""
    return framework_of(value) is not None and any(word in str(value.dtype).lower() for word in ("float", "complex"))


def _host_copy(value: Any, wide: bool) -> Any:
    if not (wide and is_inexact(value)):
        return copy.deepcopy(value.detach() if hasattr(value, "detach") else value)
    array = to_numpy(value)
    return from_numpy(array.astype(complex if array.dtype.kind == "c" else float), framework_of(value) or "numpy")


def _numpy_copy(value: Any, wide: bool) -> Any:
    if wide or type(value) is not np.ndarray or value.flags.forc or value.dtype.hasobject:
        return _host_copy(value, wide)
    # A kernel must be tried on the strides that it was given, which a plain copy would tidy.
    low, high = np.lib.array_utils.byte_bounds(value)
    twin = np.ndarray(value.shape, value.dtype, np.zeros(high - low, np.uint8), value.ctypes.data - low, value.strides)
    twin[...] = value
    return twin


def _torch_copy(tensor: Any, wide: bool) -> Any:
    torch = sys.modules["torch"]
    tensor = tensor.detach().resolve_conj().resolve_neg()  # these flags are not in the storage
    if wide:
        dtype = torch.complex128 if tensor.is_complex() else torch.float64 if tensor.is_floating_point() else None
        return tensor.to(float64_device(tensor.device)).to(dtype or tensor.dtype, copy=True)
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_contiguous():
        return tensor.clone()
    storage = tensor.untyped_storage().clone()  # `clone` of the tensor would tidy its strides
    return tensor.new_empty(0).set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def _torch_gradients(function: Flat, inputs: Sequence[Any], weights: Weights) -> Gradients:
    torch = sys.modules["torch"]
    with torch.enable_grad():
        leaves = [tensor.requires_grad_() for tensor in inputs]
        outputs = function([tensor.clone() for tensor in leaves])  # a leaf may not be changed in place
        pairs = [(out, weight) for out, weight in zip(outputs, weights(outputs), strict=True) if out.requires_grad]
        upstream = [torch.as_tensor(weight).to(out) for out, weight in pairs]
        parameters = [each for each in _trainable(outputs) if not any(each is leaf for leaf in leaves)]
        sources = [*leaves, *parameters]
        found = torch.autograd.grad([out for out, _ in pairs], sources, upstream, allow_unused=True) if pairs else ()
    of_parameters = zip(parameters, found[len(leaves) :], strict=True)
    return list(found[: len(leaves)]), [(each, gradient) for each, gradient in of_parameters if gradient is not None]


def _trainable(outputs: Sequence[Any]) -> list[Any]:
    """Return the leaves of the graph behind these torch tensors, which a function may hold without showing them."""
    found, seen, pending = [], set(), [output.grad_fn for output in outputs]
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            pending += [following for following, _ in node.next_functions]
            if hasattr(node, "variable"):
                found.append(node.variable)
    return found


def _paddle_gradients(function: Flat, inputs: Sequence[Any], weights: Weights) -> Gradients:
    paddle = sys.modules["paddle"]
    for tensor in inputs:
        tensor.stop_gradient = False
    outputs = function(inputs)
    pairs = [(out, weight) for out, weight in zip(outputs, weights(outputs), strict=True) if not out.stop_gradient]
    upstream = [paddle.to_tensor(weight, place=out.place).astype(out.dtype) for out, weight in pairs]
    found = paddle.grad([out for out, _ in pairs], list(inputs), upstream, allow_unused=True) if pairs else ()
    return list(found), []


def _jax_gradients(function: Flat, inputs: Sequence[Any], weights: Weights) -> Gradients:
    jax = sys.modules["jax"]
    outputs, pull = jax.vjp(function, list(inputs))
    upstream = [jax.numpy.asarray(weight, out.dtype) for out, weight in zip(outputs, weights(outputs), strict=True)]
    return list(pull(upstream)[0]), []


def _no_gradients(function: Flat, inputs: Sequence[Any], weights: Weights) -> Gradients:
    raise InputError(
        "gradients need float inputs that are torch, JAX or Paddle tensors; leave gradients= out, and judge the "
        "backward pass as a function of its own"
    )


@dataclass(frozen=True)
class FrameworkSupport:
    """How one framework's arrays are copied and differentiated."""

    copy: Callable[[Any, bool], Any] = _host_copy
    """Returns a copy of an input, in which floats are float64 if its second argument is true."""
    gradients: Callable[[Flat, Sequence[Any], Weights], Gradients] = _no_gradients
    allow_float64: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext


_SUPPORT = {
    "numpy": FrameworkSupport(_numpy_copy),
    "torch": FrameworkSupport(_torch_copy, _torch_gradients),
    "paddle": FrameworkSupport(gradients=_paddle_gradients),
    "jax": FrameworkSupport(
        gradients=_jax_gradients, allow_float64=lambda: importlib.import_module("jax").enable_x64(True)
    ),
}


def support_for(value: Any) -> FrameworkSupport:
    """Return the support for an array's framework. Anything else is copied on the host, and has no gradients."""
    return _SUPPORT.get(framework_of(value) or "", FrameworkSupport())


def copy_object(value: Any, copies: dict[int, Any] | None = None) -> Any:
    """Return a deep copy of an input that is no array, such as a cache or a generator, since a call may change it.

    `copies` holds what takes the place of each array in it, by the array's `id`.
    """
    if callable(value):
        return value
    try:
        return copy.deepcopy(value, copies)
    except (TypeError, RuntimeError, copy.Error):
        return value


def module_of(function: Any) -> Any:
    """Return the torch module that the function is, or is a method of, or else None. It never imports torch."""
    owner, torch = getattr(function, "__self__", function), sys.modules.get("torch")
    return owner if torch is not None and isinstance(owner, torch.nn.Module) else None


def uncompiled_path(path: str) -> str:
    """Return the path of a module, a parameter or a buffer without the part that `torch.compile` adds."""
    return ".".join(part for part in path.split(".") if part != "_orig_mod")


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators of NumPy and torch, and put them back afterwards."""
    torch, state = sys.modules.get("torch"), np.random.get_state()
    with contextlib.ExitStack() as stack:
        stack.callback(np.random.set_state, state)
        np.random.seed(seed)
        if torch is not None:
            devices = range(torch.accelerator.device_count())
            stack.enter_context(torch.random.fork_rng(devices=devices))
            # For each kind of accelerator that is absent, `manual_seed` formats a stack trace, which takes long.
            (torch if devices else torch.default_generator).manual_seed(seed)
        yield
