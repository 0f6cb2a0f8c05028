import pytest

from tests.predictions.test_tables import lines


def pairs(*rows):
    return lines(*({"label": target, "pred": pred} for target, pred in rows))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", pairs((["cat", "dog"], ["dog", "cat"]))),
        ("a.jsonl", pairs(([3, 5], [5, 3]))),
        ("a.csv", "label,pred\ncat|dog,dog|cat\n"),
    ],
)
def test_lists_that_may_be_sets_or_sequences_need_the_option(score, name, content):
    assert "--no-multilabel" in score.refusal(content, "", name)
    assert score(content, "--multilabel", name)["accuracy"] == 1
    assert score(content, "--no-multilabel", name)["accuracy"] == 0


def test_lists_of_different_lengths_without_repeats_are_sets(score):
    content = pairs((["cat", "dog"], ["Dog", "cat"]), (["fox"], []), (["cat"], ["cat", "fox"]))
    values = score(content, "--metrics accuracy,f1_per_class --out out", "a.jsonl")
    assert values == {"accuracy": 1 / 3, "f1_per_class": {"cat": 1, "dog": 1, "fox": 0}}


def test_a_repeated_label_or_a_list_of_tokens_shows_sequences(score):
    assert score(pairs((["N", "V", "N"], ["N", "N", "V"])), "", "a.jsonl")["accuracy"] == 1 / 3
    assert score(lines({"tokens": ["a", "b"], "label": [1, 2], "pred": [2, 1]}), "", "a.jsonl")["accuracy"] == 0


def test_padding_that_would_be_a_class_is_refused(score):
    assert "write -100" in score.refusal(pairs(([2, 2, 0, -1], [2, 2, 0, 0])), "", "a.jsonl")


def test_sets_beside_class_scores(score):
    content = lines({"labels": ["dog", "cat"], "probs": [0.9, 0.8, 0.1]}, {"labels": ["fox"], "probs": [0, 0.2, 0.7]})
    assert "--classes" in score.refusal(content, "--multilabel", "a.jsonl")
    assert score(content, "--multilabel --classes cat,dog,fox", "a.jsonl")["accuracy"] == 1


def test_rows_of_0_and_1_are_refused_with_the_flags(score):
    content = pairs(([1, 0, 1], [1, 1, 1]), ([0, 0, 1], [0, 0, 1]))
    assert "pass --multilabel" in score.refusal(content, "", "a.jsonl")
    assert score(content, "--multilabel", "a.jsonl")["accuracy"] == 1 / 2
    assert score(content, "--no-multilabel", "a.jsonl")["accuracy"] == 5 / 6


def test_one_hot_targets_are_classes_if_the_probabilities_or_the_user_say_so(score):
    content = "a,b,c,p_a,p_b,p_c\n1,0,0,.4,.3,.3\n0,0,1,.1,.1,.8\n"
    assert score(content, "--target a,b,c --probs p_*")["accuracy"] == 1
    assert score(content, "--target a,b,c --probs p_* --multilabel")["accuracy"] == 0.5
    assert "--no-multilabel" in score.refusal(content, "--target a,b,c --logits p_*")
    assert score(content, "--target a,b,c --logits p_* --no-multilabel")["accuracy"] == 1


def test_entity_types_are_matched_as_labels_are(score):
    assert score("Ada B-PER B-per\nsings O O\n", "", "a.txt")["span_f1"] == 1
    assert "name the types alike" in score.refusal("Ada B-PER B-person\nRome B-LOC B-place\n", "", "a.txt")
