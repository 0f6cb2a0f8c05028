"""How one score varies with the choice of examples, jointly over any number of runs on those examples."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from steelyard.analysis.bootstrap import Resampler, example_hashes
from steelyard.analysis.resample_scores import ResampleScorer
from steelyard.arrays import Array
from steelyard.metrics.protocol import Metric
from steelyard.metrics.sample_size import effective_count
from steelyard.record.columns import to_column
from steelyard.record.hashing import hash_rows
from steelyard.record.rows import Rows, offsets_of

_WORK = 40_000_000  # entries scored for each run, over all resamples; a large set gets fewer resamples
_FEWEST_RESAMPLES, MOST_RESAMPLES = 50, 400
_MOST_UNDEFINED = 0.1
_FEW_VALUES = 10

Runs = Sequence[tuple[Metric, Rows]]
"""Each run's metric and condensed rows. The rows are of the same examples in one order."""


@dataclass(frozen=True)
class Covariance:
    """The covariance of the runs' scores over sets of examples like this one.

    Attributes:
        matrix: a row and a column for each run. They are NaN for a run whose score has no variance that can be trusted.
        units: the effective number of independent examples or clusters.
        freedom: the degrees of freedom with which the matrix is known.
        step: about how far one right-or-wrong example moves a score. It corrects tests for continuity.
        method: how the matrix was estimated.
        bias: how far each run's resamples lie above its score, on average.
        span: the width of the range in which a score can lie.
    """

    matrix: Array
    units: float
    freedom: float
    step: float
    method: str
    bias: Array
    span: float = math.inf


def covariances_of(
    name: str, runs: Runs, scores: Mapping[str, Array], resamples: int = MOST_RESAMPLES
) -> dict[str, Covariance]:
    """Return the covariance of each number of the metric `name` for which `scores` has the runs' values.

    The numbers share their resamples, of which there are at most `resamples`.
    """
    metric, rows = runs[0]
    spreads, largest_move = {}, math.inf
    if name in scores and (influences := _influences(runs)) is not None:
        sizes = np.ones(influences.shape[1]) if rows.cluster is None else np.bincount(rows.cluster)
        units = effective_count(sizes)
        bias, largest_move = np.zeros(len(runs)), _largest_move(influences) if rows.cluster is None else math.inf
        spreads[name] = Covariance(influences @ influences.T, units, units - 1, 0, "influence functions", bias)
    if keys := [key for key in scores if key not in spreads]:
        drawn, units = _resampled_scores(name, keys, runs, resamples)
        spreads |= {key: _of_resamples(drawn[at], scores[key], units) for at, key in enumerate(keys)}
    scale, trials = metric.scale(rows), metric.sample_size(rows).trials
    span, found = scale.bounds[1] - scale.bounds[0], {}
    for key, own in spreads.items():
        step = span / (own.units if trials is None else trials.count) if math.isfinite(span) else 0.0
        step = min(step, largest_move) if key == name else step
        # No set of examples says how far an extreme could go.
        correction = own.units / (own.units - 1) if own.freedom >= 1 and scale.tail != 0 else math.nan
        found[key] = replace(own, matrix=own.matrix * correction, freedom=max(own.freedom, 1), step=step, span=span)
    return found


def _largest_move(influences: Array) -> float:
    """Return the most that one example moves a difference between the runs, if examples score on a fine scale.

    A query's nDCG seldom goes from 0 to 1, and allowing for that step would hide most differences on 50 queries.
    """
    if len(np.unique(influences[0])) <= _FEW_VALUES:
        return math.inf
    return max(float(np.abs(own - influences[0]).max()) for own in influences) or math.inf


def _of_resamples(drawn: Array, scores: Array, units: float) -> Covariance:
    """Return the uncorrected covariance of the runs' scores, given a row of resampled scores for each."""
    moves = np.where(np.isfinite(drawn), drawn, math.nan) - np.where(np.isfinite(scores), scores, math.nan)[:, None]
    undefined = np.isnan(moves).mean(axis=1) > _MOST_UNDEFINED
    moves = moves[:, ~np.isnan(moves[~undefined]).any(axis=0)]
    moves[undefined] = math.nan
    count = moves.shape[1]
    bias = moves.sum(axis=1) / max(count, 1)
    centred = moves - bias[:, None]
    return Covariance(centred @ centred.T / max(count - 1, 1), units, min(units, count) - 1, 0, "bootstrap", bias)


def _influences(runs: Runs) -> Array | None:
    """Return the influence of each example, or each cluster, on each run's score, if every metric states them."""
    found = None
    for index, (metric, rows) in enumerate(runs):
        if rows.weight is not None or (own := metric.influences(rows)) is None:
            return None
        own = own if rows.cluster is None else np.bincount(rows.cluster, own)
        found = np.empty((len(runs), len(own))) if found is None else found
        found[index] = own
    return found


def _resampled_scores(name: str, keys: Sequence[str], runs: Runs, most: int) -> tuple[Array, float]:
    """Return the scores by number, run and resample, and the effective number of units that were drawn.

    Examples that differ only in other runs are scored as one, which leaves few for a metric of labels.
    """
    (metric, first), hashes = runs[0], [example_hashes(rows) for _, rows in runs]
    joint = np.where(np.any(hashes, axis=0), hash_rows(map(to_column, hashes)), np.uint64(0))
    resampler = Resampler.of(joint, first.cluster)
    entries = len(resampler.examples) / len(first) * max(column.size for column in first.columns.values())
    resamples = max(min(int(_WORK / max(metric.resampling_cost * entries, 1)), most), _FEWEST_RESAMPLES)
    examples, copies_in_kinds = _distinct_examples(hashes, resampler)
    scorers = [ResampleScorer({name: own}, rows, some) for (own, rows), some in zip(runs, examples, strict=True)]
    starts = np.cumsum(list(map(len, examples)))[:-1]
    scores = []
    for counts in resampler.counts(resamples, max(scorer.entries for scorer in scorers)):
        times = map(np.ascontiguousarray, np.hsplit(counts @ copies_in_kinds, starts))
        scores.append(np.stack([scorer.scores(own, keys) for scorer, own in zip(scorers, times, strict=True)], axis=1))
    return np.concatenate(scores, axis=2), resampler.effective_size(first)


def _distinct_examples(hashes: Sequence[Array], resampler: Resampler) -> tuple[list[Array], Any]:
    """Return each run's distinct examples, and a sparse matrix of how many of each the resampler's kinds hold.

    The matrix has a row for each kind, and the runs' columns side by side. One product with it counts a block of
    resamples for all runs, and exactly, since the counts are whole numbers.
    """
    from scipy.sparse import csr_array

    examples, width = [], 0
    columns = np.empty((len(resampler.examples), len(hashes)), np.intp)
    for at, own in enumerate(hashes):
        _, first, place = np.unique(own[resampler.examples], return_index=True, return_inverse=True)
        examples.append(resampler.examples[first])
        columns[:, at] = width + place
        width += len(first)
    row_starts = offsets_of(np.bincount(resampler.kinds)) * len(hashes)
    return examples, csr_array((np.ones(columns.size), columns.ravel(), row_starts), (len(resampler.copies), width))


def covariance_of_mean(parts: Sequence[Covariance], repeats: Sequence[float]) -> Covariance:
    """Return the covariance of the runs' mean scores over several sets.

    `repeats` says for each set in how many of the sets its inputs occur, on average. Such copies are taken to vary
    together, so that they are no further evidence.
    """
    count, sizes = len(parts), np.array([np.nansum(part.matrix.diagonal()) for part in parts])
    spread = float((sizes**2 / [part.freedom for part in parts]).sum())
    freedom = float(sizes.sum() ** 2 / spread) if spread else min(part.freedom for part in parts)  # Satterthwaite's
    return Covariance(
        np.sum([part.matrix * times for part, times in zip(parts, repeats, strict=True)], axis=0) / count**2,
        count**2 / sum(1 / part.units for part in parts),
        freedom,
        min(part.step for part in parts) / count,
        parts[0].method,
        np.mean([part.bias for part in parts], axis=0),
        max(part.span for part in parts),
    )
