import sys

import pytest

from steelyard.cli.main import main


def column(name, right):
    return "\n".join([f"id,{name}", *(f"{at},{int(at < right)}" for at in range(400))])


@pytest.fixture
def compare(score):
    def compare(*arguments):
        score.monkeypatch.setattr(sys, "argv", ["steelyard", "compare", *arguments])
        with pytest.raises(SystemExit) as ended:
            main()
        score.capsys.readouterr()
        return ended.value.code or 0

    return compare


@pytest.mark.parametrize(
    ("name", "options", "status"),
    [
        ("exact_match", "", 2),
        ("exact_match", "--higher-is-better mean", 1),
        ("exact_match", "--lower-is-better mean", 0),
        ("nll", "", 0),
        ("nll", "--higher-is-better mean", 1),
    ],
)
def test_a_falling_mean_is_judged_by_the_direction_that_the_folders_hold(score, compare, name, options, status):
    for folder, right in (("old", 232), ("new", 132)):
        assert list(score(column(name, right), f"--values {name} {options} --out {folder}")) == ["mean", "std", "sum"]
    assert compare("old", "new", "--margin", "0.01") == status
    assert compare("old", "new", "--margin", "mean=0.01") == status


def test_a_direction_may_be_given_to_a_folder_later_but_only_for_its_metrics(score):
    score(column("em", 9), "--values em --out out")
    score(column("em", 9), "--values em --out out --higher-is-better mean")
    assert "not a metric here" in score.refusal(None, "--values em --higher-is-better maen")


def test_several_columns_of_values_are_scored_apart(score, compare):
    content = "acc,acc_norm,len.x\n1,1,4\n0,1,2\n"
    assert score(content, "--values acc,acc_norm --metrics mean --out a") == {"mean_acc": 0.5, "mean_acc_norm": 1}
    assert score(content, "--values acc*,len.x")["sum_len.x"] == 6
    score("acc,acc_norm\n0,0\n0,0\n", "--values acc,acc_norm --metrics mean --out b")
    assert compare("a", "b") == 0
    assert "one column of losses" in score.refusal(content, "--values acc* --metrics perplexity")
