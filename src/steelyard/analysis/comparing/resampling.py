"""The paired bootstrap: each resample takes the same examples from both sides."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from steelyard.analysis.bootstrap import RESAMPLES, Resampler, example_hashes, percentiles, resample
from steelyard.analysis.comparing.estimates import LEVEL, tango, unknown
from steelyard.analysis.comparing.ranks import rank_correlation
from steelyard.analysis.intervals import reach_into_tail
from steelyard.analysis.values import anything_scored, values_of_part
from steelyard.arrays import Array
from steelyard.metrics.evidence import Estimate, Interval
from steelyard.metrics.protocol import Metric
from steelyard.metrics.regression.scores import Spearman
from steelyard.record.rows import Rows, Totals, add_totals, entries

_METHOD = "paired bootstrap"
_WORK = 30_000_000  # entries scored on each side, over all resamples; a large set gets fewer resamples
_OVERHEAD = 3000  # what scoring a resample costs before its first entry, in entries
_FEWEST, _BLOCKS = 40, 200
_ROUNDING = 1e-12


def _point(method: str, difference: float, p: float, units: int) -> Estimate:
    return Estimate(method, (difference, difference), p, lambda _: (difference, difference), units, spread=False)


def estimate_from(
    method: str, difference: float, size: float, draws: list[float], units: int, moved: int, *, long_tail: bool
) -> Estimate:
    """The widest of three intervals, so that each covers for the others' blind spots.

    Percentiles follow a skewed metric, but need many resamples. Student's interval allows for few resamples or few
    examples. Both are too narrow when only a few of the examples `moved`; so each of those is also taken as a step up
    or down, of the size that explains the spread, and Tango's interval is scaled by that step. If the values
    can have a `long_tail`, Student's interval is corrected for their skewness.
    """
    from scipy.special import stdtr, stdtrit

    values = np.array([draw if math.isfinite(draw) else math.nan for draw in draws])
    low, high = percentiles(values.tolist(), LEVEL, len(draws))
    if math.isnan(low):
        return unknown(method, units)
    values = values[~np.isnan(values)]
    scale = float(np.abs(values).max()) or 1.0  # so that no square overflows
    error = scale * float((values / scale).std(ddof=1)) * math.sqrt(units / (units - 1))
    if error <= _ROUNDING * min(size, 1e3 * scale):
        return _point(method, difference, 1.0 if abs(difference) <= _ROUNDING * size else math.nan, units)
    freedom = min(units, len(values)) - 1
    critical = float(stdtrit(freedom, (1 + LEVEL) / 2))
    reach = critical * error
    step = math.hypot(error, difference / math.sqrt(units)) / math.sqrt(moved)
    net = max(-moved, min(difference / step, moved))
    p = max(2 * float(stdtr(freedom, -abs(difference) / error)), math.erfc(abs(net) / math.sqrt(2 * moved)))
    below = above = reach
    if len(draws) == RESAMPLES:
        below, above = max(reach, difference - low), max(reach, high - difference)
        if long_tail:
            centred = (values / scale - (values / scale).mean()) / (values / scale).std()
            skewness = float((centred**3).mean())
            far = reach_into_tail(abs(skewness), critical, bounded=False) * error
            below, above = (below, max(above, far)) if skewness > 0 else (max(below, far), above)
        p = max(p, 2 * min((values <= 0).mean(), (values >= 0).mean()))

    def grown(times: float) -> Interval:
        ends = tango(times * (moved + net) / 2, times * (moved - net) / 2, times * units)
        down, up = (abs(end * units - net) * step for end in ends)
        return difference - max(below / math.sqrt(times), down), difference + max(above / math.sqrt(times), up)

    return Estimate(method, grown(1), min(float(p), 1.0), grown, units)


def _scores(metrics: Mapping[str, Metric], rows: Mapping[bool, Rows]) -> dict[str, Any]:
    """Of the rows for a metric that takes weights, under True, or for one that does not."""
    found: dict[str, Any] = {}
    for name, metric in metrics.items():
        own = rows[metric.takes_weights]
        found |= values_of_part(name, metric, own if anything_scored(own) else None)[0]
    return found


def _spearman_of_draws(rows: Rows) -> Callable[[Array, Array], float]:
    """Sorts once for all draws: a value's rank in a draw follows from how often the smaller ones were drawn."""
    places = (np.unique(rows[name], return_inverse=True)[1] for name in ("target", "pred"))
    return functools.partial(rank_correlation, np.stack(list(places), axis=1, dtype=np.int32))


def _scorer(metrics: Mapping[str, Metric], rows: Rows) -> Callable[[Array, Array], dict[str, Any]]:
    """From the examples of a draw, and how often each was drawn, to the metrics' values."""
    quick = {
        name: _spearman_of_draws(rows)
        for name, metric in metrics.items()
        if type(metric) is Spearman and rows.offsets is None and rows["pred"].ndim == 1
    }
    others = {name: metric for name, metric in metrics.items() if name not in quick}
    ways = {metric.takes_weights for metric in others.values()}

    def score(examples: Array, times: Array) -> dict[str, Any]:
        drawn = {way: resample(rows, examples, times, as_weights=way) for way in ways}
        return _scores(others, drawn) | {name: each(examples, times) for name, each in quick.items()}

    return score


def _each_left_out(metrics: Mapping[str, Metric], rows: Rows, blocks: list[Array]) -> Iterator[dict[str, Any]]:
    """The scores without each block in turn, from totals that take one pass over the rows."""
    folds = {entries, *(fold for metric in metrics.values() for fold in metric.folds)}
    totals = [{fold.__name__: fold(part) for fold in folds} for part in map(rows.take, blocks)]
    after: list[Totals] = [{}]
    for more in totals[:0:-1]:
        after.append(add_totals(add_totals({}, after[-1]), more))
    before: Totals = {}
    nothing = rows.take(blocks[0][:0])
    for own in totals:
        rest = dataclasses.replace(nothing, folded=add_totals(after.pop(), before))
        yield _scores(metrics, dict.fromkeys((False, True), rest))
        add_totals(before, own)


def _blocks(rows: Rows, count: int) -> list[Array]:
    """The examples dealt at random into blocks, with each cluster whole."""
    unit = np.arange(len(rows)) if rows.cluster is None else rows.cluster
    block = (np.random.default_rng(0).permutation(int(unit.max()) + 1) % count).astype(np.int16)[unit]
    return np.split(np.argsort(block, kind="stable"), np.cumsum(np.bincount(block, minlength=count))[:-1])


def _has_long_tail(metric: Metric, rows: Rows) -> bool:
    """Whether one example can move the score by any amount."""
    low, high = metric._bounds_on(rows)
    return metric.statistic.continuous and metric._tail is None and math.isinf(high - low)


def paired_bootstrap(
    metrics: Mapping[str, tuple[Metric, Metric]],
    a: Rows,
    b: Rows,
    values: Mapping[str, tuple[float, float]],
    effort: float = 1.0,
) -> dict[str, Estimate]:
    """Estimates for those of the `values`, (a, b) by name, that these metrics make of the rows.

    `effort` is this call's share of the work allowed. Where that leaves few resamples and the metrics fold into
    totals, a jackknife over random blocks stands in for them: it estimates the same spread, better and sooner.
    """
    resampler = Resampler.of(example_hashes(a, b), a.cluster)
    units = int(resampler.copies.sum())
    if units < 2:
        return {name: unknown(_METHOD, units) for name in values}
    differs = (example_hashes(a) != example_hashes(b))[resampler.examples]
    moved = int(resampler.copies[np.bincount(resampler.kinds, differs, len(resampler.copies)) > 0].sum())
    if not moved and all(old == new for old, new in values.values()):
        return {name: _point(_METHOD, 0.0, 1.0, units) for name in values}
    ours, theirs = ({name: both[side] for name, both in metrics.items()} for side in (0, 1))
    everything = [*ours.values(), *theirs.values()]
    share = len(differs) / len(a) if all(metric.takes_weights for metric in everything) else 1
    size = share * max(column.size for column in a.columns.values())
    resamples = int(np.clip(effort * _WORK / (size + _OVERHEAD), _FEWEST, RESAMPLES))
    count = max(int(effort * _BLOCKS), _FEWEST)
    jackknife = resamples < 2 * count and units >= 100 * count and all(metric.folds for metric in everything)
    if jackknife:
        blocks = _blocks(a, count)
        scores = list(zip(_each_left_out(ours, a, blocks), _each_left_out(theirs, b, blocks), strict=True))
    else:
        of_a, of_b = _scorer(ours, a), _scorer(theirs, b)
        scores = [(of_a(*draw), of_b(*draw)) for draw in resampler.draws(resamples)]
    estimates = {}
    bounded = {name for name, metric in ours.items() if not _has_long_tail(metric, a)}
    for name, (old, new) in values.items():
        draws = [second.get(name, math.nan) - first.get(name, math.nan) for first, second in scores]
        if jackknife:  # leaving out one block moves a score this many times less than resampling does
            draws = [new - old + (draw - draws[0]) * (count - 1) / math.sqrt(count) for draw in draws]
        method = "paired block jackknife" if jackknife else _METHOD
        estimates[name] = estimate_from(
            method, new - old, max(abs(old), abs(new)), draws, units, moved or units, long_tail=name not in bounded
        )
    return estimates
