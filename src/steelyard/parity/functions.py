"""Judging a function against a reference, which gives both the baseline and the golden."""

from __future__ import annotations

import copy
import dataclasses
import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from steelyard.errors import InputError
from steelyard.parity.backends import is_torch_module, seeded
from steelyard.parity.calling import Outcome, call, parameter_gradients
from steelyard.parity.checking import check_named, matches
from steelyard.parity.policies import Policy
from steelyard.parity.policies.criteria import Limits
from steelyard.parity.precision import autocast_devices, full_precision
from steelyard.parity.results import Result, TensorResult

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
    wide_reference = copy.deepcopy(reference).double() if is_torch_module(reference) else reference  # type: ignore[attr-defined]
    functions = {"candidate": candidate, "baseline": reference, "golden": wide_reference}
    exclude = [exclude] if isinstance(exclude, str) else list(exclude)
    tensors: list[TensorResult] = []
    for seed in numbers:
        with seeded(seed):
            given = _make(inputs, seed) if callable(inputs) else inputs
        sides = _tensors_by_side(_run_sides(functions, given, seed, gradients))
        if not any(sides.values()):
            raise InputError("the functions return no tensor and write to no input, so there is nothing to judge")
        names = {name for side in sides.values() for name in side}
        result = check_named(sides, chosen, _excluded(exclude, names, reference), threads)
        tensors += [
            _renamed(each, f"seed {seed}: {each.name}") if len(numbers) > 1 else each for each in result.tensors
        ]
    return dataclasses.replace(result, tensors=tuple(tensors))


def _make(maker: Callable[..., Any], seed: int) -> Any:
    """A parameter with a default, as in `lambda size=64:`, is not the seed unless it is called so."""
    parameters = inspect.signature(maker).parameters
    if "seed" in parameters and parameters["seed"].kind != inspect.Parameter.POSITIONAL_ONLY:
        return maker(seed=seed)
    takes_one = any(each.default is each.empty and each.kind != each.VAR_KEYWORD for each in parameters.values())
    return maker(seed) if takes_one else maker()


def _renamed(tensor: TensorResult, name: str) -> TensorResult:
    return dataclasses.replace(tensor, measures=dataclasses.replace(tensor.measures, name=name))


def _run_sides(
    functions: Mapping[str, Callable[..., Any]], given: Any, seed: int, gradients: bool
) -> dict[str, Outcome]:
    """Run the candidate as the caller set things up, and the reference in the full precision of its dtypes."""

    def run(side: str) -> Outcome:
        return call(functions[side], given, seed, wide=side == "golden", gradients=gradients)

    outcomes = {"candidate": run("candidate")}
    with full_precision():
        outcomes["baseline"] = run("baseline")
        try:
            outcomes["golden"] = run("golden")
        except Exception as error:
            error.add_note(_NOT_IN_FLOAT64)
            raise
    # A candidate that gives 16 bits under autocast has no float32 baseline: it needs one of its own precision.
    if autocast_devices() and _dtypes(outcomes["candidate"]) != _dtypes(outcomes["baseline"]):
        outcomes["baseline"] = run("baseline")
    return outcomes


def _dtypes(outcome: Outcome) -> dict[str, Any]:
    return {name: getattr(leaf, "dtype", None) for name, leaf in outcome.outputs.items()}


def _tensors_by_side(outcomes: Mapping[str, Outcome]) -> dict[str, dict[str, Any]]:
    """All that is judged. An input or a buffer is among it if either function wrote to it."""
    written = dict.fromkeys([*outcomes["baseline"].written, *outcomes["candidate"].written])
    # Only one of two modules may keep a buffer, such as a table that it caches, and a function shows none.
    shared = [path for path in written if path.startswith("input") or all(path in o.state for o in outcomes.values())]
    of_parameters = parameter_gradients(outcomes)
    return {
        side: {
            **outcome.outputs,
            **{path + AFTER_THE_CALL: outcome.state[path] for path in shared if path in outcome.state},
            **{f"gradient of {path}": value for path, value in (outcome.gradients | of_parameters[side]).items()},
        }
        for side, outcome in outcomes.items()
    }


def _excluded(patterns: Sequence[str], names: Collection[str], reference: Callable[..., Any]) -> list[str]:
    """The patterns, with the inputs that they name by path, keyword or parameter spelled as they are judged."""
    try:
        parameters = list(inspect.signature(getattr(reference, "forward", reference)).parameters)
    except ValueError:  # a built-in function
        parameters = []
    spelled = []
    for pattern in patterns:
        paths = [pattern, f"input.{pattern}", f"buffer {pattern}"]
        paths += [f"input[{place}]" for place, name in enumerate(parameters) if matches(name, pattern)]
        paths += (
            ["input"] if parameters and matches(parameters[0], pattern) and "input" + AFTER_THE_CALL in names else []
        )
        written = [name for name in names if name.endswith(AFTER_THE_CALL)]
        named = [name for name in written if any(matches(name.removesuffix(AFTER_THE_CALL), path) for path in paths)]
        spelled += named
        if not named or any(matches(name, pattern) for name in names):
            spelled.append(pattern)
    return spelled
