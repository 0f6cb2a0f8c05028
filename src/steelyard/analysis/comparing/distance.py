"""The verdict on how far two models' outputs are apart: a bound on the KL divergence, or the margin `rounding`."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from steelyard.analysis.comparing.margins import ROUNDING, Limit, spell_distance_margin
from steelyard.analysis.comparing.noninferiority import Judgement, judge
from steelyard.analysis.comparing.outputs import Outputs
from steelyard.analysis.comparing.results import Comparison, Difference
from steelyard.analysis.comparing.rounding import MOST_TIMES, judge_rounding
from steelyard.analysis.comparing.sampling import Sample, caution_at
from steelyard.analysis.comparing.units import Units
from steelyard.errors import InputError, option
from steelyard.metrics.evidence import Estimate
from steelyard.metrics.sample_size import effective_count


def judge_distance(comparison: Comparison, limit: Limit, why_no_floor: str | None = None) -> Comparison:
    """Return the comparison with the distance of its outputs as one more number, judged against this margin.

    For the margin `rounding`, the comparison holds its `floor`, unless there is a reason why it has none.
    """
    outputs, level = comparison.outputs, comparison.confidence
    if outputs is None or outputs.units is None or (outputs.kl_divergence is None and limit != ROUNDING):
        raise InputError(
            f"{spell_distance_margin(limit)} needs both models' scores for the same "
            "classes or tokens, which these outputs lack; give a margin for a metric instead"
        )
    units = outputs.units
    estimate = units.estimate(level)
    if limit == ROUNDING:
        margin = MOST_TIMES * comparison.floor.mean if comparison.floor else math.nan
    else:
        margin = float(limit)
    if not (outputs.largest_difference or units.mean):  # The first is only of the tokens that both models have.
        judgement = Judgement("pass", "the outputs are identical")
    elif not math.isfinite(units.mean):
        judgement = Judgement("fail", "it is infinite, as b rules out what a does not, or gives NaN")
    elif limit != ROUNDING:
        judgement = _judge_bound(units, estimate, margin, level)
    elif comparison.floor is None:
        judgement = Judgement("inconclusive", f"there is no floor, since {why_no_floor}; give a number as the margin")
    else:
        judgement = judge_rounding(units, comparison.floor, level)
    verdict, reason, needed = _qualified(judgement, outputs, units, limit)
    difference = Difference(
        0.0,
        units.mean,
        units.mean,
        estimate.interval,
        math.nan,
        estimate.method,
        False,
        margin,
        verdict,
        reason,
        needed,
    )
    return replace(comparison, metrics={**comparison.metrics, outputs.distance_name: difference})


def fail_distance(comparison: Comparison, name: str, limit: Limit) -> Comparison:
    """Return the comparison with a candidate that has no scores, in which the distance with this name fails."""
    nothing, margin = (math.nan, math.nan), None if limit == ROUNDING else float(limit)
    difference = Difference(
        0.0, math.nan, math.nan, nothing, math.nan, "none", False, margin, "fail", comparison.failure
    )
    return replace(comparison, metrics={**comparison.metrics, name: difference})


def _judge_bound(units: Units, estimate: Estimate, margin: float, level: float) -> Judgement:
    """Judge the KL divergence as any other mean that has no upper bound."""
    cluster = units.cluster if units.name == "example" else None  # As for perplexity, a few documents may suffice.
    sample = Sample(
        bounds=(0.0, math.inf),
        values=float(units.positions.sum()),
        units=effective_count(units.positions if cluster is None else np.bincount(cluster, units.positions)),
        unit_name=f"{units.name}s" if cluster is None else "clusters",
        clustered=cluster is not None,
        rare_class_loss=0.0,
        tail=None,
        continuous=True,
        caution=caution_at(level),
    )
    return judge(estimate, units.mean, margin, sample, greater_is_better=False, examples=len(units.ids), same=None)


def _qualified(judgement: Judgement, outputs: Outputs, units: Units, limit: Limit) -> Judgement:
    """Withhold a pass from a lower bound, unless it is against a floor that is one too.

    Also say what would settle the verdict on a text that is cut into windows.
    """
    verdict, reason, needed = judgement
    if outputs.lower_bound and limit == ROUNDING:
        reason += "; both are lower bounds, from as many of the likeliest tokens"
    elif outputs.lower_bound and verdict != "fail":
        reason = (
            f"its lower bound of {units.mean:.3g}, from b's likeliest tokens alone, can fail a candidate but never "
            "pass one; for a pass, give a margin for a metric, or verify the weights themselves"
        )
        return Judgement("inconclusive", reason)
    if units.name == "example":
        return Judgement(verdict, reason, needed)
    if verdict == "inconclusive" and len(units.ids) == 1:
        reason += f"; give a longer text, or a smaller {option('max_length')}"
    elif needed:
        reason += f"; about {needed:,} {units.name}s would settle it"
    return Judgement(verdict, reason)
