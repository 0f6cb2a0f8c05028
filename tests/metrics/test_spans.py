import itertools
import math

import numpy as np
import pytest
from seqeval import scheme
from seqeval.metrics.sequence_labeling import get_entities

import steelyard as sy
from steelyard.files import read_conll
from steelyard.metrics import SpanF1
from steelyard.testing import check_metric
from tests.metrics.oracles_spans import iob_lists


def test_conlleval_example(shared_data):
    sentences = read_conll(shared_data / "conll2000" / "output.txt")
    report = sy.evaluate(
        ["span_precision", "span_recall", "span_f1"], target=sentences.tags(-2), preds=sentences.tags(-1)
    )
    assert dict(report) == {"span_precision": 371 / 539, "span_recall": 371 / 459, "span_f1": 742 / 998}


@pytest.mark.parametrize(("team", "f1"), [("uh_ritual", 41.86), ("spinningbytes.txt", 40.78), ("drexel_cci", 26.30)])
def test_wnut17_submissions(shared_data, team, f1):
    target = read_conll(shared_data / "wnut17" / "emerging.test.annotated").tags()
    preds = read_conll(shared_data / "wnut17" / "submissions" / team).tags()
    report = sy.evaluate(["span_f1"], target=target, preds=preds, interval=0.95)
    assert (report.examples, round(100 * report["span_f1"], 2)) == (1287, f1)
    low, high = report.intervals["span_f1"]
    assert low < report["span_f1"] < high < low + 0.08


@pytest.mark.parametrize(
    ("name", "letters", "spans_of"),
    [
        ("conlleval", "BIES", lambda tags: set(get_entities(tags))),
        ("iob2", "BI", lambda tags: set(scheme.Tokens(tags, scheme.IOB2).entities)),
        ("iobes", "BIES", lambda tags: set(scheme.Tokens(tags, scheme.IOBES).entities)),
    ],
)
def test_every_short_sequence_has_seqevals_spans(name, letters, spans_of):
    target = list(map(list, itertools.product(["O", *(f"{a}-{b}" for a in letters for b in "XY")], repeat=4)))
    preds = target[1:] + target[:1]
    metric = SpanF1(scheme=name)
    rows = sy.evaluate([metric], target=target, preds=preds).record.rows(metric.statistic)
    found = np.stack([np.add.reduceat(rows[column], rows.offsets[:-1]) for column in ("true", "hit")], axis=1)
    spans = list(map(spans_of, target))
    assert found.tolist() == [[len(a), len(a & b)] for a, b in zip(spans, spans[1:] + spans[:1], strict=True)]


def test_a_span_ends_with_its_sentence_and_runs_across_ignored_pieces():
    tags = ["O", "B-X", "I-X"]
    report = sy.evaluate(["span_recall"], target=[[1, -100, 2], [2, 0, 0]], preds=[[1, 0, 2], [0, 0, 0]], classes=tags)
    assert report["span_recall"] == 1 / 2


def test_other_spellings_of_tags():
    target, preds = [["B-X", "L-X", "U-X", "B", "I"]], [["B_X", "E_X", "S-X", "B", "O"]]
    assert sy.evaluate(["span_f1_per_class"], target=target, preds=preds)["span_f1_per_class"] == {"X": 1, "_": 0}
    assert SpanF1(scheme="IOB2") == SpanF1(scheme="iob2")


def test_a_class_that_is_no_tag_is_fine_until_it_counts():
    classes = ["[PAD]", "O", "B-X"]
    assert sy.evaluate(["span_f1"], target=[[2, 0]], preds=[[2, 0]], classes=classes, ignore_index=0)["span_f1"] == 1
    with pytest.raises(sy.InputError, match=r"'\[PAD\]' in preds of example 'a'"):
        sy.evaluate(["span_f1"], target=[[2, 1]], preds=[[2, 0]], classes=classes, ids=["a"])


def test_without_spans_the_score_is_undefined():
    report = sy.evaluate(["span_f1", "span_f1_macro", "span_f1_per_class"], target=[["O"], []], preds=[["O"], []])
    assert math.isnan(report["span_f1"]) and math.isnan(report["span_f1_macro"]) and report["span_f1_per_class"] == {}
    assert "no span" in report.reasons["span_f1"]
    report = sy.evaluate(["span_f1", "span_precision"], target=[["B-X"]], preds=[["O"]])
    assert report["span_f1"] == 0 and report.reasons == {"span_precision": "no span was predicted"}


def test_totals_and_intervals_keep_their_bits():
    inputs = iob_lists(np.random.default_rng(0), 12)
    rows = check_metric("span_f1_macro", interval=0.9, **inputs)
    assert sy.evaluate(["span_f1_macro"], keep="totals", **inputs)["span_f1_macro"] == rows["span_f1_macro"]


@pytest.mark.parametrize(
    ("name", "inputs", "message"),
    [
        ("span_f1", {"target": ["B-X", "I-X"], "preds": ["B-X", "O"]}, "a list of tags for each sentence"),
        ("span_f1", {"target": [[1, 0]], "preds": [[1, 0]]}, "classes="),
        ("span_f1", {"target": [["O"], ["O", "O"]], "preds": [["O", "O"], ["O"]]}, "1 entries in target and 2"),
        ("span_f1", {"target": [["NN"]], "preds": [["O"]]}, "'NN' in target of example 0"),
        ("span_f1", {"target": [["O", None]], "preds": [["O", "O"]]}, "None"),
        ("span_f1", {"target": [[0, 1]], "preds": [[0, 2]], "classes": ["O", "B-X"]}, "preds 2 .* the 2 names"),
        ("span_f1", {"target": [[0, -1]], "preds": [[0, 1]], "classes": ["O", "B-X"]}, "target -1 .* ignore_index"),
        ("span_f1", {"target": [[0, 1]], "logits": [[0.0, 1.0]], "classes": ["O", "B-X"]}, "a value for each tag"),
        ("span_f1_iob2", {"target": [["S-X"]], "preds": [["O"]]}, "'S-X' .* scheme 'iob2'"),
    ],
)
def test_bad_input_is_refused(name, inputs, message):
    with pytest.raises(sy.InputError, match=message):
        sy.evaluate([name], **inputs)


def test_tags_that_can_be_read_from_either_end_need_the_callers_word():
    inputs = {"target": [["S-B", "S-I", "O", "L-B", "L-I"]], "preds": [["S-B", "O", "O", "L-B", "L-I"]]}
    with pytest.raises(sy.InputError, match="suffix=True"):
        sy.evaluate(["span_f1"], **inputs)
    report = sy.evaluate({"after": "span_f1(suffix=True)", "before": "span_f1(suffix=False)"}, **inputs)
    assert dict(report) == {"after": 1 / 2, "before": 6 / 7}


def test_suffix_tags_equal_seqevals():
    from seqeval.metrics import f1_score

    target, preds = [["PER-B", "PER-I", "O", "NEW-YORK-B"]], [["PER-B", "O", "O", "NEW-YORK-B"]]
    found = sy.evaluate(["span_f1(suffix=True)"], target=target, preds=preds)["span_f1"]
    assert found == f1_score(target, preds, suffix=True) == 1 / 2
    with pytest.raises(sy.InputError, match="suffix=True"):
        sy.evaluate(["span_f1"], target=target, preds=preds)


@pytest.mark.parametrize("sentences", [[["B-B", "I-B"], ["B-A"]], [["B-L", "I-L"], ["B-S"]]])
def test_types_of_one_letter_need_no_option(sentences):
    evaluator = sy.Evaluator(["span_f1"], keep="totals")
    for tags in sentences:
        evaluator.update(target=[tags], preds=[tags])
    assert evaluator.compute()["span_f1"] == 1


@pytest.mark.parametrize("kind", ["", "-ORG"])
def test_bmes_tags(kind):
    target, preds = ([[role + kind for role in roles]] for roles in ("BMMES", "BESSS"))
    assert sy.evaluate(["span_recall", "span_precision_iobes"], target=target, preds=preds) == {
        "span_recall": 1 / 2,
        "span_precision_iobes": 1 / 4,
    }
