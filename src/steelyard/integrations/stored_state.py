"""The stored form of a `Validation`'s state, and the reading of earlier formats."""

from __future__ import annotations

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from steelyard.errors import InputError

FORMAT = 2


def with_own_training(first: Mapping[str, Any], own: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the first rank's state with another rank's training values, unless those are left from an earlier save."""
    if "training" in first and _moment(first) == _moment(own):
        return {**first, "training": own["training"]}
    return first


def _moment(state: Mapping[str, Any]) -> list[Any]:
    """Return the parts of a state that are equal on ranks that save at the same step."""
    training = state["training"]
    metrics, mean = training["metrics"] or {}, training["mean"]
    counters = [state["stopper"] and state["stopper"]["now"], training["steps"], metrics.get("rows"), mean["own"][1]]
    return [*counters, [check[1:] for check in training["deferred"]], mean["shared"], metrics.get("shared")]


def in_current_format(state: Any, ranks: int) -> Mapping[str, Any]:
    """Return a state of any format in the current one, for a run on this many ranks."""
    if not isinstance(state, Mapping) or not isinstance(state.get("format"), int) or "stopper" not in state:
        raise InputError("this is not a validation's state; pass what state_dict() returned")
    if state["format"] > FORMAT:
        raise InputError(f"this validation's state has format {state['format']}, not {FORMAT}; upgrade Steelyard")
    if state["format"] == FORMAT:
        return state
    # Format 1 held the sum of each batch's mean over the ranks. Each of those stands for one value a rank.
    total = float(state["epoch_total"])
    shared = [str(Fraction(total) * ranks if math.isfinite(total) else total), state["epoch_batches"] * ranks]
    training: dict[str, Any] = {"unshared_of": None, "complete": True, "steps": 0, "deferred": [], "metrics": None}
    return {"stopper": state["stopper"], "training": {**training, "mean": {"own": ["0", 0], "shared": shared}}}
