"""Inputs in the forms that people have them."""

import gc
import weakref

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import steelyard as sy

NAMES = ["accuracy", "f1_macro", "auroc", "cross_entropy", "brier", "top_2_accuracy"]
LOGITS = torch.randn(40, 3, generator=torch.Generator().manual_seed(0)).bfloat16()
TARGET = torch.arange(40) % 3


def same(a, b):
    assert (dict(a), a.digest, a.examples) == (dict(b), b.digest, b.examples)


@pytest.mark.parametrize(
    "convert",
    [
        lambda logits, target: (logits.float().requires_grad_() * 1, target.int()),
        lambda logits, target: (logits.double().numpy(), target.numpy().astype(np.uint8)),
        lambda logits, target: (logits.tolist(), tuple(target.tolist())),
        lambda logits, target: (list(logits), list(target)),
        lambda logits, target: (np.asfortranarray(logits.float()).astype(">f4"), target.float()[:, None]),
        lambda logits, target: (pd.DataFrame(logits.float().numpy()), pd.Series(target.numpy(), index=range(5, 45))),
        lambda logits, target: (pa.array(logits.tolist()), pa.array(target.tolist())),
    ],
)
def test_the_same_values_give_the_same_bits_in_any_form(convert):
    logits, target = convert(LOGITS, TARGET)
    same(sy.evaluate(NAMES, logits=logits, target=target), sy.evaluate(NAMES, logits=LOGITS, target=TARGET))


@pytest.mark.parametrize("size", [4, 200_000])
def test_what_is_kept_is_a_copy_that_holds_no_graph_and_no_larger_tensor(size):
    evaluator, alive = sy.Evaluator(["mean", "auroc"]), []
    for start in range(3):
        whole = torch.ones(size, 2, requires_grad=True) * 1
        scores, target, ids = np.arange(size, dtype=np.float64), np.arange(size) >= 1, np.arange(size) + start * size
        evaluator.update(values=whole[:, 0], scores=scores, target=target, ids=ids, weight=scores + 1)
        alive += [weakref.ref(whole), weakref.ref(scores)]
        whole.data[:], scores[:], target[:], ids[:] = 5, 0, False, 0
    del whole, scores
    gc.collect()
    assert not any(reference() is not None for reference in alive)
    report = evaluator.compute()
    assert (dict(report), report.examples) == ({"mean": 1, "auroc": 1}, 3 * size)


def test_ragged_lists_padding_masks_and_ignore_index_agree():
    logits, target = LOGITS.float().reshape(8, 5, 3), TARGET.reshape(8, 5)
    lengths = [5, 1, 0, 3, 2, 5, 4, 1]
    mask = torch.arange(5) < torch.tensor(lengths)[:, None]
    masked = sy.evaluate(NAMES, logits=logits.masked_fill(~mask[..., None], torch.nan), target=target, mask=mask.long())
    same(masked, sy.evaluate(NAMES, logits=logits, target=target.masked_fill(~mask, -100)))
    same(masked, sy.evaluate(NAMES, logits=logits.transpose(1, 2), class_axis=1, target=target, mask=mask))
    cut = [[row[:n] for row, n in zip(side, lengths, strict=True)] for side in (logits, target)]
    same(masked, sy.evaluate(NAMES, logits=cut[0], target=cut[1]))
    evaluator = sy.Evaluator(NAMES)
    for own, wanted in zip(*cut, strict=True):
        evaluator.update(logits=own[None], target=wanted[None])
    same(masked, evaluator.compute())


def test_shifted_wide_logits_give_the_bits_of_a_copy():
    logits, target = torch.randn(2, 9, 30_000), torch.randint(30_000, (2, 9))
    target[0, 3] = -100
    shifted = sy.evaluate(["perplexity"], logits=logits[:, :-1], target=target[:, 1:])
    same(shifted, sy.evaluate(["perplexity"], logits=logits[:, :-1].contiguous(), target=target[:, 1:]))
    loss = torch.nn.functional.cross_entropy(logits[:, :-1].double().transpose(1, 2), target[:, 1:])
    assert shifted["perplexity"] == pytest.approx(loss.exp().item(), rel=1e-12)


def test_many_small_batches_give_the_bits_of_one():
    random = np.random.default_rng(0)
    logits, target = random.normal(size=(60_000, 5)), random.integers(0, 5, 60_000)
    evaluator = sy.Evaluator(NAMES)
    for part in np.array_split(random.permutation(60_000), 700):
        evaluator.update(logits=logits[part], target=target[part], ids=part)
    same(evaluator.compute(), sy.evaluate(NAMES, logits=logits, target=target, ids=range(60_000)))


def test_text_labels_go_with_class_scores_through_classes():
    inputs = {"probs": [[0.9, 0.1], [0.2, 0.8], [0.4, 0.6]], "target": ["no", "yes", "no"], "classes": ["no", "yes"]}
    report = sy.evaluate({"p": sy.metrics.Precision(positive="yes"), "each": "recall_per_class"}, **inputs)
    assert dict(report) == {"p": 0.5, "each": {"no": 0.5, "yes": 1}}


@pytest.mark.parametrize("ids", [[2**63, 2**63 + 1, 1], [2**53, 2**53 + 1, -1], ["007", "7", ""], [0.0, 1.0, 2.0]])
def test_ids_that_are_close_stay_apart(ids):
    evaluator = sy.Evaluator(["sum"])
    for one in [*ids, ids[0]]:
        evaluator.update(values=[1], ids=[one])
    assert evaluator.compute()["sum"] == sy.evaluate(["sum"], values=[1, 1, 1], ids=ids)["sum"] == 3


def test_classes_may_be_numbers():
    inputs = {"probs": np.eye(3)[[0, 1, 2, 2]], "target": [1, 2, 3, 1], "classes": np.array([1, 2, 3])}
    assert sy.evaluate(["recall_per_class"], **inputs)["recall_per_class"] == {1: 0.5, 2: 1, 3: 1}


@pytest.mark.parametrize("ignored", [0, "O"])
@pytest.mark.parametrize("target", [[0, 1, 1, 2, 2], list("Oaabb")])
def test_the_ignored_class_goes_by_its_name_or_its_id(ignored, target):
    inputs = {"probs": np.eye(3)[[1, 1, 0, 2, 2]], "target": target, "classes": list("Oab"), "ignore_index": ignored}
    report = sy.evaluate(["accuracy", "f1_macro", "auroc_micro"], **inputs)
    assert report == {"accuracy": 3 / 4, "f1_macro": 5 / 6, "auroc_micro": 7 / 8}


def test_a_column_of_flags_masks_examples():
    inputs = {"preds": LOGITS, "target": LOGITS.flip(0)}
    mask = TARGET > 0
    same(sy.evaluate(["r2"], mask=mask[:, None], **inputs), sy.evaluate(["r2"], mask=mask, **inputs))


def test_a_repeat_is_known_however_it_is_padded_or_spelled():
    evaluator, shared = sy.Evaluator(["accuracy"]), {"classes": ["a", "b"]}
    evaluator.update(preds=[1, 0], target=["b", None], mask=[1, 0], inputs=[[5], [6, 7]], ids=[0, 1], **shared)
    evaluator.update(preds=[1], target=[1], inputs=[[5]], ids=[0], **shared)
    assert (evaluator.compute().examples, evaluator.compute().repeats) == (1, 1)


def test_an_empty_sequence_may_be_alone_in_its_batch():
    evaluator = sy.Evaluator(["auroc", "accuracy"])
    evaluator.update(logits=[[[1, 0], [0, 1]]], target=[[0, 1]])
    evaluator.update(logits=[[]], target=[[]])
    assert evaluator.compute() == {"auroc": 1, "accuracy": 1}


def test_integers_keep_their_digits_or_are_refused():
    target = 2**60 + np.arange(4, dtype=np.uint64)
    assert sy.evaluate(["r2"], preds=target + np.array([0, 0, 0, 1], np.uint64), target=target)["r2"] == 0.8
    evaluator = sy.Evaluator(["sum"])
    for one in (-1, 2**64 - 1):
        evaluator.update(values=[1], ids=[one])
    with pytest.raises(sy.InputError, match="cannot hold each other's values"):
        evaluator.compute()


def test_options_may_be_numpy_numbers():
    metrics = [sy.metrics.F1(threshold=np.float32(0.25)), sy.metrics.FBeta(beta=np.int64(2))]
    report = sy.evaluate(metrics, probs=[0.3, 0.9], target=[1, 1])
    assert sy.score(sy.Record.from_bytes(report.record.to_bytes())) == report == {"f1": 1, "f2": 5 / 9}


def test_long_doubles_and_complex_inputs_are_hashed():
    def record(inputs):
        return sy.evaluate(["mse"], preds=[1], target=np.ones(1, np.longdouble), ids=[0], inputs=inputs).record

    assert sy.score(sy.merge(record(np.array([1 + 2j])), record(np.array([1 + 2j], np.complex64))))["mse"] == 0
    with pytest.raises(sy.InputError, match="two different inputs"):
        sy.merge(record(np.array([1 + 2j])), record(np.array([1 - 2j])))


def test_the_columns_of_tables_are_matched_by_name_in_every_batch():
    import pandas as pd

    target = pd.DataFrame({"cat": [1, 0, 1], "dog": [1, 1, 0], "fox": [0, 0, 0]})
    evaluator = sy.Evaluator(["accuracy", "mse"])
    for names in (["cat", "dog", "fox"], ["dog", "fox", "cat"]):
        evaluator.update(target=target, preds=target[names], multilabel=True)
    assert evaluator.compute() == {"accuracy": 1, "mse": 0}
    named = sy.evaluate(["recall_per_class"], target=target, probs=target * 0.9, classes=["fox", "cat", "dog"])
    assert (named["recall_per_class"]["cat"], named["recall_per_class"]["dog"]) == (1, 1)
    probs = pd.DataFrame({"spam": [0.9, 0.2], "ham": [0.1, 0.8]})
    assert sy.evaluate(["accuracy"], target=["spam", "ham"], probs=probs, classes=["ham", "spam"])["accuracy"] == 1


def test_series_whose_indexes_differ_only_in_order_are_refused():
    import pandas as pd

    target = pd.Series([1, 0, 0], index=["a", "b", "c"])
    with pytest.raises(sy.InputError, match="same index in different orders"):
        sy.evaluate(["accuracy"], target=target, preds=target.iloc[::-1])
    shuffled = pd.Series([1, 0, 0], index=[2, 0, 1])  # as a split leaves it, beside predictions numbered afresh
    assert sy.evaluate(["accuracy"], target=shuffled, preds=pd.Series([1, 0, 0]))["accuracy"] == 1
