"""Bad input gets an InputError that says what, where and what to do."""

import numpy as np
import pytest

import steelyard as sy

NAN, INF = float("nan"), float("inf")
IDS = {"ids": ["q-1", "q-2"]}


@pytest.mark.parametrize(
    ("name", "inputs", "message"),
    [
        ("accuracy", {"logits": [[0, 1], [NAN, 9]], "target": [0, 1], **IDS}, "logits of example 'q-2' hold NaN"),
        ("accuracy", {"logits": [[0] * 40, [9, NAN] * 20], "target": [0, 1]}, "example 1 .* hold NaN"),
        ("cross_entropy", {"logits": [[0, 1], [INF, 0]], "target": [0, 1], **IDS}, "'q-2' hold inf"),
        ("auroc", {"scores": [0, NAN], "target": [0, 1], **IDS}, "scores of example 'q-2' is NaN"),
        ("mse", {"preds": [0, 1], "target": [INF, 1], **IDS}, "target of example 'q-1' is inf"),
        ("mean", {"values": [[1, 2], [3, NAN]], **IDS}, "values of example 'q-2' is NaN"),
        ("mean", {"values": [1, None], **IDS}, "'q-2' is None, which is not a number"),
        ("mean", {"values": [1, 2], "weight": [1, -1], **IDS}, "weight of example 'q-2' is -1"),
        ("mean", {"values": [1, 2], "mask": [1, 0.5]}, "neither 0 nor 1"),
        ("mean", {"values": [[1, 2]], "mask": [[1, 1, 1]]}, r"mask has shape \(1, 3\)"),
        ("mean", {"values": 0.5}, "one entry an example"),
        ("mean", {"values": [1j]}, "not a number"),
        ("mean", {"values": [1, 2], "ids": [0.5, 1]}, "ids holds 0.5"),
        ("mean", {"values": [1, 2], "ids": [1, "a"]}, "all whole numbers or all text"),
        ("mean", {"values": [1, 2], "ids": ["a", None]}, "none missing"),
        ("mean", {"values": [1, 2], "groups": ["a", "b"]}, "groups is a dict"),
        ("mean", {"values": [1, 2], "weights": [1, 2]}, "did you mean 'weight'"),
        ("mean", {"values": [1, 2], "ids": [1]}, "values has 2, ids has 1"),
        ("std", {"values": [1, 2], "weight": [1, 2]}, "std: weights have no meaning"),
        (
            "f1",
            {"logits": [[0, 1, 2]] * 2, "target": [0, 3], **IDS},
            "f1: target 3 of example 'q-2' is not one of the 3",
        ),
        ("f1", {"preds": [0, 1, 2], "target": [0, 1, 2]}, "use f1_macro"),
        ("f1", {"preds": ["a", "b"], "target": ["a", "b"]}, "name it with positive="),
        ("f1", {"scores": [0.1, 0.9], "target": [0, 1]}, "no natural threshold"),
        ("accuracy", {"preds": [0.7, 0.2], "target": [1, 0]}, "0.7 .* is not a label; pass class scores as probs="),
        ("accuracy", {"preds": [[0, 1, 0]], "target": [1]}, "preds takes one label for each target"),
        ("accuracy", {"preds": ["1"], "target": [1]}, "one holds text and one numbers"),
        ("accuracy", {"preds": ["a", None], "target": ["a", "b"]}, "is None, among labels that are text"),
        ("accuracy", {"preds": [[1], [1, 0]], "target": [[1, 0], [1]], **IDS}, "'q-1' has 2 entries in target and 1"),
        ("accuracy", {"logits": np.zeros((2, 3, 4)), "target": np.zeros((2, 4))}, "class_axis="),
        ("accuracy", {"logits": [[0, 1]], "target": ["a"]}, r"pass classes= with"),
        ("accuracy", {"probs": [0.5, 1.5], "target": [0, 1], **IDS}, "'q-2' hold 1.5, outside 0 to 1"),
        ("accuracy", {"probs": [[-0.1, 1]], "target": [0]}, "outside 0 to 1"),
        ("accuracy", {"logits": [[0, 1]]}, "needs target="),
        ("cross_entropy", {"probs": [[0.9, 0.9]], "target": [0]}, "sum to 1.8"),
        ("cross_entropy", {"scores": [[0.9, 0.9]], "target": [0]}, "needs logits= or probs="),
        ("auroc", {"scores": [1, 2, 3], "target": [0, 1, 2]}, "serves two classes"),
        ("mcc", {"probs": [[0.1, 0.9]], "target": [[1, 1]]}, "no meaning for multilabel"),
        ("mse", {"preds": np.zeros((2, 3)), "target": np.zeros(2)}, r"preds has shape \(2, 3\)"),
        ("auroc", {"scores": [0.1, 0.9], "target": [1, 2]}, "say which is positive"),
        ("mean", {"values": [1, 2], "mask": {"a": [1, 0]}}, "mask is a dict"),
        ("mean", {"values": [[1, 2], [3]], "mask": [[1], [1, 1]]}, "2 entries in values and 1 in mask"),
        ("mean", {"values": [10**400]}, "not a number"),
        ("accuracy", {"preds": [5], "target": [0], "classes": ["a", "b"]}, "preds 5 .* the 2 names"),
        ("accuracy", {"preds": [0], "target": [0], "ignore_index": "0"}, "is text, and the targets are numbers"),
        ("accuracy", {"preds": ["\ud800"], "target": ["a"]}, "not valid Unicode"),
        ("f1_marco", {"preds": [1], "target": [1]}, "did you mean 'f1_macro'"),
        ("top_0_accuracy", {}, "k=0 is not a whole number of at least 1"),
        ("accuracy", {"preds": [1], "target": [1], "interval": 95}, "such as 0.95"),
        (sy.metrics.F1, {}, r"pass F1\(\)"),
        (len, {}, "give a name such as 'accuracy'.*wrap a function"),
        ("accuracy", {"preds": [1], "target": np.zeros(1, [("label", int)])}, "one field at a time"),
        ("f1", {"probs": [0.1, 0.9], "target": [-1, 1]}, "or classes= if they are not numbered from 0"),
        ("roc_auc", {}, "did you mean 'auroc'"),
        ("macro-F1", {}, "did you mean 'f1_macro'"),
        ("accuracy,f1", {}, "each name apart"),
        ("accuracy", {"preds": [1], "labels": [1]}, "labels=; pass target="),
        ("f1", {"preds": [1], "target": [1], "average": "macro"}, "give it to a metric"),
        ("accuracy", {"also": ["auroc"]}, "not a list of statistics"),
    ],
)
def test_is_refused(name, inputs, message):
    with pytest.raises(sy.InputError, match=message):
        sy.evaluate([name], **inputs)
