"""Ranking many runs or recipes, with every claim corrected for the number of comparisons."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from steelyard.analysis.comparing.choosing import options_of_task
from steelyard.analysis.comparing.estimates import holm
from steelyard.analysis.comparing.margins import check_confidence
from steelyard.analysis.comparing.pairing import differing_set_names, same_sets
from steelyard.analysis.covariance import Covariance, covariance_of_mean
from steelyard.analysis.many_runs.contrasts import Contrast, Recipe
from steelyard.analysis.many_runs.panel import Panel, make_panel, runs_of
from steelyard.analysis.many_runs.standings import Leaderboard, Ranking, Standing
from steelyard.analysis.run import POOLED, Run
from steelyard.analysis.values import blaming
from steelyard.arrays import Array
from steelyard.errors import InputError, option, warn
from steelyard.metrics.registry import Metrics
from steelyard.record.columns import from_column
from steelyard.record.context import INPUT_HASH
from steelyard.record.record import Record

Entries = Mapping[str, Sequence[int]]
"""For each entry's name, the places of its runs among all runs."""


def leaderboard(
    entries: Mapping[str, Any],
    metrics: Metrics | None = None,
    *,
    confidence: float = 0.95,
    higher_is_better: str | Sequence[str] = (),
    lower_is_better: str | Sequence[str] = (),
) -> Leaderboard:
    """Rank runs or recipes on the same examples, and say which cannot be told from the best.

    >>> import steelyard as sy
    >>> def run(wrong):
    ...     return sy.evaluate(["accuracy"], preds=[0] * wrong + [1] * (200 - wrong), target=[1] * 200, ids=range(200))
    >>> board = sy.leaderboard({"early": run(60), "middle": run(22), "late": run(20)})
    >>> board.winner, board.could_be_best
    (None, ['late', 'middle'])

    Args:
        entries: by name, a report, a record or a run; or a list of these for a recipe, one for each seed.
        metrics: what to rank by, with a ranking for each. By default, the task's official metric, or else the first
            that has a direction.
        confidence: the probability with which all that the leaderboard claims holds at once.
        higher_is_better, lower_is_better: the names of metrics that have no direction of their own, such as `mean`.
    """
    if not isinstance(entries, Mapping) or hasattr(entries, "record"):
        raise InputError('leaderboard takes a dict of reports by name, as in {"small": first, "large": second}')
    recipes = {}
    for name, recipe in entries.items():
        runs = runs_of(str(name), recipe)
        recipes[str(name)] = [(label, run.sets if isinstance(run, Run) else {"": run}) for label, run in runs]
    board = rank_recipes(recipes, metrics, confidence, higher_is_better, lower_is_better)
    for warning in board.warnings:
        warn(warning)
    return board


@dataclass(frozen=True)
class _Scores:
    """What one ranking is made from: every run's score, and their covariance. `records` are the first run's."""

    set: str | None
    metric: str
    greater_is_better: bool
    bounds: tuple[float, float]
    records: Sequence[Record]
    scores: Array
    covariance: Covariance
    entries: Entries
    others: Mapping[str, Array] = field(default_factory=dict)

    @cached_property
    def recipes(self) -> dict[str, Recipe]:
        """The entries that have a score, the best first."""
        found = {name: Recipe.of(members, self.scores, self.covariance) for name, members in self.entries.items()}
        scored = [name for name in found if not math.isnan(found[name].mean)]
        scored.sort(key=lambda name: found[name].mean, reverse=self.greater_is_better)
        return {name: found[name] for name in scored}

    @cached_property
    def contrasts(self) -> dict[tuple[int, int], Contrast]:
        """For each two places, from 0, the contrast of the worse entry with the better."""
        pairs = itertools.combinations(enumerate(self.recipes.values()), 2)
        return {(i, j): Contrast.of(better, worse, self.covariance) for (i, better), (j, worse) in pairs}


def rank_recipes(
    recipes: Mapping[str, Sequence[tuple[str, Mapping[str, Any]]]],
    metrics: Metrics | None,
    confidence: float,
    higher_is_better: str | Sequence[str],
    lower_is_better: str | Sequence[str],
) -> Leaderboard:
    """Do what `leaderboard` does, without warning. Each run is its label, and its reports or records by set."""
    check_confidence(confidence)
    if len(recipes) < 2:
        raise InputError(f"a leaderboard needs two entries or more, and there {'is one' if recipes else 'are none'}")
    places = itertools.count()
    entries = {name: [next(places) for _ in runs] for name, runs in recipes.items()}
    notes: list[str] = []
    tables = []
    all_runs = [run for recipe in recipes.values() for run in recipe]
    sets = same_sets(all_runs)
    if differing_set_names(all_runs):  # The first run's name would mislead, as when files are named after models.
        [only] = sets.values()
        sets = {"": only}
    firsts = {name: runs[0][1] for name, runs in sets.items()}
    for name, runs in sets.items():
        asked, _, higher, lower = options_of_task(firsts, name, metrics, None, higher_is_better, lower_is_better)
        with blaming(name):
            panel = make_panel(runs, asked, (), (higher, lower), notes)
            tables += _scores_of_set(name, panel, entries, by_default=metrics is None)
    tables += _mean_over_sets(tables)
    corrected = iter(holm([contrast.p() for table in tables for contrast in table.contrasts.values()]))
    rankings = [_ranking(table, {pair: next(corrected) for pair in table.contrasts}, confidence) for table in tables]
    for table in tables:
        if unscored := [name for name in entries if name not in table.recipes]:
            notes.append(f"{table.metric} is undefined for {', '.join(unscored)}, which therefore has no place")
        if np.isnan(table.covariance.matrix).all():
            notes.append(f"these examples cannot show how {table.metric} varies, so it tells no entries apart")
    lone = [name for name, members in entries.items() if len(members) == 1]
    if 0 < len(lone) < len(entries):
        notes.append(
            f"only one run stands for {', '.join(lone)}: against a recipe it is taken to vary between seeds as that "
            "recipe does, and against another single run it is taken as a fixed model"
        )
    return Leaderboard(rankings, confidence, list(dict.fromkeys(notes)))


def _ranked_numbers(panel: Panel, *, by_default: bool) -> list[str]:
    """Return the numbers to rank by. Of a metric with several values, that is its main one, if it has one."""
    numbers = panel.numbers
    keys = [key for key, number in numbers.items() if key == number.name or number.name not in numbers]
    if by_default:
        official = [name for name in panel.records[0].signature.get("official", ()) if name in numbers]
        keys = [*official, *(key for key in keys if panel.directions[key] is not None), *keys][:1]
    for key in keys:
        if panel.directions[key] is None:
            raise InputError(
                f"nothing says whether a higher or a lower {key} is better, so nothing can be ranked by it; give "
                f"{option('higher_is_better', key)} or {option('lower_is_better', key)}"
            )
        panel.check_comparable(key)
    return keys


def _scores_of_set(name: str, panel: Panel, entries: Entries, *, by_default: bool) -> list[_Scores]:
    keys, tables = _ranked_numbers(panel, by_default=by_default), []
    others = {key: number.scores for key, number in panel.numbers.items() if key not in keys}
    for key, covariance in panel.covariances(keys).items():
        number, higher = panel.numbers[key], bool(panel.directions[key])
        bounds = number.metrics[0].bounds if (rows := number.rows[0]) is None else number.metrics[0].scale(rows).bounds
        tables.append(_Scores(name, key, higher, bounds, panel.records[:1], number.scores, covariance, entries, others))
        others = {}
    return tables


def _repeats(tables: Sequence[_Scores]) -> list[float]:
    """Return for each set in how many of the sets its inputs occur, on average, as two prompts for one task do."""
    records = [table.records[0] for table in tables]
    if not all(INPUT_HASH in record.table.column_names for record in records):
        return [1.0] * len(records)
    inputs = [np.unique(from_column(record.table[INPUT_HASH])[0]) for record in records]
    distinct, counts = np.unique(np.concatenate(inputs), return_counts=True)
    return [float(counts[np.searchsorted(distinct, own)].mean()) for own in inputs]


def _mean_over_sets(tables: Sequence[_Scores]) -> list[_Scores]:
    """Return the mean over several sets, for each metric that all have, or for one metric each on a common scale.

    There is none where a set pools the others, since it is the overall score already.
    """
    sets = {table.set for table in tables}
    if len(sets) < 2 or POOLED in sets:
        return []
    groups = [[table for table in tables if table.metric == name] for name in dict.fromkeys(t.metric for t in tables)]
    scales = {(table.bounds, table.greater_is_better) for table in tables}
    if len(tables) == len(sets) and len(scales) == 1 and math.isfinite(np.ptp(tables[0].bounds)):
        groups = [list(tables)]
    return [
        _Scores(
            None,
            " and ".join(dict.fromkeys(table.metric for table in group)),
            group[0].greater_is_better,
            group[0].bounds,
            [table.records[0] for table in group],
            np.mean([table.scores for table in group], axis=0),
            covariance_of_mean([table.covariance for table in group], _repeats(group)),
            group[0].entries,
        )
        for group in groups
        if len(group) == len(sets)
    ]


def _ranking(table: _Scores, corrected: Mapping[tuple[int, int], float], level: float) -> Ranking:
    """Return the standings. An entry's place lies after all that are shown better, and before all shown worse."""
    count, means = len(table.recipes), [recipe.mean for recipe in table.recipes.values()]
    beats = np.zeros((count, count), bool)
    for (i, j), p in corrected.items():
        beats[i, j] = p < 1 - level or (math.isinf(means[j]) and math.isfinite(means[i]))
    for between in range(count):  # The claims hold together, so what follows from two of them holds too.
        beats |= beats[:, between, None] & beats[between]
    standings: list[Standing] = []
    for name in dict.fromkeys([*table.recipes, *table.entries]):
        members, at = table.entries[name], len(standings)
        others = {key: sum(scores[members].tolist()) / len(members) for key, scores in table.others.items()}
        places: tuple[int | None, tuple[int, int] | None, bool] = None, None, False
        if at < count:
            ahead, behind = int(beats[:, at].sum()), int(beats[at].sum())
            places = means.index(means[at]) + 1, (ahead + 1, count - behind), not ahead
        gap = (0.0 if at == 0 < count else math.nan), (math.nan, math.nan), math.nan
        if contrast := table.contrasts.get((0, at)):
            gap = contrast.difference, contrast.interval(level), corrected[0, at]
        standings.append(Standing(name, len(members), means[at] if at < count else math.nan, *places, *gap, others))
    return Ranking(table.set, table.metric, table.greater_is_better, sum(map(len, table.records)), standings)
