"""The scores of resamples: many at once for a metric that can give them so, and else one resample after another."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from steelyard.analysis.values import anything_scored, by_name, values_of_part
from steelyard.arrays import Array
from steelyard.errors import InputError
from steelyard.metrics.protocol import Metric
from steelyard.metrics.resamples import Resamples, suit_floats
from steelyard.record.exact import HEAVY
from steelyard.record.rows import Rows, entries

_ROUNDING = 1e-14


def resample(rows: Rows, examples: Array, times: Array, *, as_weights: bool) -> Rows:
    """Return the rows of one draw: with weights for a metric that takes them, or else with examples repeated."""
    if as_weights and (rows.weight is None or rows.weight.max() <= HEAVY):
        return rows.take(examples, times)
    return rows.take(np.repeat(examples, times))


def scores_of(metrics: Mapping[str, Metric], rows: Rows) -> dict[str, Any]:
    """Return the metrics' values on a part of a set, such as a resample, by their names in a report."""
    scored = rows if anything_scored(rows) else None
    values: dict[str, Any] = {}
    for name, metric in metrics.items():
        values |= values_of_part(name, metric, scored)[0]
    return values


def side_by_side(parts: Iterable[Mapping[str, Any]], keys: Collection[str]) -> Array:
    """Return the values of several parts with a row for each key, and NaN where a part has no such number."""
    found = [[value if isinstance(value, float) else math.nan for value in map(part.get, keys)] for part in parts]
    return np.array(found).T


def without_rounding_errors(scores: Array, others: Array) -> Array:
    """Return the scores, with those that differ from the `others` by no more than rounding made equal to them.

    Intervals count the resamples that tie, and scores of labels often do.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        return np.where(np.abs(scores - others) < _ROUNDING * np.abs(others), others, scores)


def _scores_its_resamples(metric: Metric) -> bool:
    """Return whether the metric's `score_resamples` was written for its `score`, and not for that of a base class."""
    defining = (vars(base) for base in type(metric).__mro__)
    return "score_resamples" in next(own for own in defining if "score" in own or "score_resamples" in own)


class ResampleScorer:
    """Scores resamples of some of the examples of a set's rows.

    Attributes:
        entries: how many entries those examples have, which is the work of scoring one resample.
    """

    def __init__(self, metrics: Mapping[str, Metric], rows: Rows, examples: Array) -> None:
        self._metrics, self._rows, self._examples = metrics, rows, examples
        self._drawn_rows = rows.take(examples)
        self.entries: int = entries(self._drawn_rows)["count"]
        floats_suffice = suit_floats(self._drawn_rows)
        self._at_once = [name for name, metric in metrics.items() if floats_suffice and _scores_its_resamples(metric)]

    def scores(self, times: Array, keys: Collection[str]) -> Array:
        """Return a row of scores for each key, given a row for each resample of how often each example was drawn.

        The keys are names in a report. A score that is undefined is not finite.
        """
        resamples, left = Resamples(self._rows, self._examples, self._drawn_rows, times), dict(self._metrics)
        found: dict[str, Array] = {}
        for name in self._at_once:
            # A part of a set that a metric refuses, such as a slice in another script, is left to `values_of_part`.
            with np.errstate(all="ignore"), contextlib.suppress(InputError):
                if (scores := left[name].score_resamples(resamples)) is not None:
                    found |= by_name(name, left.pop(name), scores)
        if others := [key for key in keys if key not in found]:
            apart = side_by_side((self._scores_of_one(left, own) for own in times), others)
            found |= zip(others, apart, strict=True)
        return np.array([found[key] for key in keys], np.float64)

    def _scores_of_one(self, metrics: Mapping[str, Metric], times: Array) -> dict[str, Any]:
        """Return the metrics' values on one resample, which is built once for all that take it in the same form."""
        drawn = np.flatnonzero(times)
        draw = self._examples[drawn], times[drawn].astype(np.int64)
        values: dict[str, Any] = {}
        for as_weights in {metric.takes_weights for metric in metrics.values()}:
            sharing = {name: metric for name, metric in metrics.items() if metric.takes_weights == as_weights}
            values |= scores_of(sharing, resample(self._rows, *draw, as_weights=as_weights))
        return values
