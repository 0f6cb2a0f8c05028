"""The verdict on one call of a module, from each model's outputs on the same inputs."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from steelyard.analysis.verdicts import Verdict, overall
from steelyard.arrays import Array
from steelyard.parity.formats import format_of
from steelyard.parity.judging import judge_tensor
from steelyard.parity.measures import Measures
from steelyard.parity.measuring.tensor import measure_tensor
from steelyard.parity.models.capture import Call
from steelyard.parity.policies import Policy, default
from steelyard.parity.results import TensorResult

OTHER_FUNCTION = 0.05
"""A relative error that no rounding of one module explains."""
_BEYOND_QUANTISATION = 0.5

Outputs = Mapping[str, Mapping[str, Array | None]]
"""Each model's output tensors."""


@dataclass(frozen=True)
class Trial:
    """The judged outputs of one call, or else a `note` on why there are none."""

    tensors: tuple[TensorResult, ...] = ()
    note: str = ""

    @property
    def verdict(self) -> Verdict | None:
        """The verdict over the outputs, if there are any."""
        return overall(tensor.verdict for tensor in self.tensors)

    def error(self, side: str) -> float | None:
        """Return the largest RMS error of a side, over the golden's RMS."""
        return relative_error((tensor.measures for tensor in self.tensors), side)


def judge_call(call: Call, outputs: Outputs, policy: Policy) -> Trial:
    """Return the verdict on the outputs of a call."""
    measures = measure_call(call, outputs, policy)
    if not measures and outputs["golden"] and call.parent is None:
        measures = [Measures(call.name, mismatch="the models' outputs have no tensor in the same place")]
    if not measures:
        return Trial(note="no output tensor to compare")
    return Trial(tuple(_judge(each, policy, composite=bool(call.children)) for each in measures))


def measure_call(call: Call, outputs: Outputs, policy: Policy) -> list[Measures]:
    """Measure the outputs that every side has. A fused attention, for one, returns no weights."""
    found = []
    for key, golden in outputs["golden"].items():
        candidate, baseline = outputs["candidate"].get(key), outputs.get("baseline", {}).get(key)
        if candidate is None or golden is None or (baseline is None and "baseline" in outputs):
            continue
        if baseline is not None and format_of(baseline.dtype.name) and candidate.dtype.kind in "fV":
            with np.errstate(over="ignore"):  # a variant may keep an inner value in another dtype
                candidate = candidate.astype(baseline.dtype, copy=False)
        candidate, golden = _without_padding(candidate, call), _without_padding(golden, call)
        baseline = None if baseline is None else _without_padding(baseline, call)
        found.append(measure_tensor(call.name + key, candidate, baseline, golden, tolerances=policy.tolerances))
    return found


def _without_padding(output: Array, call: Call) -> Array:
    """Return an output with zeros for the padding on the left.

    Such a token sees no key in a decoder, so it has no right value: SDPA gives zeros, and eager attention an average.
    """
    if call.padding is None or output.ndim != 3 or output.shape[:2] != call.padding.shape or not call.padding.any():
        return output
    output = output.copy()
    output[call.padding] = 0
    return output


def _judge(measures: Measures, policy: Policy, composite: bool) -> TensorResult:
    form = format_of(measures.dtype)
    if composite and form and policy.name == "default":
        wider = default.composite_limits(form, measures.live)
        policy = dataclasses.replace(policy, limits={**wider, **policy.limits})
    judged = judge_tensor(measures, policy)
    error = relative_error([measures], "candidate")
    unsure = not measures.has_baseline and policy.name != "tolerance" and measures.findings.keys() <= {"unequal"}
    if judged.verdict == "fail" and unsure and not measures.mismatch and (error or 0) < _BEYOND_QUANTISATION:
        reason = "past the limits of its dtype; without a baseline, this may be the variant's intended error"
        return dataclasses.replace(judged, verdict="inconclusive", reasons=(reason,))
    return judged


def relative_error(measures: Iterable[Measures], side: str) -> float | None:
    """Return the largest RMS error of a side, over the golden's RMS."""
    errors = [
        math.inf
        if ("not_finite" if side == "candidate" else "baseline_not_finite") in each.findings
        else getattr(each, side).rmse / (each.golden_rms or 1)
        for each in measures
        if each.candidate and (side == "candidate" or each.has_baseline)
    ]
    return max(errors, default=None)
