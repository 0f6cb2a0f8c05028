"""A criterion of a verdict, and the arithmetic that several policies' criteria share."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

from steelyard.parity.measures import Errors

Limits: TypeAlias = Mapping[str, float]

_STANDARD_ERRORS = 6


@dataclass(frozen=True)
class Criterion:
    """A value against its limit. It is named as the keyword that overrides the limit."""

    name: str
    candidate: float
    baseline: float | None
    """The same measure of the baseline, before any floor."""
    value: float
    """What the limit bounds: most often the ratio of the two measures."""
    limit: float
    warns: bool = False

    @property
    def passes(self) -> bool:
        """A value equal to its limit passes, even if the last bits of a ratio say otherwise. NaN does not."""
        return self.value <= self.limit * (1 + 1e-12)

    def __str__(self) -> str:
        return f"{self.name} is {self.value:.4g} (limit {self.limit:.4g})"


def ratio(name: str, candidate: float, baseline: float, floor: float, limit: float) -> Criterion:
    """Return the candidate's measure over the larger of the baseline's and the floor."""
    return Criterion(name, candidate, baseline, quotient(candidate, max(baseline, floor)), limit)


def quotient(measure: float, reference: float) -> float:
    """Return one measure over another. No error over none is 0, and any other over none is infinite."""
    if reference:
        return measure / reference
    return math.inf if measure else 0.0


def unexplained_bias(ours: Errors, theirs: Errors, allowance: float = 0.0) -> float:
    """Return the candidate's bias, in units, beyond the baseline's own, beyond chance and beyond an allowance."""
    chance = _STANDARD_ERRORS * ours.bias_error + allowance
    return max(abs(ours.bias_units) - abs(theirs.bias_units) - chance, 0)
