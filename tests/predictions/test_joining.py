import pytest

LABELS = ["cat", "dog", "dog", "cat", "fox", "dog"]
SHUFFLE = [4, 0, 5, 1, 3, 2]
IN_ORDER = range(6)


def table(header, order, *columns):
    return "\n".join([header, *(",".join(str(column[row]) for column in (*columns, LABELS)) for row in order)])


@pytest.mark.parametrize(
    ("ours", "theirs", "keys"),
    [
        ("customer_id", "customer_id", [11, 12, 15, 17, 20, 21]),
        ("ID", "PassengerId", [11, 12, 15, 17, 20, 21]),
        ("File Name", "file_name", list("abcdef")),
        ("text", "text", ["one", "two", "three", "four", "five", "six"]),
        ("", "", [11, 12, 15, 17, 20, 21]),
        ("id", "id", range(6)),
    ],
)
def test_a_key_that_both_files_share_joins_them(score, ours, theirs, keys):
    gold = table(f"{theirs},label", IN_ORDER, keys)
    assert score(table(f"{ours},label", SHUFFLE, keys), "--gold gold", gold=gold)["accuracy"] == 1


def test_a_key_outranks_the_row_numbers_beside_it(score):
    keys, numbers = list("abcdef"), [SHUFFLE.index(row) for row in IN_ORDER]
    ours, gold = table("index,name,label", SHUFFLE, numbers, keys), table("index,name,label", IN_ORDER, IN_ORDER, keys)
    assert score(ours, "--gold gold", gold=gold)["accuracy"] == 1
    assert "differently" in score.refusal(ours.replace("index", "id"), "--gold gold", gold=gold.replace("index", "id"))


def test_several_columns_together_are_a_key(score):
    columns = ["x", "x", "x", "y", "y", "y"], [1, 2, 3, 1, 2, 3]
    gold = table("store,week,label", IN_ORDER, *columns)
    assert score(table("store,week,pred", SHUFFLE, *columns), "--gold gold", gold=gold)["accuracy"] == 1


@pytest.mark.parametrize("name", ["id", "customer_id"])
@pytest.mark.parametrize("order", [SHUFFLE, IN_ORDER])
def test_one_wrong_id_is_refused_until_the_user_asks_for_positions(score, name, order):
    ours, gold = table(f"{name},pred", order, [0, 1, 2, 3, 4, 9]), table(f"{name},label", IN_ORDER, IN_ORDER)
    assert "'9' is not an id in gold" in score.refusal(ours, "--gold gold", gold=gold)
    assert score(ours, "--gold gold --ids none")["accuracy"] == (1 if order is IN_ORDER else 1 / 3)


@pytest.mark.parametrize("values", [["a", "a", "b", "c", "d", "e"], ["en", "en", "en", "de", "de", "de"]])
def test_another_order_without_a_key_is_refused(score, values):
    gold = table("note,label", IN_ORDER, values)
    assert "in another order" in score.refusal(table("note,pred", SHUFFLE, values), "--gold gold", gold=gold)


@pytest.mark.parametrize(
    ("name", "ours", "theirs"),
    [
        ("text", list("abcdef"), list("ABCDEF")),
        ("text", list("aacdef"), list("aacdef")),
        ("run_id", [1] * 6, [2] * 6),
        ("id", range(6), range(1, 7)),
        ("", range(6), [40, 7, 19, 3, 88, 51]),
    ],
)
def test_rows_in_the_same_order_are_joined_by_position(score, name, ours, theirs):
    gold = table(f"{name},label", IN_ORDER, theirs)
    assert score(table(f"{name},pred", IN_ORDER, ours), "--gold gold", gold=gold)["accuracy"] == 1


@pytest.mark.parametrize("options", ["", "--ids id"])
def test_a_ranking_is_joined_by_query_and_document(score, options):
    ours = "query,id,score\nq2,d2,.7\nq1,d1,.9\nq1,d2,.5\nq2,d1,.2\n"
    gold = "query,id,relevance\nq1,d1,1\nq1,d2,0\nq2,d1,1\nq2,d2,0\n"
    assert score(ours, f"--gold gold --metrics mrr {options}", gold=gold) == {"mrr": 0.75}


def test_sentences_in_another_order_are_refused(score):
    ours, gold = "Rome B-LOC\n\nAda B-PER\n", "Ada B-PER\n\nRome B-LOC\n"
    assert "same order" in score.refusal(ours, "--gold gold", "a.txt", gold=gold)


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("ours", "gold"),
    [("1 _ 0 1", "1 0 _ 1"), ("_ 1 0 1", "1 0 1 _"), ('pred 1 "" 0 1', 'label 1 0 "" 1')],
)
def test_blank_lines_in_different_places_are_refused(score, ours, gold, end):
    ours, gold = ((text.replace(" ", end) + end).replace("_", "") for text in (ours, gold))
    assert "blank rows in different places" in score.refusal(ours, "--gold gold", gold=gold)


@pytest.mark.parametrize(
    ("ours", "gold"), [("1 _ 0 1", "1 _ 0 1 _"), ("1 _ 0 1", "1 0 1"), ("1 _ 0 _ 1 _", "1 0 1 _"), ("1 0 1 _", "1 0 1")]
)
def test_blank_lines_that_cannot_shift_the_rows_are_skipped(score, ours, gold):
    ours, gold = ((text.replace(" ", "\n") + "\n").replace("_", "") for text in (ours, gold))
    assert score(ours, "--gold gold", gold=gold)["accuracy"] == 1


def test_a_bad_cell_of_a_reordered_gold_file_is_reported_at_its_own_line(score):
    ours, gold = "id,pred\nc,1.5\na,2.5\nb,3.5\n", "id,target\na,1.5\nb,x\nc,2.5\n"
    assert "gold, line 3, column 2" in score.refusal(ours, "--gold gold --metrics mae", gold=gold)


@pytest.mark.parametrize(
    ("name", "spelling"), [("image", "{}.png"), ("file", "img/{}.png"), ("file", "{}"), ("file", "{}.PNG")]
)
def test_a_key_under_another_name_or_spelling_shows_another_order(score, name, spelling):
    gold, keys = table("file,label", IN_ORDER, [f"{key}.png" for key in "abcdef"]), list(map(spelling.format, "abcdef"))
    assert "another order" in score.refusal(table(f"{name},pred", SHUFFLE, keys), "--gold gold", gold=gold)
    assert score(table(f"{name},pred", IN_ORDER, keys), "--gold gold", gold=gold)["accuracy"] == 1


def test_rankings_under_other_names_are_no_key(score):
    gold = table("place,label", IN_ORDER, SHUFFLE)
    assert score(table("guess,pred", IN_ORDER, SHUFFLE[::-1]), "--gold gold", gold=gold)["accuracy"] == 1
