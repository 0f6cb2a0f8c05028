"""Judging a function against a reference, which gives both the baseline and the golden."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from steelyard.arrays import Array, is_array
from steelyard.arrays.tree import leaves, map_leaves
from steelyard.errors import InputError
from steelyard.parity.backends import arguments_of, backend_of, is_inexact, is_torch_module, seeded
from steelyard.parity.checking import check_named
from steelyard.parity.policies import Policy
from steelyard.parity.policies.criteria import Limits
from steelyard.parity.results import Result, TensorResult
from steelyard.parity.tensors import LONE, named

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

    With `gradients`, those of every float input are judged as well, for one random upstream gradient.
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
    exclude = [exclude] if isinstance(exclude, str) else list(exclude)
    tensors: list[TensorResult] = []
    for seed in numbers:
        with seeded(seed):
            given = _make(inputs, seed) if callable(inputs) else inputs
        sides = {"candidate": _run(candidate, given, seed, False, gradients)}
        sides["baseline"] = _run(reference, given, seed, False, gradients)
        try:
            sides["golden"] = _run(wide_reference, given, seed, True, gradients)
        except Exception as error:
            error.add_note(_NOT_IN_FLOAT64)
            raise
        if not any(sides.values()):
            raise InputError("the functions return no tensor; if they work in place, have them return what they wrote")
        result = check_named(sides, chosen, exclude, threads)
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


def _run(function: Callable[..., Any], given: Any, seed: int, wide: bool, gradients: bool) -> dict[str, Any]:
    def call(inputs: Any) -> dict[str, Any]:
        positional, keywords = arguments_of(inputs)
        with seeded(seed):
            return named(function(*positional, **keywords), LONE if gradients else "")

    def copies() -> Any:
        return map_leaves(lambda leaf: backend_of(leaf).copy(leaf, wide) if is_array(leaf) else leaf, given)

    floats = {path: leaf for path, leaf in leaves(given, "input") if is_inexact(leaf)}
    backend = backend_of(next(iter(floats.values()), None))
    with backend.allow_float64() if wide else contextlib.nullcontext():
        # A kernel may return one buffer that the next run fills again.
        outputs = {
            name: backend_of(leaf).copy(leaf, False) if is_array(leaf) else leaf
            for name, leaf in call(copies()).items()
        }
        if not gradients:
            return outputs
        inputs = copies()

        def flat(values: Sequence[Any]) -> list[Any]:
            fresh = iter(values)
            found = call(map_leaves(lambda leaf: next(fresh) if is_inexact(leaf) else leaf, inputs))
            return [found[name] for name in sorted(found) if is_inexact(outputs[name])]

        sources = [leaf for _, leaf in leaves(inputs) if is_inexact(leaf)]
        found = backend.gradients(flat, sources, lambda values: _upstream(values, seed))
    return outputs | {
        f"gradient of {path}": value for path, value in zip(floats, found, strict=False) if value is not None
    }


def _upstream(outputs: Sequence[Any], seed: int) -> list[Array]:
    """Normal values with three significant bits, which every dtype holds exactly, so all three runs get the same."""
    random = np.random.default_rng([seed, 1])
    parts = (np.frexp(random.standard_normal(tuple(output.shape))) for output in outputs)
    return [
        np.asarray(np.ldexp(np.rint(fraction * 8), np.maximum(power, -3) - 3), np.float32) for fraction, power in parts
    ]
