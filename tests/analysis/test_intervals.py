"""Slices and intervals."""

import numpy as np
import pytest
from scipy import stats

import steelyard as sy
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
                "preds": PREDS[:40].reshape(10, 4),
                "target": TARGET[:40].reshape(10, 4),
                "mask": VALUES[:40].reshape(10, 4) > 0.3,
            },
        ),
        ("median", {"values": VALUES[:20], "cluster": TARGET[:20] + PREDS[20:40]}),
        ("mean", {"values": VALUES[:20], "weight": VALUES[20:40] ** 2}),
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
