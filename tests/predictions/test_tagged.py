import shlex

import pytest

GOLD = "Ada\tB-PER\nsings\tO\n\nRome\tB-LOC\n"


def test_conlleval_example(score, shared_data):
    values = score((shared_data / "conll2000/output.txt").read_text(), name="output.txt")
    assert values["span_f1"] == 2 * 371 / (459 + 539)


@pytest.mark.parametrize(("team", "f1"), [("uh_ritual", 41.86), ("spinningbytes.txt", 40.78), ("drexel_cci", 26.30)])
def test_wnut_submissions(score, shared_data, team, f1):
    folder = shared_data / "wnut17"
    (score.folder / team).write_bytes((folder / "submissions" / team).read_bytes())
    found = score.set(None, f"--gold {shlex.quote(str(folder / 'emerging.test.annotated'))}", name=team)
    assert (found["examples"], round(100 * found["metrics"]["span_f1"]["value"], 2)) == (1287, f1)


def test_tokens_that_differ_are_a_warning(score):
    assert score("Ada B-PER\nSINGS O\n\nRome B-PER", "--gold gold", "a.txt", gold=GOLD)["span_f1"] == 0.5
    assert "'SINGS' at a.txt, line 2, against 'sings'" in score.told


def test_tags_alone(score):
    assert score("B-PER\nO\n\nB-LOC\n", "--gold gold", "a.txt", gold=GOLD)["span_f1"] == 1
    assert "warning" not in score.told


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("Ada B-PER\n\nRome B-LOC\n", "--gold gold", "line 1: this sentence has 1 tokens, and the one at gold, line 1"),
        ("Ada B-PER\nsings O\n", "--gold gold", "1 sentences and gold has 2"),
        (GOLD, "", "pass --gold"),
        ("a O O\nb B-X oops\nc B-X B-X\n", "", "line 2, column 3: 'oops' is not a tag"),
    ],
)
def test_files_that_do_not_line_up(score, content, options, message):
    assert message in score.refusal(content, options, "a.txt", gold=GOLD)


def test_lists_of_tags_in_a_table(score):
    content = "tokens,tags,preds\nAda sings,\"['B-PER', 'O']\",B-PER O\nRome,['B-LOC'],O\n"
    assert score(content, "--out out")["span_f1"] == 2 / 3


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.conll", "a PER-B PER-B\nb PER-I O\nc O O\nd LOC-B loc-B\ne LOC-I loc-I\n"),
        ("a.csv", "label,pred\nPER-B PER-I O LOC-B LOC-I,PER-B O O LOC-B LOC-I\n"),
    ],
)
def test_tags_with_their_role_last(score, name, content):
    assert score(content, "--metrics 'span_f1(suffix=True)'", name) == {"span_f1": 0.5}
    assert "suffix=True" in score.refusal(content, "--metrics span_f1", name)
