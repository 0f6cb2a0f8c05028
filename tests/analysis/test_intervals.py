"""Slices and intervals."""

import json

import numpy as np
import pytest
from scipy import stats

import steelyard as sy
from steelyard.analysis import intervals
from steelyard.metrics import WholeSet
from steelyard.testing import check_metric

RANDOM = np.random.default_rng(0)
TARGET = RANDOM.integers(0, 3, 300)
PREDS = np.where(RANDOM.random(300) < 0.7, TARGET, RANDOM.integers(0, 3, 300))
VALUES = RANDOM.normal(size=300)


def interval(name, **inputs):
    return sy.evaluate([name], interval=0.95, **inputs).intervals[name]


def test_each_slice_is_the_report_of_its_examples():
    lang = np.array(["en", "de", "[red]"])[np.arange(300) % 3]
    report = sy.evaluate(
        ["f1_macro"], preds=PREDS, target=TARGET, groups={"lang": lang, "big": VALUES > 0}, interval=0.9
    )
    alone = sy.evaluate(["f1_macro"], preds=PREDS[1::3], target=TARGET[1::3], interval=0.9)
    part = report.slices["lang"]["de"]
    assert (part["f1_macro"], part.intervals, part.examples) == (alone["f1_macro"], alone.intervals, 100)
    assert report.slices["big"][True].examples == (VALUES > 0).sum()


@pytest.mark.parametrize("right", [0, 1, 17, 20])
def test_accuracy_has_wilsons_interval(right):
    expected = stats.binomtest(right, 20).proportion_ci(0.95, "wilson")
    assert interval("accuracy", preds=np.arange(20) < right, target=[1] * 20) == pytest.approx(expected, abs=1e-14)


@pytest.mark.parametrize(
    ("name", "inputs"),
    [
        ("f1_macro", {"preds": PREDS[:40], "target": TARGET[:40]}),
        (
            "accuracy",
            {
                "preds": PREDS[:80].reshape(20, 4),
                "target": TARGET[:80].reshape(20, 4),
                "mask": VALUES[:80].reshape(20, 4) > 0.3,
            },
        ),
        ("median", {"values": VALUES[:40], "cluster": np.arange(40) // 2}),
        ("mean", {"values": VALUES[:40], "weight": np.abs(VALUES[40:80])}),
    ],
)
def test_a_bootstrap_keeps_its_bits_in_any_order_and_on_any_ranks(name, inputs):
    low, high = check_metric(name, interval=0.9, **inputs).intervals[name]
    assert low < high


def test_a_bootstrap_needs_no_ids_to_ignore_order():
    assert interval("mean", values=VALUES) == interval("mean", values=VALUES[::-1])


@pytest.mark.parametrize("values", [VALUES, np.sign(VALUES)], ids=["distinct", "few kinds"])
def test_the_bootstrap_of_a_mean_is_close_to_the_normal_interval(values):
    reach = 1.96 * stats.sem(values)
    assert interval("mean", values=values) == pytest.approx(
        (values.mean() - reach, values.mean() + reach), abs=reach / 7
    )


def test_copies_in_one_cluster_add_no_certainty():
    def width(**inputs):
        return np.ptp(interval("accuracy", **inputs))

    copies = {"preds": PREDS.repeat(9), "target": TARGET.repeat(9)}
    once = width(preds=PREDS, target=TARGET)
    assert width(**copies) == pytest.approx(once / 3, rel=0.05)
    assert width(**copies, cluster=np.arange(300).repeat(9)) == pytest.approx(once, rel=0.12)
    assert width(**{name: side.reshape(300, 9) for name, side in copies.items()}) == pytest.approx(once, rel=0.12)


def test_one_example_gives_no_interval():
    assert np.isnan(interval("mean", values=[1.0])).all()


def rare(positives, size):
    return np.arange(size) < positives


def test_five_positives_that_were_all_found_leave_their_recall_open():
    target = rare(5, 500)
    recall = stats.binomtest(5, 5).proportion_ci(0.95, "wilson").low
    names = ["balanced_accuracy", "recall_macro", "precision_macro", "f1", "f1_macro", "mcc", "cohen_kappa", "jaccard"]
    report = sy.evaluate(names, preds=target, target=target, interval=0.95)
    for name in names:
        low, high = report.intervals[name]
        assert 0.5 < low < 0.86 and high == 1, name
    assert report.intervals["balanced_accuracy"][0] == pytest.approx((1 + recall) / 2, abs=1e-3)


def test_five_positives_that_rank_first_leave_the_ranking_open():
    target = rare(5, 200)
    names = ["auroc", "auroc_binned", "average_precision"]
    report = sy.evaluate(names, scores=10 * target + np.sign(VALUES[:200]), target=target, interval=0.95)
    assert all(0.5 < low < 0.85 and high == 1 for low, high in report.intervals.values()), report


def test_the_interval_of_auroc_holds_its_level_with_five_positives():
    random, target = np.random.default_rng(0), rare(5, 200)
    shift = 2**0.5 * stats.norm.ppf(0.95)
    ends = [interval("auroc", scores=random.normal(shift * target), target=target) for _ in range(200)]
    assert np.mean([low <= 0.95 <= high for low, high in ends]) >= 0.9


@pytest.mark.parametrize("scale", [1, 2.0**-1000, 2.0**1000])
def test_weighted_accuracy_has_wilsons_interval_at_kishs_size(scale):
    weight = np.where(rare(5, 500), 100.0, 1)
    size = weight.sum() ** 2 / (weight**2).sum()
    low, high = interval("accuracy", preds=[1] * 500, target=[1] * 500, weight=scale * weight)
    assert (low, high) == pytest.approx((size / (size + stats.norm.ppf(0.975) ** 2), 1))


def test_a_mean_of_flags_is_a_proportion():
    low, high = stats.binomtest(49, 50).proportion_ci(0.95, "wilson")
    assert interval("mean", values=1.0 * rare(49, 50)) == pytest.approx((low, high), abs=0.005)


def test_a_quantile_has_the_distribution_free_interval():
    for q in (0.5, 0.9):
        expected = stats.quantile_test(VALUES, p=q).confidence_interval(0.95)
        assert interval(f"quantile_{q}", values=VALUES) == tuple(expected)


def test_a_long_tail_lengthens_the_interval_on_its_own_side():
    values = stats.lognorm.ppf((np.arange(200) + 0.5) / 200, 1)
    reach = 1.96 * stats.sem(values)
    for sign in (1, -1):
        near, far = sorted(sign * np.array(interval("mean", values=sign * values)))
        assert values.mean() - 1.1 * reach < near < values.mean() - 0.8 * reach
        assert values.mean() + 1.3 * reach < far < values.mean() + 2.5 * reach


def test_an_interval_stays_within_the_metrics_bounds():
    low, high = interval("r2", target=VALUES[:12], preds=VALUES[:12] + VALUES[12:24] / 4)
    assert low < high <= 1


def test_ordinary_sets_keep_intervals_of_about_the_usual_width():
    errors = VALUES[:200] ** 2
    assert np.ptp(interval("mse", preds=VALUES[:200], target=np.zeros(200))) < 1.3 * 2 * 1.96 * stats.sem(errors)
    right = PREDS == TARGET
    width = np.ptp(interval("accuracy", preds=PREDS, target=TARGET, cluster=np.arange(300) // 6))
    assert width == pytest.approx(2 * 1.96 * stats.sem(right.reshape(50, 6).mean(axis=1)), rel=0.2)


def nearest_is_the_pair(preds, target):
    return np.mean(((preds[:, None] - target) ** 2).sum(axis=2).argmin(axis=1) == np.arange(len(preds)))


def frechet(preds, target):
    return ((preds.mean(axis=0) - target.mean(axis=0)) ** 2 + (preds.std(axis=0) - target.std(axis=0)) ** 2).sum()


POINTS = np.random.default_rng(1).normal(size=(2, 40, 30))
LABELS = {"preds": PREDS, "target": TARGET}


@pytest.mark.parametrize(
    ("metric", "inputs", "reason"),
    [
        ("accuracy", {**LABELS, "cluster": np.arange(300) % 5}, "5 clusters are too few"),
        ("accuracy", {**LABELS, "cluster": np.maximum(np.arange(300), 150)}, "differ so much in weight or size"),
        ("accuracy", {"preds": TARGET, "target": TARGET, "cluster": np.arange(300) // 6}, "has the same score"),
        ("mean", {"values": VALUES[:4]}, "4 examples are too few"),
        ("mean", {"values": VALUES, "weight": np.where(rare(2, 300), 1000, 1)}, "differ so much in weight"),
        ("mse", {"preds": VALUES + 30 * rare(1, 300), "target": np.zeros(300)}, "one example causes most"),
        ("mse", {"preds": VALUES + 30 * rare(3, 300), "target": np.zeros(300)}, "a few examples cause most"),
        ("mse", {"preds": VALUES, "target": VALUES}, "has the same score"),
        ("max", {"values": VALUES}, "an extreme"),
        ("max_error", {"preds": VALUES, "target": -VALUES, "keep": "totals"}, "an extreme"),
        ("quantile_0.99", {"values": VALUES}, "beyond all 300 values; it takes 368"),
        ("auroc", {"scores": VALUES, "target": rare(1, 300)}, "only one example"),
        ("mcc", {"preds": rare(1, 300), "target": rare(1, 300)}, "resamples have no score"),
        (WholeSet(nearest_is_the_pair), {"preds": POINTS[0], "target": POINTS[0]}, "to one side of the score"),
        (WholeSet(frechet), {"preds": POINTS[0], "target": POINTS[1]}, "to one side of the score"),
    ],
)
def test_an_interval_that_would_not_hold_is_withheld_with_its_reason(metric, inputs, reason):
    report = sy.evaluate({"score": metric}, interval=0.95, **inputs)
    assert np.isfinite(report["score"]) and np.isnan(report.intervals["score"]).all()
    assert reason in report.interval_reasons["score"]


def test_the_reason_stands_in_place_of_the_interval_wherever_a_report_is_shown():
    report = sy.evaluate(["mean", "max"], values=VALUES, groups={"g": rare(3, 300)}, interval=0.95)
    assert set(report.interval_reasons) == {"max"}
    stored = json.loads(json.dumps(report.to_json()))["metrics"]
    assert stored["max"] == {"value": VALUES.max(), "interval": None, "interval_reason": report.interval_reasons["max"]}
    assert set(stored["mean"]) == {"value", "interval"}
    unasked = sy.evaluate(["mean", "max"], values=VALUES)
    for shown in (repr(report), report._repr_html_(), sy.page(report).html, sy.page(unasked).html):
        assert report.interval_reasons["max"] in shown
    assert "3 examples are too few" in sy.page(report).html


def test_clusters_that_pair_the_same_labels_differently_are_told_apart():
    target = np.tile([0, 1], 100)
    preds = np.where(rare(140, 200), target, 1 - target)
    low, high = interval("accuracy", preds=preds, target=target, cluster=np.arange(200) // 2)
    assert (low, high) == pytest.approx(stats.binomtest(70, 100).proportion_ci(0.95, "wilson"), abs=0.02)


def many_classes(classes, each, seed=0):
    random, target = np.random.default_rng(seed), np.arange(classes * each) % classes
    wrong = random.integers(0, classes, len(target))
    return {"target": target, "preds": np.where(random.random(len(target)) < 0.8, target, wrong)}


def spread_between_sets(classes, each):
    """Return the standard deviation of macro precision and of macro F1 over sets like those of `many_classes`."""
    scores = []
    for seed in range(400):
        target, preds = many_classes(classes, each, seed).values()
        right, predicted = np.bincount(target, target == preds), np.bincount(preds, minlength=classes)
        scores.append([(right / np.maximum(predicted, 1)).mean(), (2 * right / (predicted + each)).mean()])
    return dict(zip(["precision_macro", "f1_macro"], np.std(scores, axis=0), strict=True))


@pytest.mark.parametrize(("classes", "each"), [(1000, 1), (1000, 2), (256, 8), (2100, 10)])
def test_a_mean_over_small_classes_reaches_as_far_as_sets_of_its_size_vary(classes, each):
    spreads = spread_between_sets(classes, each)
    report = sy.evaluate(list(spreads), interval=0.95, **many_classes(classes, each))
    for name, spread in spreads.items():
        for end in report.intervals[name]:
            assert 0.9 < abs(end - report[name]) / (1.96 * spread) < 1.35


def test_a_difference_over_classes_of_one_example_reaches_as_far_as_such_sets_vary():
    spreads = spread_between_sets(1000, 1)
    reports = [sy.evaluate(list(spreads), ids=range(1000), **many_classes(1000, 1, seed)) for seed in (0, 1)]
    for name, found in sy.compare(*reports).metrics.items():
        assert 0.95 < np.ptp(found.interval) / (2 * 1.96 * 2**0.5 * spreads[name]) < 1.35


def test_a_mean_over_classes_has_an_interval_when_nearly_all_resamples_tie():
    target = np.repeat([0, 1, 2], [50, 50, 5])
    low, high = interval("balanced_accuracy", target=target, preds=np.minimum(target, 1))
    assert low < 2 / 3 < high


def test_a_mean_over_many_classes_has_the_interval_of_all_resamples(monkeypatch):
    inputs = many_classes(250, 20)
    low, high = interval("precision_macro", **inputs)
    monkeypatch.setattr(intervals, "_MANY_CLASSES", 1000)
    assert interval("precision_macro", **inputs) == pytest.approx((low, high), abs=(high - low) / 15)


def test_a_mean_over_many_classes_has_one_interval_beside_other_metrics_and_in_any_order():
    inputs = many_classes(250, 20)
    together = sy.evaluate(["mcc", "f1_macro"], **{name: own[::-1] for name, own in inputs.items()}, interval=0.95)
    assert together.intervals == {name: interval(name, **inputs) for name in together}
