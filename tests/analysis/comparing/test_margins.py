"""Margins in percent, and confidence levels."""

import math

import numpy as np
import pytest
import scipy.stats

import steelyard as sy
from tests.analysis.comparing.test_runs import compared, unlabelled
from tests.analysis.comparing.test_verdicts import only, sides

RANDOM = np.random.default_rng(0)
TRUTH = RANDOM.normal(size=2000)
OLD = TRUTH + 10 * RANDOM.normal(size=2000)
NEW = OLD + RANDOM.normal(size=2000)


def test_a_percentage_is_a_share_of_the_baselines_value():
    a, b = sides(["mse", "mae"], "preds", OLD, NEW, target=TRUTH)
    result = sy.compare(a, b, margin={"mse": "5%", "mae": " 0.01 %"})
    assert result.metrics["mse"].margin == pytest.approx(0.05 * ((OLD - TRUTH) ** 2).mean())
    assert result.metrics["mae"].margin == pytest.approx(1e-4 * np.abs(OLD - TRUTH).mean())
    assert (result.metrics["mse"].verdict, "5% of the baseline" in result.metrics["mse"].reason) == ("pass", True)
    worse = sy.compare(a, sides("mse", "preds", OLD, 1.1 * OLD, target=TRUTH)[1], "mse", margin="5%").metrics["mse"]
    assert worse.verdict == "fail"
    assert worse.reason.endswith(f"beyond the margin of {worse.margin:.4g} (5% of the baseline's value)")


def test_a_percentage_of_a_negative_value_is_still_a_loss():
    a, b = sides("mean", "values", OLD - 100, NEW - 100)
    assert only(sy.compare(a, b, margin="1%", higher_is_better="mean")).margin == pytest.approx(1, rel=0.01)


def test_without_targets_a_percentage_is_of_the_labels_or_of_the_size_of_the_values():
    assert only(compared(unlabelled(["a"] * 9), unlabelled(["a"] * 9), "2%")).margin == 0.02
    assert only(compared(unlabelled(OLD), unlabelled(NEW), "2%")).margin == pytest.approx(0.02 * np.abs(OLD).mean())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"margin": "100%"}, "no loss could exceed 100%"),
        ({"margin": {"changed_labels": "100%"}}, "no loss could exceed"),
        ({"margin": "-1%"}, "not a loss that can be accepted"),
        ({"margin": "nan%"}, "not a loss that can be accepted"),
        ({"margin": {"kl_divergence": "1%"}}, "give nats"),
        ({"margin": {"accuracy": "rounding"}}, "not for accuracy"),
        ({"margin": "rounding"}, "only verify makes"),
        ({"margin": {"kl_divergence": 0.1}}, "which these outputs lack"),
        ({"confidence": 95}, "such as 0.95"),
        ({"confidence": 0.05}, "such as 0.95"),
    ],
)
def test_slips_are_refused(options, message):
    with pytest.raises(sy.InputError, match=message):
        sy.compare(*sides("accuracy", "preds", OLD > 0, NEW > 0, target=TRUTH > 0), **options)


@pytest.mark.parametrize("level", [0.8, 0.999])
def test_every_method_gives_its_interval_at_the_confidence_level(level):
    ratio = scipy.stats.norm.ppf(0.5 + level / 2) / scipy.stats.norm.ppf(0.975)
    a, b = sides(["accuracy", "auroc", "f1"], "logits", OLD, NEW, target=(TRUTH > 0).astype(int))
    margin = {"changed_labels": 0.5}
    usual, other = sy.compare(a, b, margin=margin), sy.compare(a, b, margin=margin, confidence=level)
    assert len({each.method for each in other.metrics.values()}) == 4
    for name, each in other.metrics.items():
        assert np.ptp(each.interval) / np.ptp(usual.metrics[name].interval) == pytest.approx(ratio, rel=0.1)
    assert f"{100 * level:g}% interval" in str(other)


def test_a_higher_level_allows_for_more_errors_that_went_unseen():
    a, b = sides("mse", "preds", OLD[:400], NEW[:400], target=TRUTH[:400])
    assert sy.compare(a, b, margin=50).verdict == "pass"
    strict = sy.compare(a, b, margin=50, confidence=0.999)
    assert strict.verdict == "inconclusive"
    assert f"a pass takes {round(300 * math.log(0.001) / math.log(0.05))}" in only(strict).reason
