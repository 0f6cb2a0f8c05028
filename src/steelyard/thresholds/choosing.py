"""Choosing a threshold on one set, and scoring it on examples that had no part in the choice."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from numbers import Integral, Real
from statistics import NormalDist
from typing import Any

import numpy as np

from steelyard.analysis.levels import check_level
from steelyard.analysis.report import Report
from steelyard.analysis.rescoring import built_in
from steelyard.analysis.scoring import score_deduplicated
from steelyard.errors import InputError, option, warn
from steelyard.metrics.classification.classes import class_id
from steelyard.metrics.classification.count_scores import has_count_score
from steelyard.metrics.confidence import critical_value
from steelyard.metrics.model_options import positive_class
from steelyard.metrics.protocol import Metric, with_options
from steelyard.metrics.registry import resolve
from steelyard.record.record import Record
from steelyard.thresholds.choice import LabelThreshold, ThresholdChoice
from steelyard.thresholds.scores import LabelScores
from steelyard.thresholds.search import CONSTRAINTS, Found, Goal, Search
from steelyard.thresholds.sources import check_held_out, record_in

_WIDENING = 1.2  # of the critical value
_ANY = 0.5  # a threshold for where its value makes no difference


def choose_threshold(
    run: Any,
    metric: str | Metric | None = None,
    *,
    precision: float | None = None,
    recall: float | None = None,
    specificity: float | None = None,
    per_label: bool = True,
    held_out: Any = None,
    choose_on: str | None = None,
    score_on: str | None = None,
    folds: int = 10,
    interval: float | None = 0.95,
) -> ThresholdChoice:
    """Choose the threshold of a binary or multilabel classifier, and give the scores to expect from it on new data.

    >>> import steelyard as sy
    >>> report = sy.evaluate(["auroc"], probs=[0.1, 0.2, 0.2, 0.4, 0.4, 0.9], target=[0, 0, 0, 1, 1, 1])
    >>> choice = sy.choose_threshold(report)
    >>> choice.threshold, choice.held_out["f1"]
    (0.3, 1.0)

    Args:
        run: a report or a record that keeps class scores, as one for `auroc` does; a run; or the path of either.
        metric: the metric to make best. By default it is F1; recall, if a precision or a specificity must be reached;
            and precision, if a recall must.
        precision, recall, specificity: the least value that the threshold must reach.
        per_label: whether each label of a multilabel set gets its own threshold.
        held_out: a second evaluation of the same model, on which the threshold is scored. Without it or `score_on`,
            each of the `folds` of the set is scored with the threshold that the other folds choose.
        choose_on, score_on: the sets to choose the threshold on and to score it on, where a run has several.
        interval: the confidence level of the held-out scores' intervals, or None for none.
    """
    check_level(interval)
    if isinstance(folds, bool) or not isinstance(folds, Integral) or folds < 2:
        raise InputError(f"{option('folds', folds)} leaves nothing to hold out; give a whole number from 2 up")
    scores = LabelScores.of(record_in(run, choose_on, "choose_on"))
    at_least = _read_constraints(precision=precision, recall=recall, specificity=specificity)
    goal, shown = _goal_for(scores, metric, at_least, per_label and scores.multilabel)
    search = Search(scores, goal)
    found = search.thresholds()
    warnings = _unmet(found, scores)
    threshold = tuple(own.threshold for own in found) if goal.per_label else found[0].threshold
    if held_out is None and score_on is None:
        record, folds_used = _cross_fit(scores, search, found, folds, warnings)
        decided_by: Any = _ANY
        level = _widened(interval)
    else:
        other = LabelScores.of(record_in(run if held_out is None else held_out, score_on, "score_on"))
        check_held_out(scores, other)
        record, folds_used, decided_by, level = other.record, None, threshold, interval
    chosen = _with_threshold(shown, threshold)
    for warning in warnings:
        warn(warning)
    return ThresholdChoice(
        threshold,
        next(iter(chosen.values())),
        at_least,
        dataclasses.replace(_report(record, _with_threshold(shown, decided_by), level), level=interval),
        _report(scores.record, chosen),
        folds_used,
        _by_label(scores, threshold, record, decided_by) if scores.multilabel else {},
        tuple(warnings),
    )


def _read_constraints(**given: float | None) -> dict[str, float]:
    for name, least in given.items():
        if least is not None and (isinstance(least, bool) or not (isinstance(least, Real) and 0 < least <= 1)):
            raise InputError(f"{option(name, least)} is not a share above 0 and up to 1; give one such as 0.9")
    return {name: float(least) for name, least in given.items() if least is not None}


def _goal_for(
    scores: LabelScores, given: str | Metric | None, at_least: dict[str, float], per_label: bool
) -> tuple[Goal, dict[str, Metric]]:
    """Return the goal, and the metrics to report: first the one that is made best."""
    average = "macro" if per_label else "micro" if scores.multilabel else "binary"
    if given is None:
        name = "f1" if not at_least else "precision" if "recall" in at_least else "recall"
        given = f"{name}_{average}" if scores.multilabel else name
    if not isinstance(given, str | Metric):
        raise InputError(f"a threshold is chosen for one metric, such as 'f1', not for {given!r:.60}")
    [(name, metric)] = resolve([given]).items()
    if not has_count_score(metric, multilabel=scores.multilabel):
        others = "hamming" if scores.multilabel else "accuracy, balanced_accuracy, mcc or cohen_kappa"
        raise InputError(
            f"a threshold cannot be chosen for {name}; name f1 (which is Dice), f2, jaccard (which is IoU), precision,"
            f" recall or specificity, an average of one of them such as f1_macro, or {others}"
        )
    label = positive_class(metric, *built_in(scores.record).values())
    metric = with_options(metric, positive=label) if hasattr(metric, "positive") else metric
    positive = 1 if scores.multilabel else class_id(label, scores.rows)
    if positive == 0 and scores.kind == "scores" and scores.rows["scores"].ndim == 1:
        raise InputError("one score an example must be that of class 1; evaluate again with the positive class as 1")
    rates = (CONSTRAINTS[rate](average=average, positive=label) for rate in ("precision", "recall", *at_least))
    shown = {name: metric} | {rate.default_name: rate for rate in rates if rate.default_name != name}
    _report(scores.record, _with_threshold(shown, _ANY))  # it refuses what the metrics cannot read
    if not scores.multilabel and len(np.unique(scores.truth)) < 2:
        raise InputError("every target is the same class, so no threshold can be judged; evaluate a set that has both")
    return Goal(metric, at_least, int(positive), per_label), shown


def _with_threshold(metrics: Mapping[str, Metric], threshold: Any) -> dict[str, Metric]:
    return {name: with_options(metric, threshold=threshold) for name, metric in metrics.items()}


def _report(record: Record, metrics: Mapping[str, Metric], level: float | None = None) -> Report:
    """Return the scores alone. The record's own warnings were given when it was made."""
    return dataclasses.replace(score_deduplicated(record, metrics, level), warnings=(), record=None)


def _unmet(found: list[Found], scores: LabelScores) -> list[str]:
    """Return a warning for each label that cannot meet the goal, or refuse if none can."""
    if len(found) == 1 and found[0].reason:
        raise InputError(found[0].reason)
    reasons = {label: own.reason for label, own in zip(scores.labels, found, strict=False) if own.reason}
    if len(reasons) == len(found):
        raise InputError(f"no label can meet the goal; for {scores.labels[0]!r}, {found[0].reason}")
    return [f"the label {label!r} is never predicted, since {reason}" for label, reason in reasons.items()]


def _cross_fit(
    scores: LabelScores, search: Search, on_all: list[Found], count: int, warnings: list[str]
) -> tuple[Record, int]:
    """Return the record of each fold's decisions by the thresholds of the other folds, and the number of folds."""
    fold = scores.folds(count)
    used = np.unique(fold)
    if len(used) < 2:
        raise InputError(f"one example or cluster leaves nothing to hold out; name another set in {option('held_out')}")
    decisions, failed = np.zeros(scores.values.shape, bool), 0
    for own in used:
        inside = fold == own
        found = search.thresholds(among=~inside)
        decisions[inside] = scores.values[inside] >= [scores.limit(one.threshold) for one in found]
        failed += any(one.reason and not whole.reason for one, whole in zip(found, on_all, strict=True))
    if failed:
        warnings.append(
            f"the goal rests on very few examples: for {failed} of the {len(used)} folds, the others could not meet it,"
            " so the held-out scores count no prediction there"
        )
    return scores.with_decisions(decisions), len(used)


def _widened(level: float | None) -> float | None:
    """Return the level at which to compute a cross-fitted score's interval, so that it holds this one.

    Each fold helps to choose the thresholds of the others, so their errors are not independent (Bates, Hastie and
    Tibshirani, 2024). benchmarks/threshold_coverage.py measures the coverage.
    """
    return None if level is None else min(2 * NormalDist().cdf(_WIDENING * critical_value(level)) - 1, 1 - 1e-15)


def _by_label(scores: LabelScores, threshold: Any, held_out: Record, decided_by: Any) -> dict[Any, LabelThreshold]:
    rates = {name: CONSTRAINTS[name](average=None, threshold=decided_by) for name in ("precision", "recall")}
    report = _report(held_out, rates)
    thresholds = np.broadcast_to(threshold, len(scores.labels)).tolist()
    positives = (scores.truth == 1).sum(axis=0).tolist()
    return {
        label: LabelThreshold(thresholds[at], positives[at], report["precision"][label], report["recall"][label])
        for at, label in enumerate(scores.labels)
    }
