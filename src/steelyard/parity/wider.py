"""Judging a result whose dtype is wider than the baseline's, such as a float32 loss from bfloat16 inputs."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from steelyard.arrays import is_array
from steelyard.errors import option
from steelyard.parity.formats import format_of
from steelyard.parity.results import TensorResult
from steelyard.parity.tensors import as_tensor


def is_wider(candidate: Any, baseline: Any) -> bool:
    """Return whether both are tensors of real floats, or both of complex ones, and the candidate's have more bits."""
    if not (is_array(candidate) and is_array(baseline)) or str(candidate.dtype) == str(baseline.dtype):
        return False
    ours, theirs = (as_tensor(leaf, "an output").dtype for leaf in (candidate, baseline))
    alike = format_of(ours.name) and format_of(theirs.name) and (ours.kind == "c") == (theirs.kind == "c")
    return bool(alike) and ours.itemsize > theirs.itemsize


def judge_wider(
    leaves: Mapping[str, Any],
    judge: Callable[[Mapping[str, Any]], TensorResult],
    round_wider: bool,
    *,
    by_tolerance: bool,
) -> TensorResult:
    """Return the verdict at the baseline's precision with `round_wider`, and otherwise that which both precisions give.

    A result that is accurate in its own dtype passes at either precision, and one that is wrong in the baseline's
    fails at either. For one between the two, only the user can say which was meant. So it is with explicit
    tolerances, which do not show how accurate a result is.
    """
    candidate, baseline = (as_tensor(leaves[side], f"the {side}") for side in ("candidate", "baseline"))
    ours, theirs = candidate.dtype.name, baseline.dtype.name
    differ = f"the candidate is {ours}, the baseline {theirs}"
    with np.errstate(over="ignore"):
        rounded = judge({**leaves, "candidate": candidate.astype(baseline.dtype)})
    rounded = dataclasses.replace(
        rounded, reasons=(*rounded.reasons, f"rounded from {ours} to the baseline's {theirs}")
    )
    if round_wider:
        return rounded
    own = judge({"candidate": candidate, "golden": leaves["golden"]}) if not by_tolerance else rounded
    if own.verdict == "pass" and not by_tolerance:
        # A single number is a loss or a norm, which are wide on purpose. A larger result may lack its last cast.
        warnings = (f"{differ}; if that is not intended, cast the result",) if candidate.ndim else ()
        return dataclasses.replace(own, reasons=(f"{differ}; judged as {ours}",), warnings=(*own.warnings, *warnings))
    if rounded.verdict != "pass":
        return rounded
    mismatch = f"dtypes differ: {differ}. It passes if it is rounded to {theirs}, with {option('round_wider', True)}"
    if not by_tolerance:
        mismatch += f", but it is not shown to be as accurate as {ours}; to judge that, give a baseline in {ours}"
    return TensorResult(dataclasses.replace(own.measures, mismatch=mismatch), "fail", (mismatch,))
