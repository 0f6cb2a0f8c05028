"""The keyword `missing=`: the values that stand for an unknown target."""

from __future__ import annotations

import math
from numbers import Real
from typing import Any

import numpy as np

from steelyard.arrays import Array, widen
from steelyard.errors import InputError


def read_markers(given: Any) -> tuple[Any, ...]:
    """Return the value of `missing=` as a tuple. Any NaN becomes `math.nan` itself, so that equal tuples compare so."""
    markers = () if given is None else given if isinstance(given, list | tuple) else (given,)
    if not all(isinstance(marker, Real | str) and not isinstance(marker, bool) for marker in markers):
        raise InputError(
            f"missing={given!r:.80} is not a value that stands for an unknown target, such as math.nan or -1; "
            "to flag the targets that are known, pass mask="
        )
    return tuple(math.nan if marker != marker else marker for marker in markers)


def is_missing(targets: Array, markers: tuple[Any, ...]) -> Array:
    """Return a flag for each target that is one of the markers. None counts as NaN."""
    targets, found = widen(targets), np.zeros(targets.shape, bool)
    for marker in markers:
        if marker is not math.nan:
            found |= targets == marker
        elif targets.dtype.kind == "O":
            found |= (targets != targets) | np.equal(targets, np.array(None))
        else:
            found |= np.isnan(targets)
    return found
