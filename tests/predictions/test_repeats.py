import pytest

ROWS = "id,label,pred\n1,1,1\n2,0,1\n3,0,0\n"


@pytest.mark.parametrize(("more", "options"), [("1,1,1\n", ""), ("", "b"), ("1,1,1\n", "--ids id")])
def test_whole_rows_that_repeat_an_id_count_once(score, more, options):
    found = score.set(ROWS + more, options, b="pred,label,id\n1,1,1\n")
    assert (found["examples"], found["metrics"]["accuracy"]["value"]) == (3, 2 / 3)
    assert "1 rows repeat the id" in score.told


def test_repeated_rows_count_once_against_a_gold_file(score):
    assert score.set("id,pred\n1,1\n2,1\n1,1\n", "--gold gold", gold="id,label\n2,0\n1,1\n")["examples"] == 2
    assert "--ids none" in score.refusal("id,pred\n1,1\n2,1\n1,0\n", "--gold gold")


@pytest.mark.parametrize(
    "content",
    [
        ROWS + "1,1,0\n",
        "id,rank,label,pred\n1,0,1,1\n2,0,0,1\n1,1,1,1\n",
        "question_id,label,pred\n1,1,1\n2,0,1\n1,1,1\n",
        "id,value\n1,2\n2,2\n1,3\n",
    ],
)
def test_rows_that_may_be_one_example_or_two_are_refused(score, content):
    assert "--ids none" in score.refusal(content)
    assert score.set(content, "--ids none")["examples"] == len(content.splitlines()) - 1


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("id,label,pred\n7,1,1\n7,0,1\n8,0,0\n8,1,0\n", ""),
        ("index,label,pred\n0,1,1\n1,0,0\n2,1,1\n0,1,1\n1,0,0\n2,0,1\n", ""),
        ("id,text,label,pred\n7,a,1,1\n7,b,1,1\n", ""),
        ("id,model,label,pred\n7,a,1,1\n7,b,1,0\n", "--by model"),
        ("user_id,label,pred\n7,1,1\n8,0,1\n7,1,0\n", ""),
    ],
)
def test_different_examples_under_one_id_all_count(score, content, options):
    assert score.set(content, options)["examples"] == len(content.splitlines()) - 1


@pytest.mark.parametrize("options", ["", "--ids id", "--out out"])
@pytest.mark.parametrize("more", ["", "q2,d2,0,.7\n"])
def test_documents_may_repeat_across_queries(score, options, more):
    content = "query,id,relevance,score\nq1,d1,1,.9\nq1,d2,0,.5\nq2,d1,1,.2\nq2,d2,0,.7\n" + more
    assert score(content, f"--metrics mrr {options}") == {"mrr": 0.75}
