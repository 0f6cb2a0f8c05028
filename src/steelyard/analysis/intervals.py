"""Confidence intervals: a metric's own, or one made from the bootstrap, or the reason that none would hold its level.

benchmarks/interval_coverage.py measures these rules. Run it after changing any of them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from statistics import NormalDist
from typing import Any, TypeAlias

import numpy as np

from steelyard.analysis.bootstrap import RESAMPLES, Draws, Resampler, draw_scores, example_hashes, percentiles
from steelyard.metrics.confidence import critical_value
from steelyard.metrics.evidence import Interval
from steelyard.metrics.protocol import Metric, Undefined
from steelyard.metrics.sample_size import SampleSize
from steelyard.record.rows import UNIT, Rows

Outcome: TypeAlias = Interval | str  # an interval, or the reason that it is withheld

FEWEST_UNITS = 8  # examples or clusters, by Kish's effective number
_LARGEST_SHARE = 2 / 3  # of the variance, from one example or cluster
_FEW, _HEAVY_KURTOSIS = 4, 50  # a heavy tail whose variance comes, in effect, from fewer units than this
_LARGEST_BIAS = 0.75  # in standard errors
_SKEW_ALLOWANCE = 4 / 3  # a sample understates the skewness of an unbounded tail, most of all when it would miss
# A mean over this many classes is close to normal, so its percentiles follow from the spread of fewer resamples.
_MANY_CLASSES, _RESAMPLES_IF_NORMAL = 200, 200
_ROUNDING = 1e-12
_EXTREME = "the score is an extreme, and the next example may go beyond it"


def _or_reason(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Undefined as reason:
        return str(reason)


def closed_forms(
    metrics: Mapping[str, Metric],
    rows: Mapping[str, Rows | None],
    values: Mapping[str, Mapping[str, Any]],
    level: float,
) -> tuple[dict[str, Outcome], dict[str, Rows]]:
    """Return the intervals that metrics give themselves, and the rows of the metrics that need the bootstrap."""
    found: dict[str, Outcome] = {}
    left = {}
    for name, metric in metrics.items():
        own = rows[name]
        if own is None or not any(map(_is_finite, values[name].values())):
            continue
        if metric.scale(own).tail == 0:
            found[name] = _EXTREME
            continue
        closed = _or_reason(metric.interval, own, level) if own.weight is None and own.cluster is None else None
        if closed is None:
            left[name] = own
        else:
            found[name] = closed
    return found, left


def bootstrapped(
    metrics: Mapping[str, Metric], rows: Mapping[str, Rows], values: Mapping[str, Mapping[str, Any]], level: float
) -> dict[str, Outcome]:
    """Return an interval or a reason for each finite number of the metrics in `rows`. Equal rows are drawn once."""
    found: dict[str, Outcome] = {}
    for own in dict.fromkeys(rows.values()):
        found |= _of_rows({name: metrics[name] for name in rows if rows[name] is own}, own, values, level)
    return found


def _is_finite(value: Any) -> bool:
    return isinstance(value, float) and math.isfinite(value)


def _of_rows(
    metrics: Mapping[str, Metric], rows: Rows, values: Mapping[str, Mapping[str, Any]], level: float
) -> dict[str, Outcome]:
    resampler = Resampler.of(example_hashes(rows), rows.cluster)
    units, effective = int(resampler.copies.sum()), resampler.effective_size(rows)
    unit = rows.facts.get(UNIT, "example") if rows.cluster is None else "cluster"
    for_variance = max(resampler.effective_size(rows, power=2), 2)
    influences = False  # only the interval of a score that is no proportion looks at them
    found: dict[str, Outcome] = {}
    drawn: dict[int, dict[str, Metric]] = {}  # by their number of resamples
    estimates: dict[int, dict[str, float]] = {}
    methods: dict[str, Callable[[Draws, float], Interval]] = {}
    for name, metric in metrics.items():
        numbers = {key: value for key, value in values[name].items() if _is_finite(value)}
        size, bounds = metric.sample_size(rows), metric.scale(rows).bounds
        # With independent trials, Wilson's interval allows for all that the bootstrap cannot see.
        proportion = size.trials is not None and size.trials.independent and rows.cluster is None
        if units < 2 or (not proportion and effective < FEWEST_UNITS):
            found |= dict.fromkeys(numbers, _too_few(units, effective, unit))
            continue
        method = _of_proportion if proportion else partial(_of_any_score, bounds, for_variance, unit)
        influences |= not proportion
        resamples = _RESAMPLES_IF_NORMAL if proportion and _is_near_normal(size, effective) else RESAMPLES
        drawn.setdefault(resamples, {})[name] = metric
        estimates.setdefault(resamples, {}).update(numbers)
        methods |= dict.fromkeys(numbers, partial(_interval, method, size, bounds))
    for resamples, sharing in drawn.items():
        draws = draw_scores(sharing, rows, resampler, estimates[resamples], resamples, influences=influences)
        found |= {key: _or_reason(methods[key], own, level) for key, own in draws.items()}
    return found


def _is_near_normal(size: SampleSize, examples: float) -> bool:
    """Return whether the score is a mean over many classes and many examples, both by Kish's effective number."""
    if size.trials is None or not size.trials.classes:
        return False
    return min(1 / math.fsum(share**2 for share, _, _ in size.trials.classes), examples) >= _MANY_CLASSES


def _interval(
    method: Callable[[Draws, float], list[float]], size: SampleSize, bounds: Interval, draws: Draws, level: float
) -> Interval:
    """Return the narrowest interval within the bounds that holds the method's ends, Wilson's, and the estimate."""
    if (widening := size.widening) is None:
        _require_both_sides(draws, level)
    else:
        draws = draws.centred(widening)
    ends = method(draws, level)
    if size.trials is not None:
        ends += size.trials.interval(draws.estimate, level, bounds)
    low, high = float(max(min(ends), bounds[0])), float(min(max(ends), bounds[1]))
    return min(low, draws.estimate), max(high, draws.estimate)


def _require_both_sides(draws: Draws, level: float) -> None:
    low, high = _percentile_interval(draws, max(level, 0.95))
    slack = _ROUNDING * abs(draws.estimate)
    if not low - slack <= draws.estimate <= high + slack:
        raise Undefined("the resamples lie to one side of the score, so it depends on the set's size or on repeats")


def _too_few(units: int, effective: float, unit: str) -> str:
    if units == 1:
        return f"there is only one {unit}"
    if units < FEWEST_UNITS:
        return f"{units} {unit}s are too few; it takes {FEWEST_UNITS}"
    return (
        f"the {units:,} {unit}s differ so much in weight or size that they count as {math.floor(10 * effective) / 10:g}"
        f"; it takes {FEWEST_UNITS}"
    )


def _percentile_interval(draws: Draws, level: float) -> Interval:
    """Return the middle of the resamples, or if they are few, that of the normal distribution that fits them."""
    low, high = percentiles(draws.values, level)
    if math.isnan(low):
        raise Undefined("more than a tenth of the resamples have no score")
    if len(draws.values) == RESAMPLES:
        return low, high
    reach = critical_value(level) * draws.error
    return draws.estimate + draws.bias - reach, draws.estimate + draws.bias + reach


def _of_proportion(draws: Draws, level: float) -> list[float]:
    """Return the ends of the percentile interval, as they are and corrected for bias."""
    ends = _percentile_interval(draws, level)
    return [*ends, *(end - 2 * draws.bias for end in ends)]  # the resamples carry the score's own bias twice


def _require_regular(draws: Draws, unit: str) -> None:
    """Raise `Undefined` where the bootstrap is known to fail."""
    if draws.error <= _ROUNDING * abs(draws.estimate):
        raise Undefined(f"every resample has the same score, which says nothing of {unit}s that were not seen")
    if not draws.defined[0] < draws.estimate < draws.defined[-1]:
        raise Undefined(_EXTREME)
    if np.abs(draws.influence).max() ** 2 > _LARGEST_SHARE:
        raise Undefined(f"one {unit} causes most of the score's variance")
    if draws.moment(4) > max(1 / _FEW, _HEAVY_KURTOSIS / int(draws.copies.sum())):
        raise Undefined(f"a few {unit}s cause most of the score's variance")
    if abs(draws.bias) > _LARGEST_BIAS * draws.error:
        raise Undefined("the score is biased at this size, by about its standard error or more")


def _bias_corrected(draws: Draws, level: float) -> Interval:
    """Return Efron's bias-corrected (BC) percentile interval."""
    normal, values = NormalDist(), draws.defined
    shift = 2 * normal.inv_cdf(float((values < draws.estimate).mean() + (values <= draws.estimate).mean()) / 2)
    shares = [normal.cdf(shift + sign * critical_value(level)) for sign in (-1, 1)]
    low, high = np.quantile(values, shares, method="nearest").tolist()
    return low, high


def reach_into_tail(skewness: float, critical: float, *, bounded: bool) -> float:
    """Return how many standard errors Student's interval reaches into the long tail, once corrected for skewness.

    Johnson's (1978) correction suffices where the score has a bound. Hall's (1992) transformation reaches further.
    """
    if bounded or skewness < 1e-6:
        return critical + skewness * (2 * critical**2 + 1) / 6
    skewness *= _SKEW_ALLOWANCE
    return 3 / skewness * (1 - math.cbrt(1 - skewness * (critical + skewness / 6)))


def _of_any_score(bounds: Interval, effective: float, unit: str, draws: Draws, level: float) -> list[float]:
    """Return the ends of Hesterberg's expanded percentile interval and of the BC one, and one in the long tail."""
    from scipy.special import stdtrit

    _require_regular(draws, unit)
    # Satterthwaite's degrees of freedom: the variance is known less well where it comes from a few units.
    unevenness = draws.moment(4) - 1 / int(draws.copies.sum())
    freedom = min(effective - 1, 2 / unevenness) if unevenness > 0 else effective - 1
    critical = float(stdtrit(freedom, (1 + level) / 2)) * math.sqrt(effective / (effective - 1))
    ends = [*_percentile_interval(draws, 2 * NormalDist().cdf(critical) - 1), *_bias_corrected(draws, level)]
    if skewness := draws.moment(3):
        bounded = math.isfinite(bounds[1] if skewness > 0 else bounds[0])
        reach = reach_into_tail(abs(skewness), critical, bounded=bounded)
        ends.append(draws.estimate + math.copysign(reach * draws.error, skewness))
    return ends
