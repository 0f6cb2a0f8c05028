"""Judging a function against a reference, which gives both the baseline and the golden."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import inspect
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from steelyard.arrays.device import widen_module
from steelyard.errors import InputError
from steelyard.parity.calling import ForwardResult, FunctionRunner, parameter_gradients
from steelyard.parity.checking import check_named, matches
from steelyard.parity.frameworks import is_inexact, module_of, seeded
from steelyard.parity.policies import Policy
from steelyard.parity.policies.criteria import Limits
from steelyard.parity.precision import full_precision
from steelyard.parity.results import Result, TensorResult
from steelyard.parity.tensors import DEFAULT_NAME, as_tensor

AFTER_THE_CALL = " after the call"
_NOT_IN_FLOAT64 = (
    "steelyard: the reference raised this on float64 copies of the inputs, which make the golden. Pass its weights "
    "among the inputs, so that they are cast too; or compute a golden yourself, and pass tensors with golden="
)


def check_function(
    candidate: Callable[..., Any],
    reference: Callable[..., Any],
    inputs: Any,
    *,
    seeds: int | Iterable[int] = 1,
    gradients: bool = False,
    policy: str = "default",
    exclude: str | Iterable[str] = (),
    warn: Limits | None = None,
    threads: int | None = None,
    **limits: float,
) -> Result:
    """Judge `candidate(*inputs)`. The baseline is the reference on the same inputs; the golden, on float64 copies.

    `inputs` is a tuple, a dict of keywords or one array. For several `seeds` it is a function that makes them, from
    the seed or from the global generators of NumPy and torch, which are seeded for it. Each run gets its own copies.
    A reference that is a torch module is copied to float64 too.

    An input or a module's buffer that either function writes to is judged after the call. With `gradients`, those of
    every float input and of a torch function's parameters are judged as well, for one random upstream gradient.
    The reference runs without TF32 or autocast.
    The other options are those of `check`.

    >>> def make(seed):
    ...     return np.random.default_rng(seed).random((8, 300), dtype=np.float32)
    >>> check_function(lambda x: x.cumsum(1)[:, -1], lambda x: x.sum(1), make, seeds=3).verdict
    'pass'
    """
    chosen = Policy.of(policy, limits, warn)
    numbers = list(range(seeds) if isinstance(seeds, int | np.integer) else seeds)
    if not (callable(candidate) and callable(reference)):
        raise InputError(
            "the candidate and the reference must be functions; to judge tensors, pass baseline= and golden="
        )
    if not numbers:
        raise InputError(f"seeds={seeds!r} runs nothing; give at least 1")
    if len(numbers) > 1 and not callable(inputs):
        raise InputError("several seeds need new inputs for each: pass a function, as in inputs=lambda seed: (a, b)")
    wide_reference = _in_float64(reference)
    exclude = [exclude] if isinstance(exclude, str) else list(exclude)
    tensors: list[TensorResult] = []
    for seed in numbers:
        with seeded(seed):
            given = _make_inputs(inputs, seed) if callable(inputs) else inputs
        root = DEFAULT_NAME if gradients else ""
        runners = {
            "candidate": FunctionRunner(candidate, given, seed, root),
            "baseline": FunctionRunner(reference, given, seed, root, context=full_precision),
            "golden": FunctionRunner(wide_reference, given, seed, root, wide=True, context=_making_the_golden),
        }
        sides = _run_sides(runners, gradients)
        names = {name for side in sides.values() for name in side}
        result = check_named(sides, chosen, _resolve_exclusions(exclude, names, (candidate, reference)), threads)
        tensors += [
            _renamed(each, f"seed {seed}: {each.name}") if len(numbers) > 1 else each for each in result.tensors
        ]
    return dataclasses.replace(result, tensors=tuple(tensors))


def _in_float64(reference: Callable[..., Any]) -> Callable[..., Any]:
    """Return a float64 copy of a torch module or of its method. Any other function is returned as it is."""
    if module_of(reference) is None:
        return reference
    wide = copy.deepcopy(reference)
    widen_module(module_of(wide))
    return wide


@contextlib.contextmanager
def _making_the_golden() -> Iterator[None]:
    try:
        with full_precision():
            yield
    except Exception as error:
        error.add_note(_NOT_IN_FLOAT64)
        raise


def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except ValueError:  # a built-in function, such as torch.randn
        return {}


def _make_inputs(maker: Callable[..., Any], seed: int) -> Any:
    """Call the maker of inputs. A parameter with a default, as in `lambda size=64:`, gets the seed only if so named."""
    parameters = _parameters(maker)
    if "seed" in parameters and parameters["seed"].kind != inspect.Parameter.POSITIONAL_ONLY:
        return maker(seed=seed)
    takes_one = any(each.default is each.empty and each.kind != each.VAR_KEYWORD for each in parameters.values())
    return maker(seed) if takes_one else maker()


def _renamed(tensor: TensorResult, name: str) -> TensorResult:
    return dataclasses.replace(tensor, measures=dataclasses.replace(tensor.measures, name=name))


def _run_sides(runners: dict[str, FunctionRunner], gradients: bool) -> dict[str, dict[str, Any]]:
    """Return each side's tensors by name: its outputs, what either function wrote to, and its gradients."""
    results = {side: runner.forward() for side, runner in runners.items()}
    if _dtypes_differ(results["candidate"], results["baseline"]):
        # A candidate that gives 16 bits under the caller's autocast needs a baseline under that autocast too.
        runner = dataclasses.replace(runners["baseline"], context=contextlib.nullcontext)
        if not _dtypes_differ(results["candidate"], result := runner.forward()):
            runners, results = {**runners, "baseline": runner}, {**results, "baseline": result}
    # A buffer is judged only if all sides have it. One module may cache a table in it, and a function shows none.
    written = [
        path
        for path in dict.fromkeys([*results["baseline"].written, *results["candidate"].written])
        if path.startswith("input") or all(path in result.state for result in results.values())
    ]
    sides = {
        side: result.outputs | {path + AFTER_THE_CALL: result.state[path] for path in written if path in result.state}
        for side, result in results.items()
    }
    if not any(sides.values()):
        raise InputError("the functions return no tensor and write to no input, so there is nothing to judge")
    if gradients:
        for side, found in _gradients(runners, list(results.values())).items():
            sides[side] |= {f"gradient of {name}": gradient for name, gradient in found.items()}
    return sides


def _dtypes_differ(a: ForwardResult, b: ForwardResult) -> bool:
    """Return whether a float output that both calls gave has two dtypes."""
    return any(a.outputs[name].dtype != b.outputs[name].dtype for name in _common_float_outputs([a, b]))


def _common_float_outputs(results: Sequence[ForwardResult]) -> list[str]:
    """Return the names of the float outputs that all these calls gave, in one shape."""
    first, *others = (
        {(name, tuple(leaf.shape)) for name, leaf in result.outputs.items() if is_inexact(leaf)} for result in results
    )
    return sorted(name for name, _ in first.intersection(*others))


def _gradients(runners: Mapping[str, FunctionRunner], forward: Sequence[ForwardResult]) -> dict[str, dict[str, Any]]:
    """Return each side's gradients of the outputs that all sides have. A fused attention, for one, has no weights."""
    outputs = _common_float_outputs(forward)
    results = {side: runner.backward(outputs) for side, runner in runners.items()}
    sides = {side: results[side].inputs | found for side, found in parameter_gradients(results).items()}
    # Without a common output the verdict is a fail, which says more than this refusal would.
    if not any(sides.values()) and all(result.outputs.keys() == forward[0].outputs.keys() for result in forward):
        raise InputError(
            "gradients=True found no gradient to judge, as no returned tensor depends on a float input or a parameter;"
            " take the call out of inference_mode and the functions out of no_grad, or leave gradients= out"
        )
    # A backward pass may give None where another gives zeros.
    for name in {name for found in sides.values() for name in found}:
        present = [found for found in sides.values() if name in found]
        if len(present) < len(sides) and not any(as_tensor(found[name], name).any() for found in present):
            for found in present:
                del found[name]
    return sides


def _resolve_exclusions(
    patterns: Sequence[str], names: Collection[str], functions: Sequence[Callable[..., Any]]
) -> list[str]:
    """Return the patterns of `exclude`, with the written inputs and buffers that they mean under their full names."""
    signatures = [list(_parameters(getattr(function, "forward", function))) for function in functions]
    written = {
        name: [alias for each in signatures for alias in _aliases(name.removesuffix(AFTER_THE_CALL), each)]
        for name in names
        if name.endswith(AFTER_THE_CALL)
    }
    resolved = []
    for pattern in patterns:
        meant = [name for name, aliases in written.items() if any(matches(alias, pattern) for alias in aliases)]
        resolved += meant
        if not meant or any(matches(name, pattern) for name in names):
            resolved.append(pattern)
    return resolved


def _aliases(path: str, parameters: Sequence[str]) -> list[str]:
    """Return the names for an input or a buffer: its path, and its keyword, parameter or attribute."""
    prefixes = {"buffer ": "", "input.": "", **{f"input[{place}]": name for place, name in enumerate(parameters)}}
    aliases = [name + path.removeprefix(prefix) for prefix, name in prefixes.items() if path.startswith(prefix)]
    return [path, *(parameters[:1] if path == "input" else aliases)]
