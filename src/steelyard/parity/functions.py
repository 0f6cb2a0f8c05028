"""Judging a function against a reference, which gives both the baseline and the golden."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from steelyard.arrays.device import widen_module
from steelyard.errors import InputError
from steelyard.parity.calling import FunctionRunner
from steelyard.parity.checking import check_named, matches
from steelyard.parity.frameworks import module_of, parameters_of, seeded
from steelyard.parity.policies import Policy
from steelyard.parity.policies.criteria import Limits
from steelyard.parity.precision import full_precision
from steelyard.parity.quantized.judging import judge_product
from steelyard.parity.quantized.product import Product
from steelyard.parity.quantized.scheme import Quantization
from steelyard.parity.results import Result, TensorResult
from steelyard.parity.sides import AFTER_THE_CALL, run_sides
from steelyard.parity.tensors import DEFAULT_NAME, Sides, as_tensor, rms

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
    quantization: Quantization | None = None,
    policy: str = "default",
    exclude: str | Iterable[str] = (),
    round_wider: bool = False,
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
    The reference runs without TF32 or autocast. With `quantization`, the candidate quantises its float inputs, and the
    baseline is the reference on inputs that are quantised by that scheme. The other options are those of `check`.

    >>> def make(seed):
    ...     return np.random.default_rng(seed).random((8, 300), dtype=np.float32)
    >>> check_function(lambda x: x.cumsum(1)[:, -1], lambda x: x.sum(1), make, seeds=3).verdict
    'pass'
    """
    check = FunctionCheck(
        candidate,
        reference,
        gradients=gradients,
        quantization=quantization,
        policy=policy,
        exclude=exclude,
        round_wider=round_wider,
        warn=warn,
        threads=threads,
        **limits,
    )
    numbers = seed_numbers(seeds)
    if len(numbers) > 1 and not callable(inputs):
        raise InputError("several seeds need new inputs for each: pass a function, as in inputs=lambda seed: (a, b)")
    tensors: list[TensorResult] = []
    for seed in numbers:
        with seeded(seed):
            given = _make_inputs(inputs, seed) if callable(inputs) else inputs
        _, result = check.run(given, seed)
        tensors += prefixed(result, f"seed {seed}: " if len(numbers) > 1 else "")
    return dataclasses.replace(result, tensors=tuple(tensors))


def seed_numbers(seeds: int | Iterable[int]) -> list[int]:
    """Return the seeds that a count or a list of them stands for."""
    numbers = list(range(seeds) if isinstance(seeds, int | np.integer) else seeds)
    if not numbers:
        raise InputError(f"seeds={seeds!r} runs nothing; give at least 1")
    return numbers


def prefixed(result: Result, prefix: str) -> list[TensorResult]:
    """Return a result's tensors, with the prefix before each name."""
    return [
        dataclasses.replace(each, measures=dataclasses.replace(each.measures, name=prefix + each.name))
        for each in result.tensors
    ]


class FunctionCheck:
    """A candidate, its reference and the options of `check_function`, ready to be run on any inputs."""

    def __init__(
        self,
        candidate: Callable[..., Any],
        reference: Callable[..., Any],
        *,
        gradients: bool = False,
        quantization: Quantization | None = None,
        policy: str = "default",
        exclude: str | Iterable[str] = (),
        round_wider: bool = False,
        warn: Limits | None = None,
        threads: int | None = None,
        **limits: float,
    ) -> None:
        if "sizes" in limits:
            raise InputError("sizes= is an option of steelyard.testing.assert_parity, which finds the failing shape")
        self._policy = Policy.of(policy, limits, warn)
        if not (callable(candidate) and callable(reference)):
            raise InputError(
                "the candidate and the reference must be functions; to judge tensors, pass baseline= and golden="
            )
        if not isinstance(quantization, Quantization | None):
            raise InputError(
                'quantization= takes a scheme, such as steelyard.parity.Quantization("int8", scales="row")'
            )
        if quantization and gradients:
            raise InputError(
                "a scheme does not say how gradients are quantised; leave gradients= out, and judge each product of "
                "the backward pass as a function of its own"
            )
        self._candidate, self._reference, self._wide_reference = candidate, reference, _in_float64(reference)
        self._gradients, self._quantization, self._threads = gradients, quantization, threads
        self._exclude = [exclude] if isinstance(exclude, str) else list(exclude)
        self._round_wider = round_wider or quantization is not None  # no quantised result is as accurate as its dtype

    def run(self, inputs: Any, seed: int, **of_candidate: Any) -> tuple[Sides, Result]:
        """Return each side's tensors on these inputs, and the verdict. Keywords go to the candidate's runner."""
        given = (inputs, seed, DEFAULT_NAME if self._gradients else "")
        runners = {
            "candidate": FunctionRunner(self._candidate, *given, **of_candidate),
            "baseline": FunctionRunner(self._reference, *given, context=full_precision),
            "golden": FunctionRunner(self._wide_reference, *given, wide=True, context=_making_the_golden),
        }
        sides = run_sides(runners, self._gradients)
        if self._quantization:
            product = Product(runners["golden"], self._quantization)
            return judge_product(sides, product, self._quantization, self._policy, self.judge)
        in_float64 = functools.cache(functools.partial(self._errors_in_float64, runners))
        return sides, self.judge(sides, self._policy, error_in_float64=lambda name: in_float64().get(name))

    def judge(self, sides: Sides, policy: Policy, **options: Any) -> Result:
        """Return the verdict on tensors that `run` gave. Keywords go to `check_named`."""
        names = {name for side in sides.values() for name in side}
        exclude = _resolve_exclusions(self._exclude, names, (self._candidate, self._reference))
        return check_named(sides, policy, exclude, self._threads, round_wider=self._round_wider, **options)

    def _errors_in_float64(self, runners: Mapping[str, FunctionRunner]) -> dict[str, float]:
        """Return the RMS error of each tensor that the candidate gives in float64, when it gets float64 inputs."""
        try:
            candidate = dataclasses.replace(runners["candidate"], function=_in_float64(self._candidate), wide=True)
            sides = run_sides({**runners, "candidate": candidate}, self._gradients)
            pairs = {
                name: [as_tensor(sides[side][name], name) for side in ("candidate", "golden")]
                for name, leaf in sides["candidate"].items()
                if "float64" in str(getattr(leaf, "dtype", ""))
            }
            return {name: rms(ours - golden) for name, (ours, golden) in pairs.items()}
        except Exception:  # many kernels take one dtype only, and this run just serves a hint
            return {}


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


def _make_inputs(maker: Callable[..., Any], seed: int) -> Any:
    """Call the maker of inputs. A parameter with a default, as in `lambda size=64:`, gets the seed only if so named."""
    parameters = parameters_of(maker)
    if "seed" in parameters and parameters["seed"].kind != inspect.Parameter.POSITIONAL_ONLY:
        return maker(seed=seed)
    takes_one = any(each.default is each.empty and each.kind != each.VAR_KEYWORD for each in parameters.values())
    return maker(seed) if takes_one else maker()


def _resolve_exclusions(
    patterns: Sequence[str], names: Collection[str], functions: Sequence[Callable[..., Any]]
) -> list[str]:
    """Return the patterns of `exclude`, with the written inputs and buffers that they mean under their full names."""
    signatures = [list(parameters_of(getattr(function, "forward", function))) for function in functions]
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
