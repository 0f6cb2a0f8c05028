"""The policies of Ascend's operator tests: `classic`, and the precision levels `L0`, `L1` and `L2`."""

from __future__ import annotations

import math
from collections.abc import Sequence

from steelyard.parity.formats import FloatFormat
from steelyard.parity.measures import Errors, Measures
from steelyard.parity.policies.criteria import Criterion, Limits, ratio

_RATIOS = ("max_re_ratio", "avg_re_ratio", "root_mean_squared_ratio")


def classic_limits(form: FloatFormat) -> dict[str, float]:
    """Return the limits of `classic` for a format."""
    return {**_ratio_limits(10, 2, form), "error_balance": form.floor if form.wide else 2 * form.floor}


def level_limits(largest: float, others: float, form: FloatFormat) -> dict[str, float]:
    """Return a level's limits, given that on the ratio of the largest errors and that on the other two ratios."""
    return {**_ratio_limits(largest, others, form), "small_value_ratio": 2.0, "error_balance": math.inf}


def _ratio_limits(largest: float, others: float, form: FloatFormat) -> dict[str, float]:
    return {**dict(zip(_RATIOS, (largest, others, others), strict=True)), "floor": form.floor}


def classic_criteria(_: Measures, ours: Errors, theirs: Errors, limits: Limits) -> list[Criterion]:
    """Return three ratios over all elements, and the errors' balance."""
    measured = [(side.max_relative, side.mean_relative, side.rmse) for side in (ours, theirs)]
    return [*_ratios(measured, limits), _balance(ours, theirs, limits)]


def level_criteria(_: Measures, ours: Errors, theirs: Errors, limits: Limits) -> list[Criterion]:
    """Return the criteria of `classic` with the small values left out of the ratios. Their errors are counted."""
    measured = [(side.large_max_relative, side.large_mean_relative, side.large_rmse) for side in (ours, theirs)]
    small = ratio("small_value_ratio", ours.small_wrong, theirs.small_wrong, 1, limits["small_value_ratio"])
    return [*_ratios(measured, limits), _balance(ours, theirs, limits), small]


def _ratios(measured: Sequence[Sequence[float]], limits: Limits) -> list[Criterion]:
    rows = zip(_RATIOS, *measured, strict=True)
    return [ratio(name, ours, theirs, limits["floor"], limits[name]) for name, ours, theirs in rows]


def _balance(ours: Errors, theirs: Errors, limits: Limits) -> Criterion:
    return Criterion("error_balance", ours.balance, theirs.balance, abs(ours.balance), limits["error_balance"])
