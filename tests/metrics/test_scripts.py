"""Text metrics are right or refuse on scripts that their default tokenizer cannot read."""

import dataclasses
import math

import jiwer
import pytest
import sacrebleu

import steelyard as sy
from tests.metrics.oracles_text import rouge

UNSPACED = ["猫坐在垫子上睡觉。", "我用 Python 写代码", "猫がマットの上で寝ています。", "แมวนอนอยู่บนเสื่อ เมื่อวานนี้ตอนเย็น"]
SPACED = ["बिल्ली चटाई पर सो रही है।", "Кошка спит на ковре", "Η γάτα κοιμάται στο χαλί", "고양이가 매트 위에서 잔다"]
SPACED += ["L'élève a été reçu à l'école", "猫 坐 在 垫子 上 。"]
STRAY = ["We flew to 北京 last year", "I love 北京 a lot", "We met at a café in Zürich", "She said привет to me"]


@pytest.mark.parametrize("text", UNSPACED)
@pytest.mark.parametrize(
    ("name", "tokenize", "perfect"),
    [("bleu", "char", 100), ("wer", "mixed", 0), ("answer_f1", "mixed", 1), ("rouge_2", "unicode", 1)],
)
def test_a_script_without_spaces_needs_a_tokenizer(text, name, tokenize, perfect):
    with pytest.raises(sy.InputError, match=f"tokenize={tokenize}"):
        sy.evaluate([name], preds=[text], target=[text])
    assert sy.evaluate([f"{name}(tokenize={tokenize})"], preds=[text], target=[text])[name] == perfect


@pytest.mark.parametrize("text", SPACED)
def test_a_script_with_spaces_needs_one_only_for_rouge(text):
    report = sy.evaluate(["bleu", "wer", "answer_f1", "chrf", "cer"], preds=[text], target=[text], ids=[0])
    assert (list(report.values()), report.warnings) == ([100, 0, 1, 100, 0], ())
    with pytest.raises(sy.InputError, match="tokenize=unicode"):
        sy.evaluate(["rouge_l"], preds=[text], target=[text])


@pytest.mark.parametrize("text", STRAY)
def test_english_with_a_stray_foreign_word_keeps_the_published_values(text):
    pred = text + " again"
    report = sy.evaluate(["bleu", "wer", "rouge_l"], preds=[pred], target=[text])
    expected = [sacrebleu.corpus_bleu([pred], [[text]]).score, jiwer.wer(text, pred), rouge([pred], [[text]], "rougeL")]
    assert list(report.values()) == pytest.approx(expected, rel=1e-12)


def test_mixed_words_are_letters_of_unspaced_scripts_and_words_of_the_others():
    inputs = {"preds": ["我用Java写代码"], "target": ["我用 Python 写代码。"]}
    report = sy.evaluate(["wer(tokenize=mixed)", "answer_f1(tokenize=mixed)"], **inputs)
    assert dict(report) == {"wer": 2 / 7, "answer_f1": 5 / 6}
    assert sy.evaluate(["wer(tokenize=none)"], **inputs)["wer"] == 1


@pytest.mark.parametrize("keep", ["rows", "totals"])
def test_the_whole_set_decides_and_a_slice_in_such_a_script_has_no_value(keep):
    evaluator = sy.Evaluator(["bleu", "rouge_l"], keep=keep)
    evaluator.update(preds=UNSPACED[:1], target=UNSPACED[:1], groups={"lang": ["zh"]})
    english = ["the cat sat on the mat"] * 49
    evaluator.update(preds=english, target=english, groups={"lang": ["en"] * 49})
    report = evaluator.compute()
    assert (report["rouge_l"], report.slices["lang"]["en"]["bleu"]) == (49 / 50, 100)
    assert sum("some references" in warning for warning in report.warnings) == 2
    chinese = report.slices["lang"]["zh"]
    assert all(math.isnan(chinese[name]) and "tokenize=" in chinese.reasons[name] for name in chinese)


def test_a_record_of_version_0_1_merges_and_compares_with_a_new_one():
    texts = {"preds": ["a b c d", "e f g h"], "target": ["a b c d", "e f g x"]}
    names = ["bleu", "wer", "rouge_l", "answer_f1"]
    new = sy.evaluate(names, ids=[0, 1], **texts).record
    added = [name for name in new.table.column_names if name.endswith("._advice")]
    old = dataclasses.replace(new, table=new.table.drop_columns(added))
    assert (len(added), old.digest) == (4, new.digest)
    assert sy.score(sy.merge(old.take([0]), new.take([1]))) == sy.score(new)
    assert {each.difference for each in sy.compare(old, new).metrics.values()} == {0}
