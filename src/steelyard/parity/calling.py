"""Calling a user's function on copies of its inputs, for its outputs, its writes in place, and its gradients."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from steelyard.arrays import Array, is_array
from steelyard.arrays.tree import leaves, map_leaves
from steelyard.parity.frameworks import (
    FrameworkSupport,
    arguments_of,
    copy_object,
    is_inexact,
    module_of,
    seeded,
    support_for,
    uncompiled_path,
)
from steelyard.parity.tensors import as_tensor, named


@dataclass(frozen=True)
class ForwardResult:
    """What one call gave.

    Attributes:
        outputs: what it returned, by path.
        state: the inputs and a module's buffers after the call, by path.
        written: the paths in `state` that the call changed.
    """

    outputs: dict[str, Any]
    state: dict[str, Any]
    written: list[str]


@dataclass(frozen=True)
class BackwardResult:
    """The gradients of one call.

    Attributes:
        inputs: the gradient of each float input that has one, by its path.
        parameters: (name, parameter, gradient) for each trainable tensor that the outputs depend on and that is not
            an input. The name is None unless a module gives it.
    """

    inputs: dict[str, Any]
    parameters: list[tuple[str | None, Any, Any]]


@dataclass(frozen=True)
class FunctionRunner:
    """Runs one side's function on copies of the inputs, and leaves a module's buffers as they were.

    Attributes:
        root: what the paths of the outputs begin with.
        wide: whether floats are copied to float64.
        context: makes the context manager, such as one that sets the precision, within which the function runs.
        arrange: lays the copy of an input out in memory.
    """

    function: Callable[..., Any]
    inputs: Any
    seed: int
    root: str
    wide: bool = False
    context: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext
    arrange: Callable[[Any], Any] = lambda leaf: leaf

    def forward(self) -> ForwardResult:
        """Call the function once. An object that is passed twice stays one, since a kernel may depend on that."""
        given = map_leaves(lambda leaf: leaf, self.inputs)  # a lazy mapping would give new objects on each walk
        with self._running() as buffers:
            copies = {id(leaf): self.arrange(_copy(leaf, self.wide)) for _, leaf in leaves(given)}
            inputs = map_leaves(lambda leaf: copies[id(leaf)], given)
            # A kernel may return one buffer that the next call fills again.
            outputs = {name: _copy(leaf) for name, leaf in self._call(inputs).items()}
            state = {**arrays_in(inputs), **_copy_buffers(module_of(self.function))}
        before = {**arrays_in(given), **buffers}
        changed = (path for path in state if path not in before or _differ(state[path], before[path]))
        return ForwardResult(outputs, state, [] if self.wide else list(changed))

    def backward(self, outputs: Sequence[str]) -> BackwardResult:
        """Return the gradients of the outputs of these names. An array that is passed twice gets one for each place."""
        with self._running():
            inputs = map_leaves(lambda leaf: _copy(leaf, self.wide), self.inputs)
            floats = {path: leaf for path, leaf in leaves(inputs, "input") if is_inexact(leaf)}

            def flat(values: Sequence[Any]) -> list[Any]:
                remaining = iter(values)
                replaced = map_leaves(lambda leaf: next(remaining) if is_inexact(leaf) else leaf, inputs)
                found = self._call(map_leaves(self.arrange, replaced))
                return [found[name] for name in outputs]

            of_inputs, of_parameters = self._support.gradients(flat, list(floats.values()), self._upstream)
        module = module_of(self.function)
        names = (
            {} if module is None else {id(tensor): uncompiled_path(name) for name, tensor in module.named_parameters()}
        )
        return BackwardResult(
            {path: gradient for path, gradient in zip(floats, of_inputs, strict=False) if gradient is not None},
            [(names.get(id(parameter)), parameter, gradient) for parameter, gradient in of_parameters],
        )

    @property
    def _support(self) -> FrameworkSupport:
        """That of the first float input's framework, or else of the first array's."""
        arrays = list(arrays_in(self.inputs).values())
        return support_for(next(iter([*filter(is_inexact, arrays), *arrays]), None))

    @contextlib.contextmanager
    def _running(self) -> Iterator[dict[str, Any]]:
        """Set up for a call, and yield copies of a module's buffers as they are before it."""
        precision = self._support.allow_float64() if self.wide else contextlib.nullcontext()
        with self.context(), precision, _restoring_buffers(module_of(self.function)) as buffers:
            yield buffers

    def _call(self, inputs: Any) -> dict[str, Any]:
        positional, keywords = arguments_of(inputs)
        with seeded(self.seed):
            return named(self.function(*positional, **keywords), self.root)

    def _upstream(self, outputs: Sequence[Any]) -> list[Array]:
        """Return normal values with three significant bits, which every dtype holds, so all sides get the same."""
        random = np.random.default_rng([self.seed, 1])
        parts = (np.frexp(random.standard_normal(tuple(output.shape))) for output in outputs)
        return [
            np.asarray(np.ldexp(np.rint(fraction * 8), np.maximum(power, -3) - 3), np.float32)
            for fraction, power in parts
        ]


def parameter_gradients(results: Mapping[str, BackwardResult]) -> dict[str, dict[str, Any]]:
    """Return each side's gradients of its parameters, under names that all sides share.

    Two sides' parameters are the same one if they are one object, or have one name and shape, or else equal values.
    """
    known: dict[str, Any] = {}
    found: dict[str, dict[str, Any]] = {side: {} for side in results}
    rules: list[Callable[[str | None, Any, str, Any], bool]] = [
        lambda name, parameter, other_name, other: parameter is other,
        lambda name, parameter, other_name, other: name == other_name and parameter.shape == other.shape,
        lambda name, parameter, other_name, other: parameter.shape == other.shape and not _differ(parameter, other),
    ]
    for side in ("baseline", "golden", "candidate"):
        unmatched = results[side].parameters
        for rule in rules:
            pending, unmatched = unmatched, []
            for name, parameter, gradient in pending:
                free = (key for key in known if key not in found[side])
                if key := next((key for key in free if rule(name, parameter, key, known[key])), None):
                    found[side][key] = gradient
                else:
                    unmatched.append((name, parameter, gradient))
        for name, parameter, gradient in unmatched:
            key = name if name and name not in known else f"parameter[{len(known)}]"
            known[key], found[side][key] = parameter, gradient
    return found


def _copy(leaf: Any, wide: bool = False) -> Any:
    if is_array(leaf):
        return support_for(leaf).copy(leaf, wide)
    # A trainable tensor is left to the deep copy, which keeps it trainable, so that its gradient is judged.
    plain = (array for array in arrays_in(leaf).values() if not _is_trainable(array))
    return copy_object(leaf, {id(array): _copy(array, wide) for array in plain})


def _is_trainable(array: Any) -> bool:
    return bool(getattr(array, "requires_grad", False) and array.is_leaf)


def arrays_in(inputs: Any, root: str = "input", seen: set[int] | None = None) -> dict[str, Any]:
    """Return the arrays among the inputs by path, with those in the attributes of objects such as a cache."""
    found, seen = {}, set() if seen is None else seen
    for path, leaf in leaves(inputs, root):
        if is_array(leaf):
            found[path] = leaf
        elif hasattr(leaf, "__dict__") and not (callable(leaf) or inspect.ismodule(leaf) or id(leaf) in seen):
            seen.add(id(leaf))
            found |= arrays_in(vars(leaf), path, seen)
    return found


def _differ(a: Any, b: Any) -> bool:
    """Return whether two arrays differ in dtype, shape or any bit."""
    if getattr(a.dtype, "hasobject", False):
        return False
    a, b = (as_tensor(leaf, "an input") for leaf in (a, b))
    return bool(a.dtype != b.dtype or a.shape != b.shape or a.tobytes() != b.tobytes())


def _copy_buffers(module: Any) -> dict[str, Any]:
    buffers = () if module is None else module.named_buffers()
    return {f"buffer {uncompiled_path(name)}": _copy(buffer) for name, buffer in buffers}


@contextlib.contextmanager
def _restoring_buffers(module: Any) -> Iterator[dict[str, Any]]:
    """Yield copies of a module's buffers, and put their values back afterwards."""
    originals = [] if module is None else list(module.named_buffers())
    saved = _copy_buffers(module)
    try:
        yield saved
    finally:
        for (name, original), values in zip(originals, saved.values(), strict=True):
            if _differ(original, values):
                original.data = values.clone()
            owner, _, attribute = name.rpartition(".")
            setattr(module.get_submodule(owner), attribute, original)
