import math
import sys

import jiwer
import numpy as np
import pytest
import sacrebleu

import steelyard as sy
from steelyard.metrics import BLEU, ROUGE, AnswerF1, ChrF
from steelyard.testing import check_metric
from tests.metrics.oracles_text import corpus_score, of_texts, references, rouge

ALL = ["exact_match", "answer_f1", "wer", "cer", "bleu", "chrf", "rouge_1", "rouge_2", "rouge_l"]


def test_real_paraphrases_in_batches_and_as_totals(shared_data):
    lines = (shared_data / "glue" / "MRPC" / "dev.tsv").read_text("utf-8-sig").splitlines()[1:]
    preds, target = map(list, zip(*(line.split("\t")[3:] for line in lines), strict=True))
    evaluator = sy.Evaluator(ALL, keep="totals")
    for start in range(0, len(preds), 50):
        evaluator.update(preds=preds[start : start + 50], target=target[start : start + 50])
    report = evaluator.compute()
    expected = {
        "wer": jiwer.wer(target, preds),
        "cer": jiwer.cer(target, preds),
        "bleu": sacrebleu.corpus_bleu(preds, [target], force=True).score,
        "chrf": sacrebleu.corpus_chrf(preds, [target]).score,
        **{f"rouge_{n.lower()}": rouge(preds, [[text] for text in target], f"rouge{n}") for n in "12L"},
    }
    assert {name: report[name] for name in expected} == pytest.approx(expected, rel=1e-12)
    assert not any("ROUGE" in warning for warning in report.warnings)


def test_the_scales_and_directions():
    report = sy.evaluate(ALL, preds=["one two three four"], target=["one two three four"])
    assert list(report.values()) == [1, 1, 0, 0, 100, 100, 1, 1, 1]
    assert [name for name in ALL if not report.greater_is_better[name]] == ["wer", "cer"]


@pytest.mark.parametrize(
    ("metric", "peer"),
    [
        (
            BLEU(order=2, tokenize="char", lowercase=True),
            sacrebleu.BLEU(max_ngram_order=2, tokenize="char", lowercase=True),
        ),
        (ChrF(order=3, word_order=1, beta=0.5, lowercase=True), sacrebleu.CHRF(3, 1, 0.5, lowercase=True)),
    ],
)
def test_options_reach_sacrebleu_and_survive_in_a_record(metric, peer):
    inputs = references(np.random.default_rng(0), 10)
    report = sy.evaluate({"own": metric}, **inputs)
    assert report["own"] == pytest.approx(of_texts(corpus_score, peer)(inputs), rel=1e-12)
    assert sy.score(sy.Record.from_bytes(report.record.to_bytes()))["own"] == report["own"]


def test_bleu_is_smoothed_and_its_interval_keeps_its_bits():
    preds, target = ["a b c d e", "f g h i"], ["a b x d e", "f y h i"]
    report = check_metric("bleu", expected=sacrebleu.corpus_bleu(preds, [target]).score, preds=preds, target=target)
    assert 0 < report["bleu"] < 100
    inputs = references(np.random.default_rng(0), 8)
    reverse = {name: values[::-1] for name, values in inputs.items()}
    first, second = (sy.evaluate(["bleu"], interval=0.9, **own) for own in (inputs, reverse))
    assert (
        first.intervals == second.intervals and first.intervals["bleu"][0] < first["bleu"] < first.intervals["bleu"][1]
    )


def test_answers_are_normalised_only_where_stated():
    metrics = {"exact": "exact_match", "squad": "exact_match_squad", "f1": "answer_f1", "raw": AnswerF1(normalize=None)}
    report = sy.evaluate(metrics, preds=["The river  Nile!"], target=["river nile"])
    assert dict(report) == {"exact": 0, "squad": 1, "f1": 1, "raw": 0.4}


@pytest.mark.parametrize("target", [[[], []], [[], [""]], ["", []]])
def test_a_question_without_an_answer_wants_an_empty_prediction(target):
    assert dict(sy.evaluate(["exact_match", "answer_f1"], preds=["", "Nile"], target=target)) == {
        "exact_match": 0.5,
        "answer_f1": 0.5,
    }


def test_empty_texts():
    report = sy.evaluate(["wer", "cer", "bleu", "chrf", "rouge_2", "rouge_l"], preds=[""], target=[""])
    assert report.reasons == dict.fromkeys(["wer", "cer", "bleu", "chrf"], "the references are empty")
    assert report["rouge_2"] == report["rouge_l"] == 0
    assert sy.evaluate(["wer"], preds=["x y", "z"], target=["", "z"])["wer"] == 2
    assert set(sy.evaluate(["bleu", "chrf"], preds=[""], target=["some words"]).values()) == {0}


@pytest.mark.parametrize(
    ("pred", "target"), [("Кошка спит.", "кошка ест"), ("猫睡", "猫吃"), ("बिल्ली सोती", "बिल्ली खाती")]
)
def test_rouge_in_other_scripts(pred, target):
    with pytest.raises(sy.InputError, match='tokenize="unicode"'):
        sy.evaluate(["rouge_1"], preds=[pred], target=[target])
    assert sy.evaluate([ROUGE(1, tokenize="ascii")], preds=[pred], target=[target])["rouge_1"] == 0
    report = sy.evaluate([ROUGE(1, tokenize="unicode")], preds=[pred], target=[target])
    assert report["rouge_1"] == 0.5 and not any("ROUGE" in warning for warning in report.warnings)


@pytest.mark.parametrize(
    ("name", "inputs", "message"),
    [
        ("bleu", {"weight": [2.0]}, "weights have no meaning"),
        ("wer", {"mask": [[True, False]]}, "no positions"),
        ("wer", {"target": [["a", "b"]]}, "not several references"),
        ("chrf", {"preds": [["a", "b"]]}, "one string an example"),
        ("bleu", {"target": [[["a", "b"]]]}, "not lists of tokens"),
        ("bleu", {"preds": [[1, 2]], "target": [[1, 2]]}, "decode token ids"),
        ("exact_match", {"preds": [[1, 2, 3]], "target": [[1, 2]]}, "decode sequences of other lengths"),
        ("exact_match", {"preds": [3]}, "must hold text"),
        ("rouge_l", {"target": [[]], "ids": ["s1"]}, "'s1' is an empty list"),
        ("cer", {"preds": [None], "ids": ["s1"]}, "'s1' holds None"),
        ("answer_f1", {"target": [["a", math.nan]]}, "holds nan"),
    ],
)
def test_bad_input_is_refused(name, inputs, message):
    with pytest.raises(sy.InputError, match=message):
        sy.evaluate([name], **{"preds": ["a b"], "target": ["a b"], **inputs})


def test_a_missing_package_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "rapidfuzz", None)
    with pytest.raises(sy.InputError, match="text-metrics"):
        sy.evaluate(["wer"], preds=["a"], target=["a"])


@pytest.mark.parametrize("word_order", [0, 2])
def test_chrf_equals_sacrebleus_on_marks_short_texts_and_tied_references(word_order):
    random, pieces = np.random.default_rng(0), [*"ab(.' \u00a0\té猫", "İ", " a ", "(a)"]
    peer = sacrebleu.CHRF(word_order=word_order, lowercase=True)
    preds, *streams = [["".join(random.choice(pieces, random.integers(0, 9))) for _ in range(300)] for _ in range(4)]
    groups = {"part": np.arange(300) // 5}
    metrics = {"chrf": ChrF(word_order=word_order, lowercase=True)}
    report = sy.evaluate(metrics, preds=preds, target=list(zip(*streams, strict=True)), groups=groups)
    parts = [slice(start, start + 5) for start in range(0, 300, 5)]
    expected = [peer.corpus_score(preds[part], [stream[part] for stream in streams]).score for part in parts]
    assert [part["chrf"] for part in report.slices["part"].values()] == pytest.approx(expected, rel=1e-12)
