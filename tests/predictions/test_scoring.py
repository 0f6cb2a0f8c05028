import json

import pytest

import steelyard as sy
from steelyard.runner import scoring
from steelyard.runs.folder import RunFolder

ROWS = ["q2,=cmd(),cat,0.9,0.1", "q1,plain,dog,0.6,0.4", "q3,more,dog,0.2,0.8"]
HEADER = "id,text,label,p_cat,p_dog"
CONTENT = "\n".join([HEADER, *ROWS])


@pytest.mark.parametrize(
    ("column", "area"), [("s100b", 0.7313685636856369), ("wfns", 0.823678861788618), ("ndka", 0.611957994579946)]
)
def test_asah_matches_proc(score, shared_data, column, area):
    options = f"--target outcome --scores {column} --positive Poor --metrics auroc --interval 0.95"
    found = score.set((shared_data / "asah/aSAH.csv").read_text(), options)["metrics"]["auroc"]
    assert found["value"] == pytest.approx(area, rel=1e-12)
    if column == "ndka":
        assert found["interval"] == pytest.approx([0.501244999271703, 0.722670989888189], rel=1e-12)


def test_shards_order_batches_and_out_change_no_bit(score, monkeypatch):
    whole = score.set(CONTENT)
    monkeypatch.setattr(scoring, "_TEXTS_AT_ONCE", 2)
    assert score.set(f"{HEADER}\n{ROWS[2]}", "b --out out", b="\n".join([HEADER, *ROWS[:2]])) == whole


@pytest.mark.parametrize("form", ["{}", "q{}"])
@pytest.mark.parametrize("metrics", ["accuracy,auroc,average_precision", "mse,spearman", "ndcg --query g"])
def test_ids_out_of_order_give_the_same_report_whether_or_not_the_record_is_saved(score, form, metrics):
    rows = [f"{form.format(7 * n % 12)},{-100 if n == 5 else n % 2},{n // 3 % 2},{n % 5},{n % 3}" for n in range(12)]
    content = "\n".join(["id,label,pred,score,g", *rows[6 * ("ndcg" in metrics) :]])
    options = f"--by g --interval 0.9 --metrics {metrics}"
    assert score.set(content, options) == score.set(content, f"{options} --out out")


def test_named_sets_are_scored_apart(score):
    score(CONTENT, "other=b", b=f"{HEADER}\n{ROWS[0]}")
    assert {name: one["examples"] for name, one in json.loads(score.output)["sets"].items()} == {"a": 3, "other": 1}


def test_out_holds_the_report_the_record_and_the_rows_in_input_order(score):
    found = score.set(CONTENT, "--out out --metrics accuracy")
    folder = RunFolder(score.folder / "out")
    assert folder.report() == json.loads(score.output)
    assert folder.record("a").digest == found["digest"]
    assert sy.score(folder.record("a"), ["auroc"])["auroc"] == 1
    rows = folder.predictions("a").to_pylist()
    assert rows[0] == {"id": "q2", "text": "=cmd()", "target": "cat", "prediction": "cat", "probs": [0.9, 0.1]}
    assert [(row["id"], row["prediction"]) for row in rows[1:]] == [("q1", "cat"), ("q3", "dog")]


def test_out_takes_other_metrics_but_not_other_data(score):
    score(CONTENT, "--out out")
    score(CONTENT, "--out out --metrics mcc")
    assert "another run" in score.refusal(CONTENT.replace("plain", "other"), "--out out")
    assert list(RunFolder(score.folder / "out").report()["sets"]["a"]["metrics"]) == ["mcc"]


def test_two_folders_can_be_compared(score):
    score(CONTENT, "--out one")
    score("\n".join([HEADER, *ROWS[::-1]]).replace("0.6,0.4", "0.3,0.7"), "--out two")
    records = [RunFolder(score.folder / name).record("a") for name in ("one", "two")]
    assert sy.compare(*records, metrics=["accuracy"]).metrics["accuracy"].difference == pytest.approx(1 / 3)


def test_a_bad_file_leaves_no_folder(score):
    score.refusal(CONTENT.replace("0.6", "x"), "--out out")
    assert not (score.folder / "out").exists()
