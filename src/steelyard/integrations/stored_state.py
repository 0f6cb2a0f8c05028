"""The stored form of a `Validation`'s state, and the reading of earlier formats."""

from __future__ import annotations

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from steelyard.errors import InputError

FORMAT = 2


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
    training = {"unshared_of": None, "complete": True, "steps": 0, "deferred": [], "metrics": None}
    return {"stopper": state["stopper"], "training": {**training, "mean": {"own": ["0", 0], "shared": shared}}}
