"""Checking a doubtful replay against the candidate's own run, so that sound code is not blamed.

A replay on the golden run's inputs misleads in two ways. The models may pass a module the same thing in different
forms, as they do the mask for eager attention and for SDPA. And rounding may flip a discrete choice, as in a mixture
of experts. So each doubtful call is judged again on the inputs that the candidate really gave it.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from steelyard.arrays import Array
from steelyard.parity.frameworks import Arguments, ByKey, by_key, from_keys
from steelyard.parity.models.arguments import carries_rounding
from steelyard.parity.models.capture import Call, HookedModel, outputs_of
from steelyard.parity.models.choices import Choice, Choices, are_near_ties
from steelyard.parity.models.verdicts import OTHER_FUNCTION, Trial, judge_call
from steelyard.parity.policies import Policy

_BEST_FIRST = ("pass", "inconclusive", "fail")
_MISLED = 8  # times the baseline's least error in any trial
_NEGLIGIBLE = 1e-5


@dataclass(frozen=True)
class OwnRun:
    """The models, and the calls that each made, by its role."""

    models: Mapping[str, HookedModel]
    calls: Mapping[str, Mapping[str, Call]]
    policy: Policy

    def settle(self, replays: Mapping[str, Trial], inputs: Any) -> dict[str, Trial]:
        """Return the final trial of each call whose replay is in doubt."""
        doubtful = {name for name, trial in replays.items() if self._in_doubt(name, trial)}
        if not doubtful:
            return {}
        others = [role for role in self.models if role != "candidate"]
        unlike = {role: self._unlike_arguments(role, doubtful, inputs) for role in others}
        settled = {}

        def after(call: Call, output: Any) -> None:
            if call.name in doubtful:
                theirs = {role: unlike[role].get(call.name, {}) for role in others}
                settled[call.name] = self._settled(call, outputs_of(output), theirs, replays[call.name])

        self.models["candidate"].run(inputs, after, keep_arguments=True)
        return settled

    def _in_doubt(self, name: str, trial: Trial) -> bool:
        """Return whether a replay did not pass for a reason to be checked, or its baseline may have been misled."""
        baseline, golden = (self.calls.get(role, self.calls["golden"])[name] for role in ("baseline", "golden"))
        if trial.verdict == "fail" or baseline.forms != golden.forms or (trial.error("baseline") or 0) > OTHER_FUNCTION:
            return True
        return trial.verdict != "pass" and any(self._unlike_keys(role, name) for role in self.calls)

    def _unlike_keys(self, role: str, name: str) -> list[Any]:
        """Return the arguments of a call that the candidate does not pass in the same form as this model."""
        ours, theirs = self.calls["candidate"][name].forms, self.calls[role][name].forms
        return [key for key in {**theirs, **ours} if ours.get(key) != theirs.get(key)]

    def _unlike_arguments(self, role: str, names: Collection[str], inputs: Any) -> dict[str, ByKey]:
        """Run a model again, for its own values of those arguments."""
        wanted = {name: keys for name in names if (keys := self._unlike_keys(role, name))}
        found: dict[str, ByKey] = {}

        def keep(call: Call, _: Any) -> None:
            if call.name in wanted and call.arguments:
                found[call.name] = {
                    key: each for key, each in by_key(call.arguments).items() if key in wanted[call.name]
                }

        if wanted:
            self.models[role].run(inputs, keep, keep_arguments=True)
        return found

    def _settled(self, call: Call, output: dict[str, Array], unlike: Mapping[str, ByKey], replay: Trial) -> Trial:
        """Return the best of the replay and of trials on the candidate's inputs, as they are and in other forms."""
        assert call.arguments is not None
        ours = by_key(call.arguments)
        trial_on = functools.partial(self._trial, call, output, self._choices(call, call.arguments))
        trials = [replay]
        # None may stand for something, as it does for SDPA's causal mask, which another module would take for nothing.
        if not any(
            ours.get(key) is None and each is not None for theirs in unlike.values() for key, each in theirs.items()
        ):
            trials.append(trial_on(dict.fromkeys(unlike, call.arguments)))
        keys = {key for role in unlike for key in self._unlike_keys(role, call.name)}
        differing = [*(ours.get(key) for key in keys), *(each.get(key) for each in unlike.values() for key in keys)]
        comparable = not carries_rounding(differing)
        if keys and comparable:
            in_own_forms = {
                role: from_keys({key: {**ours, **theirs}[key] for key in self.calls[role][call.name].forms})
                for role, theirs in unlike.items()
            }
            trials.append(trial_on(in_own_forms))
        best = _best(trials)
        if best.verdict == "fail" and not comparable:
            return Trial(note="its inputs have another form in the candidate, so it cannot be judged alone")
        return best

    def _choices(self, call: Call, arguments: Arguments) -> list[Choice]:
        """Return the choices that the candidate makes in a call, or none if they cannot be watched."""
        with contextlib.suppress(Exception), Choices() as choices:
            self.models["candidate"].replay(call, arguments)
            return list(choices.made)
        return []

    def _trial(
        self, call: Call, output: dict[str, Array], choices: Sequence[Choice], arguments: Mapping[str, Arguments]
    ) -> Trial:
        """Judge the candidate's own output against the other models' modules, which take its choices."""
        outputs = {"candidate": output}

        def replay(role: str, follow: Sequence[Choice]) -> Choices:
            following = Choices(follow)
            # torch leaves some fused paths while it is being watched, so it is watched only if it must be.
            with following if follow else contextlib.nullcontext():
                outputs[role] = self.models[role].replay(self.calls[role][call.name], arguments[role])
            return following

        try:
            golden = replay("golden", choices)
            baseline = replay("baseline", list(golden.taken.values())) if "baseline" in arguments else None
        except Exception:  # a module that cannot take these arguments shows nothing
            return Trial()
        if not are_near_ties(golden, baseline):
            return self._trial(call, output, (), arguments)
        return judge_call(self.calls["golden"][call.name], outputs, self.policy)


def _best(trials: Sequence[Trial]) -> Trial:
    """Return the trial that is kindest to the candidate, of those in which the baseline was not misled."""
    judged = [(trial.error("baseline") or 0, trial) for trial in trials if trial.verdict]
    if not judged:
        return trials[0]
    limit = max(_MISLED * min(error for error, _ in judged), _NEGLIGIBLE)

    def rank(trial: Trial) -> tuple[int, float]:
        error = trial.error("candidate")
        return _BEST_FIRST.index(str(trial.verdict)), math.inf if error is None else error

    return min((trial for error, trial in judged if error <= limit), key=rank)
