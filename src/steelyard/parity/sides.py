"""Running the candidate, the baseline and the golden, and gathering the tensors of theirs that are to be judged."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from steelyard.errors import InputError
from steelyard.parity.calling import ForwardResult, FunctionRunner, parameter_gradients
from steelyard.parity.frameworks import is_inexact
from steelyard.parity.tensors import as_tensor

AFTER_THE_CALL = " after the call"


def run_sides(runners: dict[str, FunctionRunner], gradients: bool) -> dict[str, dict[str, Any]]:
    """Return each side's tensors by name: its outputs, what either function wrote to, and its gradients."""
    # The reference runs first, so that inputs which no function could take are not held against the candidate.
    trusted = {side: runners[side].forward() for side in ("baseline", "golden")}
    results = {"candidate": runners["candidate"].forward(), **trusted}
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
