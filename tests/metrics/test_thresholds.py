"""A threshold that is read off a curve decides the labels of that point."""

import numpy as np
import pytest
from scipy.special import expit

import steelyard as sy
from steelyard.metrics import F1, PRCurve, Precision, Recall, ROCCurve

RANDOM = np.random.default_rng(0)
TARGET, LOGITS = np.arange(12) % 2, RANDOM.normal(0, 6, 12).round()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("limit", [0.5, 0.6, 0.7])
def test_a_score_equal_to_a_given_threshold_is_positive(dtype, limit):
    values = np.array([0.1, 0.4, limit, 0.9], dtype)
    for inputs in ({"probs": values}, {"scores": values}, {"probs": np.stack([1 - values, values], 1)}):
        assert sy.evaluate([F1(threshold=limit)], target=[0, 0, 1, 1], **inputs)["f1"] == 1


def test_without_a_threshold_a_tie_goes_to_the_first_class():
    for inputs in ({"probs": [0.5, 0.9]}, {"logits": [0, 2]}):
        assert sy.evaluate(["accuracy"], target=[0, 1], **inputs)["accuracy"] == 1


@pytest.mark.parametrize("positive", [1, 0])
@pytest.mark.parametrize(
    "inputs",
    [
        {"logits": LOGITS},
        {"logits": (LOGITS * 1.1).astype(np.float32)},
        {"logits": np.stack([LOGITS[::-1], LOGITS], 1) / 3},
        {"probs": expit(LOGITS / 2).astype(np.float32)},
        {"probs": expit(np.stack([-LOGITS, LOGITS], 1) / 2)},
        {"scores": LOGITS},
    ],
)
def test_decision_thresholds_give_the_points_of_the_curves(inputs, positive):
    curves = sy.evaluate([PRCurve(positive=positive), ROCCurve(positive=positive)], target=TARGET, **inputs)
    for name, axis, kind in (
        ("pr_curve", "precision", Precision),
        ("pr_curve", "recall", Recall),
        ("roc_curve", "tpr", Recall),
    ):
        limits = curves[name]["decision_thresholds"]
        metrics = {str(at): kind(threshold=limit, positive=positive) for at, limit in enumerate(limits)}
        found = list(sy.evaluate(metrics, target=TARGET, **inputs).values())
        assert found == pytest.approx(curves[name][axis][: len(limits)])


def test_the_thresholds_of_logits_stay_log_odds():
    curve = sy.evaluate(["pr_curve"], logits=[-2, 0.5, 3], target=[0, 1, 1])["pr_curve"]
    assert curve["thresholds"].tolist() == [-2, 0.5, 3]
    assert curve["decision_thresholds"] == pytest.approx(expit([-2, 0.5, 3]), rel=1e-15)
