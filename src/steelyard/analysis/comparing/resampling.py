"""The paired bootstrap: each resample takes the same examples from both sides."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from steelyard.analysis.bootstrap import RESAMPLES, Resampler, example_hashes
from steelyard.analysis.comparing.estimates import estimate_from, point_estimate
from steelyard.analysis.comparing.ratios import difference_by_ratio
from steelyard.analysis.resample_scores import ResampleScorer, scores_of, side_by_side, without_rounding_errors
from steelyard.arrays import Array
from steelyard.metrics.confidence import no_estimate
from steelyard.metrics.evidence import Estimate
from steelyard.metrics.protocol import Metric
from steelyard.record.rows import UNIT, Rows, Totals, add_totals, entries
from steelyard.render.counting import counting

_METHOD = "paired bootstrap"
_WORK = 30_000_000  # entries scored on each side, over all resamples; a large set gets fewer resamples
_OVERHEAD = 3000  # what scoring a resample costs before its first entry, in entries
_FEWEST, _BLOCKS = 40, 200


def _each_left_out(metrics: Mapping[str, Metric], rows: Rows, blocks: list[Array]) -> Iterator[dict[str, Any]]:
    """Yield the scores without each block in turn, from totals that take one pass over the rows."""
    folds = {entries, *(fold for metric in metrics.values() for fold in metric.folds)}
    totals = [{fold.__name__: fold(part) for fold in folds} for part in map(rows.take, blocks)]
    after: list[Totals] = [{}]
    for more in totals[:0:-1]:
        after.append(add_totals(add_totals({}, after[-1]), more))
    before: Totals = {}
    nothing = rows.take(blocks[0][:0])
    for own in totals:
        rest = dataclasses.replace(nothing, folded=add_totals(after.pop(), before))
        yield scores_of(metrics, rest)
        add_totals(before, own)


def _blocks(rows: Rows, count: int) -> list[Array]:
    """Divide the examples at random into blocks, with each cluster whole."""
    unit = np.arange(len(rows)) if rows.cluster is None else rows.cluster
    block = (np.random.default_rng(0).permutation(int(unit.max()) + 1) % count).astype(np.int16)[unit]
    return np.split(np.argsort(block, kind="stable"), np.cumsum(np.bincount(block, minlength=count))[:-1])


def _resampled(
    metrics: Iterable[Mapping[str, Metric]], a: Rows, b: Rows, keys: Collection[str], resampler: Resampler, count: int
) -> tuple[Array, Array]:
    """Return each side's scores on the same `count` resamples, with a row for each key."""
    scorers = [ResampleScorer(own, rows, resampler.examples) for own, rows in zip(metrics, (a, b), strict=True)]
    blocks, most_entries = [], max(scorer.entries for scorer in scorers)
    with counting(count, "resamples") as advance:
        for times in map(resampler.times, resampler.counts(count, most_entries)):
            blocks.append([scorer.scores(times, keys) for scorer in scorers])
            advance(len(times))
    first, second = np.concatenate(blocks, axis=2)
    return first, without_rounding_errors(second, first)


def _has_long_tail(metric: Metric, rows: Rows) -> bool:
    """Return whether one example can move the score by any amount."""
    scale = metric.scale(rows)
    return metric.statistic.continuous and scale.tail is None and math.isinf(scale.bounds[1] - scale.bounds[0])


def _widening(metrics: tuple[Metric, Metric], a: Rows, b: Rows) -> float:
    """Return how many times as much a difference varies between sets as between resamples."""
    return max(metric.sample_size(rows).widening or 1.0 for metric, rows in zip(metrics, (a, b), strict=True))


def paired_bootstrap(
    metrics: Mapping[str, tuple[Metric, Metric]],
    a: Rows,
    b: Rows,
    values: Mapping[str, tuple[float, float]],
    level: float,
    effort: float = 1.0,
) -> dict[str, Estimate]:
    """Estimate the difference of each of the `values`, (a, b) by name, that these metrics made of the rows.

    `effort` is this call's share of the work allowed. Where that leaves few resamples and the metrics fold into
    totals, a jackknife over random blocks stands in for them: it estimates the same spread, better and sooner.
    """
    resampler = Resampler.of(example_hashes(a, b), a.cluster)
    units = int(resampler.copies.sum())
    if units < 2:
        return {name: no_estimate(_METHOD, units) for name in values}
    differs = (example_hashes(a) != example_hashes(b))[resampler.examples]
    moved = int(resampler.copies[np.bincount(resampler.kinds, differs, len(resampler.copies)) > 0].sum())
    if not moved and all(old == new for old, new in values.values()):
        return {name: point_estimate(_METHOD, 0.0, 1.0, units) for name in values}
    ours, theirs = ({name: both[side] for name, both in metrics.items()} for side in (0, 1))
    everything = [*ours.values(), *theirs.values()]
    share = len(differs) / len(a) if all(metric.takes_weights for metric in everything) else 1
    cost = max(metric.resampling_cost for metric in everything)
    size = share * cost * max(column.size for column in a.columns.values())
    resamples = int(np.clip(effort * _WORK / (size + _OVERHEAD), _FEWEST, RESAMPLES))
    count = max(int(effort * _BLOCKS), _FEWEST)
    jackknife = resamples < 2 * count and units >= 100 * count and all(metric.folds for metric in everything)
    if jackknife:
        blocks = _blocks(a, count)
        first, second = (side_by_side(_each_left_out(*side, blocks), values) for side in ((ours, a), (theirs, b)))
    else:
        first, second = _resampled((ours, theirs), a, b, values, resampler, resamples)
    estimates = {}
    method = "paired block jackknife" if jackknife else _METHOD
    steps = None if a.facts.get(UNIT) == "window" and moved == units else moved or units
    bounded = {name for name, metric in ours.items() if not _has_long_tail(metric, a)}
    logarithmic = {name for name, metric in ours.items() if metric.scale(a).logarithmic}
    for (name, (old, new)), scores in zip(values.items(), np.stack([first, second], axis=1), strict=True):
        with np.errstate(over="ignore", invalid="ignore"):
            own, draws = np.array([[old], [new]]), scores
            if name in logarithmic:
                own, draws = np.log(own), np.log(draws)
            if jackknife:  # leaving out one block moves a score this many times less than resampling does
                draws = own + (draws - draws[:, :1]) * (count - 1) / math.sqrt(count)
            elif name in metrics and (widening := _widening(metrics[name], a, b)) > 1:
                draws = own + (draws - own) * widening
            differences = (draws[1] - draws[0]).tolist()
            difference, size = float(own[1, 0] - own[0, 0]), float(np.abs(own).max())
        long_tail = name not in bounded
        found = estimate_from(method, difference, size, differences, units, steps, long_tail=long_tail, level=level)
        estimates[name] = difference_by_ratio(found, old, new, draws, level) if name in logarithmic else found
    return estimates
