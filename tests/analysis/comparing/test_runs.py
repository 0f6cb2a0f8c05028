import math

import numpy as np
import pyarrow as pa
import pytest

import steelyard as sy
from steelyard.analysis.comparing.comparison import compare_with_failure
from steelyard.analysis.comparing.runs import Side, compare_runs


def unlabelled(predictions):
    """A side whose record holds only ids, and whose table has them in another order."""
    ids = np.arange(len(predictions))
    table = pa.table({"id": ids, "prediction": predictions}).take(ids[::-1].copy())
    return Side(sy.Record(pa.table({"id": ids}), {}), table)


def compared(a, b, margin=None):
    return compare_runs({"dev": a}, {"dev": b}, ("a", "b"), None, margin).sets["dev"]


def test_changed_tags_are_read_from_the_tables_and_leave_the_records_as_they_were():
    target, preds = [["B-A", "O"], ["O"], ["B-A"]], [["B-A", "O"], ["B-A"], ["B-A"]]
    sides = [
        Side(
            sy.evaluate("span_f1", preds=tags, target=target, ids=[5, 3, 4]).record,
            pa.table({"id": [5, 3, 4], "target": target, "prediction": tags}),
        )
        for tags in (target, preds)
    ]
    result = compared(*sides)
    assert (result.flips, result.changes.broken) == (1, [3])
    assert [record.digest for record in result.records] == [side.record.digest for side in sides]


def test_a_set_without_targets_is_compared_by_its_tables_alone():
    labels = compared(unlabelled(["a", "b", "a", "a"]), unlabelled(["a", "a", "a", "a"]))
    assert labels.metrics["changed_labels"].b == 0.25
    assert labels.changes.examples() == [{"id": 1, "change": "changed", "a": "b", "b": "a"}]
    values = unlabelled([0.1, 0.2, 0.7])
    assert compared(values, unlabelled([0.1, 0.5, 0.7])).metrics["mean_change"].b == pytest.approx(0.1)
    assert compared(values, values, 0.01).metrics["mean_change"].reason == "the outputs are identical"


@pytest.mark.parametrize(("margin", "verdict"), [(0.01, "fail"), (None, None)])
def test_a_candidate_without_scores_fails_any_margin(margin, verdict):
    record = sy.evaluate(["accuracy", "f1"], preds=[1, 0, 1, 1], target=[1, 0, 0, 1], ids=range(4)).record
    result = compare_with_failure(record.signed({"official": ["f1"]}), None, margin, "NaN", signature={"dtype": "fp16"})
    assert [(each.a, each.verdict) for each in result.metrics.values()] == [(0.75, None), (0.8, verdict)]
    assert math.isnan(result.metrics["f1"].b)
    assert (result.verdict, result.flips, result.records[1].signature["dtype"]) == (verdict, None, "fp16")


@pytest.mark.parametrize(("predictions", "name"), [([0.1, 0.2], "mean_change"), ([["O"], ["B-A"]], "changed_labels")])
def test_a_candidate_without_scores_fails_on_a_set_without_targets(predictions, name):
    side = unlabelled(predictions)
    result = compare_with_failure(side.record, None, 0.01, "NaN", signature={}, predictions=side.predictions)
    assert {key: (each.verdict, each.reason) for key, each in result.metrics.items()} == {name: ("fail", "NaN")}
