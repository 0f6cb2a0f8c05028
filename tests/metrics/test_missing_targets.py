"""Multilabel and multi-target sets in which some targets are unknown, and a threshold for each label."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit
from sklearn import metrics as sk

import steelyard as sy
from steelyard.metrics import F1, MSE, R2
from tests.devices import cpu_as_device

RANDOM = np.random.default_rng(0)
SIZE, LABELS = 120, 4
KNOWN = RANDOM.random((SIZE, LABELS)) < 0.7
KNOWN[5] = False
FLAGS, NUMBERS = RANDOM.integers(2, size=KNOWN.shape), RANDOM.normal(size=KNOWN.shape) + np.arange(LABELS)
LOGITS, GUESSES = 2 * FLAGS - 1 + RANDOM.normal(size=KNOWN.shape), NUMBERS + RANDOM.normal(size=KNOWN.shape)
IDS = np.arange(SIZE)


def by_column(oracle, target, outputs, known=KNOWN):
    return [oracle(target[rows, at], outputs[rows, at]) for at, rows in enumerate(known.T) if rows.any()]


def marked(target, marker=math.nan, known=KNOWN):
    return np.where(known, target, marker)


SPELLINGS = {
    "NaN": (marked(FLAGS), math.nan),
    "NaN in float16": (marked(FLAGS).astype(np.float16), np.float32("nan")),
    "-1": (marked(FLAGS, -1), -1),
    "NaN and -1": (marked(FLAGS, np.where(IDS[:, None] % 2, -1, math.nan)), [math.nan, -1]),
    "None in lists": (marked(FLAGS, None).tolist(), math.nan),
    "a table of nullable columns": (pd.DataFrame(marked(FLAGS)).astype("Int64"), math.nan),
}


@pytest.mark.parametrize(("target", "missing"), SPELLINGS.values(), ids=SPELLINGS)
def test_each_label_is_scored_on_its_own_examples(target, missing):
    names = ["auroc_per_class", "average_precision", "f1_macro", "f1_micro", "cross_entropy"]
    report = sy.evaluate(names, logits=LOGITS, target=target, missing=missing)
    assert list(report["auroc_per_class"].values()) == pytest.approx(by_column(sk.roc_auc_score, FLAGS, LOGITS))
    assert report["average_precision"] == pytest.approx(np.mean(by_column(sk.average_precision_score, FLAGS, LOGITS)))
    assert report["f1_macro"] == pytest.approx(np.mean(by_column(sk.f1_score, FLAGS, LOGITS > 0)))
    assert report["f1_micro"] == pytest.approx(sk.f1_score(FLAGS[KNOWN], LOGITS[KNOWN] > 0))
    assert report["cross_entropy"] == pytest.approx(sk.log_loss(FLAGS[KNOWN], expit(LOGITS[KNOWN])))


def test_each_output_is_scored_on_its_own_examples():
    metrics = {"r2": "r2", "each": R2(outputs="each"), "mse": "mse", "mean": MSE(outputs="mean"), "rho": "spearman"}
    report = sy.evaluate(metrics, preds=marked(GUESSES), target=marked(NUMBERS), missing=math.nan)
    r2 = by_column(sk.r2_score, NUMBERS, GUESSES)
    assert [report["r2"], *report["each"].values()] == pytest.approx([np.mean(r2), *r2])
    assert report["mse"] == pytest.approx(sk.mean_squared_error(NUMBERS[KNOWN], GUESSES[KNOWN]))
    assert report["mean"] == pytest.approx(np.mean(by_column(sk.mean_squared_error, NUMBERS, GUESSES)))
    ranks = by_column(lambda a, b: pd.Series(a).corr(pd.Series(b), "spearman"), NUMBERS, GUESSES)
    assert report["rho"] == pytest.approx(np.mean(ranks))


CASES = {
    "classes": (["f1_macro", "hamming", "accuracy", "brier"], "logits", LOGITS, FLAGS),
    "numbers": (["r2", "rmse", "mae"], "preds", GUESSES, NUMBERS),
}


@pytest.mark.parametrize("keep", ["rows", "totals"])
@pytest.mark.parametrize(("metrics", "kind", "outputs", "target"), CASES.values(), ids=CASES)
def test_the_score_does_not_depend_on_the_batches(metrics, kind, outputs, target, keep):
    whole = sy.evaluate(metrics, **{kind: outputs}, target=marked(target), missing=math.nan)
    evaluator = sy.Evaluator(metrics, expect=SIZE, keep=keep)
    for rows in np.split(IDS[::-1], [1, 2, 50, 114, 115]):  # one batch has no known target
        evaluator.update(**{kind: outputs[rows]}, target=marked(target)[rows], ids=rows, missing=float("nan"))
    assert evaluator.compute() == whole


@pytest.mark.parametrize(
    ("metric", "kind", "outputs", "target"),
    [("auroc", "logits", LOGITS, FLAGS), ("f1_macro", "logits", LOGITS, FLAGS), ("r2", "preds", GUESSES, NUMBERS)],
)
def test_intervals_and_comparisons_work(metric, kind, outputs, target):
    def evaluate(outputs, known=KNOWN):
        given = marked(target, known=known)
        return sy.evaluate([metric], **{kind: outputs}, target=given, missing=math.nan, ids=IDS, interval=0.95)

    good, bad = evaluate(outputs), evaluate(outputs[::-1])
    low, high = good.intervals[metric]
    assert bad[metric] < low < good[metric] < high
    change = sy.compare(good, bad).metrics[metric]
    assert change.difference == pytest.approx(bad[metric] - good[metric]) and change.p < 0.01
    with pytest.raises(sy.InputError, match="target"):
        sy.compare(good, evaluate(outputs, KNOWN & (IDS[:, None] != 7)))


def test_a_label_with_no_known_target_has_no_part_in_an_average():
    known = KNOWN & (np.arange(LABELS) != 2)
    oracles = {"auroc": sk.roc_auc_score, "average_precision": sk.average_precision_score}
    oracles["f1_macro"] = lambda target, logits: sk.f1_score(target, logits > 0)
    target = marked(FLAGS, known=known)
    report = sy.evaluate([*oracles, "f1_per_class"], logits=LOGITS, target=target, missing=math.nan, interval=0.95)
    for name, oracle in oracles.items():
        assert report[name] == pytest.approx(np.mean(by_column(oracle, FLAGS, LOGITS, known)))
    assert math.isnan(report["f1_per_class"][2])
    report = sy.evaluate(["r2"], preds=GUESSES, target=marked(NUMBERS, known=known), missing=math.nan)
    assert report.reasons["r2"] == "output 2 has no target"


@pytest.mark.parametrize(
    ("metric", "inputs", "value"),
    [
        ("accuracy", {"logits": [[0, 1, 0], [1, 0, 0], [0, 0, 1]], "target": [1, math.nan, 0]}, 0.5),
        ("accuracy", {"preds": ["a", "b", "a"], "target": ["a", None, "b"]}, 0.5),
        ("mae", {"preds": [1, 2, 3], "target": [2, math.nan, 6]}, 2),
        ("mae", {"preds": np.ones((3, 2, 2)), "target": [[[3, math.nan], [3, 3]]] * 3}, 2),
        ("dice(channels=first)", {"preds": np.ones((3, 2, 1, 2)), "target": [[[[1, math.nan]]] * 2] * 3}, 1),
    ],
)
def test_an_example_whose_target_is_missing_still_counts_as_seen(metric, inputs, value):
    assert list(sy.evaluate([metric], **inputs, missing=math.nan, expect=3).values()) == [value]


@pytest.mark.parametrize(
    ("metric", "inputs", "message"),
    [
        ("auroc", {"logits": LOGITS, "target": marked(FLAGS)}, "target of .* is NaN.*missing=math.nan"),
        ("r2", {"preds": GUESSES, "target": marked(NUMBERS)}, "target of .* is NaN.*missing=math.nan"),
        ("r2", {"preds": GUESSES, "target": marked(NUMBERS), "missing": -1}, "target of .* is NaN"),
        ("r2", {"preds": marked(GUESSES), "target": NUMBERS, "missing": math.nan}, "preds of .* is NaN"),
        ("r2", {"preds": GUESSES, "target": NUMBERS, "missing": ~KNOWN}, "pass mask="),
        ("r2", {"preds": GUESSES, "target": NUMBERS, "missing": True}, "such as math.nan or -1"),
        ("map", {"scores": LOGITS, "target": FLAGS, "missing": -1}, "map: missing= is for metrics of classes"),
    ],
)
def test_nan_is_an_error_unless_it_is_said_to_be_missing(metric, inputs, message):
    with pytest.raises(sy.InputError, match=message):
        sy.evaluate([metric], **inputs)


@pytest.mark.parametrize("kind", ["logits", "probs", "scores"])
def test_each_label_may_have_its_own_threshold(kind):
    thresholds = [0.2, 0.5, 0.7, math.inf]
    inputs = {kind: LOGITS if kind == "logits" else expit(LOGITS), "target": marked(FLAGS), "missing": math.nan}
    expected = np.mean(by_column(sk.f1_score, FLAGS, expit(LOGITS) >= thresholds))
    for metric in (F1(average="macro", threshold=np.array(thresholds)), "f1_macro(threshold=[0.2, 0.5, .7, inf])"):
        report = sy.evaluate({"f1": metric}, **inputs, ids=IDS)
        assert report["f1"] == pytest.approx(expected)
        assert sy.score(sy.Record.from_bytes(report.record.to_bytes())) == report


@pytest.mark.parametrize(
    ("threshold", "columns", "message"),
    [
        ([0.5] * 3, slice(None), "3 thresholds for 4 labels"),
        ([0.5] * 4, 0, "needs multilabel targets"),
        ([0.5, 0.5, 0.5, 2], slice(None), "must be a probability"),
        ([0.5, math.nan], slice(None), "one number a label"),
    ],
)
def test_thresholds_that_do_not_suit_the_labels_are_refused(threshold, columns, message):
    with pytest.raises(sy.InputError, match=message):
        sy.evaluate([F1(threshold=threshold)], logits=LOGITS[:, columns], target=FLAGS[:, columns])


def test_missing_targets_are_left_out_on_a_device_too():
    classes = marked(LOGITS.argmax(1) * FLAGS[:, 0], known=KNOWN[:, 0])
    for target in (marked(FLAGS), classes):
        inputs = {"logits": torch.tensor(LOGITS), "target": torch.tensor(target), "missing": math.nan}
        on_host = sy.evaluate(["accuracy", "cross_entropy"], **inputs)
        with cpu_as_device():
            assert dict(sy.evaluate(["accuracy", "cross_entropy"], **inputs)) == pytest.approx(dict(on_host))
