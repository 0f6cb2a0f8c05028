"""A metric of the user's own takes part in comparisons and pages through the protocol alone."""

import math
import re
from dataclasses import dataclass

import numpy as np
import pytest
import scipy.stats

import steelyard as sy

TARGET = np.linspace(1, 2, 40)
IDS = [f"case-{at}" for at in range(40)]


@dataclass(frozen=True)
class Ratio(sy.metrics.Statistic):
    def measure(self, batch):
        positions = batch.positions("target", "preds")
        return positions.rows(ratio=positions.numbers("preds") / positions.numbers("target"))


@dataclass(frozen=True)
class Overshoot(sy.metrics.Metric):
    statistic = Ratio()
    greater_is_better = False
    takes_weights = False

    def score(self, rows):
        return math.fsum(rows["ratio"]) / len(rows)

    def paired_test(self, a, b, difference):
        test = scipy.stats.ttest_rel(b["ratio"], a["ratio"])
        low, high = test.confidence_interval()

        def grown(times):
            return tuple(difference + (end - difference) / math.sqrt(times) for end in (low, high))

        return sy.metrics.Estimate("paired t", (low, high), test.pvalue, grown, len(a))

    def predictions(self, rows):
        return sy.metrics.Predictions(np.where(rows["ratio"] > 1.5, "far", "near").astype(object))

    def example_errors(self, rows):
        return sy.metrics.ExampleErrors("excess", np.maximum(rows["ratio"] - 1, 0))

    def plots(self, rows):
        return [
            sy.metrics.XYPlot("Sorted ratios", "rank", "ratio", {"": (np.arange(len(rows)), np.sort(rows["ratio"]))})
        ]


def evaluate(ratios, **more):
    return sy.evaluate([Overshoot()], preds=TARGET * ratios, target=TARGET, ids=IDS, **more)


@pytest.fixture(scope="module")
def ratios():
    old, new = np.random.default_rng(0).uniform(0.9, 1.1, (2, 40))
    new[[7, 21]] = 2, 3
    return old, new


def test_a_comparison_uses_its_paired_test_and_its_predictions(ratios):
    result = sy.compare(*map(evaluate, ratios), [Overshoot()])
    difference, expected = result.metrics["overshoot"], scipy.stats.ttest_rel(ratios[1], ratios[0])
    assert difference.method == "paired t"
    assert (*difference.interval, difference.p) == pytest.approx((*expected.confidence_interval(), expected.pvalue))
    assert [(each["id"], each["a"], each["b"]) for each in result.changes.examples()] == [
        ("case-21", "near", "far"),
        ("case-7", "near", "far"),
    ]


def test_clustered_examples_are_resampled_instead(ratios):
    sides = (evaluate(each, cluster=np.arange(40) // 2) for each in ratios)
    assert sy.compare(*sides, [Overshoot()]).metrics["overshoot"].method == "paired bootstrap"


def test_a_page_shows_its_plot_and_its_worst_examples(ratios):
    html = sy.page(evaluate(ratios[1]), metrics=[Overshoot()]).html
    assert re.findall(r"<figcaption>(.*?)</figcaption>", html) == ["Sorted ratios", "Histogram of excess"]
    assert re.findall(r"case-\d+", html[html.index("Worst examples") :])[:2] == ["case-21", "case-7"]
