import pytest

GOLD = "id\tlabel\tlang\n007\tcat\ten\n7\tdog\tde\n8\tdog\ten\n"


@pytest.mark.parametrize("options", ["", "--ids id"])
@pytest.mark.parametrize("name", ["prediction", "label", "guess"])
def test_gold_is_joined_by_id_and_brings_its_groups(score, options, name):
    found = score.set(f"id,{name}\n8,cat\n007,cat\n7,dog\n", f"--gold gold --by lang {options}", gold=GOLD)
    assert found["metrics"]["accuracy"]["value"] == 2 / 3
    assert found["slices"]["lang"]["de"]["metrics"]["accuracy"]["value"] == 1


def test_ids_as_numbers_meet_ids_as_text(score):
    assert (
        score('{"id": 2.0, "pred": 1}\n{"id": 1, "pred": 0}', "--gold g --ids id", "a.jsonl", g="id,label\n1,0\n2,1")[
            "accuracy"
        ]
        == 1
    )


@pytest.mark.parametrize(
    ("content", "gold", "message"),
    [
        ("id,pred\n7,dog\n8,dog\n", GOLD, "gold, line 2, column 1 ('id'): '007' has no prediction"),
        ("id,pred\n7,dog\n8,dog\n9,cat\n", GOLD, "a.csv, line 4, column 1 ('id'): '9' is not an id in gold"),
        ("id,pred\n7,dog\n,dog\n", GOLD, "line 3, column 1 ('id'): an empty cell"),
        ("id,pred\n7,dog\n", GOLD + "7\tcat\ten\n", "line 5, column 1 ('id'): '7' is the id of an earlier row"),
    ],
)
def test_ids_that_do_not_fit(score, content, gold, message):
    assert message in score.refusal(content, "--gold gold --ids id", gold=gold)


def test_without_ids_rows_are_joined_by_position_if_their_counts_agree(score):
    assert score("1\n0\n0\n", "--gold gold", gold="1\n1\n0\n")["accuracy"] == 2 / 3
    assert score("cat\ncat\ndog\n", "--gold gold", gold=GOLD)["accuracy"] == 2 / 3
    assert "a.csv has 2 rows and gold has 3" in score.refusal("pred\ncat\ndog\n", "--gold gold", gold=GOLD)


def test_ids_that_were_only_found_and_do_not_fit_give_a_warning(score):
    assert score("index,prediction\n0,cat\n1,dog\n2,dog\n", "--gold gold", gold=GOLD)["accuracy"] == 1
    assert "matched by position" in score.told
