"""A criterion of a verdict, and the criteria of Ascend's policies and of explicit tolerances."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

from steelyard.errors import InputError
from steelyard.parity.measures import Errors, Measures

Limits: TypeAlias = Mapping[str, float]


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
    reference = max(baseline, floor)
    value = candidate / reference if reference else math.inf if candidate else 0.0
    return Criterion(name, candidate, baseline, value, limit)


def classic(_: Measures, ours: Errors, theirs: Errors, limits: Limits) -> list[Criterion]:
    """Return the criteria of Ascend's double benchmark: three ratios over all elements, and the errors' balance."""
    pairs = ((ours.max_relative, theirs.max_relative), (ours.mean_relative, theirs.mean_relative))
    return _ascend((*pairs, (ours.rmse, theirs.rmse)), ours, theirs, limits)


def level(_: Measures, ours: Errors, theirs: Errors, limits: Limits) -> list[Criterion]:
    """Return the ratios of `classic` without the small values, whose errors are counted instead."""
    pairs = (
        (ours.large_max_relative, theirs.large_max_relative),
        (ours.large_mean_relative, theirs.large_mean_relative),
        (ours.large_rmse, theirs.large_rmse),
    )
    small = ratio("small_value_ratio", ours.small_wrong, theirs.small_wrong, 1, limits["small_value_ratio"])
    return [*_ascend(pairs, ours, theirs, limits), small]


def _ascend(pairs: tuple[tuple[float, float], ...], ours: Errors, theirs: Errors, limits: Limits) -> list[Criterion]:
    names = ("max_re_ratio", "avg_re_ratio", "root_mean_squared_ratio")
    found = [ratio(name, *pair, limits["floor"], limits[name]) for name, pair in zip(names, pairs, strict=True)]
    return [
        *found,
        Criterion("error_balance", ours.balance, theirs.balance, abs(ours.balance), limits["error_balance"]),
    ]


def tolerance(measures: Measures, ours: Errors, _: Errors, limits: Limits) -> list[Criterion]:
    """Return the share of elements for which abs(x - g) > atol + rtol abs(g)."""
    asked = (limits["atol"], limits["rtol"])
    if asked not in measures.tolerances:
        raise InputError(
            f"{measures.name} was not measured at atol={asked[0]:g}, rtol={asked[1]:g}, and a count of elements "
            "outside a tolerance cannot be had from stored measures; check the tensors again with these tolerances"
        )
    count = measures.outside[measures.tolerances.index(asked)]
    return [Criterion("outside_share", count, None, count / math.prod(measures.shape), limits["outside_share"])]
