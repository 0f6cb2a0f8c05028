"""Finding the module at fault: each is replayed on the golden run's inputs, so that its error is its own."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from steelyard.analysis.verdicts import overall
from steelyard.arrays import Array
from steelyard.errors import InputError
from steelyard.parity.formats import format_of
from steelyard.parity.judging import judge_tensor
from steelyard.parity.measures import Measures
from steelyard.parity.measuring.tensor import measure_tensor
from steelyard.parity.models.capture import Call, HookedModel, cast, outputs_of, record
from steelyard.parity.models.results import Layer, LayersResult
from steelyard.parity.models.spool import TensorSpool
from steelyard.parity.policies import Policy, default
from steelyard.parity.results import TensorResult

_OTHER_FUNCTION = 0.05  # a relative error that no rounding of one module explains
_BEYOND_QUANTISATION = 0.5


def judge_layers(
    modules: Mapping[str, Any], inputs: Any, policy: Policy, dump: str | os.PathLike[str] | None
) -> LayersResult:
    """Run the candidate and the baseline to disk, then the golden, judging each call as it ends."""
    models = {role: HookedModel(module, role) for role, module in modules.items()}
    warnings = []
    if "baseline" in models and (theirs := models["baseline"].precision()) != (ours := models["candidate"].precision()):
        warnings.append(f"the baseline is {theirs} and the candidate {ours}, so the baseline was not used")
        del models["baseline"]
    with contextlib.ExitStack() as stack:
        spools = {role: stack.enter_context(contextlib.closing(TensorSpool())) for role in models}
        for model in models.values():
            stack.enter_context(model.evaluating())
        calls = {role: record(model, inputs, spools[role]) for role, model in models.items() if role != "golden"}
        judge = _LayerJudge(models, calls, spools, policy, keep_golden=dump is not None)
        models["golden"].run(inputs, judge.after, keep_arguments=True)
        for role, spool in spools.items():
            if dump is not None:
                spool.save(Path(dump, f"{role}.safetensors"))
    return judge.result(warnings)


@dataclasses.dataclass
class _LayerJudge:
    models: Mapping[str, HookedModel]
    calls: Mapping[str, Mapping[str, Call]]
    spools: Mapping[str, TensorSpool]
    policy: Policy
    keep_golden: bool
    layers: dict[str, Layer] = dataclasses.field(default_factory=dict)
    tensors: dict[str, list[TensorResult]] = dataclasses.field(default_factory=dict)

    def after(self, call: Call, output: Any) -> None:
        """Judge a call of the golden model that has just ended."""
        outputs = outputs_of(output)
        for suffix, array in outputs.items():
            if self.keep_golden:
                self.spools["golden"].add(call.name + suffix, array)
        own = self.calls["candidate"].get(call.name)
        layer = Layer(call.name, call.path, type((own or call).module).__name__, not call.children)
        if absent := [role for role, calls in self.calls.items() if call.name not in calls]:
            self.layers[call.name] = dataclasses.replace(layer, note=f"not called in the {' or the '.join(absent)}")
            return
        stored = {role: {key: self.spools[role].get(call.name + key) for key in outputs} for role in self.calls}
        so_far = self._measure(call, {**stored, "golden": outputs})
        layer = dataclasses.replace(
            layer, accumulated=_error(so_far, "candidate"), baseline_accumulated=_error(so_far, "baseline")
        )
        self.layers[call.name] = self._replay(call, layer)
        if self.layers[call.name].verdict == "pass":
            self._excuse_rearranged(call)

    def _replay(self, call: Call, layer: Layer) -> Layer:
        own, candidate = self.calls["candidate"][call.name], self.models["candidate"]
        rounded = cast(call.arguments, lambda place: own.dtypes.get(place, candidate.dtype))
        try:
            outputs = {role: self.models[role].replay(calls[call.name], rounded) for role, calls in self.calls.items()}
            outputs["golden"] = self.models["golden"].replay(call, rounded)
        except Exception as error:  # the two sides' modules may take different arguments
            if call.parent is None:
                raise
            return dataclasses.replace(layer, note=f"cannot be replayed on the golden's inputs: {error!r:.200}")
        measures = self._measure(call, outputs)
        if not measures and outputs["golden"] and call.parent is None:
            measures = [Measures(call.name, mismatch="the models' outputs have no tensor in the same place")]
        if not measures:
            return dataclasses.replace(layer, note="no output tensor to compare")
        self.tensors[call.name] = judged = [self._judge(each, composite=bool(call.children)) for each in measures]
        layer = dataclasses.replace(layer, verdict=overall(tensor.verdict for tensor in judged))
        return dataclasses.replace(
            layer, added=_error(measures, "candidate"), baseline_added=_error(measures, "baseline")
        )

    def _measure(self, call: Call, outputs: Mapping[str, Mapping[str, Array | None]]) -> list[Measures]:
        """Measure the outputs that every side has. A fused attention, for one, returns no weights."""
        found = []
        for key, golden in outputs["golden"].items():
            candidate, baseline = outputs["candidate"].get(key), outputs.get("baseline", {}).get(key)
            if candidate is None or golden is None or (baseline is None and "baseline" in outputs):
                continue
            if baseline is not None and format_of(baseline.dtype.name) and candidate.dtype.kind in "fV":
                with np.errstate(over="ignore"):  # a variant may keep an inner value in another dtype
                    candidate = candidate.astype(baseline.dtype, copy=False)
            found.append(
                measure_tensor(call.name + key, candidate, baseline, golden, tolerances=self.policy.tolerances)
            )
        return found

    def _judge(self, measures: Measures, composite: bool) -> TensorResult:
        policy, form = self.policy, format_of(measures.dtype)
        if composite and form and policy.name == "default":
            wider = default.composite_limits(form, measures.live)
            policy = dataclasses.replace(policy, limits={**wider, **policy.limits})
        judged = judge_tensor(measures, policy)
        error = _error([measures], "candidate")
        unsure = not measures.has_baseline and policy.name != "tolerance" and measures.findings.keys() <= {"unequal"}
        if judged.verdict == "fail" and unsure and not measures.mismatch and (error or 0) < _BEYOND_QUANTISATION:
            reason = "past the limits of its dtype; without a baseline, this may be the variant's intended error"
            return dataclasses.replace(judged, verdict="inconclusive", reasons=(reason,))
        return judged

    def _excuse_rearranged(self, parent: Call) -> None:
        """Withdraw the fails of the children of a call that passed, if the candidate divides its work differently.

        Folding a batch norm into a convolution, for example, changes what both of them return.
        """

        def working(call: Call) -> set[str]:
            return {child.name for child in call.children if type(child.module).__name__ != "Identity"}

        if working(parent) == working(self.calls["candidate"][parent.name]):
            return
        for child in parent.children:
            layer = self.layers[child.name]
            if layer.verdict == "fail" and (layer.added is None or layer.added > _OTHER_FUNCTION):
                note = f"does another job in the candidate; {parent.name}, which is rearranged, passes"
                self.layers[child.name] = dataclasses.replace(layer, verdict=None, note=note)
                del self.tensors[child.name]

    def result(self, warnings: list[str]) -> LayersResult:
        """Return the verdicts in call order. A call that only the candidate makes precedes the next common one."""
        before: dict[str, list[Layer]] = {}
        extra: list[Layer] = []
        for name, call in self.calls["candidate"].items():
            if name in self.layers:
                before[name], extra = extra, []
            else:
                kind = type(call.module).__name__
                extra.append(Layer(name, call.path, kind, not call.children, note="only the candidate calls it"))
        layers = [each for name, layer in self.layers.items() for each in (*before.get(name, ()), layer)]
        if unjudged := sum(layer.verdict is None for layer in layers):
            warnings = [*warnings, f"{unjudged:,} calls were judged only as part of the modules around them"]
        tensors = tuple(tensor for judged in self.tensors.values() for tensor in judged)
        if not tensors:
            raise InputError("no module returned a tensor, so there is nothing to judge; have the model return one")
        return LayersResult(tensors, self.policy, tuple(warnings), tuple(layers), "baseline" in self.models)


def _error(measures: Iterable[Measures], side: str) -> float | None:
    """Return the largest RMS error of a side, over the golden's RMS."""
    errors = [
        math.inf
        if ("not_finite" if side == "candidate" else "baseline_not_finite") in each.findings
        else getattr(each, side).rmse / (each.golden_rms or 1)
        for each in measures
        if each.candidate and (side == "candidate" or each.has_baseline)
    ]
    return max(errors, default=None)
