"""Finding the module at fault: each is replayed on the golden run's inputs, so that its error is its own."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from steelyard.errors import InputError
from steelyard.parity.models.arguments import cast
from steelyard.parity.models.capture import Call, HookedModel, outputs_of, record
from steelyard.parity.models.confirming import OwnRun
from steelyard.parity.models.results import Layer, LayersResult
from steelyard.parity.models.spool import TensorSpool
from steelyard.parity.models.verdicts import OTHER_FUNCTION, Trial, judge_call, measure_call, relative_error
from steelyard.parity.policies import Policy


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
        judge.confirm(inputs)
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
    golden_calls: dict[str, Call] = dataclasses.field(default_factory=dict)
    layers: dict[str, Layer] = dataclasses.field(default_factory=dict)
    trials: dict[str, Trial] = dataclasses.field(default_factory=dict)

    def after(self, call: Call, output: Any) -> None:
        """Judge a call of the golden model that has just ended."""
        self.golden_calls[call.name], outputs = call, outputs_of(output)
        for suffix, array in outputs.items():
            if self.keep_golden:
                self.spools["golden"].add(call.name + suffix, array)
        own = self.calls["candidate"].get(call.name)
        layer = Layer(call.name, call.path, type((own or call).module).__name__, not call.children)
        if absent := [role for role, calls in self.calls.items() if call.name not in calls]:
            self.layers[call.name] = dataclasses.replace(layer, note=f"not called in the {' or the '.join(absent)}")
            return
        stored = {role: {key: self.spools[role].get(call.name + key) for key in outputs} for role in self.calls}
        so_far = measure_call(call, {**stored, "golden": outputs}, self.policy)
        ours, theirs = (relative_error(so_far, side) for side in ("candidate", "baseline"))
        self.layers[call.name] = dataclasses.replace(layer, accumulated=ours, baseline_accumulated=theirs)
        self.trials[call.name] = self._replay(call)

    def _replay(self, call: Call) -> Trial:
        own, candidate = self.calls["candidate"][call.name], self.models["candidate"]
        rounded = cast(call.arguments, lambda place: own.dtypes.get(place, candidate.dtype))
        try:
            outputs = {role: self.models[role].replay(calls[call.name], rounded) for role, calls in self.calls.items()}
            outputs["golden"] = self.models["golden"].replay(call, rounded)
        except Exception as error:  # the two sides' modules may take different arguments
            if call.parent is None:
                raise
            return Trial(note=f"cannot be replayed on the golden's inputs: {error!r:.200}")
        return judge_call(call, outputs, self.policy)

    def confirm(self, inputs: Any) -> None:
        """Settle the doubtful calls on the candidate's own run, and excuse those that it has rearranged."""
        own_run = OwnRun(self.models, {**self.calls, "golden": self.golden_calls}, self.policy)
        self.trials |= own_run.settle(self.trials, inputs)
        for name, trial in self.trials.items():
            if trial.verdict == "pass":
                self._excuse_rearranged(self.golden_calls[name])

    def _excuse_rearranged(self, parent: Call) -> None:
        """Withdraw the fails of the children of a call that passed, if the candidate divides its work differently.

        Folding a batch norm into a convolution, for example, changes what both of them return.
        """

        def working(call: Call) -> set[str]:
            return {child.name for child in call.children if type(child.module).__name__ != "Identity"}

        if working(parent) == working(self.calls["candidate"][parent.name]):
            return
        for child in parent.children:
            trial = self.trials.get(child.name, Trial())
            if trial.verdict == "fail" and ((error := trial.error("candidate")) is None or error > OTHER_FUNCTION):
                note = f"does another job in the candidate; {parent.name}, which is rearranged, passes"
                self.trials[child.name] = Trial(note=note)

    def _with_verdict(self, layer: Layer) -> Layer:
        if (trial := self.trials.get(layer.name)) is None:
            return layer
        ours, theirs = trial.error("candidate"), trial.error("baseline")
        return dataclasses.replace(layer, verdict=trial.verdict, added=ours, baseline_added=theirs, note=trial.note)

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
        layers = [
            each for name, layer in self.layers.items() for each in (*before.get(name, ()), self._with_verdict(layer))
        ]
        if unjudged := sum(layer.verdict is None for layer in layers):
            warnings = [*warnings, f"{unjudged:,} calls were judged only as part of the modules around them"]
        tensors = tuple(tensor for trial in self.trials.values() for tensor in trial.tensors)
        if not tensors:
            raise InputError("no module returned a tensor, so there is nothing to judge; have the model return one")
        return LayersResult(tensors, self.policy, tuple(warnings), tuple(layers), "baseline" in self.models)
