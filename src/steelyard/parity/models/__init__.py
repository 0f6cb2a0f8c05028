"""Whole torch models. torch is loaded only when one of these is called."""

from __future__ import annotations

import os
from typing import Any

from steelyard.errors import require
from steelyard.parity.models.results import LayersResult
from steelyard.parity.policies import Policy
from steelyard.parity.policies.criteria import Limits


def layers(
    candidate: Any,
    *,
    baseline: Any = None,
    golden: Any,
    inputs: Any,
    policy: str = "default",
    warn: Limits | None = None,
    dump: str | os.PathLike[str] | None = None,
    **limits: float,
) -> LayersResult:
    """Judge three torch modules call by call, and name the first innermost module at fault as `culprit`.

    Error grows with depth, so the first large error is not the cause. Each module is therefore replayed on the inputs
    that it had in the golden run, rounded to the candidate's dtype, against a golden computed anew from those.
    A module is named only if it also fails on the inputs that it had in the candidate's own run.
    Without a baseline of the candidate's precision there is no culprit, and `ranking` orders the modules instead.

    `inputs` is a tuple, a dict of keywords or one tensor; floats are cast to each model's dtype. The models run in
    evaluation mode, and are left as they were. Outputs wait on disk, in the folder for temporary files. `dump` names a
    folder to keep them in, as `candidate.safetensors` and so on. The other options are those of `check`.
    """
    require("torch", "text")
    from steelyard.parity.models.replay import judge_layers

    others = {} if baseline is None else {"baseline": baseline}
    return judge_layers(
        {"candidate": candidate, **others, "golden": golden}, inputs, Policy.of(policy, limits, warn), dump
    )


def dump_layers(model: Any, inputs: Any, path: str | os.PathLike[str]) -> None:
    """Write every module's output to one safetensors file, in call order, for `steelyard parity` to judge elsewhere.

    A tensor is named by its module's path, with `#2` on a second call, and `[0]` or `:logits` within a nested output.
    """
    require("torch", "text")
    from steelyard.parity.models.capture import dump

    dump(model, inputs, path)
