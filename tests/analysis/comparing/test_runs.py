import math

import numpy as np
import pyarrow as pa
import pytest

import steelyard as sy
from steelyard.analysis.comparing.comparison import compare_with_failure
from steelyard.analysis.comparing.runs import Side, compare_runs
from steelyard.analysis.run import Run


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


def whole_run(wrong, sets=("dev", "test")):
    preds, texts = (
        [0] * wrong + [1] * (400 - wrong),
        pa.table({"id": range(400), "text": [f"text {n}" for n in range(400)]}),
    )
    report = sy.evaluate(["accuracy"], preds=preds, target=[1] * 400, ids=range(400))
    return Run(dict.fromkeys(sets, report), predictions=dict.fromkeys(sets, texts))


def test_compare_takes_whole_runs_set_by_set():
    result = sy.compare(whole_run(0), whole_run(40), margin=0.01, confidence=0.99)
    assert (result.verdict, list(result.sets), result.sets["test"].confidence) == ("fail", ["dev", "test"], 0.99)
    assert result.to_json()["sets"]["dev"]["changed"][0]["text"] == "text 0"
    assert sy.compare(whole_run(0, ["dev"]), whole_run(4).sets["dev"]).sets["dev"].flips == 4
    seeds = sy.compare([whole_run(0), whole_run(2)], [whole_run(40), whole_run(42)])
    assert seeds.sets["dev"].metrics["accuracy"].difference == pytest.approx(-0.1)
    with pytest.raises(sy.InputError, match=r"a has the sets dev, test, and b has dev; .*run\.sets"):
        sy.compare(whole_run(0), whole_run(0, ["dev"]))
