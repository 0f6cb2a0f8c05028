"""Resamples that are scored many at once get the scores that the exact arithmetic gives each of them."""

import dataclasses

import numpy as np
import pytest

import steelyard as sy
from steelyard.analysis.resample_scores import ResampleScorer, resample, scores_of, side_by_side
from steelyard.analysis.scoring import condensed_rows
from steelyard.metrics.detection.metrics import DetectionAP
from steelyard.metrics.protocol import implements
from steelyard.metrics.registry import resolve
from tests.metrics.test_invariance import CASES

pytestmark = pytest.mark.filterwarnings("ignore::steelyard.errors.SteelyardWarning")
# Copies of an image tie in another order than its weight does, so detection has a test of its own.
AT_ONCE = [
    case
    for case in CASES
    for metric in resolve([case.name]).values()
    if implements(metric, "score_resamples") and not isinstance(metric, DetectionAP)
]


def assert_exact_scores(metric, inputs, **options):
    metrics = resolve([metric])
    [(name, metric)] = metrics.items()
    report = sy.evaluate(metrics, **inputs, **options)
    keys = [key for key, value in report.items() if isinstance(value, float)]
    rows = condensed_rows(report.record, metrics)[name]
    rows = dataclasses.replace(rows, facts={**rows.facts, **metric.facts_for_slices(rows)})
    random = np.random.default_rng(0)
    examples = random.permutation(len(rows))
    # The smallest of these resamples lack classes, or have no score at all.
    times = np.array([random.multinomial(size, np.ones(len(rows)) / len(rows)) for size in (1, 2, 3, 5, 12, 40)])
    parts = (resample(rows, examples[own > 0], own[own > 0], as_weights=metric.takes_weights) for own in times)
    if keys:
        exact = side_by_side((scores_of(metrics, part) for part in parts), keys)
        found = ResampleScorer(metrics, rows, examples).scores(times.astype(float), keys)
        found, exact = (np.where(np.isfinite(side), side, np.nan) for side in (found, exact))
        np.testing.assert_allclose(found, exact, rtol=1e-9, atol=1e-9 * min(1, np.nanmax(np.abs(exact), initial=0)))


@pytest.mark.parametrize("case", AT_ONCE, ids=str)
def test_built_in_metrics(case):
    assert_exact_scores(case.name, case.make(np.random.default_rng(0), 12))


@pytest.mark.parametrize("name", ["mse", "r2", "explained_variance", "pearson"])
@pytest.mark.parametrize(("scale", "offset"), [(1, 1e12), (1e-150, 0), (1e150, 0)])
def test_values_far_from_one(name, scale, offset):
    target, error = np.random.default_rng(0).normal(size=(2, 12))
    assert_exact_scores(name, {"target": scale * target + offset, "preds": scale * (target + error) + offset})


@pytest.mark.parametrize("name", ["mcc", "specificity_macro", "f1_weighted", "cohen_kappa_quadratic"])
@pytest.mark.parametrize("weight", [[1e300] * 12, [1e-300] * 12, [1e18] + [1] * 11, [0, 1] * 6])
def test_weights_far_from_one(name, weight):
    target, preds = np.random.default_rng(0).integers(0, 4, (2, 12))
    assert_exact_scores(name, {"target": target, "preds": preds, "weight": weight})


@pytest.mark.parametrize("name", ["f1_macro", "precision_micro", "auroc", "average_precision_weighted"])
def test_a_class_that_is_ignored(name):
    random = np.random.default_rng(0)
    assert_exact_scores(name, {"target": np.arange(12) % 4, "logits": random.normal(size=(12, 4))}, ignore_index=0)


@pytest.mark.parametrize("name", ["rmse", "r2", "spearman"])
def test_several_outputs_with_missing_targets(name):
    target, preds = np.random.default_rng(0).normal(size=(2, 12, 3))
    target[::4, 1] = np.nan
    assert_exact_scores(name, {"target": target, "preds": preds, "missing": np.nan})


def test_a_function_of_each_example_with_several_values():
    def errors(preds, target):
        return {"signed": preds - target, "absolute": abs(preds - target)}

    target, preds, weight = np.random.default_rng(0).random((3, 12))
    assert_exact_scores(sy.metrics.PerExample(errors), {"target": target, "preds": preds, "weight": weight})


def test_a_subclass_with_a_score_of_its_own_gets_the_interval_of_that_score():
    class Doubled(sy.metrics.Mean):
        def score(self, rows):
            return 2 * super().score(rows)

    values = np.random.default_rng(0).normal(5, size=30)
    intervals = sy.evaluate({"mean": "mean", "doubled": Doubled()}, values=values, interval=0.95).intervals
    assert intervals["doubled"] == pytest.approx([2 * end for end in intervals["mean"]])


@pytest.mark.parametrize("name", ["wer", "cer", "answer_f1", "rouge_l", "exact_match"])
def test_a_mean_of_texts_is_not_scored_again_for_each_resample(name, monkeypatch):
    scored, score = [], sy.metrics.Rows.totals
    monkeypatch.setattr(sy.metrics.Rows, "totals", lambda rows, fold: scored.append(rows) or score(rows, fold))
    target = [f"a cat sat {at}" for at in range(30)]
    report = sy.evaluate([name], target=target, preds=["a dog", "cat", *target[2:]][::-1], interval=0.95)
    assert name in report.intervals
    assert len(scored) < 20


def test_an_infinite_value_that_weighs_nothing_leaves_the_interval():
    values = np.append(np.inf, np.random.default_rng(0).normal(size=60))
    report = sy.evaluate(["mean"], values=values, weight=[0] + [1] * 60, interval=0.95)
    low, high = report.intervals["mean"]
    assert low < report["mean"] < high
    assert_exact_scores("mean", {"values": values, "weight": [0] + [1] * 60})
