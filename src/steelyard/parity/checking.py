"""Judging tensors: match them by name, measure each, and apply a policy."""

from __future__ import annotations

import dataclasses
import fnmatch
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from steelyard.arrays.device import on_device
from steelyard.arrays.frameworks import plain_tensor
from steelyard.errors import InputError, option
from steelyard.parity.judging import judge_tensor
from steelyard.parity.measures import Measures
from steelyard.parity.measuring.tensor import measure_tensor
from steelyard.parity.policies import Policy
from steelyard.parity.policies.criteria import Limits
from steelyard.parity.results import Result, TensorResult
from steelyard.parity.stepwise import explain_stepwise
from steelyard.parity.tensors import Sides, as_tensor, named
from steelyard.parity.wider import is_wider, judge_wider
from steelyard.render.layouts.parity import PARITY_FORMAT

_AS_TENSORS = (
    "the layers' outputs were judged as plain tensors, without the wider limits of modules that call others; "
    "for those and a culprit, call layers again with this policy"
)
_WITHOUT_SCHEME = (
    "the quantised products were judged by their measures alone, against one convention and with no search for known "
    "faults; for the rest, call check_function again with this policy"
)
_NO_GOLDEN = (
    "there is no golden. Make one by running the reference on the same inputs cast to float64 (float32 serves a "
    "16-bit candidate), and pass it as {}; steelyard.parity.check_function does this for you. "
    "Or give a baseline and explicit tolerances, atol and rtol"
)


def check(
    candidate: Any,
    *,
    baseline: Any = None,
    golden: Any = None,
    policy: str = "default",
    exclude: str | Iterable[str] = (),
    round_wider: bool = False,
    warn: Limits | None = None,
    threads: int | None = None,
    **limits: float,
) -> Result:
    """Judge whether the candidate is about as close to the golden as the baseline is.

    The `baseline` is a trusted run at the candidate's precision, and the `golden` a run on the same inputs at a higher
    one. Each is an array of any framework, or any nesting of them. Every tensor is judged, whatever became of others.

    `policy` is `default`, `quantized`, `classic`, `L0`, `L1` or `L2`. Further keywords override its limits, and `warn`
    gives lower ones that only warn. `atol` or `rtol` choose explicit tolerances, against the golden or the baseline.
    `exclude` leaves tensors out by name or by a pattern such as `cache*`. `threads` never changes the result.
    A candidate whose dtype is wider than the baseline's must be accurate in its own dtype, unless `round_wider` has it
    rounded to the baseline's first.

    >>> import numpy as np
    >>> golden = np.linspace(1, 2, 100)
    >>> half = golden.astype(np.float16)
    >>> check(half, baseline=half, golden=golden).verdict, check(half * 1.01, baseline=half, golden=golden).verdict
    ('pass', 'fail')
    """
    if candidate is None:
        raise InputError("the candidate is None; pass the tensors to judge")
    if "quantization" in limits:
        raise InputError(
            "a scheme's baseline is built from the inputs; call check_function(lambda x, w: candidate, reference, "
            "(x, w), quantization=...)"
        )
    given = {"candidate": candidate, "baseline": baseline, "golden": golden}
    sides = {word: named(value) for word, value in given.items() if value is not None}
    return check_named(sides, Policy.of(policy, limits, warn), exclude, threads, round_wider=round_wider)


def check_named(
    sides: Sides,
    policy: Policy,
    exclude: str | Iterable[str] = (),
    threads: int | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
    *,
    round_wider: bool = False,
    error_in_float64: Callable[[str], float | None] = lambda name: None,
) -> Result:
    """Judge tensors that already have names. Only one is loaded at a time.

    `error_in_float64` gives a tensor's RMS error when the candidate runs on float64 inputs, if it can.
    """
    if "golden" not in sides and (policy.name != "tolerance" or "baseline" not in sides):
        raise InputError(_NO_GOLDEN.format(option("golden")))
    names = list(dict.fromkeys(name for tensors in sides.values() for name in tensors))
    patterns = [exclude] if isinstance(exclude, str) else list(exclude)
    kept = [name for name in names if not any(matches(name, pattern) for pattern in patterns)]
    if names and not kept:
        raise InputError(f"every tensor is excluded, so there is nothing to judge; narrow {', '.join(patterns)}")
    unused = [pattern for pattern in patterns if not any(matches(name, pattern) for name in names)]
    tensors: list[TensorResult] = []
    for name in kept:
        judged = _judge_named(name, sides, policy, threads, round_wider)
        tensors.append(explain_stepwise(judged, functools.partial(error_in_float64, name)))
        progress(len(tensors), len(kept))
    warnings = (f"no tensor is named {pattern!r}, so it excludes nothing" for pattern in unused)
    return Result(tuple(tensors), policy, tuple(warnings))


def matches(name: str, pattern: str) -> bool:
    """Return whether a pattern of `exclude` names this tensor, or a container that holds it."""
    literal = pattern.replace("[", "[[]")  # brackets are part of a path, not a set of characters
    return any(fnmatch.fnmatchcase(name, literal + rest) for rest in ("", ".*", "/*", "[[]*"))


def _judge_named(name: str, sides: Sides, policy: Policy, threads: int | None, round_wider: bool) -> TensorResult:
    def judge_leaves(leaves: Mapping[str, Any]) -> TensorResult:
        return judge_tensor(_measure(name, leaves, policy, threads), policy)

    if absent := [word for word, tensors in sides.items() if name not in tensors]:
        advice = "give it the same name on every side, or exclude it"
        return judge_tensor(Measures(name, mismatch=f"missing from the {' and the '.join(absent)}; {advice}"), policy)
    leaves = {word: tensors[name] for word, tensors in sides.items()}
    if is_wider(leaves["candidate"], leaves.get("baseline")):
        return judge_wider(leaves, judge_leaves, round_wider, by_tolerance=bool(policy.tolerances))
    return judge_leaves(leaves)


def _measure(name: str, leaves: Mapping[str, Any], policy: Policy, threads: int | None) -> Measures:
    if not policy.tolerances and all(map(on_device, leaves.values())):
        from steelyard.parity.measuring.device import measure_on_device

        leaves = {word: plain_tensor(leaf) for word, leaf in leaves.items()}
        if (found := measure_on_device(name, leaves)) is not None:
            return found
    arrays = {word: as_tensor(leaf, f"{name} of the {word}") for word, leaf in leaves.items()}
    baseline = arrays.get("baseline")
    golden = arrays["golden" if "golden" in arrays else "baseline"]
    found = measure_tensor(name, arrays["candidate"], baseline, golden, tolerances=policy.tolerances, threads=threads)
    return found if "golden" in arrays else dataclasses.replace(found, has_golden=False)


def judge(
    stored: Result | Mapping[str, Any], *, policy: str = "default", warn: Limits | None = None, **limits: float
) -> Result:
    """Judge a result, or its JSON, again under another policy or other limits. The tensors are not needed."""
    chosen = Policy.of(policy, limits, warn)
    try:
        measures = [tensor.measures for tensor in stored.tensors] if isinstance(stored, Result) else _restore(stored)
        if chosen.name != "tolerance" and not all(each.has_golden for each in measures):
            raise InputError(_NO_GOLDEN.format(option("golden")))
        fields = stored.to_json() if isinstance(stored, Result) else stored
        lost = {"layers": _AS_TENSORS, "quantization": _WITHOUT_SCHEME}
        warnings = tuple(warning for field, warning in lost.items() if field in fields)
        return Result(tuple(explain_stepwise(judge_tensor(each, chosen)) for each in measures), chosen, warnings)
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"this parity result is damaged ({error!r}); check the tensors again") from error


def _restore(stored: Mapping[str, Any]) -> list[Measures]:
    if not isinstance(stored, Mapping) or stored.get("kind") != "parity":
        raise InputError("this is not a parity result; store one with `steelyard parity --json` or `result.to_json()`")
    if (found := stored.get("format")) not in range(1, PARITY_FORMAT + 1):
        raise InputError(
            f"this parity result has format {found!r}, and this Steelyard reads up to {PARITY_FORMAT}; upgrade it"
        )
    return [Measures.from_json(tensor) for tensor in stored["tensors"]]
