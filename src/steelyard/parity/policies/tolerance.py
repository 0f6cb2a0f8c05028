"""The `tolerance` policy, which the user chooses by giving `atol` or `rtol`."""

from __future__ import annotations

import math

from steelyard.errors import InputError
from steelyard.parity.formats import FloatFormat
from steelyard.parity.measures import Errors, Measures
from steelyard.parity.policies.criteria import Criterion, Limits


def limits(_: FloatFormat) -> dict[str, float]:
    """Return the limits that hold where the user gives none."""
    return {"atol": 0.0, "rtol": 0.0, "outside_share": 0.0}


def criteria(measures: Measures, ours: Errors, theirs: Errors, limits: Limits) -> list[Criterion]:
    """Return the share of elements for which abs(x - g) > atol + rtol abs(g)."""
    asked = (limits["atol"], limits["rtol"])
    if asked not in measures.tolerances:
        raise InputError(
            f"{measures.name} was not measured at atol={asked[0]:g}, rtol={asked[1]:g}, and a count of elements "
            "outside a tolerance cannot be had from stored measures; check the tensors again with these tolerances"
        )
    count = measures.outside[measures.tolerances.index(asked)]
    return [Criterion("outside_share", count, None, count / math.prod(measures.shape), limits["outside_share"])]
