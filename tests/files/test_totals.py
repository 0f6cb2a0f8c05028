import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score

from tests.text.commands import call, json_of

ROWS = pd.DataFrame(
    {
        "name": list("abcdefghijkl"),
        "target": [12.5, 20.25, 31.0, 8.75, 15.5, 27.25, 40.0, 11.5, 19.75, 33.25, 22.0, 9.5],
        "pred": [14.0, 18.5, 29.25, 11.0, 15.75, 30.5, 36.25, 10.0, 22.5, 31.0, 24.25, 7.75],
    }
)


def sums(rows, name="x"):
    return pd.DataFrame([{"name": name, **rows[["target", "pred"]].sum()}])


def means(rows):
    return pd.DataFrame([{"name": "y", **rows[["target", "pred"]].mean().round(4)}])


def grouped(*bounds):
    groups = [ROWS[start:end] for start, end in zip((0, *bounds), (*bounds, None), strict=True)]
    return [rows for group in groups for rows in (group, sums(group))]


@pytest.fixture
def score(tmp_path):
    def run(pieces, *options):
        pd.concat(pieces).to_csv(tmp_path / "a.csv", index=False)
        return call("score", tmp_path / "a.csv", "--json", *options)

    return run


def scored(process):
    return next(iter(json_of(process)["sets"].values()))


@pytest.mark.parametrize(
    "pieces",
    [
        *([ROWS, sums(ROWS, name)] for name in ("Total", "Yhteensä", "", "m")),
        [ROWS, sums(ROWS).round(1)],
        [ROWS, means(ROWS)],
        [ROWS, sums(ROWS), means(ROWS)],
        [ROWS, means(ROWS), sums(ROWS)],
        [sums(ROWS), ROWS],
        grouped(6),
        grouped(3, 6, 9),
        [*grouped(6), sums(ROWS)],
        [*grouped(6), sums(pd.concat(grouped(6)))],
        [*grouped(2, 3, 9), sums(ROWS)],
        [*grouped(3, 6, 9)[:4], sums(ROWS[:6]), *grouped(3, 6, 9)[4:], sums(ROWS[6:]), sums(ROWS)],
    ],
)
def test_totals_are_left_out_whatever_they_are_called(score, pieces):
    process = score(pieces)
    assert scored(process)["examples"] == 12
    assert scored(process)["metrics"]["r2"]["value"] == pytest.approx(r2_score(ROWS.target, ROWS.pred))
    assert "left out" in process.stderr


def test_a_sum_that_other_rows_follow_is_refused(score):
    process = score(grouped(6)[:3])
    assert process.returncode == 2
    assert "line 8: this row holds the sums" in process.stderr


@pytest.mark.parametrize(
    "pieces",
    [
        [ROWS, ROWS[:1].assign(name="Total")],
        [ROWS, sums(ROWS).assign(pred=20.0)],
        [ROWS[:4], sums(ROWS[:4])],
        [ROWS[:4], ROWS[:4].assign(target=0.0, pred=0.0), sums(ROWS[:4])],
        [ROWS.loc[ROWS.index.repeat(2)]],
    ],
    ids=["a word", "one column", "four rows", "zeros", "pairs"],
)
def test_other_rows_are_examples(score, pieces):
    assert scored(score(pieces))["examples"] == sum(map(len, pieces))


@pytest.mark.parametrize("values", [[1, -1, 1, 1, -1, 1], [1, 2, 4, 5, 6, 0, 3], [1, 1, 1, 1, 1, 5, 2, 1], [0, 1] * 40])
def test_small_whole_numbers_that_add_up_by_chance_are_examples(score, values):
    assert scored(score([pd.DataFrame({"value": values})]))["examples"] == len(values)


def test_labels_are_never_left_out_as_totals(score):
    rows = pd.DataFrame({"label": [1, 2, 1, 1, 2, 7], "pred": [2, 1, 1, 1, 2, 7]})
    assert scored(score([rows]))["examples"] == 6
    assert scored(score([rows], "--metrics", "mae"))["examples"] == 5


FLAGS = pd.DataFrame({"label": [1, 0, 1, 1, 0, 1], "pred": [1, 0, 0, 1, 1, 0]})


@pytest.mark.parametrize(
    ("rows", "last"),
    [
        (FLAGS, {"label": 4, "pred": 3}),
        (FLAGS.assign(name=list("abcdef")), {"name": "Yhteensä", "label": 4, "pred": 3}),
        (FLAGS[:4].assign(id=range(4)), {"id": "Total", "label": 3, "pred": 2}),
        (FLAGS.astype(bool), {"label": 4, "pred": 3}),
        (pd.concat([FLAGS] * 2).replace({0: "cat", 1: "dog"}), {"label": 12, "pred": 12}),
        (ROWS[:4].assign(name=["q1", "q2", "q3", "q4"]), sums(ROWS[:4], "Total").iloc[0]),
        (ROWS[:3].assign(name=[7, 8, 9]), sums(ROWS[:3], "").iloc[0]),
        (ROWS[:2].assign(name=[7, 8]), means(ROWS[:2]).iloc[0]),
    ],
)
def test_a_last_row_that_seems_to_hold_totals_is_refused(score, rows, last):
    process = score([rows.astype(object), pd.DataFrame([last])])
    assert process.returncode == 2
    assert f"line {len(rows) + 2}: this row seems to hold the totals" in process.stderr
    assert scored(score([rows]))["examples"] == len(rows)


@pytest.mark.parametrize("labels", [[0, 1, 0, 1, 0, 2], [1, 1, 1, 1, 1, 5], [1, 2, 3], [0, 1, 1, 1, 0, 9]])
def test_a_last_label_of_its_own_may_be_a_class(score, labels):
    rows = pd.DataFrame({"id": range(len(labels)), "label": labels, "pred": labels})
    assert scored(score([rows]))["examples"] == len(labels)


def test_listed_classes_are_never_totals(score):
    assert scored(score([FLAGS, pd.DataFrame([{"label": 4, "pred": 3}])], "--classes", "0,1,3,4"))["examples"] == 7


def test_only_the_columns_in_use_have_to_match(score):
    pieces = [ROWS.assign(year=2024), sums(ROWS).assign(year=2024)]
    assert scored(score(pieces))["examples"] == 12
    assert scored(score(pieces, "--weight", "year", "--metrics", "mse"))["examples"] == 13


def test_a_total_of_unrounded_numbers_with_a_gap(score):
    rows = pd.DataFrame(np.random.default_rng(0).uniform(1, 9, (30, 2)), columns=["target", "pred"])
    rows.loc[3, "pred"] = None
    found = scored(score([rows.round(1), sums(rows).round(1)], "--skip-empty"))
    assert (found["examples"], found["skipped"]) == (29, 1)


def test_each_shard_and_the_gold_file_lose_their_own_totals(saved):
    def file(name, column, rows):
        lines = [f"id,{column}", *(f"{at},{value}" for at, value in rows[column].items()), f"all,{rows[column].sum()}"]
        return saved("\n".join(lines), name)

    shards = [file("a.csv", "pred", ROWS[6:]), file("b.csv", "pred", ROWS[:6])]
    found = scored(call("score", *shards, "--gold", file("gold.csv", "target", ROWS), "--ids", "id", "--json"))
    assert found["metrics"]["r2"]["value"] == pytest.approx(r2_score(ROWS.target, ROWS.pred))


def test_a_sum_in_only_one_of_two_paired_files_is_an_example(saved):
    preds, gold = saved("pred\n1.5\n2\n3\n4\n5\n14\n"), saved("target\n1.5\n2\n3\n4\n5\n15.5\n", "gold.csv")
    assert scored(call("score", preds, "--gold", gold, "--json"))["examples"] == 6
