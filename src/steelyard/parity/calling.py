"""One call of a user's function, and all that it gives: outputs, what it wrote in place, and gradients."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from steelyard.arrays import Array, is_array
from steelyard.arrays.tree import leaves, map_leaves
from steelyard.parity.backends import arguments_of, backend_of, is_inexact, is_torch_module, seeded
from steelyard.parity.tensors import LONE, as_tensor, named


@dataclass
class Outcome:
    """What one call gave.

    Attributes:
        outputs: what it returned, by path.
        state: the inputs and a module's buffers after the call, by path.
        written: the paths in `state` that the call changed.
        gradients: the gradient of each float input that has one, by its path.
        parameters: (name, parameter, gradient) for each trainable tensor that the outputs depend on and that is not
            an input. The name is None unless a module gives it.
    """

    outputs: dict[str, Any]
    state: dict[str, Any]
    written: list[str]
    gradients: dict[str, Any] = field(default_factory=dict)
    parameters: list[tuple[str | None, Any, Any]] = field(default_factory=list)


def call(function: Callable[..., Any], given: Any, seed: int, *, wide: bool = False, gradients: bool) -> Outcome:
    """Call the function on copies of the inputs, in float64 if `wide`. A module's buffers are left as they were."""

    def run(inputs: Any) -> dict[str, Any]:
        positional, keywords = arguments_of(inputs)
        with seeded(seed):
            return named(function(*positional, **keywords), LONE if gradients else "")

    def copies() -> Any:
        return map_leaves(lambda leaf: _copy(leaf, wide), given)

    floats = {path: leaf for path, leaf in leaves(given, "input") if is_inexact(leaf)}
    backend = backend_of(next(iter(floats.values() or _arrays(given).values()), None))
    module = _module_of(function)
    with backend.allow_float64() if wide else contextlib.nullcontext():
        with _restoring_buffers(module) as buffers:
            inputs = copies()
            # A kernel may return one buffer that the next call fills again.
            outputs = {name: _copy(leaf) for name, leaf in run(inputs).items()}
            state = {**_arrays(inputs), **{name: _copy(leaf) for name, leaf in _buffers(module).items()}}
        before = {**_arrays(given), **buffers}
        written = [] if wide else [path for path in state if path not in before or _differ(state[path], before[path])]
        outcome = Outcome(outputs, state, written)
        if not gradients:
            return outcome
        inputs = copies()

        def flat(values: Sequence[Any]) -> list[Any]:
            fresh = iter(values)
            found = run(map_leaves(lambda leaf: next(fresh) if is_inexact(leaf) else leaf, inputs))
            return [found[name] for name in sorted(found) if is_inexact(outputs[name])]

        sources = [leaf for _, leaf in leaves(inputs) if is_inexact(leaf)]
        with _restoring_buffers(module):
            of_inputs, of_parameters = backend.gradients(flat, sources, lambda values: _upstream(values, seed))
    outcome.gradients = {path: value for path, value in zip(floats, of_inputs, strict=False) if value is not None}
    names = {} if module is None else {id(parameter): _plain(name) for name, parameter in module.named_parameters()}
    outcome.parameters = [(names.get(id(parameter)), parameter, gradient) for parameter, gradient in of_parameters]
    return outcome


def parameter_gradients(outcomes: Mapping[str, Outcome]) -> dict[str, dict[str, Any]]:
    """Each side's gradients of its parameters, under names that all sides share.

    Two sides' parameters are the same one if they are one object, or have one name and shape, or else equal values.
    """
    known: dict[str, Any] = {}
    found: dict[str, dict[str, Any]] = {side: {} for side in outcomes}
    rules: list[Callable[[str | None, Any, str, Any], bool]] = [
        lambda name, parameter, other_name, other: parameter is other,
        lambda name, parameter, other_name, other: name == other_name and parameter.shape == other.shape,
        lambda name, parameter, other_name, other: parameter.shape == other.shape and not _differ(parameter, other),
    ]
    for side in ("baseline", "golden", "candidate"):
        unmatched = outcomes[side].parameters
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
    return backend_of(leaf).copy(leaf, wide) if is_array(leaf) else leaf


def _arrays(inputs: Any) -> dict[str, Any]:
    return {path: leaf for path, leaf in leaves(inputs, "input") if is_array(leaf)}


def _differ(a: Any, b: Any) -> bool:
    """Whether two arrays differ in dtype, shape or any bit."""
    if getattr(a.dtype, "hasobject", False):
        return False
    a, b = (as_tensor(leaf, "an input") for leaf in (a, b))
    return bool(a.dtype != b.dtype or a.shape != b.shape or a.tobytes() != b.tobytes())


def _module_of(function: Any) -> Any:
    """The torch module that the function is, or is a method of; else None."""
    return next((each for each in (function, getattr(function, "__self__", None)) if is_torch_module(each)), None)


def _plain(name: str) -> str:
    return name.replace("_orig_mod.", "")  # what torch.compile puts before a name


def _buffers(module: Any) -> dict[str, Any]:
    return {} if module is None else {f"buffer {_plain(name)}": leaf for name, leaf in module.named_buffers()}


@contextlib.contextmanager
def _restoring_buffers(module: Any) -> Iterator[dict[str, Any]]:
    """Give copies of a module's buffers, and put their values back afterwards."""
    originals = [] if module is None else list(module.named_buffers())
    saved = {name: _copy(leaf) for name, leaf in _buffers(module).items()}
    try:
        yield saved
    finally:
        for (name, original), values in zip(originals, saved.values(), strict=True):
            if _differ(original, values):
                original.data = values.clone()
            owner, _, attribute = name.rpartition(".")
            setattr(module.get_submodule(owner), attribute, original)


def _upstream(outputs: Sequence[Any], seed: int) -> list[Array]:
    """Normal values with three significant bits, which every dtype holds exactly, so all three runs get the same."""
    random = np.random.default_rng([seed, 1])
    parts = (np.frexp(random.standard_normal(tuple(output.shape))) for output in outputs)
    return [
        np.asarray(np.ldexp(np.rint(fraction * 8), np.maximum(power, -3) - 3), np.float32) for fraction, power in parts
    ]
