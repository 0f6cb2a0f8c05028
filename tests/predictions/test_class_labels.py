import pytest

from tests.predictions.test_classes import csv, spell

TARGET, PREDS = [0, 1, 0, 1], [0, 0, 1, 0]


@pytest.mark.parametrize("names", ["250.1 250.10", "01 001", "1 01", "a-b a_b"])
def test_codes_that_both_columns_spell_both_ways_are_distinct(score, names):
    content = csv("label,pred", spell(TARGET, names), spell(PREDS, names))
    assert score(content, "--metrics accuracy") == {"accuracy": 0.25}


@pytest.mark.parametrize(("targets", "preds", "apart"), [("CO Co", "CO Co", 0.25), ("01 001", "01 01", 0.5)])
def test_spellings_that_may_be_one_class_or_two_need_the_classes(score, targets, preds, apart):
    content = csv("label,pred", spell(TARGET, targets), spell(PREDS, preds))
    assert "may be one class or several" in score.refusal(content)
    assert score(content, f"--classes {targets.replace(' ', ',')}")["accuracy"] == apart
    assert score(content, f"--classes {targets.split()[0]}")["accuracy"] == 1


@pytest.mark.parametrize(
    ("targets", "preds"),
    [("1 1.0", "1 1.0"), ("Yes yes", "Yes yes"), ("Cat CAT", "cat cat"), ("007 007", "7 7"), ("a_b a_b", "A-B A-B")],
)
def test_other_spellings_are_one_class(score, targets, preds):
    assert score(csv("label,pred", spell(TARGET, targets), spell(PREDS, preds)))["accuracy"] == 1


@pytest.mark.parametrize(
    ("names", "row"),
    [("0 1", "NA,NA"), ("0 1", "1,NA"), ("0 1", "-1,0"), ("FALSE TRUE", "NA,NA"), ("a b", "NA,a"), ("a b", "-1,a")],
)
def test_a_missing_label_is_as_an_empty_cell(score, names, row):
    clean = csv("label,pred", spell(TARGET, names), spell(PREDS, names))
    assert "line 6" in score.refusal(f"{clean}\n{row}")
    assert "--skip-empty" in score.told
    found = score.set(f"{clean}\n{row}", "--skip-empty")
    assert (found["skipped"], found["digest"]) == (1, score.set(clean)["digest"])


def test_a_missing_label_beside_scores(score):
    assert score.set("label,prob\n0,.2\n1,.7\n-1,.9\nNA,.1\n", "--skip-empty")["skipped"] == 2


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("label,pred\n-1,-1\n0,0\n1,1\n1,0\n", ""),
        ("label,pred\n-1,1\n1,1\n1,1\n1,1\n", ""),
        ("label,pred\n-1,0\n0,0\n1,1\n1,1\n", "--classes=-1,0,1"),
        ("label,pred\nNA,NA\nEU,EU\nEU,EU\nNA,EU\n", ""),
        ("label,p_-1,p_0,p_1\n-1,1,0,0\n0,0,1,0\n1,0,0,1\n1,1,0,0\n", ""),
    ],
)
def test_minus_one_and_na_may_be_classes(score, content, options):
    assert score(content, f"{options} --skip-empty")["accuracy"] == 0.75


@pytest.mark.parametrize(
    ("targets", "preds"),
    [("1 2 3", "0 1 2"), ("-1 1 1", "0 1 1"), ("pos neg neutral", "good bad neutral"), ("a b c", "x y z")],
)
def test_columns_that_write_the_classes_differently_are_refused(score, targets, preds):
    labels = [0, 1, 2] * 5
    assert "differently" in score.refusal(csv("label,pred", spell(labels, targets), spell(labels, preds)))


def test_a_weighted_kappa_of_words_needs_their_order(score):
    content = "label,pred\nlow,low\nhigh,medium\nmedium,medium\n"
    assert "--classes" in score.refusal(content, "--metrics cohen_kappa_linear")
    ordered = score(content, "--metrics cohen_kappa_linear --classes low,medium,high")
    assert ordered == score("label,pred\n0,0\n2,1\n1,1\n", "--metrics cohen_kappa_linear")
