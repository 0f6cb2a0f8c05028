"""Small inputs on which widely used tools go wrong, and reference data with certified values."""

import csv
import itertools
import math
import re
from fractions import Fraction

import mpmath
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import cohen_kappa_score
from torch.utils.data import DistributedSampler

import steelyard as sy
from steelyard.testing import check_metric


def one(name, **inputs):
    return sy.evaluate([name], **inputs)[name]


def on_ranks(name, shards, **inputs):
    records = []
    for shard in shards:
        evaluator = sy.Evaluator([name])
        for at in shard:
            evaluator.update(ids=[at], **{key: [values[at]] for key, values in inputs.items()})
        records.append(evaluator.record())
    return sy.score(sy.merge(*records))[name]


@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_sampler_repeats_count_once(ranks):
    shards = [DistributedSampler(range(5), ranks, rank, shuffle=False) for rank in range(ranks)]
    assert on_ranks("accuracy", shards, preds=[0, 1, 1, 1, 1], target=[1] * 5) == 4 / 5


def test_equal_rows_with_different_ids_all_count():
    assert on_ranks("sum", [[0, 2], [1, 3]], values=[1, 1, 2, 3]) == 7


def test_the_loss_is_a_mean_over_tokens_not_of_means():
    padded = {"values": [[5, 0, 0], [1, 1, 1], [9, 9, 9]], "mask": [[1, 0, 0], [1, 1, 1], [0, 0, 0]]}
    for inputs in (padded, {"values": [[5], [1, 1, 1], []]}, {"values": [5, 3, 0], "tokens": [1, 3, 0]}):
        report = sy.evaluate(["cross_entropy", "perplexity"], expect=3, **inputs)
        assert dict(report) == {"cross_entropy": 2, "perplexity": math.exp(2)}


def test_uneven_shards_and_empty_ranks():
    assert on_ranks("mean", [range(21), range(21, 41)], values=[1.0] * 41) == 1
    assert on_ranks("pearson", [[], [], range(3)], preds=[1, 2, 3], target=[1, 3, 2]) == 1 / 2


@pytest.mark.parametrize("logits", [[-1, 0.9, 1.5, 2], [20, 21, 22, 23], [800, 801, 802, 803]])
def test_logits_are_neither_guessed_at_nor_saturated(logits):
    target = [0, 0, 1, 1]
    assert on_ranks("auroc", [range(4)], logits=logits, target=target) == 1
    assert one("auroc", logits=[[0, logit] for logit in logits], target=target) == 1
    assert one("auroc_per_class", logits=[[0, logit, 0] for logit in logits], target=target)[1] == 1


def test_narrow_floats_are_summed_exactly():
    for order in itertools.permutations([2**24, 1, 1]):
        assert one("sum", values=np.array(order, np.float32)) == 16777218
    assert one("sum", values=torch.ones(400, dtype=torch.bfloat16)) == 400


def test_large_counts_do_not_overflow():
    counts = [60_000, 60_000, 20_000, 20_000]
    assert one("mcc", target=np.repeat([1, 0, 0, 1], counts), preds=np.repeat([1, 0, 1, 0], counts)) == 1 / 2


@pytest.mark.parametrize(
    ("offset", "scale", "dtype"),
    [
        (10_000, 1, "f4"),
        (0, 1 / 1024, "f4"),
        (2**52, 1, "f8"),
        (0, 2.0**-1060, "f8"),
        (0, 2.0**900, "f8"),
        (2**62, 1, "i8"),
    ],
)
def test_offset_and_scale_cost_no_digits(offset, scale, dtype):
    target, preds = (np.array([offset + scale * x for x in side], dtype) for side in ([0, 1, 2, 3], [0, 1, 2, 4]))
    report = sy.evaluate(["r2", "pearson", "rmse", "mae", "explained_variance"], preds=preds, target=target)
    assert (report["r2"], report["rmse"], report["mae"], report["explained_variance"]) == (
        0.8,
        scale / 2,
        scale / 4,
        0.85,
    )
    assert report["pearson"] == pytest.approx(13 / math.sqrt(175), abs=1e-15)


def test_a_macro_average_leaves_out_absent_and_ignored_classes():
    assert one("f1_macro", target=[0, 0, 1, 2], logits=np.eye(4)[[0, 0, 1, 1]]) == 5 / 9
    assert one("recall_macro", target=[0, 1, 1, 2, 2], preds=[0, 1, 0, 2, 2], ignore_index=0) == 3 / 4


@pytest.mark.parametrize("place", range(3))
def test_ties_do_not_depend_on_order(place):
    report = sy.evaluate(["auroc", "average_precision"], scores=[0.5] * 3, target=np.arange(3) == place)
    assert dict(report) == {"auroc": 1 / 2, "average_precision": 1 / 3}


def test_softmax_rows_that_tie_in_truth_tie_here():
    rows = [[0.3, *others] for others in itertools.permutations([0.1, 0.7, 1.9, -2.3])]
    assert one("auroc_per_class", logits=rows, target=np.arange(24) % 5)[0] == 1 / 2


@pytest.mark.parametrize(
    ("name", "inputs", "reason"),
    [
        ("auroc", {"scores": [1, 2, 3], "target": [1, 1, 1]}, "no target is negative"),
        ("precision", {"preds": [0, 0], "target": [0, 1]}, "nothing was predicted positive"),
        ("mcc", {"preds": [1, 1], "target": [0, 1]}, "every prediction is the same class"),
        ("r2", {"preds": [0, 1], "target": [0.1, 0.1]}, "all targets are equal"),
        ("mape", {"preds": [1], "target": [0]}, "a target is zero"),
        ("std", {"values": [1]}, "there are fewer than two values"),
        ("accuracy", {"preds": [1], "target": [-100]}, "no example was scored"),
        ("accuracy", {"preds": [1], "target": [1], "weight": [0]}, "no example was scored"),
        ("max", {"values": []}, "no example was scored"),
    ],
)
def test_an_undefined_score_is_nan_with_a_reason(name, inputs, reason):
    report = sy.evaluate([name], interval=0.9, **inputs)
    assert math.isnan(report[name])
    assert report.to_json()["metrics"][name] == {"value": None, "interval": None, "reason": reason}


def test_a_column_of_predictions_is_not_broadcast():
    flat, target = np.array([0.0, 1, 2, 4]), np.arange(4.0)
    assert sy.evaluate(["mse", "r2"], preds=flat[:, None], target=target) == {"mse": 0.25, "r2": 0.8}
    assert one("accuracy", preds=flat[:, None], target=target) == 0.75


def test_thresholds_that_agree_on_the_first_batch_keep_their_own_scores():
    evaluator = sy.Evaluator([sy.metrics.Accuracy(threshold=0.4), sy.metrics.Accuracy(threshold=0.6)])
    evaluator.update(probs=[0.1, 0.9], target=[0, 1])
    evaluator.update(probs=[0.5, 0.5], target=[1, 1])
    assert dict(evaluator.compute()) == {"Accuracy(threshold=0.4)": 1, "Accuracy(threshold=0.6)": 0.5}


@given(st.lists(st.floats(-300, 300), min_size=2, max_size=40), st.sampled_from([0, 1e6]), st.booleans())
def test_losses_keep_twelve_digits_however_small(logits, offset, right):
    logits = np.array(logits) + offset
    target = int(logits.argmax() if right else logits.argmin())
    with mpmath.workdps(400):
        powers = [mpmath.exp(mpmath.mpf(logit) - logits.max()) for logit in logits]
        loss = float(mpmath.log(sum(powers) / powers[target]))
        brier = float(sum((power / sum(powers) - (at == target)) ** 2 for at, power in enumerate(powers)))
    report = sy.evaluate(["cross_entropy", "brier"], logits=[logits], target=[target])
    assert report["cross_entropy"] == pytest.approx(loss, rel=1e-12, abs=0)
    assert report["brier"] == pytest.approx(brier / (2 if len(logits) == 2 else 1), rel=1e-12, abs=1e-300)


def test_classes_ruled_out_with_minus_infinity_change_no_bit():
    logits = np.random.default_rng(0).normal(size=(5, 300))
    padded = np.pad(logits, [(0, 0), (0, 212)], constant_values=-np.inf)
    assert one("cross_entropy", logits=padded, target=range(5)) == one("cross_entropy", logits=logits, target=range(5))
    assert one("perplexity", logits=padded, target=[511] * 5) == math.inf


@pytest.mark.parametrize("name", ["Lew", "Michelso", "NumAcc1", "NumAcc3"])
def test_nist_certified_means_and_deviations(shared_data, name):
    text = (shared_data / "nist-strd" / f"{name}.dat").read_text()
    labels = ("Sample Mean", "Sample Standard Deviation")
    mean, deviation = (float(re.search(rf"^{label}.*:\s+(\S+)", text, re.MULTILINE).group(1)) for label in labels)
    numbers = text.partition("Data: Y")[2].split()[1:]
    report = sy.evaluate(["mean", "std"], values=[float(number) for number in numbers])
    exact = [Fraction(float(number)) for number in numbers]
    centre = sum(exact) / len(exact)
    assert report["mean"] == float(centre) == pytest.approx(mean, rel=1e-14)
    assert report["std"] == pytest.approx(
        math.sqrt(sum((x - centre) ** 2 for x in exact) / (len(exact) - 1)), rel=1e-15
    )
    # NumAcc3's decimals are not floats: reading them already moves the deviation in its tenth digit.
    assert report["std"] == pytest.approx(deviation, rel=1e-9 if name == "NumAcc3" else 1e-12)


def test_auroc_and_delong_interval_match_proc(shared_data):
    with (shared_data / "asah" / "aSAH.csv").open() as file:
        patients = list(csv.DictReader(file))
    metrics, target = [sy.metrics.AUROC(positive="Poor")], [patient["outcome"] for patient in patients]
    for column, area in {"s100b": 0.7313685636856369, "wfns": 0.823678861788618, "ndka": 0.611957994579946}.items():
        report = sy.evaluate(metrics, scores=[float(p[column]) for p in patients], target=target, interval=0.95)
        assert report["auroc"] == pytest.approx(area, rel=1e-14)
    assert report.intervals["auroc"] == pytest.approx((0.501244999271703, 0.722670989888189), rel=1e-13)


@pytest.mark.parametrize(
    ("names", "options"),
    [
        (["accuracy", "hamming", "f1_macro", "confusion_matrix"], {"keep": "totals"}),
        (["accuracy", "confusion_matrix", "average_precision"], {}),
        (["f1_macro"], {"interval": 0.9}),
    ],
)
def test_multilabel_filler_is_left_out_alike_by_a_mask_and_by_ignore_index(names, options):
    random, real = np.random.default_rng(0), np.arange(24) % 4 > 0
    inputs = {"logits": random.normal(size=(24, 3)), "weight": random.random(24), "multilabel": True}
    target = np.where(np.arange(72).reshape(24, 3) % 11 == 5, -100, random.integers(0, 2, (24, 3)))
    ways = [{"target": target, "mask": real}, {"target": np.where(real[:, None], target, -100)}]
    masked, ignored = (sy.evaluate(names, **way, **inputs, **options) for way in ways)
    assert (masked, masked.digest, masked.intervals) == (ignored, ignored.digest, ignored.intervals)


def test_multilabel_filler_passes_the_suite_and_is_left_out_of_metrics_made_later():
    inputs = {"probs": [[0.9, 0.2], [0.4, 0.8], [0.7, 0.7], [0.1, 0.6]], "multilabel": True}
    inputs["target"] = [[1, 0], [-100, -100], [-100, 0], [0, 1]]
    check_metric("hamming", expected=1 / 5, **inputs)
    record = check_metric("auroc_micro", expected=5 / 6, **inputs).record
    assert sy.score(record, ["hamming", "accuracy"]) == {"hamming": 1 / 5, "accuracy": 2 / 3}


@pytest.mark.parametrize("name", ["accuracy", "f1_macro", "mcc", "cohen_kappa_linear", "span_f1"])
def test_the_scale_of_the_weights_does_not_matter_up_to_the_largest_float(name):
    inputs = {"target": [[1, 1, 1, 0], [0, 0, 1, 1], [1, 0, 0, 0]], "preds": [[1, 1, 1, 1], [0, 0, 1, 0], [1, 1, 0, 0]]}
    inputs = {side: rows * 8 for side, rows in inputs.items()}
    inputs |= {"classes": ["O", "B-X"], "multilabel": False, "interval": 0.8 if name == "f1_macro" else None}
    usual, heavy = (sy.evaluate([name], weight=np.ldexp([1.5, 1, 0.25] * 8, scale), **inputs) for scale in (0, 1023))
    assert heavy == usual
    assert all(0 < low < heavy[name] < high < 1 for low, high in heavy.intervals.values())


@pytest.mark.parametrize("weights", ["linear", "quadratic"])
def test_weighted_kappa_of_many_classes_with_gaps(weights):
    random = np.random.default_rng(0)
    target, preds, weight = random.integers(0, 400, 300), random.integers(0, 400, 300), random.random(300)
    expected = cohen_kappa_score(target, preds, labels=range(400), weights=weights, sample_weight=weight)
    report = sy.evaluate([f"cohen_kappa_{weights}"], preds=preds, target=target, weight=weight, classes=range(400))
    assert report[f"cohen_kappa_{weights}"] == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("classes", [2, 10])
def test_the_first_of_equal_scores_wins_in_a_large_batch(classes, dtype):
    scores = np.random.default_rng(0).choice([-np.inf, -0.0, 0.0, 1.0], (2000, classes)).astype(dtype)
    assert sy.evaluate(["accuracy"], scores=scores, target=scores.argmax(axis=1))["accuracy"] == 1
    scores[1500, -1] = np.nan
    with pytest.raises(sy.InputError, match=r"example 1500 .* NaN"):
        sy.evaluate(["accuracy"], scores=scores, target=np.zeros(2000, int))
