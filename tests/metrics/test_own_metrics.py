"""Metrics that users write: whole-set, per-example, and through the protocol."""

import functools
import statistics
from dataclasses import dataclass

import numpy as np
import pytest
import torch

import steelyard as sy
from steelyard.metrics import Metric, PerExample, Rows, Statistic, WholeSet
from steelyard.testing import check_metric

RANDOM = np.random.default_rng(0)
PAIRS = {"preds": RANDOM.normal(size=12), "target": RANDOM.normal(size=12)}


def worst(preds, target):
    return abs(preds - target).max()


class Spy(WholeSet):
    def compute(self, *arrays):
        self.seen = arrays
        return 0


def test_a_whole_set_function_has_slices_and_intervals_and_passes_the_suite():
    metric = WholeSet(worst, greater_is_better=False)
    report = check_metric(metric, expected=worst(**PAIRS), groups={"g": [0, 1] * 6}, **PAIRS)
    assert report.slices["g"][1]["worst"] == worst(PAIRS["preds"][1::2], PAIRS["target"][1::2])
    assert report.greater_is_better == {"worst": False}
    found = sy.evaluate([metric, WholeSet(lambda preds: preds.mean(), name="centre")], interval=0.9, **PAIRS)
    assert found.intervals["centre"][0] < found["centre"] < found.intervals["centre"][1]
    assert "extreme" in found.interval_reasons["worst"]


def test_it_gets_dicts_and_text_in_id_order_in_the_framework_they_came_in():
    spy = Spy(fields=["outputs", "words"])
    evaluator = sy.Evaluator([spy])
    for ids in ([2, 0], [1, 2]):
        boxes = torch.tensor(ids).reshape(2, 1, 1).expand(2, 2, 4).bfloat16()
        evaluator.update(outputs={"boxes": boxes, "kept": np.array(ids) > 0}, words=list(map(str, ids)), ids=ids)
    evaluator.compute()
    outputs, words = spy.seen
    assert (outputs["boxes"].dtype, outputs["boxes"].shape) == (torch.float32, (3, 2, 4))
    assert outputs["boxes"][:, 0, 0].tolist() == [0, 1, 2]
    assert (outputs["kept"].dtype, outputs["kept"].tolist(), words) == (bool, [False, True, True], ["0", "1", "2"])


@pytest.mark.parametrize(
    ("options", "given", "seen"),
    [
        ({}, torch.float64, torch.float64),
        ({}, torch.float16, torch.float32),
        ({"cast": None}, torch.bfloat16, torch.bfloat16),
        ({"cast": "float64"}, torch.float32, torch.float64),
        ({"cast": torch.float16}, torch.float32, torch.float16),
        ({"cast": np.float32}, torch.int64, torch.int64),
    ],
)
def test_cast_applies_to_floats_only(options, given, seen):
    spy = Spy(**options)
    spy.add_batch(torch.ones(2, dtype=given))
    spy.result()
    assert spy.seen[0].dtype == seen


def test_shapes_must_agree_unless_checks_are_off():
    checked, free = Spy(), Spy(do_checks=False)
    for metric in (checked, free):
        metric.add_batch(np.zeros((1, 3)), [1])
    with pytest.raises(sy.InputError, match=r"preds.*\(3,\) for some examples and \(4,\)"):
        checked.add_batch(np.ones((2, 4)), [2, 3])
    free.add_batch(np.ones((2, 4)), [2, 3])
    free.result()
    assert ([row.tolist() for row in free.seen[0]], free.seen[1].tolist()) == ([[0] * 3, [1] * 4, [1] * 4], [1, 2, 3])


def test_alone_result_computes_and_clears():
    metric = WholeSet(lambda a, b: {"gap": (a - b).sum()})
    metric.add_batch([9.0], [0.0])
    metric.clear()
    metric.add_batch([1.0, 2.0], [0.0, 0.0])
    metric.add_batch([4.0], [1.0])
    assert metric.result() == {"gap": 6}
    with pytest.raises(sy.InputError, match="call add_batch"):
        metric.result()


def test_the_keys_of_a_dict_become_names_and_the_main_one_stands_for_the_metric():
    def ends(values):
        return {"low": values.min(), "high": values.max()}

    report = sy.evaluate([WholeSet(ends, main_metric="high")], values=[1, 5], interval=0.5)
    assert (dict(report), set(report.intervals)) == ({"ends": 5, "low": 1, "high": 5}, {"ends", "low", "high"})
    with pytest.raises(sy.InputError, match="main_metric 'top' is not among the keys returned: low, high"):
        sy.evaluate([WholeSet(ends, main_metric="top")], values=[1, 5])
    with pytest.raises(sy.InputError, match="'low', which is the name of another score"):
        sy.evaluate({"low": "min", "ends": WholeSet(ends)}, values=[1, 5])


def test_a_per_example_function_runs_in_update_and_is_averaged_exactly():
    calls = []

    def lengths(text, tokens_used):
        calls.append(text)
        tokens_used[:] = 0
        return {"letters": len(text), "big": {"a": 1e100, "bb": 1, "": -1e100}[text]}

    evaluator, used = sy.Evaluator([PerExample(lengths)]), torch.ones(3, 2)
    evaluator.update(text=["a", "bb", ""], tokens_used=used)
    assert (calls, used.min()) == (["a", "bb", ""], 1)
    assert dict(evaluator.compute()) == {"letters": 1, "big": 1 / 3}


def test_a_per_example_function_passes_the_suite_with_weights():
    weight = np.arange(12)
    expected = np.average(abs(PAIRS["preds"] - PAIRS["target"]), weights=weight)
    check_metric(PerExample(lambda preds, target: abs(preds - target)), expected=expected, weight=weight, **PAIRS)


def test_mistakes_with_functions_are_named():
    with pytest.raises(sy.InputError, match="returned nan for example 'b'"):
        sy.evaluate([PerExample(lambda values: values or float("nan"))], values=[1, 0], ids=["a", "b"])
    with pytest.raises(sy.InputError, match="give each its own name="):
        sy.Evaluator({"a": PerExample(lambda values: 1, name="x"), "b": PerExample(lambda values: 2, name="x")})
    lambdas = {"a": PerExample(lambda values: 1), "b": PerExample(lambda values: 2)}
    assert sy.evaluate(lambdas, values=[0]) == {"a": 1, "b": 2}
    with pytest.raises(sy.InputError, match="parameter named mask"):
        sy.evaluate([WholeSet(worst)], preds=[[1, 2]], target=[[1, 0]], mask=[[1, 0]])


@dataclass(frozen=True)
class Centred(Statistic):
    def measure(self, batch):
        return Rows({"value": batch["values"] - batch["values"].mean()})


@dataclass(frozen=True)
class Faulty(Metric):
    statistic = Centred()

    def score(self, rows):
        return abs(rows["value"]).max()


def test_the_suite_catches_a_measurement_that_depends_on_its_batch_and_a_wrong_value():
    with pytest.raises(AssertionError, match="values changed with"):
        check_metric(Faulty(), values=PAIRS["preds"])
    with pytest.raises(AssertionError, match="mean is not as expected"):
        check_metric("mean", expected=1.5 + 1e-9, values=[1, 2])


@pytest.mark.parametrize(
    "make",
    [
        lambda k: lambda values: values + k,
        lambda k: lambda values, k=k: values + k,
        lambda k: eval("lambda values: sum(K for _ in [0]) + values", {"K": k}),
        lambda k: functools.partial(lambda k, values: values + k[0], np.array([k])),
    ],
    ids=["closure", "default", "global", "partial"],
)
def test_a_record_tells_apart_lambdas_that_capture_other_values(make):
    record = sy.evaluate([PerExample(make(1))], values=[1]).record
    assert sy.score(record, [PerExample(make(1))]) == {"lambda": 2}
    with pytest.raises(sy.InputError, match="evaluate again"):
        sy.score(record, [PerExample(make(2))])


def test_a_lambda_may_change_what_it_captures():
    seen = []
    assert sy.evaluate([PerExample(lambda values: seen.append(1) or values)], values=[1, 3]) == {"lambda": 2}


def test_a_record_tells_unnamed_lambdas_apart():
    record = sy.evaluate([PerExample(lambda values: values + 1)], values=[1]).record
    assert sy.score(record, [PerExample(lambda values: values + 1)]) == {"lambda": 2}
    other = PerExample(lambda values: values + 2)
    with pytest.raises(sy.InputError, match="evaluate again"):
        sy.score(record, [other])
    with pytest.raises(sy.InputError, match="different metrics"):
        sy.merge(record, sy.evaluate([other], values=[1]).record)


def test_the_keys_of_a_field_may_hold_dots():
    spy, keys = Spy(fields=["outputs"]), ["layer", "layer.0", "100%2E"]
    sy.evaluate([spy], outputs={key: [at] for at, key in enumerate(keys)})
    assert {key: array.tolist() for key, array in spy.seen[0].items()} == {key: [at] for at, key in enumerate(keys)}


@dataclass(frozen=True)
class Optioned(Faulty):
    option: object = None


def test_a_metrics_key_is_the_same_in_every_process_whatever_its_options():
    options = [np.array([1, 2]), torch.tensor([0.5, 2]), set("cab"), object()]
    assert [Optioned(option).key for option in options] == [
        f"Optioned(option={text})" for text in ("[1, 2]", "[0.5, 2.0]", "['a', 'b', 'c']", "'object'")
    ]


@dataclass(frozen=True)
class Summed(Statistic):
    def measure(self, batch):
        return Rows({"value": batch["values"].sum(keepdims=True)})


def test_mistakes_with_the_protocol_are_named():
    def faulty(**members):
        return type("Own", (Faulty,), members)()

    with pytest.raises(sy.InputError, match=r"Summed\.measure must return Rows with one entry for each of the 2"):
        sy.evaluate([faulty(statistic=Summed())], values=[1, 2])
    with pytest.raises(sy.InputError, match="own: score returned None"):
        sy.evaluate([faulty(score=lambda self, rows: None)], values=[1, 2])
    with pytest.raises(sy.InputError, match="<lambda> is taken"):
        sy.Evaluator([faulty(folds=(lambda rows: {"a": 1}, lambda rows: {"a": 2}))], keep="totals")
    with pytest.raises(sy.InputError, match=r"needs y_true=.*fields="):
        sy.evaluate([WholeSet(lambda y_true, y_pred: 0)], **PAIRS)


def test_a_function_that_cannot_score_one_slice_leaves_the_others_scored():
    metric = WholeSet(lambda values: statistics.variance(values.tolist()), name="spread")
    alone, pair = sy.evaluate([metric], values=[1, 2, 4], groups={"g": [0, 1, 1]}).slices["g"].values()
    assert (np.isnan(alone["spread"]), pair["spread"]) == (True, 2)
    assert "StatisticsError: variance requires" in alone.reasons["spread"]
    with pytest.raises(statistics.StatisticsError):
        sy.evaluate([metric], values=[1])


def test_the_suite_catches_a_score_that_overlooks_weights():
    class Plain(Metric):
        statistic = sy.metrics.Mean().statistic

        def score(self, rows):
            return sy.exact_sum(rows["value"])

    with pytest.raises(AssertionError, match="takes_weights = False"):
        check_metric(Plain(), values=[1, 2, 4])
    Plain.takes_weights = False
    check_metric(Plain(), expected=7, values=[1, 2, 4])
